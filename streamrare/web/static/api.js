// The API client. In a saved report, it reads the responses embedded in the document.

import { getById } from "./dom.js";

const embeddedResponses = JSON.parse(getById("responses")?.textContent ?? "null");
export const isReport = Boolean(embeddedResponses);

class ApiError extends Error {
  /** `status` is the HTTP status, or 0 if there was no response. */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** GET `api/{path}`. Null `parameters` are omitted. */
export async function getJson(path, parameters = {}, timeoutSeconds = 15) {
  if (isReport) return findEmbeddedResponse(path, parameters.group);
  const query = Object.entries(parameters).filter(([, value]) => value != null);
  return sendRequest("GET", `${path}?${new URLSearchParams(query)}`, undefined, timeoutSeconds);
}

function findEmbeddedResponse(requestedPath, requestedGroup) {
  for (const [path, group, response] of embeddedResponses) {
    if (path === requestedPath && (requestedGroup == null || group === requestedGroup))
      return response;
  }
  throw new ApiError(404, "the report does not include this view");
}

/** Return the parsed response of `api/{path}`, or throw an ApiError. `body` is JSON text. */
export async function sendRequest(method, path, body, timeoutSeconds = 120) {
  const token = sessionStorage.getItem("token");
  const headers = { "Content-Type": "application/json" };
  if (token) headers.Authorization = `Bearer ${token}`;
  let response, json;
  try {
    const signal = AbortSignal.timeout(timeoutSeconds * 1000);
    response = await fetch(`api/${path}`, { method, headers, body, signal });
    json = await response.json();
  } catch {
    if (response?.status === 413) throw new ApiError(413, "the request body exceeds 1 MiB");
    throw new ApiError(0, "the monitor is not responding");
  }
  if (!response.ok) throw new ApiError(response.status, json.error);
  return json;
}

/** Repeat `request` every second while it fails with 503 and `shouldRetry(error)` is true. */
export async function retryWhileBusy(request, shouldRetry) {
  for (;;) {
    try {
      return await request();
    } catch (error) {
      if (error.status !== 503 || !shouldRetry(error)) throw error;
    }
    await new Promise((resolve) => setTimeout(resolve, 1000));
  }
}

/** For callers that retry automatically. */
export const stripRetryHint = (message) => message.replace("; retry the request", "");
