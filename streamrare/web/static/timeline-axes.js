// The timeline's three x-axes, and the bucketing of alerts along them.

import { SEVERITIES, formatCompact, formatCount, formatTime, parseTime } from "./format.js";

const STEP_MINUTES = [1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720];
const STEP_SECONDS = [1, 2, 5, 10, 15, 30, ...STEP_MINUTES.map((minutes) => minutes * 60)];
const DAY_SECONDS = 86_400;

/** Round `minStep` up to 1, 2 or 5 times a power of ten. */
function roundDecimalStep(minStep) {
  const power = 10 ** Math.floor(Math.log10(Math.max(1, minStep)));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= minStep);
}

const formatDate = (time) => formatTime(time).slice(0, 10);

const TIME_AXIS = {
  isTime: true,
  roundStep: (minStep) =>
    STEP_SECONDS.find((step) => step >= minStep) ??
    DAY_SECONDS * roundDecimalStep(minStep / DAY_SECONDS),
  formatTick: (time, step) =>
    time % DAY_SECONDS === 0 ? formatDate(time) : formatTime(time).slice(11, step < 60 ? 19 : 16),
  formatRange(from, to) {
    if (from % DAY_SECONDS === 0 && to % DAY_SECONDS === 0) {
      return [...new Set([formatDate(from), formatDate(to - 1)])].join(" to ");
    }
    const startIndex = formatDate(from) === formatDate(to) ? 11 : 0; // Omit a repeated date.
    const endIndex = from % 60 || to % 60 ? 19 : 16; // Omit zero seconds.
    return `${formatTime(from).slice(0, endIndex)} to ${formatTime(to).slice(startIndex, endIndex)} UTC`;
  },
};

/** Each axis gives the coordinate of an alert history entry and of a timeline point, or null. */
export const AXES = {
  time: {
    ...TIME_AXIS,
    title: "Event time",
    getEntryValue: (entry) => (entry.eventTime ??= parseTime(entry.alert.time)),
    getPointValue: (point) => point.time,
  },
  arrival: {
    ...TIME_AXIS,
    title: "Processing time",
    getEntryValue: (entry) => entry.at,
    getPointValue: (point) => point.at,
  },
  position: {
    title: "Position",
    getEntryValue: (entry) => entry.alert.seq,
    getPointValue: (point) => point.events,
    roundStep: roundDecimalStep,
    formatTick: (seq, step) => (step * 100 > seq ? formatCompact(seq) : formatCount(seq)),
    formatRange: (from, to) => `events ${formatCount(from)} to ${formatCount(to - 1)}`,
  },
};

/** Return the range of `points`, extended to nearby `entries` but not to outliers, or null. */
export function computeExtent(axis, points, entries) {
  const pointValues = points.map(axis.getPointValue).filter((value) => value != null);
  if (!pointValues.length) return null;
  const [min, max] = [Math.min(...pointValues), Math.max(...pointValues)];
  const entryValues = entries
    .map(axis.getEntryValue)
    .filter((value) => value != null && value > 2 * min - max && value < max + (max - min) / 4);
  return [Math.min(min, ...entryValues), Math.max(max, ...entryValues) + 1];
}

/**
 * Return at most about `maxCount` buckets `{from, to, events, info, warning, critical}` with round
 * boundaries. An entry outside `[min, max]` is counted in the first or last bucket.
 */
export function buildBuckets(axis, [min, max], maxCount, entries, points) {
  const step = axis.roundStep((max - min) / maxCount);
  const firstIndex = Math.floor(min / step);
  const buckets = Array.from({ length: Math.ceil(max / step) - firstIndex }, (_, index) => ({
    from: (firstIndex + index) * step,
    to: (firstIndex + index + 1) * step,
    ...Object.fromEntries(SEVERITIES.map((severity) => [severity, 0])),
  }));
  for (const entry of entries) {
    const value = axis.getEntryValue(entry);
    if (value == null) continue;
    const index = Math.min(buckets.length - 1, Math.max(0, Math.floor(value / step) - firstIndex));
    buckets[index][entry.alert.severity]++;
  }
  const pointsOnAxis = points.filter((point) => axis.getPointValue(point) != null);
  const countBefore = (value) => interpolateEventCount(value, axis, pointsOnAxis);
  for (const bucket of buckets) {
    bucket.events = axis.isTime
      ? Math.max(0, countBefore(bucket.to) - countBefore(bucket.from))
      : 0;
  }
  return buckets;
}

/** Estimate the number of events before `value` by linear interpolation between `points`. */
function interpolateEventCount(value, { getPointValue }, points) {
  const index = points.findIndex((point) => getPointValue(point) >= value);
  if (index <= 0) return points.at(index).events;
  const [left, right] = [points[index - 1], points[index]];
  const fraction = (value - getPointValue(left)) / (getPointValue(right) - getPointValue(left));
  return left.events + (right.events - left.events) * fraction;
}
