// The alert filters. Their values are route parameters; `cause` is a fingerprint.

import { NO_FILTERS, matchesQuery, renderSearchBox, renderSelect } from "./components.js";
import { h, setChildren } from "./dom.js";
import { KIND_LABELS, SEVERITIES, formatItem, getAlertFields, truncate } from "./format.js";
import { navigate } from "./router.js";

const buildSearchText = ({ message, items, id, fingerprint, group }) =>
  [message, ...items.map(formatItem), id, fingerprint, group ?? ""].join(" ");

export function matchesFilters(entry, { q: query, severity, kind, field, cause, group }) {
  const { alert } = entry;
  return (
    SEVERITIES.indexOf(alert.severity) >= SEVERITIES.indexOf(severity) &&
    (!kind || alert.kind === kind) &&
    (!cause || alert.fingerprint === cause) &&
    (group == null || alert.group === group) &&
    (field == null || getAlertFields(alert).includes(field)) &&
    (!query || matchesQuery((entry.searchText ??= buildSearchText(alert)), query))
  );
}

const renderFilterSelect = (name, label, options) =>
  renderSelect(label, options, (value) => navigate({ [name]: value || null }));

const renderFilterChip = (name, text) =>
  h(
    "button.chip",
    { onclick: () => navigate({ [name]: null }), title: "Remove this filter" },
    `${text} ×`,
  );

export function createFilterBar() {
  const controls = {
    q: renderSearchBox("Search alerts", (query) =>
      navigate({ q: query || null }, { replace: true }),
    ),
    severity: renderFilterSelect("severity", "Severity", {
      "": "Any severity",
      warning: "Warning and up",
      critical: "Critical",
    }),
    kind: renderFilterSelect("kind", "Kind", { "": "Any kind", ...KIND_LABELS }),
    order: renderFilterSelect("order", "Order", {
      "": "Newest first",
      surprise: "Highest surprise",
    }),
  };
  const chips = h("span.chips");

  function update(route) {
    for (const [name, control] of Object.entries(controls)) {
      if (control.value !== (route[name] ?? "")) control.value = route[name] ?? "";
    }
    const isFiltered = Object.keys(NO_FILTERS).some((name) => name in route);
    setChildren(
      chips,
      route.field != null && renderFilterChip("field", `field ${truncate(route.field, 40)}`),
      route.cause != null && renderFilterChip("cause", "one fingerprint"),
      isFiltered && h("button.link", { onclick: () => navigate(NO_FILTERS) }, "Clear"),
    );
  }

  return { element: h("div.toolbar", { role: "search" }, Object.values(controls), chips), update };
}
