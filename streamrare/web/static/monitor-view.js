// The Monitor view: input, sinks, suppressed findings, alert counts, limits and rejects.

import { renderCard, renderList, renderMeter, renderProperties } from "./components.js";
import { h, setChildrenUnlessSelected } from "./dom.js";
import { formatCount, formatLabel, formatPercent } from "./format.js";
import { store } from "./store.js";

const MAX_BARS = 12;

/** Each renders a card's body from the response of `api/status`. */
const RENDERERS_BY_TITLE = {
  Input: ({ source, summary, window, group_by, keeps_state, problems }) =>
    renderProperties([
      ["Source", source ?? "Still learning the history"],
      [
        "Window",
        `${window}${group_by ? " per group" : ""}; ${formatCount(summary.in_window)} in use`,
      ],
      ["Time field", summary.time_field ?? "None"],
      group_by && ["Grouped by", group_by],
      ["Warm-up", formatPercent(summary.warm_up)],
      ["Model", `about ${formatCount(Math.ceil(summary.memory / 2 ** 20))} MiB`],
      ["State", keeps_state ? "Persisted on disk" : "In memory only"],
      ...Object.entries({
        Rejected: summary.rejected,
        Late: summary.late,
        "Far ahead of the watermark": summary.future,
        "Without a timestamp": summary.unstamped,
        "Unmatched deletes": summary.unmatched_deletes,
        ...problems,
      }).map(([name, count]) => count > 0 && [formatLabel(name), formatCount(count)]),
    ]),
  Sinks: ({ sinks }) => Object.entries(sinks).map(renderSink),
  Suppressed: ({ summary, silenced, why_held: descriptions }) =>
    renderRanking({ ...summary.held, silenced }, (reason) => [
      formatLabel(reason),
      h("span.muted", descriptions[reason] && ` ${descriptions[reason]}`),
    ]),
  "Alerts by shape": ({ summary }) => renderRanking(summary.by_shape, (shape) => shape),
  "Limits reached": ({ summary, limits_count: descriptions }) =>
    renderRanking(summary.limits, (limit) => formatLabel(descriptions[limit])),
  "Latest rejects": ({ rejects }) =>
    rejects.length ? renderList(rejects) : h("p.muted", "None in this run"),
};

function renderSink([name, { error, delivered, digested, depth, held, failures, refused }]) {
  const counts = { delivered, "in digests": digested, pending: depth + held, failures, refused };
  const countTexts = Object.entries(counts)
    .filter(([label, count]) => count > 0 || label === "delivered")
    .map(([label, count]) => `${formatCount(count)} ${label}`);
  const [variant, status] = error ? ["danger", "Failing"] : ["success", "Up"];
  return h(
    "div.sink",
    h("div.toolbar", h("b", name), h("span.pill", { "data-variant": variant }, status)),
    h("div.muted", countTexts.join(", ")),
    error && h("div.error", error),
  );
}

/** Render the largest nonzero `counts` as a horizontal bar chart. */
function renderRanking(counts, renderKey) {
  const rows = Object.entries(counts)
    .filter(([, count]) => count > 0)
    .sort((a, b) => b[1] - a[1]);
  if (!rows.length) return h("p.muted", "None");
  const maxCount = rows[0][1];
  const renderBar = ([key, count]) => [
    h("span", renderKey(key)),
    renderMeter(count / maxCount),
    h("b", formatCount(count)),
  ];
  return [
    h("div.ranking", rows.slice(0, MAX_BARS).map(renderBar)),
    rows.length > MAX_BARS && h("p.muted", `and ${formatCount(rows.length - MAX_BARS)} more`),
  ];
}

export function createMonitorView() {
  const bodies = new Map(Object.keys(RENDERERS_BY_TITLE).map((title) => [title, h("div")]));
  const cards = [...bodies].map(([title, body]) => renderCard(title, null, body));
  function update() {
    for (const [title, body] of bodies) {
      setChildrenUnlessSelected(body, RENDERERS_BY_TITLE[title](store.status));
    }
  }
  return { element: h("div.view.two-columns", cards), update };
}
