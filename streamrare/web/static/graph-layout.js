// Deterministic graph layout: Euclidean distances approximate shortest-path distances.

const ITERATION_COUNT = 200;
/** Pixels per unit of distance. The x scale is larger because labels are wide. */
const X_SCALE = 250;
const Y_SCALE = 115;
const MIN_X_SCALE = 110;
const MARGIN = 22;

/** Set `x` and `y` on each node, packing components into rows. Return the total size. */
export function layOutGraph(nodes, edges, maxWidth) {
  const getDistance = computeShortestPaths(nodes, edges);
  let [left, top, bottom, right] = [0, 0, 0, 0];
  for (const component of findComponents(nodes, getDistance)) {
    minimizeStress(component, getDistance);
    alignPrincipalAxis(component);
    const size = scaleToPixels(component, maxWidth);
    if (left && left + size.width > maxWidth) [left, top] = [0, bottom];
    translateNodes(component, left, top);
    left += size.width;
    bottom = Math.max(bottom, top + size.height);
    right = Math.max(right, left);
  }
  return { width: right, height: bottom };
}

function translateNodes(nodes, dx, dy) {
  for (const node of nodes) [node.x, node.y] = [node.x + dx, node.y + dy];
}

/** Run Floyd–Warshall, and return a function that gives the distance between two nodes. */
function computeShortestPaths(nodes, edges) {
  nodes.forEach((node, index) => (node.index = index));
  const matrix = nodes.map((a) => nodes.map((b) => (a === b ? 0 : Infinity)));
  for (const { from, to, length } of edges) {
    matrix[from.index][to.index] = matrix[to.index][from.index] = length;
  }
  for (const k of matrix.keys()) {
    for (const row of matrix) {
      for (const j of row.keys()) row[j] = Math.min(row[j], row[k] + matrix[k][j]);
    }
  }
  return (a, b) => matrix[a.index][b.index];
}

/** Return the connected components, largest first. */
function findComponents(nodes, getDistance) {
  const findRoot = (node) => nodes.find((other) => getDistance(node, other) < Infinity);
  return [...Map.groupBy(nodes, findRoot).values()].sort((a, b) => b.length - a.length);
}

/** Stress majorization: move each node to the weighted mean of its ideal positions. */
function minimizeStress(nodes, getDistance) {
  nodes.forEach((node, index) => {
    const angle = Math.PI * (1 + (2 * index) / nodes.length);
    [node.x, node.y] = [Math.cos(angle), Math.sin(angle)];
  });
  for (let iteration = 0; iteration < ITERATION_COUNT; iteration++) {
    for (const node of nodes) {
      let [x, y, totalWeight] = [0, 0, 0];
      for (const other of nodes) {
        if (other === node) continue;
        const [dx, dy] = [node.x - other.x, node.y - other.y];
        const idealDistance = getDistance(node, other);
        const weight = idealDistance ** -2;
        const scale = idealDistance / (Math.hypot(dx, dy) || 1);
        x += weight * (other.x + dx * scale);
        y += weight * (other.y + dy * scale);
        totalWeight += weight;
      }
      [node.x, node.y] = [x / totalWeight, y / totalWeight];
    }
  }
}

/** Center `nodes`, and rotate them so that their principal axis is horizontal. */
function alignPrincipalAxis(nodes) {
  const computeMean = (getValue) =>
    nodes.reduce((total, node) => total + getValue(node), 0) / nodes.length;
  translateNodes(nodes, -computeMean(({ x }) => x), -computeMean(({ y }) => y));
  const covariance = computeMean(({ x, y }) => x * y);
  const varianceDifference = computeMean(({ x, y }) => x ** 2 - y ** 2);
  const angle = Math.atan2(2 * covariance, varianceDifference) / 2;
  const [cos, sin] = [Math.cos(angle), Math.sin(angle)];
  for (const node of nodes)
    [node.x, node.y] = [node.x * cos + node.y * sin, node.y * cos - node.x * sin];
}

/** Convert to pixels from the top left corner, without overlaps. Return the size. */
function scaleToPixels(nodes, maxWidth) {
  const maxNodeWidth = Math.max(...nodes.map((node) => node.width));
  const xValues = nodes.map((node) => node.x);
  const xRange = Math.max(...xValues) - Math.min(...xValues);
  const maxXScale = (maxWidth - maxNodeWidth - 2 * MARGIN) / xRange;
  const xScale = Math.max(MIN_X_SCALE, Math.min(Math.max(X_SCALE, maxNodeWidth + 60), maxXScale));
  const yScale = Y_SCALE * Math.max(1, nodes.length / 10) ** 0.25;
  for (const node of nodes) [node.x, node.y] = [node.x * xScale, node.y * yScale];
  removeOverlaps(nodes);
  const left = Math.min(...nodes.map(({ x, width }) => x - width / 2)) - MARGIN;
  const right = Math.max(...nodes.map(({ x, width }) => x + width / 2)) + MARGIN;
  const top = Math.min(...nodes.map(({ y, height }) => y - height / 2)) - MARGIN;
  const bottom = Math.max(...nodes.map(({ y, height }) => y + height / 2)) + MARGIN;
  translateNodes(nodes, -left, -top);
  return { width: right - left, height: bottom - top };
}

/** Move each node down until it clears the nodes above it. */
function removeOverlaps(nodes) {
  const sortedNodes = nodes.toSorted((a, b) => a.y - b.y);
  sortedNodes.forEach((node, index) => {
    for (const above of sortedNodes.slice(0, index)) {
      if (Math.abs(node.x - above.x) > (node.width + above.width) / 2 + 8) continue;
      node.y = Math.max(node.y, above.y + (node.height + above.height) / 2 + 14);
    }
  });
}
