// Formatting of numbers, times and names. Times are in UTC, as in the alerts.

export const SEVERITIES = ["info", "warning", "critical"];
export const KIND_LABELS = {
  violation: "Violation",
  rare_itemset: "Rare itemset",
  rare_rule: "Rare rule",
  change: "Change",
  sequence: "Sequence",
};

const createFormatter = (options) => new Intl.NumberFormat("en", options).format;
export const formatCount = createFormatter({ maximumFractionDigits: 0 });
export const formatCompact = createFormatter({ notation: "compact", maximumSignificantDigits: 3 });
/** Rounds down, so that 100% is exact. */
export const formatPercent = createFormatter({
  style: "percent",
  maximumFractionDigits: 1,
  roundingMode: "trunc",
});
const formatDecimal = createFormatter({
  maximumFractionDigits: 2,
  maximumSignificantDigits: 3,
  roundingPriority: "morePrecision",
});

export const formatNumber = (value) =>
  value && Math.abs(value) < 1e-4 ? value.toExponential(1) : formatDecimal(value);

export const pluralize = (count, noun) => `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;
export const sum = (values) => values.reduce((total, value) => total + value, 0);
export const formatLabel = (key) => key.charAt(0).toUpperCase() + key.slice(1).replaceAll("_", " ");
export const formatSentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}.`;
export const formatItem = (item) => `${item.field}=${item.value}`;
export const truncate = (text, maxLength) =>
  text.length > maxLength ? `${text.slice(0, maxLength - 1)}…` : text;

/** Convert an ISO 8601 string to epoch seconds. */
export const parseTime = (isoTime) => (isoTime ? Date.parse(isoTime) / 1000 : null);
/** Format epoch seconds as `YYYY-MM-DD hh:mm:ss`. */
export const formatTime = (seconds) =>
  new Date(seconds * 1000).toISOString().slice(0, 19).replace("T", " ");

export const formatSourcePosition = (source) =>
  Object.entries(source)
    .map(([name, value]) => (name === "file" || name === "topic" ? value : `${name} ${value}`))
    .join(" ");

export const getAlertFields = (alert) => [
  ...new Set([...alert.items.map((item) => item.field), ...(alert.evidence.fields ?? [])]),
];
