// Text that is shown as it is: commands, output, data and diffs.

import { fill, h } from "../core/dom.js";
import { asText, plural, revealed } from "../core/format.js";
import { button } from "./controls.js";

const FIRST_LINES = 400;

/** @param {string} text @param {string} classes */
export const code = (text, classes = "") => h("pre", { class: `code ${classes}`, tabindex: 0 }, text);

/** A tool's arguments, with text as text and not as JSON. @param {Record<string, unknown>} input */
export function argumentsOf(input) {
  const row = (/** @type {[string, unknown]} */ [name, value]) =>
    h("div", {}, h("dt", {}, revealed(name)), h("dd", {}, revealed(asText(value))));
  const rows = Object.entries(input).map(row);
  return rows.length > 0 && h("dl", "arguments", rows);
}

/** Each line of a unified diff, with its kind. @param {string} text */
export function diffLines(text) {
  // Counted from the hunk's header, as a removed "-- a" looks like a file's name.
  let [removed, added] = [0, 0];
  return text
    .replace(/\n$/, "")
    .split("\n")
    .map((line) => {
      const hunk = /^@@ -\d+(?:,(\d+))? \+\d+(?:,(\d+))? @@/.exec(line);
      if (hunk) [removed, added] = [Number(hunk[1] ?? 1), Number(hunk[2] ?? 1)];
      if (hunk || line.startsWith("\\")) return { line, kind: "hunk" };
      if (removed <= 0 && added <= 0 && /^(---|\+\+\+) /.test(line)) return { line, kind: "names" };
      const kind = line.startsWith("+") ? "added" : line.startsWith("-") ? "removed" : "same";
      removed -= Number(kind !== "added");
      added -= Number(kind !== "removed");
      return { line, kind };
    });
}

/** @param {string} text @param {boolean} names whether to show the lines that name the files */
export function diff(text, names = true) {
  const lines = diffLines(text).filter(({ kind }) => names || kind !== "names");
  const element = h("div", "diff");
  const draw = (/** @type {number} */ most) => {
    const rows = lines.slice(0, most).map(({ line, kind }) => h("div", kind, revealed(line.replace(/\r$/, "")) || " "));
    const hidden = lines.length - most;
    fill(
      element,
      rows,
      hidden > 0 && button(`Show ${plural(hidden, "more line")}`, () => draw(lines.length), { class: "more" }),
    );
  };
  draw(FIRST_LINES);
  return element;
}
