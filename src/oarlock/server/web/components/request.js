// A request that waits for a person, with the buttons that answer it.

import { ApiError, path, send } from "../core/api.js";
import { h, newId } from "../core/dom.js";
import { revealed } from "../core/format.js";
import { refresh } from "../core/live.js";
import { drafts } from "../core/storage.js";
import { argumentsOf, code, diff, diffLines } from "./code.js";
import { badge, button, time } from "./controls.js";
import { form, submit } from "./form.js";
import { markdown } from "./markdown.js";
import { toast } from "./states.js";

const KINDS = { permission: "Permission", question: "Question", plan: "Plan", approval: "Approval" };

/** All that an approval would hold for. @param {Api<"Request">} request */
function subjectOf({ kind, detail, diff: change, input, target }) {
  if (kind !== "permission") return detail && markdown(detail);
  const { command, ...others } = input;
  const shell = typeof command === "string";
  const files = change ? diffLines(change).filter(({ kind }) => kind === "names").length / 2 : 0;
  const shown = shell || Object.values(input).includes(target);
  return [
    detail && h("p", "muted", detail),
    target && (change || !shown) && h("p", "mono target", revealed(target)),
    shell && code(revealed(command), "command"),
    change ? diff(change, files > 1 || !target) : argumentsOf(shell ? others : input),
  ];
}

/** @param {Api<"Request">} request @param {(response: Draft) => Promise<void>} answer @param {boolean} keys */
function answersFor(request, answer, keys) {
  const key = (/** @type {string | number} */ name) => (keys && String(name).length === 1 ? String(name) : undefined);
  const free = request.kind === "question" && !request.options.length;
  const label = free ? "Your answer" : "A reason, if you deny it";
  const oninput = () => drafts.set(request.id, text.value || null);
  const text = free
    ? h("textarea", { rows: 2, placeholder: label, "aria-label": label, oninput })
    : h("input", { class: "reason", placeholder: label, "aria-label": label, oninput });
  text.value = drafts.get(request.id) ?? "";
  const refuse = () => answer({ decision: "deny", text: text.value });
  const deny = button(request.kind === "question" ? "Decline" : "Deny", refuse, { key: key("d") });

  if (request.kind !== "question") {
    const allow = button("Allow", () => answer({ decision: "allow" }), { class: "primary", key: key("a") });
    const label = request.kind === "plan" ? "Allow, with its edits" : "Allow for the session";
    const always =
      request.grant !== null && button(label, () => answer({ decision: "allow_session" }), { key: key("s") });
    const grant = request.kind === "permission" && request.grant;
    return form(
      () => text.value.trim() && refuse(),
      h("div", "row", allow, always, deny, text),
      grant && h("p", "help", "For the session, it allows ", h("code", {}, revealed(grant))),
    );
  }
  if (free) {
    const reply = () => {
      if (!text.value.trim()) throw new Error("Write an answer first.");
      return answer({ decision: "reply", text: text.value });
    };
    const element = form(reply, text, h("div", "row", submit("Answer"), deny));
    text.addEventListener("keydown", (event) => sendOnEnter(/** @type {KeyboardEvent} */ (event), element));
    return element;
  }
  const choose = (/** @type {string[]} */ choices) => answer({ decision: "reply", choices });
  if (!request.multiple) {
    const choices = request.options.map((option, at) =>
      button(option, () => choose([option]), { class: "choice", key: key(at + 1) }),
    );
    return h("div", "row", choices, deny);
  }
  const boxes = request.options.map((_, at) => h("input", { type: "checkbox", "aria-keyshortcuts": key(at + 1) }));
  const chosen = () => {
    const ticked = request.options.filter((_, at) => boxes[at].checked);
    return ticked.length ? choose(ticked) : toast("Tick at least one first.");
  };
  const hint = (/** @type {number} */ at) => key(at + 1) && h("kbd", { "aria-hidden": "true" }, at + 1);
  return [
    h(
      "div",
      "row",
      boxes.map((box, at) => h("label", "chip", box, request.options[at], hint(at))),
    ),
    h("div", "row", button("Answer", chosen, { class: "primary", key: key("a") }), deny),
  ];
}

/** Shift and Enter makes a new line. @param {KeyboardEvent} event @param {HTMLFormElement} into */
export function sendOnEnter(event, into) {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || !matchMedia("(hover: hover)").matches) return;
  event.preventDefault();
  into.requestSubmit();
}

/** @param {Api<"Request">} request @param {{keys?: boolean, where?: Content, answering?: () => void}} options */
export function requestCard(request, { keys = false, where, answering } = {}) {
  const controls = h("fieldset", "answers");
  // By the second click of a double one, the next request may have moved under the pointer.
  const single = (/** @type {MouseEvent} */ event) => {
    if (event.detail < 2 || !(event.target instanceof Element && event.target.closest("button"))) return;
    event.stopPropagation();
    event.preventDefault();
  };
  controls.addEventListener("click", single, { capture: true });

  /** @param {Draft} response */
  async function answer(response) {
    answering?.();
    controls.disabled = true;
    try {
      /** @type {Api<"Handle">} */
      const { blocked } = await send("POST", path`/requests/${request.id}/answer`, { response });
      drafts.set(request.id, null);
      if (blocked) toast(`Your answer is stored, but this server cannot go on with the run. ${blocked.message}`, true);
    } catch (error) {
      controls.disabled = error instanceof ApiError && error.code === "request_closed";
      throw error;
    } finally {
      refresh();
    }
  }

  const id = newId();
  const title = request.kind === "permission" ? `Allow ${revealed(request.tool)}?` : request.question;
  const then = request.default ? `, and then the answer is: ${request.default.text}` : ", and is then denied";
  controls.append(h("div", "stack", answersFor(request, answer, keys)));
  return h(
    "article",
    { class: "request card stack", "aria-labelledby": id, tabindex: -1 },
    h(
      "header",
      "row muted",
      badge(KINDS[request.kind], "warn"),
      request.agent && h("strong", {}, request.agent),
      where,
      time(request.opened_at),
    ),
    h("h2", { id }, title),
    subjectOf(request),
    request.deadline !== null && h("p", "help", "It expires ", time(request.deadline), then),
    controls,
  );
}

/** One line on how it was answered. @param {Api<"Request">} request @param {Api<"Answer"> | null} answer */
export function outcomeOf(request, answer) {
  const what = request.kind === "permission" ? request.tool : request.question;
  if (!answer) return `Not answered: ${what}`;
  if (answer.decision === "reply") return `${what} ${answer.expired ? "By default" : "Answered"}: ${answer.text}`;
  const verb = { allow: "Allowed", allow_session: "Allowed for the session", deny: "Denied" }[answer.decision];
  return `${answer.expired ? "Expired" : verb}: ${what}${answer.text && ` (${answer.text})`}`;
}
