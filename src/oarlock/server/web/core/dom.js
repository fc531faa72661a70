// Making elements. A string only ever becomes a text node.

/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => void)>} Attributes */

/** @param {Content} content @returns {(Node | string)[]} */
function nodes(content) {
  if (Array.isArray(content)) return content.flatMap(nodes);
  if (content === false || content === null || content === undefined || content === "") return [];
  return [typeof content === "number" ? String(content) : content];
}

/** @template {HTMLElement | SVGElement} E @param {E} element @param {Attributes} attributes @param {Content} content */
function build(element, attributes, content) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (value === false || value === null || value === undefined) continue;
    // The policy forbids style attributes, and allows this.
    else if (name.startsWith("--")) element.style.setProperty(name, String(value));
    else element.setAttribute(name, value === true ? "" : String(value));
  }
  for (const node of nodes(content)) element.append(node);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Attributes | string} attributes or its classes @param {Content[]} content
 */
export function h(tag, attributes = {}, ...content) {
  const given = typeof attributes === "string" ? { class: attributes || null } : attributes;
  return build(document.createElement(tag), given, content);
}

/** @template {keyof SVGElementTagNameMap} Tag @param {Tag} tag @param {Attributes} attributes @param {Content[]} content */
export function svg(tag, attributes, ...content) {
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, content);
}

/** Replaces what it holds. The focus goes to the new element with the same link or key.
 * @param {Element} element @param {Content[]} content */
export function fill(element, ...content) {
  const keyOf = (/** @type {Element} */ item) => item.getAttribute("data-key") ?? item.getAttribute("href");
  const active = document.activeElement;
  const key = active && element.contains(active) ? keyOf(active) : null;
  const fragment = document.createDocumentFragment();
  for (const node of nodes(content)) fragment.append(node);
  element.replaceChildren(fragment);
  const again = key && [...element.querySelectorAll("[href], [data-key]")].find((item) => keyOf(item) === key);
  if (again instanceof HTMLElement) again.focus({ preventScroll: true });
}

/** Makes these its children, and moves none that is in place, as that would lose its focus and scroll position.
 * @param {Element} parent @param {Element[]} wanted */
export function arrange(parent, wanted) {
  const kept = new Set(wanted);
  for (const child of [...parent.children]) if (!kept.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const child of wanted) {
    if (child === next) next = child.nextElementSibling;
    else parent.insertBefore(child, next);
  }
}

/** However often it is called, `work` runs at once and then at most every `gap` ms, and never twice at a time.
 * @param {() => unknown} work @param {number} gap */
export function throttled(work, gap) {
  let busy = false;
  let again = false;
  return async () => {
    again = true;
    if (busy) return;
    busy = true;
    try {
      while (again) {
        again = false;
        await work();
        await new Promise((done) => setTimeout(done, gap));
      }
    } finally {
      busy = false;
    }
  };
}

let ids = 0;
export const newId = () => `id-${++ids}`;
