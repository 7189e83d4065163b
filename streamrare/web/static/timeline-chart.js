// Renders the timeline's buckets as SVG. Lengths are in pixels.

import { svg } from "./dom.js";
import { SEVERITIES, formatCompact, sum } from "./format.js";
import { store } from "./store.js";

export const PLOT_LEFT = 30;
const PLOT_TOP = 8;
const PLOT_BOTTOM = 90;
const PLOT_HEIGHT = PLOT_BOTTOM - PLOT_TOP;
const CHART_HEIGHT = 112;

/** `selection` is the first and last index of the highlighted `buckets`, if any. */
export function renderChart(axis, buckets, width, selection) {
  const [from, to] = [buckets[0].from, buckets.at(-1).to];
  const bucketWidth = (width - PLOT_LEFT) / buckets.length;
  const toX = (value) => PLOT_LEFT + ((value - from) / (to - from)) * (width - PLOT_LEFT);
  const countAlerts = (bucket) => sum(SEVERITIES.map((severity) => bucket[severity]));
  const maxAlerts = Math.max(2, ...buckets.map(countAlerts));
  const maxEvents = Math.max(1, ...buckets.map((bucket) => bucket.events));
  const renderBand = (className, left, right) =>
    svg(`rect.${className}`, { x: left, width: right - left, y: 0, height: PLOT_BOTTOM });

  function renderStackedBar(bucket) {
    let y = PLOT_BOTTOM;
    return SEVERITIES.toReversed()
      .filter((severity) => bucket[severity])
      .map((severity) => {
        const height = Math.max(3, (bucket[severity] / maxAlerts) * PLOT_HEIGHT);
        y -= height;
        const bounds = { x: toX(bucket.from) + 1, y, width: Math.max(1, bucketWidth - 2), height };
        return svg("rect.alerts", { ...bounds, rx: 1.5, "data-severity": severity });
      });
  }

  const toVolumeY = (bucket) => PLOT_BOTTOM - (bucket.events / maxEvents) * PLOT_HEIGHT * 0.8;
  const volumePath = [
    `M${PLOT_LEFT + bucketWidth / 2},${PLOT_BOTTOM}`,
    ...buckets.map((bucket) => `L${toX(bucket.from) + bucketWidth / 2},${toVolumeY(bucket)}`),
    `V${PLOT_BOTTOM}Z`,
  ];
  const step = axis.roundStep(((to - from) * 110) / width);
  const ticks = [];
  for (let value = Math.ceil(from / step) * step; toX(value) < width - 32; value += step) {
    const x = toX(value);
    ticks.push(
      svg("line.grid", { x1: x, x2: x, y1: PLOT_BOTTOM, y2: PLOT_BOTTOM + 4 }),
      svg(
        "text",
        { x, y: CHART_HEIGHT - 4, "text-anchor": "middle" },
        axis.formatTick(value, step),
      ),
    );
  }
  const evictedX = Math.min(toX(findEvictionBoundary(axis)), width);
  return svg(
    "svg",
    { width, height: CHART_HEIGHT, "aria-hidden": "true" },
    svg("path.volume", { d: volumePath.join("") }),
    evictedX > PLOT_LEFT && renderBand("evicted", PLOT_LEFT, evictedX),
    evictedX > 220 &&
      svg("text", { x: PLOT_LEFT + 8, y: PLOT_TOP + 16 }, "Some older alerts were evicted"),
    selection &&
      renderBand("selection", toX(buckets[selection[0]].from), toX(buckets[selection[1]].to)),
    [PLOT_TOP, PLOT_BOTTOM].map((y) =>
      svg("line.grid", { x1: PLOT_LEFT, x2: width, y1: y, y2: y }),
    ),
    svg(
      "text",
      { x: PLOT_LEFT - 6, y: PLOT_TOP + 4, "text-anchor": "end" },
      formatCompact(maxAlerts),
    ),
    buckets.map(renderStackedBar),
    ticks,
  );
}

/** Return the axis value after which no alert has been evicted from the history. */
function findEvictionBoundary(axis) {
  const oldestEntries = SEVERITIES.filter((severity) => store.evictedCounts[severity]).map(
    (severity) => store.entries.find((entry) => entry.alert.severity === severity),
  );
  return Math.max(...oldestEntries.filter(Boolean).map(axis.getEntryValue));
}
