// Renders an alert's message and evidence. Unknown evidence keys are rendered generically.

import { renderItemChip, renderMeter, renderProperties } from "./components.js";
import { h } from "./dom.js";
import {
  formatCount,
  formatItem,
  formatLabel,
  formatNumber,
  formatPercent,
  formatSourcePosition,
  formatTime,
  parseTime,
} from "./format.js";

/** Evidence keys that are displayed together, as "N of M". */
const TOTAL_KEYS_BY_COUNT_KEY = { count: "out_of", earlier_count: "earlier_out_of" };

/** Render the message with the alert's items in bold. */
export function renderMessage({ message, items }) {
  if (!items.length) return message;
  const patterns = items
    .flatMap((item) => [formatItem(item), `${item.field}="${item.value}"`])
    .sort((a, b) => b.length - a.length)
    .map((text) => text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
  const segments = message.split(new RegExp(`(${patterns.join("|")})(?!\\w)`));
  return segments.map((segment, index) => (index % 2 ? h("bdi.item", segment) : segment));
}

export const renderEvidence = ({ evidence }) =>
  h("div", h("h3", "Evidence"), renderComparison(evidence), renderObject(evidence));

export const renderEventDetails = (alert) =>
  h(
    "div",
    h("h3", "Event"),
    renderProperties([
      alert.items.length && ["Items", h("span.chips", alert.items.map(renderItemChip))],
      alert.group != null && ["Group", alert.group],
      alert.time && ["Time", `${formatTime(parseTime(alert.time))} UTC`],
      ["Position", `event ${formatCount(alert.seq)}`],
      alert.source && ["Source", formatSourcePosition(alert.source)],
      ["Surprise", formatNumber(alert.surprise)],
      alert.repeats && ["Repeats", `${formatCount(alert.repeats)} suppressed since the last alert`],
      ["Fingerprint", h("code", alert.fingerprint)],
      ["Id", h("code", alert.id)],
    ]),
  );

function renderObject(object) {
  const merged = { ...object };
  for (const [countKey, totalKey] of Object.entries(TOTAL_KEYS_BY_COUNT_KEY)) {
    if (merged[countKey] == null || merged[totalKey] == null) continue;
    merged[countKey] = `${formatCount(merged[countKey])} of ${formatCount(merged[totalKey])}`;
    delete merged[totalKey];
  }
  return renderProperties(
    Object.entries(merged)
      .filter(([, value]) => value?.length !== 0)
      .map(([key, value]) => [
        key === "p_value" ? "p-value" : formatLabel(key),
        renderValue(value),
      ]),
  );
}

function renderValue(value) {
  if (typeof value === "number") return formatNumber(value);
  if (value === null || typeof value !== "object") return String(value);
  if (Array.isArray(value)) {
    const isFlat = value.every((element) => typeof element !== "object" || isItem(element));
    const children = value.map((element) => h("span", renderValue(element)));
    return h(isFlat ? "span.chips" : "div.stack", children);
  }
  if (isItem(value)) return renderItemChip(value);
  if (Object.keys(value).join() === "seq,time") {
    const timeSuffix = value.time ? `, ${formatTime(parseTime(value.time))}` : "";
    return `event ${formatCount(value.seq)}${timeSuffix}`;
  }
  if (Object.keys(value).length > 3) return renderObject(value);
  const renderEntry = ([key, nestedValue]) =>
    h("span", key !== "items" && h("span.muted", key, " "), renderValue(nestedValue));
  return h("span.chips", Object.entries(value).map(renderEntry));
}

const isItem = (value) => Object.keys(value ?? {}).join() === "field,value";

/** Render bars of the expected and the observed value, or null unless `evidence` has both. */
function renderComparison(evidence) {
  const { change, count, out_of, earlier_count, earlier_out_of, expected, expected_count } =
    evidence;
  const buildCountBar = (label, value) => ({ label, value, text: formatNumber(value) });
  const buildRatioBar = (label, numerator, total) => ({
    label,
    value: numerator / total,
    text: `${formatPercent(numerator / total)} of ${formatCount(total)}`,
  });
  let bars;
  if (expected_count != null) {
    bars = [
      buildCountBar("Expected value", expected_count),
      buildCountBar("Observed value", count),
    ];
  } else if (typeof expected === "number" && count != null) {
    bars = [buildCountBar("Expected", expected), buildCountBar("Observed", count)];
  } else if (earlier_out_of && out_of && change !== "missing field") {
    bars = [
      buildRatioBar("Before", earlier_count, earlier_out_of),
      buildRatioBar("Now", count, out_of),
    ];
  } else return null;
  const maxValue = Math.max(...bars.map((bar) => bar.value));
  return h(
    "div.comparison",
    bars.map((bar) => [h("span", bar.label), renderMeter(bar.value / maxValue), h("b", bar.text)]),
  );
}
