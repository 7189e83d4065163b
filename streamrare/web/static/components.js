// UI components shared by several views.

import { getById, h, setChildren } from "./dom.js";
import { formatItem, formatLabel, truncate } from "./format.js";
import { navigate } from "./router.js";

const TOAST_DURATION_MS = 15_000;

/** The route changes that clear every alert filter. */
export const NO_FILTERS = Object.fromEntries(
  ["q", "severity", "kind", "field", "cause", "from", "to"].map((name) => [name, null]),
);

export const renderCard = (title, subtitle, ...body) =>
  h("section.card", h("header", h("h2", title), h("div.muted", subtitle)), body);

export const renderEmptyState = (title, hint) =>
  h("div.empty", h("strong", title), h("p.muted", hint));

export const renderBadge = (severity) =>
  h("span.badge", { "data-severity": severity }, formatLabel(severity));

export const renderMeter = (fraction) =>
  h("span.meter", h("span", { style: { width: `${100 * Math.min(1, fraction || 0)}%` } }));

/** Render `[name, value]` pairs as a description list. Falsy pairs are omitted. */
export const renderProperties = (pairs) =>
  h(
    "dl.properties",
    pairs.filter(Boolean).map(([name, value]) => [h("dt", name), h("dd", value)]),
  );

export const renderList = (texts) =>
  h(
    "ul",
    texts.map((text) => h("li", text)),
  );

/** Render a button that navigates to the alerts that contain `item`. */
export const renderItemChip = (item) =>
  h(
    "button.chip",
    {
      title: "Show its alerts",
      onclick: () => navigate({ ...NO_FILTERS, view: "alerts", q: formatItem(item) }),
    },
    h("span.muted", truncate(item.field, 60), "="),
    h("bdi", truncate(item.value, 120)),
  );

export const renderFieldLink = (field) =>
  h(
    "button.link",
    {
      title: "Show its alerts",
      "data-key": field,
      onclick: () => navigate({ ...NO_FILTERS, view: "alerts", field }),
    },
    truncate(field, 120),
  );

/** `options` maps each option's value to its text. */
export function renderSelect(label, options, onChange) {
  return h(
    "select",
    { "aria-label": label, onchange: (event) => onChange?.(event.target.value) },
    Object.entries(options).map(([value, text]) => h("option", { value }, text)),
  );
}

export const renderSearchBox = (placeholder, onInput) =>
  h("input", {
    type: "search",
    placeholder,
    "aria-label": placeholder,
    oninput: (event) => onInput(event.target.value),
  });

/** Return whether `text` contains every word of `query`, ignoring case. */
export function matchesQuery(text, query) {
  const lowerText = text.toLowerCase();
  return query
    .toLowerCase()
    .split(/\s+/)
    .every((word) => lowerText.includes(word));
}

let toastTimer;

/** Show `text` temporarily, with an Undo button if `onUndo` is passed. */
export function showToast(text, onUndo) {
  const toast = getById("toast");
  const onclick = () => {
    setChildren(toast);
    onUndo();
  };
  setChildren(toast); // Otherwise an identical toast would keep the previous click handler.
  setChildren(toast, h("span", text), onUndo && h("button", { onclick }, "Undo"));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => setChildren(toast), TOAST_DURATION_MS);
}
