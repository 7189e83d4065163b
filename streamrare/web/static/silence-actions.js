// Adds and deletes silences, with undo. A silence row is `{id, origin, silence}`.

import { retryWhileBusy, sendRequest } from "./api.js";
import { renderSelect, showToast } from "./components.js";
import { h } from "./dom.js";
import { KIND_LABELS, formatItem, formatSentence, getAlertFields, truncate } from "./format.js";
import { setSilences, store } from "./store.js";

const DURATION_LABELS = {
  "1h": "for an hour",
  "24h": "for a day",
  "7d": "for a week",
  "": "until deleted",
};
const DEFAULT_DURATION = "24h";
const MAX_ATTEMPTS = 3;

const matchesCondition = (expected, actual) => expected == null || expected === actual;

/** Return the row of an active silence that would suppress `alert` if it were raised now. */
export const findMatchingSilence = (alert) =>
  store.silences.find(({ silence: { kind, fingerprint, group, field, value } }) => {
    const matchesItem = (item) => matchesCondition(field, item.field) && value === item.value;
    return (
      matchesCondition(group, alert.group) &&
      matchesCondition(kind, alert.kind) &&
      matchesCondition(fingerprint, alert.fingerprint) &&
      (value == null
        ? field == null || getAlertFields(alert).includes(field)
        : alert.items.some(matchesItem))
    );
  });

/** Return the response. On failure, show a toast and return undefined. */
async function sendCommand(method, path, body) {
  let attemptCount = 0;
  try {
    return await retryWhileBusy(
      () => sendRequest(method, path, JSON.stringify(body)),
      () => ++attemptCount < MAX_ATTEMPTS,
    );
  } catch (error) {
    showToast(`The request failed. ${formatSentence(error.message)}`);
  }
}

/** Return whether `silence` was added. */
export async function addSilence(silence) {
  const row = await sendCommand("POST", "silences", silence);
  if (!row) return false;
  setSilences([row, ...store.silences.filter(({ id }) => id !== row.id)]);
  const text = silence.for ? `Silenced ${DURATION_LABELS[silence.for]}` : "Silenced";
  showToast(text, () => deleteSilence(row));
  return true;
}

export async function deleteSilence({ id, silence }) {
  if (!(await sendCommand("DELETE", `silences/${id}`))) return;
  setSilences(store.silences.filter((row) => row.id !== id));
  showToast("Silence deleted", () => addSilence(silence));
}

const getDefaultReason = (alert) => truncate(alert.message, 300).toWellFormed();

export const silenceFingerprint = (alert) =>
  addSilence({
    fingerprint: alert.fingerprint,
    group: alert.group,
    reason: getDefaultReason(alert),
    for: DEFAULT_DURATION,
  });

export function renderDurationSelect() {
  const select = renderSelect("Duration", DURATION_LABELS);
  select.value = DEFAULT_DURATION;
  return select;
}

/** Render a form that silences `alert` with a chosen scope and duration. */
export function renderAlertSilenceForm(alert) {
  const { fingerprint, group, items, kind } = alert;
  const scopes = [
    { label: "this fingerprint", conditions: { fingerprint } },
    ...items.map((item) => ({ label: `every alert on ${formatItem(item)}`, conditions: item })),
    ...getAlertFields(alert).map((field) => ({
      label: `every ${KIND_LABELS[kind].toLowerCase()} on ${field}`,
      conditions: { field, kind },
    })),
  ];
  const scopeLabels = scopes.map(({ label }) => truncate(label, 60));
  const scopeSelect = renderSelect("Scope", scopeLabels);
  const durationSelect = renderDurationSelect();
  const reasonInput = h("input", {
    placeholder: "Reason (optional)",
    "aria-label": "Reason",
    maxlength: 300,
  });
  function onsubmit(event) {
    event.preventDefault();
    addSilence({
      ...scopes[scopeSelect.value].conditions,
      group,
      reason: reasonInput.value.trim() || getDefaultReason(alert),
      for: durationSelect.value || null,
    });
  }
  const controls = [scopeSelect, durationSelect, reasonInput, h("button", "Add silence")];
  return h("form.toolbar", { onsubmit }, controls);
}
