// The timeline: stacked bars of alerts over the event volume. Dragging, clicking or Enter zooms in.

import { renderSelect } from "./components.js";
import { h, setChildren } from "./dom.js";
import { SEVERITIES, formatCompact, formatCount, sum } from "./format.js";
import { getRoute, navigate } from "./router.js";
import { store } from "./store.js";
import { AXES, buildBuckets, computeExtent } from "./timeline-axes.js";
import { PLOT_LEFT, renderChart } from "./timeline-chart.js";

const SPAN_LABELS = {
  "": "All time",
  600: "Last 10 minutes",
  3600: "Last hour",
  86400: "Last day",
};
const NO_ZOOM = { from: null, to: null };

/** Return the axis that `route` selects, and the `range` on it, which is null if unrestricted. */
export function getAxisRange(route) {
  const points = store.timelinePoints;
  const defaultName = points.some((point) => point.time != null) ? "time" : "position";
  const axisName = Object.hasOwn(AXES, route.axis) ? route.axis : defaultName;
  const axis = AXES[axisName];
  const [from, to] = [Number(route.from), Number(route.to)];
  if (from < to && Math.max(-from, to) < 1e12) return { axisName, axis, range: [from, to] };
  const latest = points.length && axis.getPointValue(points.at(-1));
  const hasSpan = axis.isTime && route.last && Object.hasOwn(SPAN_LABELS, route.last) && latest;
  return { axisName, axis, range: hasSpan ? [latest - Number(route.last), Infinity] : null };
}

export function createTimeline() {
  let entries = [];
  let buckets = [];
  let hoverIndex = null;
  let dragStartIndex = null;
  const titles = Object.fromEntries(Object.entries(AXES).map(([name, { title }]) => [name, title]));
  const axisSelect = renderSelect("Axis", titles, (axis) => navigate({ axis, ...NO_ZOOM }));
  const spanSelect = renderSelect("Span", SPAN_LABELS, (last) =>
    navigate({ last: last || null, ...NO_ZOOM }),
  );
  const zoomOutButton = h("button.link", { onclick: () => navigate(NO_ZOOM) }, "Zoom out");
  const legend = h("div.legend.muted");
  const plot = h("div.plot", {
    tabindex: 0,
    role: "group",
    "aria-label": "Timeline of alerts. Arrows move, Enter zooms in, Escape zooms out.",
    onpointermove: (event) => setHoverIndex(getBucketIndex(event)),
    onpointerdown(event) {
      plot.setPointerCapture(event.pointerId);
      dragStartIndex = getBucketIndex(event);
      setHoverIndex(dragStartIndex);
    },
    onpointerup: () => dragStartIndex != null && zoomToSelection(),
    onpointerleave() {
      dragStartIndex = null;
      setHoverIndex(null);
    },
    onblur() {
      legend.removeAttribute("aria-live");
      setHoverIndex(null);
    },
    onkeydown(event) {
      const offset = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      legend.setAttribute("aria-live", "polite");
      if (offset) setHoverIndex(clampIndex((hoverIndex ?? buckets.length) + offset));
      else if (event.key === "Enter") zoomToSelection();
      else if (event.key === "Escape") navigate(NO_ZOOM);
    },
  });
  new ResizeObserver(render).observe(plot);

  const clampIndex = (index) => Math.max(0, Math.min(buckets.length - 1, index));
  const getSelectedIndices = () => [dragStartIndex ?? hoverIndex, hoverIndex].sort((a, b) => a - b);

  function getBucketIndex({ clientX }) {
    const { left, width } = plot.getBoundingClientRect();
    const fraction = (clientX - left - PLOT_LEFT) / (width - PLOT_LEFT);
    return clampIndex(Math.floor(fraction * buckets.length));
  }

  function setHoverIndex(index) {
    if (index === hoverIndex) return;
    hoverIndex = index;
    render();
  }

  function zoomToSelection() {
    const [first, last] = getSelectedIndices().map((index) => buckets[index]);
    dragStartIndex = hoverIndex = null;
    if (first && last) navigate({ from: first.from, to: last.to, axis: axisSelect.value });
  }

  function render() {
    const route = getRoute();
    const { axisName, axis, range } = getAxisRange(route);
    axisSelect.value = axisName;
    spanSelect.value = route.last ?? "";
    spanSelect.hidden = !axis.isTime;
    zoomOutButton.hidden = !route.from;
    const extent = computeExtent(axis, store.timelinePoints, entries);
    const width = plot.clientWidth;
    if (!extent || !width) {
      buckets = [];
      setChildren(plot);
      return setChildren(legend, "No data yet");
    }
    const [min, max] = range ?? extent;
    const bounds = [min, max === Infinity ? extent[1] : max];
    buckets = buildBuckets(axis, bounds, width / 9, entries, store.timelinePoints);
    const selection = buckets[hoverIndex] && getSelectedIndices();
    const legendBuckets = selection ? buckets.slice(selection[0], selection[1] + 1) : buckets;
    setChildren(plot, renderChart(axis, buckets, width, selection));
    setChildren(legend, renderLegend(axis, legendBuckets, Boolean(selection)));
  }

  function update(newEntries) {
    entries = newEntries;
    render();
  }

  const controls = h("div.controls", zoomOutButton, spanSelect, axisSelect);
  return { element: h("section.card", h("header", legend, controls), plot), update };
}

function renderLegend(axis, buckets, includeEventCount) {
  const sumBy = (key) => sum(buckets.map((bucket) => bucket[key]));
  const renderSeverity = (severity) =>
    sumBy(severity) > 0 &&
    h(
      "span.legend-item",
      { "data-severity": severity },
      `${formatCount(sumBy(severity))} ${severity}`,
    );
  const eventCount = includeEventCount && `about ${formatCompact(Math.round(sumBy("events")))} `;
  return [
    h("span", axis.formatRange(buckets[0].from, buckets.at(-1).to)),
    SEVERITIES.toReversed().map(renderSeverity),
    axis.isTime && h("span.legend-item", eventCount, "events"),
  ];
}
