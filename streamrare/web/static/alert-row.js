// One row of the alert list. Its evidence is rendered when it is first expanded.

import { isReport } from "./api.js";
import { NO_FILTERS, renderBadge } from "./components.js";
import { h, setChildren } from "./dom.js";
import { renderEventDetails, renderEvidence, renderMessage } from "./evidence.js";
import { KIND_LABELS, formatCount, formatTime, parseTime, pluralize, truncate } from "./format.js";
import { navigate } from "./router.js";
import {
  deleteSilence,
  findMatchingSilence,
  renderAlertSilenceForm,
  silenceFingerprint,
} from "./silence-actions.js";

export function createAlertRow({ alert, silenced }) {
  const silenceTag = h("span.tag");
  const body = h("div.evidence");
  const button = !isReport && h("button.silence-button", { onclick: toggleSilence });
  const metadata = h(
    "span.metadata",
    renderBadge(alert.severity),
    h("span", KIND_LABELS[alert.kind] ?? alert.kind),
    h("span", alert.time ? formatTime(parseTime(alert.time)) : `event ${formatCount(alert.seq)}`),
    alert.group != null && h("bdi.tag", truncate(alert.group, 40)),
    alert.repeats > 0 && h("span", pluralize(alert.repeats, "repeat")),
    silenceTag,
  );
  const summary = h("summary", metadata, h("span.message", renderMessage(alert)));
  const details = h("details", { ontoggle: renderBodyOnce }, summary, body);
  const element = h("li.alert", { "data-severity": alert.severity }, details, button);
  let isRequestPending = false;

  function renderBodyOnce() {
    if (body.hasChildNodes()) return;
    setChildren(body, renderEvidence(alert), renderEventDetails(alert), renderActions(alert));
  }

  async function toggleSilence() {
    if (isRequestPending) return;
    isRequestPending = true;
    const match = findMatchingSilence(alert);
    // A broader silence matches other alerts too, so it is deleted only in the Silences view.
    if (match && !isFingerprintSilence(match)) navigate({ view: "silences" });
    else await (match ? deleteSilence(match) : silenceFingerprint(alert));
    isRequestPending = false;
  }

  function update() {
    const match = !isReport && findMatchingSilence(alert);
    element.classList.toggle("silenced", Boolean(match || silenced));
    setChildren(
      silenceTag,
      silenced ? "silenced, not sent" : match ? "silenced from now on" : null,
    );
    if (!button) return;
    setChildren(
      button,
      !match ? "Silence" : isFingerprintSilence(match) ? "Unsilence" : "See silence",
    );
  }

  return { element, update };
}

const isFingerprintSilence = ({ origin, silence }) =>
  origin === "page" && silence.fingerprint != null;

function renderActions(alert) {
  const onclick = () => navigate({ ...NO_FILTERS, cause: alert.fingerprint });
  const jsonLines = JSON.stringify(alert, null, 2)
    .split("\n")
    .map((line) => h("div", line));
  return h(
    "div.actions",
    !isReport && renderAlertSilenceForm(alert),
    h("button.link", { onclick }, "All alerts with this fingerprint"),
    h("details", h("summary", "As JSON"), h("pre", jsonLines)),
  );
}
