// The client-side state of the run, updated by polling. It retains no more alerts than the server.

import { getJson, isReport } from "./api.js";
import { SEVERITIES } from "./format.js";
import { promptForToken } from "./token-dialog.js";

const POLL_INTERVAL_MS = { visible: 1000, hidden: 10_000 };
/** The timeline, silences and groups are fetched only in a full poll. */
const POLLS_PER_FULL_POLL = 3;

export const store = {
  status: null,
  /** Alert history entries, oldest first. */
  entries: [],
  /** The number of entries evicted from the history, by severity. */
  evictedCounts: {},
  timelinePoints: [],
  silences: [],
  groups: { total: 0, largest: [] },
  /** The error of the last poll, if it failed. */
  error: null,
  /** The time of the last successful poll, in epoch seconds. */
  lastPollTime: null,
};

const listeners = [];
export const addStoreListener = (listener) => listeners.push(listener);
const notifyListeners = () => listeners.forEach((listener) => listener());

let alertCursor = 0;
let silencesVersion = 0;

/** Poll forever, or once in a report. */
export async function startPolling() {
  for (let pollCount = 0; ; pollCount++) {
    try {
      await pollApi(pollCount % POLLS_PER_FULL_POLL === 0 || Boolean(store.error));
      Object.assign(store, { error: null, lastPollTime: Date.now() / 1000 });
    } catch (error) {
      store.error = error;
    }
    notifyListeners();
    if (isReport) return;
    await (store.error?.status === 401 ? promptForToken() : waitForNextPoll());
  }
}

/** Apply a local change immediately, and prevent an in-flight poll from overwriting it. */
export function setSilences(silences) {
  store.silences = silences;
  silencesVersion++;
  notifyListeners();
}

async function pollApi(isFullPoll) {
  const status = await getJson("status");
  const isNewRun = status.run !== store.status?.run;
  if (isNewRun) alertCursor = 0;
  store.status = status;
  await fetchNewAlerts();
  if (!isFullPoll && !isNewRun) return;
  store.timelinePoints = await getJson("timeline");
  try {
    const version = silencesVersion;
    const silences = await getJson("silences");
    if (version === silencesVersion) store.silences = silences;
    if (status.group_by) store.groups = await getJson("groups", { limit: 1000 });
  } catch (error) {
    if (error.status !== 503) throw error;
  }
}

async function fetchNewAlerts() {
  let page;
  do {
    page = await getJson("alerts", { after: alertCursor, limit: 2000 });
    if (!alertCursor || page.entries.length) {
      const previousEntries = alertCursor ? store.entries : [];
      store.entries = retainNewest([...previousEntries, ...page.entries], page.kept);
    }
    alertCursor = page.next;
    store.evictedCounts = page.dropped;
  } while (page.more);
}

function retainNewest(entries, maxPerSeverity) {
  const remaining = Object.fromEntries(SEVERITIES.map((severity) => [severity, maxPerSeverity]));
  return entries
    .reverse()
    .filter((entry) => remaining[entry.alert.severity]-- > 0)
    .reverse();
}

/** A hidden tab polls less often, and immediately when it becomes visible. */
const waitForNextPoll = () =>
  new Promise((resolve) => {
    setTimeout(resolve, document.hidden ? POLL_INTERVAL_MS.hidden : POLL_INTERVAL_MS.visible);
    document.onvisibilitychange = resolve;
  });
