// Prompts for the API token, which is stored in sessionStorage and never in a URL.

import { getById, setChildren } from "./dom.js";

/** Return a promise that resolves when the dialog closes. */
export function promptForToken() {
  const dialog = getById("token-dialog");
  const form = dialog.querySelector("form");
  setChildren(form.querySelector(".error"), sessionStorage.getItem("token") && "Invalid token.");
  sessionStorage.removeItem("token");
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = resolve;
    form.onsubmit = (event) => {
      event.preventDefault();
      sessionStorage.setItem("token", form.token.value.trim());
      form.reset();
      dialog.close();
    };
  });
}
