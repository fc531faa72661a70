// The box that a message is written in, with its attachments. What is in it outlasts a reload.

import { send } from "../core/api.js";
import { fill, h } from "../core/dom.js";
import { revealed } from "../core/format.js";
import { drafts } from "../core/storage.js";
import { button } from "./controls.js";
import { form, showError } from "./form.js";
import { icon } from "./icons.js";
import { sendOnEnter } from "./request.js";

const MAX_FILE_BYTES = 32_000_000;

/** @typedef {{input: string, attachments: string[], idempotency_key: string}} Message */

const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

/** @param {string} name @param {string} text @param {Api<"FileInfo">[]} files */
export const prefill = (name, text, files) => drafts.set(`message:${name}`, { text, files, key: newKey() });

/** @param {string} name of its draft @param {(message: Message) => Promise<unknown>} deliver @param {Content[]} controls */
export function composer(name, deliver, ...controls) {
  /** The key makes a second try harmless, when the answer to the first was lost.
   * @type {{text: string, files: Api<"FileInfo">[], key: string}} */
  const draft = drafts.get(`message:${name}`) ?? { text: "", files: [], key: newKey() };
  const chips = h("div", "row");
  /** @type {Set<Promise<void>>} */
  const uploads = new Set();

  function changed() {
    draft.text = text.value;
    draft.key = newKey();
    drafts.set(`message:${name}`, draft.text || draft.files.length ? draft : null);
  }

  function drawFiles() {
    const chip = (/** @type {Api<"FileInfo">} */ file) => {
      const remove = () => setFiles(draft.files.filter((other) => other !== file));
      return h(
        "span",
        "chip",
        revealed(file.name),
        button(`Remove ${file.name}`, remove, { icon: "close", bare: true }),
      );
    };
    fill(chips, draft.files.map(chip), uploads.size > 0 && h("span", "chip", h("span", "spinner"), "Uploading…"));
  }

  /** @param {Api<"FileInfo">[]} files */
  function setFiles(files) {
    draft.files = files;
    changed();
    drawFiles();
  }

  /** @param {File} file */
  async function upload(file) {
    if (file.size > MAX_FILE_BYTES) throw new Error(`${file.name} is over the limit of 32 MB.`);
    const stored = await send("POST", "/files", file, { name: file.name });
    setFiles([...draft.files, stored]);
  }

  /** @param {FileList | null | undefined} files @param {Event} event */
  function attach(files, event) {
    if (!files?.length) return;
    event.preventDefault();
    for (const file of files) {
      const going = upload(file);
      uploads.add(going);
      going
        .catch((error) => showError(element, error))
        .finally(() => {
          uploads.delete(going);
          drawFiles();
        });
    }
    picker.value = "";
    drawFiles();
  }

  /** Hands over what is written, and keeps it unless that works. @param {(message: Message) => Promise<unknown>} to */
  async function take(to) {
    await Promise.all(uploads);
    const { text: input, files, key } = draft;
    if (!input.trim() && !files.length) return;
    await to({ input, attachments: files.map(({ id }) => id), idempotency_key: key });
    if (text.value.startsWith(input)) text.value = text.value.slice(input.length);
    setFiles(draft.files.filter((file) => !files.includes(file)));
  }

  const text = h("textarea", {
    rows: 2,
    "aria-label": "Message",
    placeholder: "Write a message",
    "data-focus": true,
    oninput: changed,
    onkeydown: (event) => sendOnEnter(event, element),
    onpaste: (event) => event.clipboardData?.types.includes("text/plain") || attach(event.clipboardData?.files, event),
  });
  text.value = draft.text;
  const picker = h("input", {
    type: "file",
    multiple: true,
    hidden: true,
    onchange: (event) => attach(event.target.files, event),
  });
  const pick = button("Attach files", () => picker.click(), { icon: "attach", bare: true });
  const sender = h("button", { type: "submit", class: "primary" });
  const element = form(
    () => take(deliver),
    h("div", "box", chips, text, h("div", "row", pick, picker, controls, sender)),
  );
  element.classList.add("composer");
  element.addEventListener("dragover", (event) => event.preventDefault());
  element.addEventListener("drop", (event) => attach(event.dataTransfer?.files, event));

  /** @param {string} verb @param {string} placeholder */
  function setMode(verb, placeholder) {
    if (sender.textContent !== verb) fill(sender, icon("send"), verb);
    text.placeholder = placeholder;
  }
  setMode("Send", "Write a message");
  drawFiles();
  return { element, take, setMode };
}
