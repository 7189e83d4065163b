// Keyboard shortcuts. Each is equivalent to clicking or focusing a control.

import { getById } from "./dom.js";

const queryVisible = (selector) =>
  [...document.querySelectorAll(selector)].filter((element) => element.checkVisibility());
const getFocusedAlert = () => document.activeElement.closest(".alert");

function moveFocus(offset) {
  const rows = queryVisible(".alert");
  const row = rows[Math.max(0, rows.indexOf(getFocusedAlert()) + offset)];
  row?.querySelector("summary").focus({ focusVisible: true });
}

const ACTIONS_BY_KEY = {
  j: () => moveFocus(1),
  k: () => moveFocus(-1),
  s: () => getFocusedAlert()?.querySelector(".silence-button")?.click(),
  u: () => getById("toast").querySelector("button")?.click(),
  n: () => queryVisible("#new-alerts")[0]?.click(),
  "/": () => queryVisible("[type=search], textarea")[0]?.focus(),
  "?": () => getById("shortcuts-button").click(),
};

export function registerShortcuts() {
  addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || queryVisible("dialog").length) return;
    if (event.target.matches("input, textarea, select")) {
      if (event.key === "Escape") event.target.blur();
      return;
    }
    const tab = /^[1-9]$/.test(event.key) && getById("tabs").children[event.key - 1];
    const action = tab ? () => (tab.focus(), tab.click()) : ACTIONS_BY_KEY[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  });
  const dialog = getById("shortcuts-dialog");
  getById("shortcuts-button").onclick = () => dialog.showModal();
  dialog.querySelector("button").onclick = () => dialog.close();
}
