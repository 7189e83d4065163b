// The Dependencies view: the tracked functional dependencies as a graph and a table.

import {
  matchesQuery,
  renderCard,
  renderEmptyState,
  renderFieldLink,
  renderMeter,
  renderSearchBox,
} from "./components.js";
import { h, setChildren } from "./dom.js";
import { formatCount, truncate } from "./format.js";
import { getDependencyFields, renderGraph } from "./graph.js";
import { createModelLoader } from "./model-loader.js";
import { createNumericColumn, createTable } from "./table.js";

const MAX_GRAPH_DEPENDENCIES = 30;
const MAX_GRAPH_COMPOSITE_DEPENDENCIES = 8;

const COLUMNS = [
  {
    title: "If",
    render: (row) => h("span.chips", row.if_fields.map(renderFieldLink)),
    getKey: (row) => row.if_fields.join(),
  },
  {
    title: "Then",
    render: (row) =>
      h("span.chips", renderFieldLink(row.then_field), row.declared && h("span.tag", "declared")),
    getKey: (row) => row.then_field,
  },
  createNumericColumn(
    "Strength",
    (row) => row.mu,
    (mu) => [renderMeter(mu), mu.toFixed(3)],
    "mu+: 1 if the dependency is exact, 0 if the fields are independent",
  ),
  createNumericColumn(
    "Exceptions",
    (row) => row.g3 * row.count,
    formatCount,
    "The minimum number of events to remove for the dependency to be exact",
  ),
  createNumericColumn("Events", (row) => row.count),
];

export function createDependenciesView() {
  let selectedField = null;
  let renderedWidth = 0;
  const graph = h("div.graph");
  const caption = h("p.muted");
  const table = createTable(COLUMNS);
  const loader = createModelLoader("dependencies", render);
  const searchBox = renderSearchBox("Search fields", render);
  new ResizeObserver(() => graph.clientWidth !== renderedWidth && render()).observe(graph);

  function toggleField(field) {
    selectedField = field === selectedField ? null : field;
    render();
  }

  function render() {
    const rows = (loader.response?.rows ?? []).filter((row) => {
      const fields = getDependencyFields(row);
      const hasSelectedField = selectedField == null || fields.includes(selectedField);
      return hasSelectedField && matchesQuery(fields.join(" "), searchBox.value);
    });
    const graphRows = selectGraphRows(rows);
    const hasGraph = graphRows.length > 0;
    renderedWidth = graph.clientWidth;
    setChildren(
      graph,
      hasGraph && renderGraph(graphRows, renderedWidth, selectedField, toggleField),
    );
    setChildren(
      caption,
      hasGraph && "A solid arrow is exact; a dashed one has exceptions; a dot joins two fields. ",
      graphRows.length < rows.length &&
        `${formatCount(graphRows.length)} of ${formatCount(rows.length)} are drawn. `,
      selectedField == null
        ? hasGraph && "Select a field to show only its dependencies."
        : h(
            "button.chip",
            { onclick: () => toggleField(null) },
            `only ${truncate(selectedField, 40)} ×`,
          ),
    );
    table.setRows(rows, loader.response && renderNoDependencies(loader.response));
  }

  const body = [h("div.toolbar", searchBox), graph, caption, table.element];
  const element = h("div.view", renderCard("Functional dependencies", loader.element, body));
  return { element, update: loader.update };
}

/** Limit the graph to a legible size: smallest determinants first, then highest event counts. */
function selectGraphRows(rows) {
  const unaryCount = rows.filter((row) => row.if_fields.length === 1).length;
  return rows
    .toSorted((a, b) => a.if_fields.length - b.if_fields.length || b.count - a.count)
    .slice(0, Math.min(MAX_GRAPH_DEPENDENCIES, unaryCount + MAX_GRAPH_COMPOSITE_DEPENDENCIES));
}

const renderNoDependencies = ({ total }) =>
  total
    ? renderEmptyState("No dependency matches", "Try other search terms.")
    : renderEmptyState("No dependencies", "No field is known to determine another yet.");
