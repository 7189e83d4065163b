// Loads a model view when it is opened or refreshed. It is not polled, so it stays stable.

import { getJson, isReport, retryWhileBusy, stripRetryHint } from "./api.js";
import { h, setChildren } from "./dom.js";
import { formatCount, formatSentence, truncate } from "./format.js";
import { getRoute } from "./router.js";
import { store } from "./store.js";

const TIMEOUT_SECONDS = 600;

/**
 * Return a loader of `api/{path}`. Its `response` is null until loaded, `onChange` is called when
 * that changes, and its `element` displays the progress or the event count of the response.
 */
export function createModelLoader(path, onChange) {
  const statusText = h("span", { role: "status" });
  const refreshButton = !isReport && h("button.link", { onclick: loadResponse }, "Refresh");
  const element = h("span.load-status", statusText, refreshButton);
  const loader = { element, update, response: null };
  let latestRequestId = 0;
  let isLoading = false;
  let group;

  function setResponse(response) {
    loader.response = response;
    onChange();
  }

  async function loadResponse() {
    const requestId = ++latestRequestId;
    const isLatest = () => requestId === latestRequestId;
    const shouldRetry = (error) => {
      if (!isLatest()) return false;
      setChildren(statusText, formatSentence(stripRetryHint(error.message)), " Retrying…");
      return element.checkVisibility();
    };
    isLoading = true;
    setChildren(statusText, "Loading…");
    try {
      const request = () => getJson(path, { group }, TIMEOUT_SECONDS);
      const response = await retryWhileBusy(request, shouldRetry);
      if (!isLatest()) return;
      const isUnchanged = response.events === loader.response?.events && !isReport;
      setResponse(response);
      setChildren(
        statusText,
        response.group != null && `${store.status.group_by}=${truncate(response.group, 40)}, `,
        `${isUnchanged ? "still " : ""}as of ${formatCount(response.events)} events`,
      );
    } catch (error) {
      if (isLatest()) setChildren(statusText, h("span.error", formatSentence(error.message)));
    }
    if (isLatest()) isLoading = false;
  }

  function update(isOpening) {
    if (group !== getRoute().group) {
      group = getRoute().group;
      setResponse(null);
      loadResponse();
    } else if (isOpening && !isLoading) loadResponse();
  }

  return loader;
}
