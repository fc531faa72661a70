// Fields that write into a draft as they are typed in, and errors shown at the field that they name.

import { ApiError } from "../core/api.js";
import { h, newId } from "../core/dom.js";
import { select } from "./controls.js";
import { callout, messageOf, prose } from "./states.js";

/**
 * @typedef {object} Field
 * @property {string} name its place in the draft, such as `permissions.allow`
 * @property {string} label
 * @property {keyof typeof KINDS | "select" | "flag"} [kind]
 * @property {string} [help]
 * @property {string} [placeholder]
 * @property {string[][]} [choices] for a select: values and their names
 * @property {string[]} [suggest]
 * @property {boolean} [initially] for a flag that is on by default
 * @property {boolean} [required]
 * @property {boolean} [fixed]
 * @property {boolean} [half]
 */

/** @param {string} text */
function number(text) {
  if (!Number.isFinite(Number(text))) throw new Error("Write a number, such as 20 or 0.5.");
  return Number(text);
}

/** @param {string} text */
function json(text) {
  try {
    return JSON.parse(text);
  } catch (error) {
    throw new Error(`This is not JSON: ${messageOf(error)}`);
  }
}

const same = (/** @type {string} */ text) => text;
/** How each reads what was typed, and shows a value. */
const KINDS = {
  text: { rows: 0, read: (/** @type {string} */ text) => text.trim(), show: String },
  password: { rows: 0, read: same, show: String },
  number: { rows: 0, read: number, show: String },
  area: { rows: 4, read: same, show: String },
  secret: { rows: 2, read: same, show: String },
  code: { rows: 2, read: same, show: String },
  json: { rows: 2, read: json, show: (/** @type {unknown} */ value) => JSON.stringify(value, null, 2) },
  lines: {
    rows: 2,
    read: (/** @type {string} */ text) => text.split("\n").flatMap((line) => line.trim() || []),
    show: (/** @type {string[]} */ lines) => lines.join("\n"),
  },
};

/** `undefined` removes it. @param {Draft} draft @param {string} name @param {unknown} value */
function put(draft, name, value) {
  const [first, ...rest] = name.split(".");
  if (rest.length) {
    draft[first] ??= {};
    put(draft[first], rest.join("."), value);
  } else if (value === undefined) delete draft[first];
  else draft[first] = value;
}

/** @param {Field} spec @param {unknown} value @param {(value: unknown) => void} write */
function controlFor(spec, value, write) {
  const { kind = "text" } = spec;
  if (kind === "select") return select("", spec.choices ?? [], String(value ?? ""), (text) => write(text || undefined));
  if (kind === "flag") {
    const initially = spec.initially ?? false;
    const onchange = () => write(box.checked === initially ? undefined : box.checked);
    const box = h("input", { type: "checkbox", checked: Boolean(value ?? initially), onchange });
    return box;
  }
  const { rows, read, show } = KINDS[kind];
  const oninput = () => {
    try {
      write(input.value.trim() === "" ? undefined : read(input.value));
    } catch (error) {
      input.setCustomValidity(messageOf(error));
    }
  };
  const { placeholder, required, fixed } = spec;
  const shared = { placeholder, required, readonly: fixed, spellcheck: String(kind === "area"), oninput };
  const input = rows
    ? h("textarea", { ...shared, rows, class: kind !== "area" && "mono" })
    : h("input", { ...shared, type: kind === "password" ? kind : "text", autocomplete: "off", autocapitalize: "off" });
  input.value = value === undefined ? "" : show(/** @type {any} */ (value));
  return input;
}

/** `prefix` is what an error's field has before the name.
 * @param {Field[]} specs @param {Draft} draft @param {(name: string) => void} changed @param {string} prefix */
export function fields(specs, draft, changed = () => {}, prefix = "") {
  const field = (/** @type {Field} */ spec) => {
    const value = spec.name.split(".").reduce((part, key) => part?.[key], draft);
    const control = controlFor(spec, value, (written) => {
      control.setCustomValidity("");
      clearErrors(element);
      put(draft, spec.name, written);
      changed(spec.name);
    });
    control.id = newId();
    control.dataset.key = spec.name;
    const help = spec.help && h("p", { class: "help", id: `${control.id}-help` }, prose(spec.help));
    const suggestions = spec.suggest?.map((text) => h("option", { value: text }));
    if (suggestions) control.setAttribute("list", `${control.id}-list`);
    control.setAttribute("aria-describedby", `${control.id}-help ${control.id}-error`);
    const element = h(
      "div",
      { class: spec.half ? "field half" : "field", "data-kind": spec.kind, "data-field": prefix + spec.name },
      h("label", { for: control.id }, spec.label),
      control,
      suggestions && h("datalist", { id: `${control.id}-list` }, suggestions),
      help,
    );
    return element;
  };
  return h("div", "fields", specs.map(field));
}

/** @param {Element} within */
export function clearErrors(within) {
  for (const shown of within.querySelectorAll(".problem")) shown.remove();
  for (const control of within.querySelectorAll("[aria-invalid]")) control.ariaInvalid = null;
}

/** Of the first field whose text could not be read, or that is required and empty. @param {Element} within */
export function typedError(within) {
  const control = /** @type {HTMLInputElement | null} */ (within.querySelector(".field :invalid"));
  const name = control?.closest("[data-field]")?.getAttribute("data-field");
  return (
    control && new ApiError("typed", control.validity.valueMissing ? "Fill this in." : control.validationMessage, name)
  );
}

/** @param {Element} within */
export function checkTyped(within) {
  const error = typedError(within);
  if (error) throw error;
}

/** At the nearest field that holds the one that it names, or else at the top. @param {Element} within @param {unknown} error */
export function showError(within, error) {
  clearErrors(within);
  const named = (error instanceof ApiError && error.field) || "";
  const nameOf = (/** @type {Element} */ field) => field.getAttribute("data-field") ?? "";
  const [field] = [...within.querySelectorAll("[data-field]")]
    .filter((field) => `${named}.`.replaceAll("[", ".[").startsWith(`${nameOf(field)}.`.replaceAll("[", ".[")))
    .sort((a, b) => nameOf(b).length - nameOf(a).length);
  const exact = field && nameOf(field) === named;
  const text = prose(exact ? messageOf(error).replace(`${named}: `, "") : messageOf(error));
  // An error of a whole group is not the fault of its first field.
  const single = field?.matches(".field");
  const control = single ? field.querySelector("input, select, textarea") : null;
  const shown = single
    ? h("p", { class: "problem", id: control && `${control.id}-error` }, text)
    : callout("bad", text);
  shown.classList.add("problem");
  shown.role = "alert";
  if (single) field.append(shown);
  else (field ?? within).prepend(shown);
  for (let fold = shown.closest("details"); fold; fold = fold.parentElement?.closest("details") ?? null)
    fold.open = true;
  if (control instanceof HTMLElement) {
    control.ariaInvalid = "true";
    control.focus();
  }
  shown.scrollIntoView({ block: "nearest" });
}

/** A form that shows what its action throws, and takes no second submission meanwhile.
 * @param {() => unknown} action @param {Content[]} content */
export function form(action, ...content) {
  const onsubmit = async (/** @type {Event} */ event) => {
    event.preventDefault();
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    try {
      checkTyped(element);
      clearErrors(element);
      await action();
    } catch (error) {
      showError(element, error);
    } finally {
      element.ariaBusy = null;
    }
  };
  const element = h("form", { class: "stack", novalidate: true, onsubmit }, content);
  return element;
}

/** @param {string} label @param {string} classes */
export const submit = (label, classes = "primary") => h("button", { type: "submit", class: classes }, label);
