// The Patterns view: the window's rare rules and its border of minimal rare itemsets.

import {
  matchesQuery,
  renderCard,
  renderEmptyState,
  renderItemChip,
  renderSearchBox,
} from "./components.js";
import { h, setChildren } from "./dom.js";
import { formatCount, formatItem, formatNumber, formatPercent, pluralize } from "./format.js";
import { createModelLoader } from "./model-loader.js";
import { createNumericColumn, createTable } from "./table.js";

const INITIAL_ROW_LIMIT = 10;

const formatItems = (items) => items.map(formatItem).join(" ");
const formatPValue = (pValue) => (pValue < 1e-300 ? "< 1e-300" : formatNumber(pValue));
const createItemsColumn = (title, property) => ({
  title,
  render: (row) => h("span.chips", row[property].map(renderItemChip)),
  getKey: (row) => formatItems(row[property]),
});

const COUNT_COLUMN = createNumericColumn("Events", (row) => row.count);
const RULE_COLUMNS = [
  createItemsColumn("If", "if"),
  createItemsColumn("Then", "then"),
  COUNT_COLUMN,
  createNumericColumn("Confidence", (row) => row.confidence, formatPercent),
  createNumericColumn("p-value", (row) => row.p_value, formatPValue),
];
const COMBINATION_COLUMNS = [
  createItemsColumn("Combination", "items"),
  COUNT_COLUMN,
  createNumericColumn(
    "Expected",
    (row) => row.expected,
    formatNumber,
    "If its items were independent",
  ),
];
const VALUE_COLUMNS = [createItemsColumn("Value", "items"), COUNT_COLUMN];

export function createPatternsView() {
  const ruleTable = createTable(RULE_COLUMNS, INITIAL_ROW_LIMIT);
  const combinationTable = createTable(COMBINATION_COLUMNS, INITIAL_ROW_LIMIT);
  const valueTable = createTable(VALUE_COLUMNS, INITIAL_ROW_LIMIT);
  const rulesCaption = h("p.muted");
  const borderCaption = h("p.muted");
  const rulesLoader = createModelLoader("rules", render);
  const borderLoader = createModelLoader("border", render);
  const searchBox = renderSearchBox("Search patterns", render);

  function setTableRows(table, response, title, isIncluded = () => true) {
    const query = searchBox.value;
    const rows = (response?.rows ?? []).filter(
      (row) =>
        isIncluded(row) && matchesQuery(formatItems(row.items ?? [...row.if, ...row.then]), query),
    );
    table.setRows(
      rows,
      response && renderEmptyState(title, query ? "Try other search terms." : null),
    );
  }

  function render() {
    const [rules, border] = [rulesLoader.response, borderLoader.response];
    setTableRows(ruleTable, rules, "No rare rules");
    setTableRows(combinationTable, border, "No rare combinations", (row) => row.items.length > 1);
    setTableRows(valueTable, border, "No rare values", (row) => row.items.length === 1);
    setChildren(
      rulesCaption,
      "Rare values that imply another value with high confidence, where no dependency explains it. ",
      renderTruncationNote(rules, "rule", "rare-rules"),
    );
    setChildren(
      borderCaption,
      "Rare itemsets whose proper subsets are all frequent. ",
      renderTruncationNote(border, "itemset", "minimal-rare"),
    );
  }

  const borderTables = h("div.two-columns", combinationTable.element, valueTable.element);
  return {
    element: h(
      "div.view",
      h("div.toolbar", searchBox),
      renderCard("Rare rules", rulesLoader.element, rulesCaption, ruleTable.element),
      renderCard("Border", borderLoader.element, borderCaption, borderTables),
    ),
    update(isOpening) {
      borderLoader.update(isOpening);
      rulesLoader.update(isOpening);
    },
  };
}

function renderTruncationNote(response, noun, miningMethod) {
  if (!response || (response.complete && response.rows.length === response.total)) return null;
  const total = `${response.complete ? "" : "at least "}${pluralize(response.total, noun)}`;
  return [
    `These are ${formatCount(response.rows.length)} of ${total}; `,
    h("code", `streamrare mine ${miningMethod}`),
    " lists them all.",
  ];
}
