// The entry point. A view is `{element, update(isOpening)}`; only the active one is updated.

import { createAlertsView } from "./alerts-view.js";
import { isReport } from "./api.js";
import { createDependenciesView } from "./dependencies-view.js";
import { getById, h, setChildren } from "./dom.js";
import { createExplainView } from "./explain-view.js";
import { createFieldsView } from "./fields-view.js";
import { formatLabel } from "./format.js";
import { updateHeader } from "./header.js";
import { createMonitorView } from "./monitor-view.js";
import { createPatternsView } from "./patterns-view.js";
import { addRouteListener, getRoute, navigate } from "./router.js";
import { registerShortcuts } from "./shortcuts.js";
import { createSilencesView } from "./silences-view.js";
import { addStoreListener, startPolling, store } from "./store.js";

const views = new Map(
  Object.entries({
    alerts: createAlertsView,
    dependencies: createDependenciesView,
    patterns: createPatternsView,
    fields: createFieldsView,
    silences: createSilencesView,
    ...(isReport ? {} : { explain: createExplainView }),
    monitor: createMonitorView,
  }).map(([name, createView]) => [
    name,
    { ...createView(), tab: h("button", { onclick: () => navigate({ view: name }) }) },
  ]),
);

let previousView = null;
let lastReadNumber = Infinity;

function updateDashboard() {
  updateHeader();
  const activeView = views.get(getRoute().view) ?? views.get("alerts");
  const unreadCount = updateUnreadCount(activeView === views.get("alerts") && !document.hidden);
  const counts = { alerts: unreadCount, silences: store.silences.length };
  for (const [name, view] of views) {
    view.element.hidden = view !== activeView || !store.status;
    view.tab.setAttribute("aria-current", view === activeView);
    setChildren(view.tab, formatLabel(name), counts[name] > 0 && h("span.count", counts[name]));
  }
  if (!store.status) return;
  document.title = `${unreadCount ? `(${unreadCount}) ` : ""}${store.status.name} · streamrare`;
  activeView.update(activeView !== previousView);
  previousView = activeView;
}

/** Return the number of unsilenced alerts above `info` since the alert list was last visible. */
function updateUnreadCount(isListVisible) {
  if (store.status && (isListVisible || lastReadNumber === Infinity)) {
    lastReadNumber = store.entries.at(-1)?.number ?? 0;
  }
  return store.entries.filter(
    ({ number, silenced, alert }) =>
      number > lastReadNumber && !silenced && alert.severity !== "info",
  ).length;
}

function toggleTheme() {
  const { dataset } = document.documentElement;
  const systemTheme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const newTheme = (dataset.theme || systemTheme) === "dark" ? "light" : "dark";
  dataset.theme = newTheme === systemTheme ? "" : newTheme;
  localStorage.setItem("theme", dataset.theme);
}

document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
getById("theme-button").onclick = toggleTheme;
getById("logo").src = document.querySelector("link[rel=icon]").href;
for (const view of views.values()) {
  getById("tabs").append(view.tab);
  getById("views").append(view.element);
}
registerShortcuts();
addStoreListener(updateDashboard);
addRouteListener(updateDashboard);
updateDashboard();
startPolling();
