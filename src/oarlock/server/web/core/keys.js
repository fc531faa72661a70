// Single keys as shortcuts. They are off while a person types, holds a key, or has a dialog open.

/** What the last key was, if it was a `g`. */
let leading = false;
const pressed = new EventTarget();

addEventListener("keydown", (event) => {
  const typing =
    event.target instanceof Element && event.target.matches("textarea, select, input:not([type=checkbox])");
  if (typing && event.key === "Escape" && event.target instanceof HTMLElement) event.target.blur();
  if (typing || event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
  if (event.key === "Shift" || (event.repeat && !"jk".includes(event.key))) return;
  const name = leading ? `g ${event.key}` : event.key;
  leading = name === "g";
  if (!pressed.dispatchEvent(new Event(name, { cancelable: true }))) event.preventDefault();
});

/** @param {AbortSignal} signal @param {Record<string, () => unknown>} actions by key, or as `g i` for two in a row */
export function onKeys(signal, actions) {
  for (const [name, action] of Object.entries(actions)) {
    const act = (/** @type {Event} */ event) => {
      event.preventDefault();
      action();
    };
    pressed.addEventListener(name, act, { signal });
  }
}
