// Renders dependencies as a directed graph of fields. A composite determinant is a junction node.

import { escapeInvisible, svg } from "./dom.js";
import { truncate } from "./format.js";
import { layOutGraph } from "./graph-layout.js";

const canvasContext = document.createElement("canvas").getContext("2d");

export const getDependencyFields = (dependency) => [...dependency.if_fields, dependency.then_field];

export function renderGraph(dependencies, maxWidth, selectedField, onSelect) {
  const { nodes, edges } = buildGraph(dependencies);
  const size = layOutGraph(nodes, edges, maxWidth);
  const edgeElements = edges.map(renderEdge);

  function highlightField(field) {
    edges.forEach((edge, index) =>
      edgeElements[index].classList.toggle("highlighted", edge.fields.has(field)),
    );
    root.classList.toggle("has-highlight", field != null);
  }

  function renderNode({ field, text, x, y, width, height }) {
    if (field == null) return svg("circle.junction", { cx: x, cy: y, r: width / 2 });
    return svg(
      "g.field",
      {
        role: "button",
        tabindex: 0,
        "aria-pressed": String(field === selectedField),
        "data-key": field,
        onclick: () => onSelect(field),
        onkeydown: (event) => event.key === "Enter" && onSelect(field),
        onpointerenter: () => highlightField(field),
        onfocus: () => highlightField(field),
        onpointerleave: () => highlightField(null),
        onblur: () => highlightField(null),
      },
      svg("title", field),
      svg("rect", { x: x - width / 2, y: y - height / 2, width, height, rx: 8 }),
      svg("text", { x, y: y + 4.5, "text-anchor": "middle" }, text),
    );
  }

  const attributes = { ...size, role: "group", "aria-label": "Dependency graph" };
  const root = svg("svg", attributes, edgeElements, nodes.map(renderNode));
  return root;
}

/** Return the nodes and edges. An edge into a junction has no `dependency`. */
function buildGraph(dependencies) {
  const nodes = new Map();
  const edges = new Map();
  canvasContext.font = `500 13px ${getComputedStyle(document.body).fontFamily}`;

  function getOrAddNode(fields) {
    const key = JSON.stringify(fields);
    if (!nodes.has(key)) {
      nodes.set(key, fields.length > 1 ? { width: 7, height: 7 } : createFieldNode(fields[0]));
    }
    return nodes.get(key);
  }

  function addEdge(from, to, fields, properties) {
    const key = JSON.stringify([from, to]);
    if (!edges.has(key)) {
      edges.set(key, {
        from: getOrAddNode(from),
        to: getOrAddNode(to),
        fields: new Set(),
        ...properties,
      });
    }
    for (const field of fields) edges.get(key).fields.add(field);
  }

  for (const dependency of dependencies) {
    const { if_fields: determinant, then_field: dependent } = dependency;
    const fields = getDependencyFields(dependency);
    const isComposite = determinant.length > 1;
    const length = isComposite ? 0.7 : 1;
    if (isComposite)
      determinant.forEach((field) => addEdge([field], determinant, fields, { length }));
    addEdge(determinant, [dependent], fields, { length, dependency });
  }
  return { nodes: [...nodes.values()], edges: [...edges.values()] };
}

/** A long name is elided in the middle, because a dotted path's suffix is its specific part. */
function createFieldNode(field) {
  const name = escapeInvisible(field);
  const text = name.length > 28 ? `${truncate(name, 8)}${name.slice(-20)}` : name;
  return { field, text, width: canvasContext.measureText(text).width + 24, height: 30 };
}

function renderEdge({ from, to, dependency }) {
  const [start, end] = [findBorderPoint(from, to), findBorderPoint(to, from)];
  const line = svg("line", { x1: start.x, y1: start.y, x2: end.x, y2: end.y });
  if (!dependency) return svg("g.edge", line);
  const { if_fields, then_field, g3 } = dependency;
  const degrees = (Math.atan2(end.y - start.y, end.x - start.x) * 180) / Math.PI;
  const transform = `translate(${end.x},${end.y}) rotate(${degrees})`;
  return svg(
    `g.edge.${g3 > 0 ? "approximate" : "exact"}${if_fields.length === 1 ? ".unary" : ""}`,
    svg("title", `${if_fields.join(", ")} → ${then_field}`),
    line,
    svg("path", { d: "M1,0L-8,-4V4Z", transform }),
  );
}

/** Return the point where the line from `node` to `target` leaves the bounding box of `node`. */
function findBorderPoint(node, target) {
  const [dx, dy] = [target.x - node.x, target.y - node.y];
  const gap = node.field == null ? 0 : 3;
  const fraction = Math.min(
    (node.width / 2 + gap) / Math.abs(dx),
    (node.height / 2 + gap) / Math.abs(dy),
  );
  return { x: node.x + dx * fraction, y: node.y + dy * fraction };
}
