// The header above every view: status indicator, error notices, summary tiles and group selector.

import { isReport, stripRetryHint } from "./api.js";
import { renderMeter } from "./components.js";
import { getById, h, setChildren, setChildrenUnlessSelected } from "./dom.js";
import {
  formatCompact,
  formatCount,
  formatPercent,
  formatSentence,
  formatTime,
  pluralize,
  sum,
  truncate,
} from "./format.js";
import { getRoute, navigate } from "./router.js";
import { store } from "./store.js";

const STALE_STATUS_MS = 10_000;

/** When `status.at` last changed. A busy server repeats a cached status. */
let lastChange = { serverTime: null, clientTimeMs: 0 };

export function updateHeader() {
  const { status } = store;
  if (status && status.at !== lastChange.serverTime) {
    lastChange = { serverTime: status.at, clientTimeMs: Date.now() };
  }
  const [variant, label] = getStatusIndicator();
  getById("status").dataset.variant = variant;
  setChildren(getById("status"), label);
  const notices = getNotices().map((text) => h("p.notice", text));
  setChildrenUnlessSelected(getById("notices"), notices);
  if (!status) return;
  setChildrenUnlessSelected(getById("monitor-name"), status.name);
  setChildrenUnlessSelected(getById("tiles"), renderTiles(status));
  updateGroupSelect();
}

/** Return `[color variant, label]`. */
function getStatusIndicator() {
  const { status, error } = store;
  if (isReport && status) return ["neutral", `Report of ${formatTime(status.at)} UTC`];
  if (error?.status === 503) return ["warning", "Starting"];
  if (error) return ["danger", error.status ? "Access denied" : "No connection"];
  if (!status) return ["neutral", "Connecting"];
  if (status.trouble) return ["danger", "Not ready"];
  if (Date.now() - lastChange.clientTimeMs > STALE_STATUS_MS) return ["warning", "Busy"];
  if (status.summary.warm_up < 1) return ["warning", "Warming up"];
  return ["success", status.rate === 0 ? "Waiting for events" : "Live"];
}

function getNotices() {
  const { status, error, lastPollTime } = store;
  if (error && !error.status) {
    const lastUpdate = lastPollTime ? ` Last updated at ${formatTime(lastPollTime)} UTC.` : "";
    return [
      `The monitor is not responding: it has exited or is unreachable.${lastUpdate} Retrying.`,
    ];
  }
  if (error) return error.status === 401 ? [] : [formatSentence(stripRetryHint(error.message))];
  const sinkNotices = Object.entries(status?.sinks ?? {}).map(
    ([name, { error, depth, held }]) =>
      error && `${name} is failing, with ${formatCount(depth + held)} pending: ${error}`,
  );
  return [status?.trouble && formatSentence(status.trouble), ...sinkNotices].filter(Boolean);
}

const renderTile = (name, value, note) =>
  h("div", h("dt", name), h("dd", value), h("dd.note", note));

function renderTiles({ summary, rate, lag, fraction, window, silenced, group_by }) {
  const { critical = 0, warning = 0 } = summary.by_severity;
  const [topReason] = Object.entries(summary.held).sort((a, b) => b[1] - a[1])[0] ?? [];
  const rateText = rate == null ? "–" : formatCompact(Math.round(rate * 10) / 10);
  const rateNote =
    fraction == null ? "events per second" : `per second; ${formatPercent(fraction)} read`;
  const span = window.replace(" events", "");
  return [
    renderTile("Events", formatCount(summary.events), `${formatCount(summary.rejected)} rejected`),
    !isReport && renderTile("Rate", rateText, rateNote),
    !isReport && lag != null && renderTile("Lag", formatCompact(lag), "unread records"),
    renderTile(
      "Alerts",
      formatCount(sum(Object.values(summary.by_severity))),
      `${formatCount(critical)} critical, ${formatCount(warning)} warning`,
    ),
    renderTile(
      "Suppressed",
      formatCount(sum(Object.values(summary.held)) + silenced),
      silenced ? `${formatCount(silenced)} by silences` : topReason && `mostly “${topReason}”`,
    ),
    summary.warm_up < 1
      ? renderTile("Warm-up", formatPercent(summary.warm_up), renderMeter(summary.warm_up))
      : renderTile("Dependencies", formatCount(summary.dependencies), "currently valid"),
    renderTile(
      "Window",
      formatCount(summary.in_window),
      window === "all" ? "unbounded" : group_by ? `${span} per group` : `set to ${span}`,
    ),
  ];
}

function updateGroupSelect() {
  const select = getById("group");
  const { group } = getRoute();
  select.hidden = !store.status.group_by;
  if (select.hidden) return;
  const names = new Set([...store.groups.largest.map(({ name }) => name), group]);
  names.delete(undefined);
  const renderOption = (name, text) =>
    h("option", { value: JSON.stringify(name) }, truncate(text, 60));
  if (select !== document.activeElement) {
    setChildren(
      select,
      renderOption(null, `All ${pluralize(store.groups.total, "group")}`),
      [...names].sort().map((name) => renderOption(name, `${store.status.group_by}=${name}`)),
    );
  }
  select.value = JSON.stringify(group ?? null);
  select.onchange = () => navigate({ group: JSON.parse(select.value) });
}
