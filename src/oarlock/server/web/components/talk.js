// A session that can be talked to: its conversation, live, above the composer.

import { ApiError, path, request, send } from "../core/api.js";
import { h } from "../core/dom.js";
import { follow, readLog } from "../core/follow.js";
import { go } from "../core/router.js";
import { composer, prefill } from "./composer.js";
import { button } from "./controls.js";
import { scrollingConversation } from "./conversation.js";
import { callout, messageOf, report, toast } from "./states.js";

/** Starts a run, or continues one, and says if this server cannot. @param {string} to @param {Draft} body */
export async function startRun(to, body = {}) {
  /** @type {Api<"Handle">} */
  const handle = await send("POST", to, { ...body, mode: "background" });
  if (handle.blocked) toast(handle.blocked.message, true);
  return handle;
}

/** `next` has the options for the next prompt, and is emptied once that is sent.
 * @param {string} id @param {AbortSignal} signal @param {{next?: Draft, controls?: Content}} options */
export async function talk(id, signal, { next = {}, controls } = {}) {
  const session = path`/sessions/${id}`;
  const log = await readLog(session, signal);

  /** A message can only attach an upload. @param {Api<"FileBlock">} file */
  async function uploadAgain({ blob, name }) {
    return send("POST", "/files", await (await request("GET", session + path`/blobs/${blob}`)).blob(), { name });
  }

  /** @param {{at?: number, before?: number}} point @param {Api<"FileBlock">[]} attached */
  async function fork(point, text = "", attached = []) {
    const files = await Promise.all(attached.map(uploadAgain));
    const copy = await send("POST", `${session}/fork`, point);
    if (text || files.length) prefill(copy.id, text, files);
    go(path`/chat/${copy.id}`);
  }

  /** @param {import("./composer.js").Message} message */
  async function prompt(message) {
    await startRun(`${session}/runs`, { ...message, ...next, queue: true });
    for (const name of Object.keys(next)) delete next[name];
    view.toEnd();
  }

  /** @param {import("./composer.js").Message} message */
  async function deliver(message) {
    if (!steerable()) return prompt(message);
    try {
      await send("POST", `${session}/steer`, { input: message.input, attachments: message.attachments });
      view.toEnd();
    } catch (error) {
      // The run ended just now.
      if (!(error instanceof ApiError && error.code === "not_found")) throw error;
      await prompt(message);
    }
  }

  const steerable = () => log.run.unfinished && log.setup?.spec.runner === "native";
  const view = scrollingConversation(log, { sessionId: id, signal, fork });
  const stop = button("Stop", () => send("POST", `${session}/cancel`), { icon: "stop" });
  const queue = button("Queue", () => box.take(prompt));
  queue.title = "Send it once this run has ended";
  const box = composer(id, deliver, controls, h("span", "grow"), stop, queue);
  const element = h("div", "talk", view.element, box.element);

  /** @param {() => void} changed */
  function start(changed) {
    const update = () => {
      view.update();
      box.element.hidden = log.sealed;
      stop.hidden = !log.run.unfinished;
      queue.hidden = !steerable();
      if (steerable()) box.setMode("Steer", "Tell it something before its next step");
      else box.setMode(log.run.unfinished ? "Queue" : "Send", "Write a message");
      changed();
    };
    follow(session, log, signal, update).catch((error) => {
      if (!(error instanceof ApiError)) return report(error);
      box.element.replaceWith(callout("bad", `This chat is no longer live. ${messageOf(error)}`));
    });
  }
  return { element, log, start };
}
