// A file in a conversation. An image is shown, and any of them can be saved.

import { download, path, request } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, revealed } from "../core/format.js";
import { button } from "./controls.js";

/** None of these can hold a script. */
const SHOWN = ["image/png", "image/jpeg", "image/gif", "image/webp"];

/** @param {Api<"FileBlock">} file @param {string} sessionId @param {AbortSignal} signal */
export function fileChip(file, sessionId, signal) {
  const from = path`/sessions/${sessionId}/blobs/${file.blob}`;
  const size = file.size < 1000 ? `${file.size} B` : `${count(file.size)}B`;
  const save = button(`${revealed(file.name)} · ${size}`, () => download(file.name, from), {
    icon: "read",
    class: "chip",
  });
  const element = h("div", "file", save);
  const show = async () => {
    const data = await (await request("GET", from, { signal })).blob();
    const src = URL.createObjectURL(new Blob([data], { type: file.media_type }));
    signal.addEventListener("abort", () => URL.revokeObjectURL(src));
    element.prepend(h("img", { src, alt: file.name }));
  };
  // Without the picture there is still the button, which says what is wrong.
  if (SHOWN.includes(file.media_type)) show().catch(() => {});
  return element;
}
