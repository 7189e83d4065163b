// The Silences view: the active silences, and a form to add one.

import { isReport } from "./api.js";
import { renderCard, renderEmptyState, renderSelect } from "./components.js";
import { h, setChildren } from "./dom.js";
import { KIND_LABELS, truncate } from "./format.js";
import { getRoute } from "./router.js";
import { addSilence, deleteSilence, renderDurationSelect } from "./silence-actions.js";
import { store } from "./store.js";
import { createTable } from "./table.js";

function renderConditions({ silence: { reason, expires, ...conditions } }) {
  const chips = Object.entries(conditions)
    .filter(([, value]) => value != null)
    .map(([name, value]) =>
      h("span.chip", h("span.muted", name, " "), h("bdi", truncate(String(value), 80))),
    );
  return h("span.chips", chips);
}

function renderDeleteButton(row) {
  if (row.origin === "config") return h("span.muted", "In the config");
  return (
    !isReport && h("button", { "data-key": row.id, onclick: () => deleteSilence(row) }, "Delete")
  );
}

const formatExpiry = ({ silence }) =>
  silence.expires?.replace("T", " ").replace("Z", " UTC") ?? "Never";

const COLUMNS = [
  { title: "Conditions", render: renderConditions },
  { title: "Reason", render: ({ silence }) => silence.reason },
  { title: "Expires", render: (row) => h("span.nowrap", formatExpiry(row)), getKey: formatExpiry },
  { title: "", render: renderDeleteButton, isNumeric: true },
];

export function createSilencesView() {
  const table = createTable(COLUMNS);
  const persistenceNote = h("span");
  const scopeNote = h("span");

  function update() {
    const hint = "A silenced alert is listed on the dashboard, but not sent to any sink.";
    table.setRows(store.silences, renderEmptyState("No silences", hint));
    setChildren(
      persistenceNote,
      !isReport &&
        !store.status.keeps_state &&
        "Without --state, silences added here end with this run.",
    );
    const { group } = getRoute();
    const groupSuffix = group == null ? "" : `, in ${truncate(group, 40)}`;
    setChildren(scopeNote, `It suppresses alerts that match all of its conditions${groupSuffix}.`);
  }

  const element = h(
    "div.view",
    renderCard("Silences", persistenceNote, table.element),
    !isReport && renderCard("Add a silence", scopeNote, renderForm()),
  );
  return { element, update };
}

function renderForm() {
  const renderInput = (label, required) =>
    h("input", { placeholder: label, "aria-label": label, maxlength: 300, required });
  const controls = {
    kind: renderSelect("Kind", { "": "Any kind", ...KIND_LABELS }),
    field: renderInput("Field"),
    value: renderInput("Value"),
    reason: renderInput("Reason", true),
    for: renderDurationSelect(),
  };

  async function onsubmit(event) {
    event.preventDefault();
    const values = Object.entries(controls).map(([name, control]) => [name, control.value || null]);
    if (await addSilence({ ...Object.fromEntries(values), group: getRoute().group })) {
      controls.field.value = controls.value.value = controls.reason.value = "";
    }
  }

  const submitButton = h("button.primary", "Add silence");
  return h("form.toolbar", { onsubmit }, Object.values(controls), submitButton);
}
