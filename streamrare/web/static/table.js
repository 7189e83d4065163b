// A sortable, paginated table.

import { h, setChildren } from "./dom.js";
import { formatCount } from "./format.js";

const PAGE_SIZE = 200;

/** A column has `title` and `render(row)`, and optionally `tooltip`, `getKey(row)`, `isNumeric`. */
export function createTable(columns, initialRowLimit = 50) {
  const element = h("div.table");
  let rows = [];
  let emptyState = null;
  let rowLimit = initialRowLimit;
  let sortColumn = null;
  let sortDirection = 1;

  function sortBy(column) {
    sortDirection = sortColumn === column ? -sortDirection : column.isNumeric ? -1 : 1;
    sortColumn = column;
    render();
  }

  function showMoreRows() {
    rowLimit += PAGE_SIZE;
    render();
  }

  function compareRows(a, b) {
    const [keyA, keyB] = [sortColumn.getKey(a), sortColumn.getKey(b)];
    return sortDirection * ((keyA > keyB) - (keyA < keyB));
  }

  function renderHeading(column) {
    const order = sortColumn === column && (sortDirection > 0 ? "ascending" : "descending");
    const attributes = { "data-key": column.title, onclick: () => sortBy(column) };
    return h(
      column.isNumeric ? "th.numeric" : "th",
      { scope: "col", "aria-sort": order, title: column.tooltip },
      column.getKey ? h("button", attributes, column.title) : column.title,
    );
  }

  const renderRow = (row) =>
    h(
      "tr",
      columns.map((column) => h(column.isNumeric ? "td.numeric" : "td", column.render(row))),
    );

  function render() {
    if (!rows.length) return setChildren(element, emptyState);
    const visibleRows = (sortColumn ? rows.toSorted(compareRows) : rows).slice(0, rowLimit);
    const attributes = { "data-key": "more", onclick: showMoreRows };
    setChildren(
      element,
      h(
        "table",
        h("thead", h("tr", columns.map(renderHeading))),
        h("tbody", visibleRows.map(renderRow)),
      ),
      rows.length > rowLimit &&
        h("button.show-more", attributes, `Show more of ${formatCount(rows.length)}`),
    );
  }

  /** `newEmptyState` is displayed instead of the table if there are no rows. */
  function setRows(newRows, newEmptyState) {
    rows = newRows;
    emptyState = newEmptyState;
    render();
  }

  return { element, setRows };
}

/** Return a column that displays and sorts by the number `getKey(row)`. */
export const createNumericColumn = (title, getKey, format = formatCount, tooltip = null) => ({
  title,
  getKey,
  tooltip,
  isNumeric: true,
  render: (row) => format(getKey(row)),
});
