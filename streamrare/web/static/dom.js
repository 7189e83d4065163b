// DOM construction. Every string becomes a text node or an attribute value, never markup.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const INVISIBLE_CHARACTERS = /[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu;

export const getById = (id) => document.getElementById(id);

/** Escape control and format characters, which are invisible or reverse the text direction. */
export const escapeInvisible = (text) =>
  String(text).replace(
    INVISIBLE_CHARACTERS,
    (char) => `\\u${char.codePointAt(0).toString(16).padStart(4, "0")}`,
  );

/** Hyperscript: `h("p.muted", {title, onclick}, "text", child)`. False and null are omitted. */
export const h = (selector, ...content) =>
  buildElement((tag) => document.createElement(tag), selector, content);
export const svg = (selector, ...content) =>
  buildElement((tag) => document.createElementNS(SVG_NAMESPACE, tag), selector, content);

function buildElement(createElement, selector, content) {
  const [tag, ...classes] = selector.split(".");
  const element = createElement(tag);
  const attributes = content[0]?.constructor === Object ? content.shift() : {};
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (key === "style") Object.assign(element.style, value);
    else if (isRendered(value)) element.setAttribute(key, value === true ? "" : value);
  }
  if (classes.length) element.classList.add(...classes);
  element.append(...toNodes(content));
  return element;
}

const isRendered = (value) => value !== false && value != null;
const toNodes = (children) =>
  children
    .flat(Infinity)
    .filter(isRendered)
    .map((child) => (child instanceof Node ? child : escapeInvisible(child)));

export function containsSelection(element) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(element, true);
}

/** Replace the children if they differ. Focus moves to the new element with the same `data-key`. */
export function setChildren(parent, ...children) {
  const updated = parent.cloneNode();
  updated.append(...toNodes(children));
  if (updated.isEqualNode(parent)) return;
  const focusedKey = parent.contains(document.activeElement) && document.activeElement.dataset.key;
  parent.replaceChildren(...updated.childNodes);
  [...parent.querySelectorAll("[data-key]")]
    .find((element) => element.dataset.key === focusedKey)
    ?.focus({ preventScroll: true });
}

/** `setChildren` for polled content, which must not clear the user's text selection. */
export function setChildrenUnlessSelected(parent, ...children) {
  if (!containsSelection(parent)) setChildren(parent, ...children);
}
