// The Fields view: each field's role, the reason for it, and its values.

import {
  matchesQuery,
  renderCard,
  renderEmptyState,
  renderFieldLink,
  renderItemChip,
  renderSearchBox,
} from "./components.js";
import { h } from "./dom.js";
import { formatCount, formatNumber, formatPercent } from "./format.js";
import { createModelLoader } from "./model-loader.js";
import { createNumericColumn, createTable } from "./table.js";

function renderTopValues({ name, top, edges, count: totalCount }) {
  if (edges.length) {
    // The edge at Number.MIN_VALUE exists only to give zero its own bin.
    const visibleEdges = edges.filter((edge) => edge !== Number.MIN_VALUE);
    return `Bin edges: ${visibleEdges.map(formatNumber).join(" · ")}`;
  }
  const chips = top.map(([value, count]) => {
    const chip = renderItemChip({ field: name, value });
    chip.firstChild.remove(); // The field name.
    chip.append(h("span.muted", " ", formatPercent(count / totalCount)));
    return chip;
  });
  return h("span.chips", chips);
}

const COLUMNS = [
  { title: "Field", render: (row) => renderFieldLink(row.name), getKey: (row) => row.name },
  {
    title: "Role",
    render: (row) => h("span.tag", { "data-role": row.role }, row.role),
    getKey: (row) => row.role,
  },
  { title: "Reason", render: (row) => h("span.muted", row.reason) },
  createNumericColumn("Values", (row) => row.count, formatCount, "In the window"),
  createNumericColumn("Distinct", (row) => row.distinct),
  { title: "Most frequent", render: renderTopValues },
];

export function createFieldsView() {
  const table = createTable(COLUMNS);
  const loader = createModelLoader("fields", render);
  const searchBox = renderSearchBox("Search fields", render);

  function render() {
    const query = searchBox.value;
    const rows = loader.response?.rows.filter((row) =>
      matchesQuery(`${row.name} ${row.role}`, query),
    );
    const hint = query ? "Try other search terms." : "No event has been read.";
    table.setRows(rows ?? [], rows && renderEmptyState("No fields", hint));
  }

  const helpText = h(
    "p.muted",
    "To override a role, set it in the config under ",
    h("code", "[fields.NAME]"),
    ".",
  );
  const body = [h("div.toolbar", searchBox, helpText), table.element];
  const element = h("div.view", renderCard("Field roles", loader.element, body));
  return { element, update: loader.update };
}
