// The Alerts view. While the user interacts with the list, new alerts are added only on request.

import { createAlertRow } from "./alert-row.js";
import { isReport } from "./api.js";
import { renderEmptyState } from "./components.js";
import { containsSelection, h, setChildren } from "./dom.js";
import { createFilterBar, matchesFilters } from "./filters.js";
import { formatCount, pluralize, sum } from "./format.js";
import { getRoute } from "./router.js";
import { store } from "./store.js";
import { createTimeline, getAxisRange } from "./timeline.js";

const PAGE_SIZE = 100;
const POINTER_IDLE_MS = 3000;

const getEntryKey = (entry) => `${entry.number} ${entry.alert.id}`;

export function createAlertsView() {
  let matchingEntries = [];
  let rowsByKey = new Map();
  /** The keys of the entries at the last render, including those beyond `rowLimit`. */
  let listedKeys = new Set();
  let rowLimit = PAGE_SIZE;
  let lastPointerMoveMs = 0;
  let renderedFragment = null;

  const filterBar = createFilterBar();
  const timeline = createTimeline();
  const list = h("ol.alerts", { onpointermove: () => (lastPointerMoveMs = Date.now()) });
  const newAlertsButton = h("button.primary", { id: "new-alerts", onclick: showNewAlerts });
  const moreButton = h("button.show-more", { onclick: showMoreRows }, "Show more");
  const onclick = () => downloadAlerts(matchingEntries);
  const saveButton = h("button.link", { onclick }, "Save as JSON Lines");
  const countText = h("span.muted");
  const emptyState = h("div");

  const isListed = (entry) => listedKeys.has(getEntryKey(entry));
  const isUserInteracting = () =>
    list.getBoundingClientRect().top < 0 ||
    list.querySelector("details[open], :focus-visible") ||
    containsSelection(list) ||
    Date.now() - lastPointerMoveMs < POINTER_IDLE_MS;

  function showNewAlerts() {
    renderRows(matchingEntries);
    update();
    scrollTo({ top: 0 });
    list.querySelector("summary")?.focus({ preventScroll: true });
  }

  function showMoreRows() {
    rowLimit += PAGE_SIZE;
    renderRows(matchingEntries.filter(isListed));
    update();
  }

  /** Existing rows are reused in place, so they keep their focus, selection and form values. */
  function renderRows(entries) {
    const previousRows = rowsByKey;
    listedKeys = new Set(entries.map(getEntryKey));
    rowsByKey = new Map();
    for (const entry of entries.slice(0, rowLimit)) {
      const key = getEntryKey(entry);
      rowsByKey.set(key, previousRows.get(key) ?? createAlertRow(entry));
    }
    for (const [key, row] of previousRows) if (!rowsByKey.has(key)) row.element.remove();
    let nextElement = list.firstChild;
    for (const { element } of rowsByKey.values()) {
      if (element === nextElement) nextElement = nextElement.nextSibling;
      else list.insertBefore(element, nextElement);
    }
  }

  function update() {
    const route = getRoute();
    matchingEntries = selectEntries(route);
    filterBar.update(route);
    timeline.update(matchingEntries);
    if (renderedFragment !== location.hash) {
      renderedFragment = location.hash;
      rowLimit = PAGE_SIZE;
      renderRows(matchingEntries);
    } else if (!rowsByKey.size || !isUserInteracting()) renderRows(matchingEntries);
    rowsByKey.forEach((row) => row.update());
    const newCount = matchingEntries.filter((entry) => !isListed(entry)).length;
    setChildren(newAlertsButton, `↑ ${pluralize(newCount, "new alert")}`);
    newAlertsButton.hidden = !newCount;
    moreButton.hidden = listedKeys.size <= rowLimit;
    saveButton.hidden = !matchingEntries.length;
    setChildren(countText, formatEntryCounts(matchingEntries.length));
    setChildren(emptyState, !rowsByKey.size && renderEmptyState(...getEmptyStateTexts()));
  }

  const card = h(
    "section.card.flush",
    h("header", filterBar.element, countText),
    h("div.new-alerts-bar", newAlertsButton),
    list,
    emptyState,
    h("footer", moreButton, saveButton),
  );
  return { element: h("div.view", timeline.element, card), update };
}

/** Return the entries that match the filters and the timeline range of `route`, in its order. */
function selectEntries(route) {
  const { axis, range } = getAxisRange(route);
  const isInRange = (value) => value != null && value >= range[0] && value < range[1];
  const entries = store.entries
    .filter(
      (entry) => matchesFilters(entry, route) && (!range || isInRange(axis.getEntryValue(entry))),
    )
    .reverse();
  return route.order ? entries.sort((a, b) => b.alert.surprise - a.alert.surprise) : entries;
}

const countUnretained = () =>
  sum(Object.values(store.status.summary.by_severity)) - store.entries.length;

function formatEntryCounts(matchCount) {
  const total = pluralize(store.entries.length, "alert");
  return [
    matchCount < store.entries.length ? `${formatCount(matchCount)} of ${total}` : total,
    countUnretained() > 0 && `; ${formatCount(countUnretained())} older not retained`,
  ];
}

function getEmptyStateTexts() {
  const { warm_up, events } = store.status.summary;
  if (store.entries.length) return ["No alert matches", "Clear a filter, or zoom out."];
  if (countUnretained() > 0) return ["No recent alerts", "Earlier runs stored no alert history."];
  if (isReport) return ["No alerts", `${pluralize(events, "event")} were read.`];
  if (warm_up < 1) return ["Learning the baseline", "Alerts begin as the warm-up ends."];
  return ["No alerts so far", "They appear here as they are raised."];
}

function downloadAlerts(entries) {
  const lines = entries.map((entry) => `${JSON.stringify(entry.alert)}\n`);
  const href = URL.createObjectURL(new Blob(lines, { type: "application/jsonl" }));
  h("a", { href, download: "alerts.jsonl" }).click();
  URL.revokeObjectURL(href);
}
