// Modal dialogs: to show something, to fill in a form, and to confirm.

import { h, newId } from "../core/dom.js";
import { button } from "./controls.js";
import { fields, form, submit } from "./form.js";
import { prose } from "./states.js";

/** @param {string} title @param {Content[]} content */
export function dialog(title, ...content) {
  const id = newId();
  const close = button("Close", () => element.close(), { icon: "close", bare: true });
  const element = h(
    "dialog",
    { "aria-labelledby": id, onclose: () => element.remove() },
    h("header", "row", h("h2", { id, class: "grow" }, title), close),
    content,
  );
  document.body.append(element);
  element.showModal();
  /** @type {HTMLElement | null} */ (
    element.querySelector(".field :is(input, textarea, select):not([readonly])")
  )?.focus();
  addEventListener("hashchange", () => element.close(), { once: true });
  return element;
}

/** It stays open, with the error, until the action works.
 * @param {{title: string, about?: string, fields?: import("./form.js").Field[], values?: Draft, verb: string,
 *   danger?: boolean, action: (values: Draft) => unknown}} options */
export function formDialog({ title, about, fields: specs = [], values = {}, verb, danger, action }) {
  const act = async () => {
    await action(values);
    element.close();
  };
  const buttons = [button("Cancel", () => element.close()), submit(verb, danger ? "danger" : "primary")];
  const element = dialog(
    title,
    form(act, about && h("p", "muted", prose(about)), fields(specs, values), h("div", "row end", buttons)),
  );
}

/** @param {string} what @param {string} about @param {() => unknown} action */
export const confirmDelete = (what, about, action) =>
  formDialog({ title: `Delete ${what}?`, about, verb: "Delete", danger: true, action });
