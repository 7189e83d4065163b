// The Explain view: a dry run of one event against the current model.

import { retryWhileBusy, sendRequest } from "./api.js";
import { renderBadge, renderCard, renderEmptyState, renderList } from "./components.js";
import { h, setChildren } from "./dom.js";
import { renderEvidence, renderMessage } from "./evidence.js";
import { KIND_LABELS, formatSentence } from "./format.js";
import { store } from "./store.js";

export function createExplainView() {
  const textarea = h("textarea", {
    rows: 12,
    required: true,
    spellcheck: "false",
    "aria-label": "An event, as JSON",
    placeholder: '{"card_bin": "411111", "country": "RO", "amount": 42.5}',
    onkeydown: ({ key, ctrlKey, metaKey }) =>
      key === "Enter" && (ctrlKey || metaKey) && form.requestSubmit(),
  });
  const hint = h("span.muted", h("kbd", "Ctrl"), " ", h("kbd", "Enter"));
  const toolbar = h("div.toolbar", h("button.primary", "Explain"), hint);
  const form = h("form", { onsubmit }, textarea, toolbar);
  const result = h(
    "div.explanation",
    { "aria-live": "polite" },
    renderEmptyState(
      "Paste an event",
      "See which alerts it would raise, or why it would raise none.",
    ),
  );
  let latestRequestId = 0;

  async function onsubmit(event) {
    event.preventDefault();
    const requestId = ++latestRequestId;
    const body = textarea.value; // Sent verbatim, because JSON.parse would round long numbers.
    function showIfLatest(content) {
      if (requestId === latestRequestId) setChildren(result, content);
      return requestId === latestRequestId;
    }
    showIfLatest(h("p.muted", "Evaluating…"));
    try {
      const explanation = await retryWhileBusy(
        () => sendRequest("POST", "explain", body),
        () => showIfLatest(h("p.muted", "The monitor is busy. Retrying…")),
      );
      showIfLatest(renderExplanation(explanation));
    } catch (error) {
      showIfLatest(h("p.error", formatSentence(error.message)));
    }
  }

  const element = h(
    "div.view.two-columns",
    renderCard("Event", "A dry run: the model is not updated, and nothing is sent.", form),
    renderCard("Result", null, result),
  );
  return { element, update() {} };
}

function renderExplanation({ alerts, held: suppressed, notes }) {
  return [
    alerts.length ? alerts.map(renderAlert) : h("p.no-alert", "No alert"),
    suppressed.length > 0 && [
      h("h3", "Suppressed findings"),
      renderList(suppressed.map(renderSuppressed)),
    ],
    notes.length > 0 && [h("h3", "Comparison with the window"), renderList(notes)],
  ];
}

const renderAlert = (alert) =>
  h(
    "details.explained-alert",
    h(
      "summary",
      h("span.metadata", renderBadge(alert.severity), KIND_LABELS[alert.kind]),
      h("span.message", renderMessage(alert)),
    ),
    h("div.evidence", renderEvidence(alert)),
  );

const renderSuppressed = ({ reason, message }) => [
  message,
  h("div.muted", `Suppressed because ${store.status.why_held[reason] ?? reason}`),
];
