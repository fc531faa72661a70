// Starts the page: signs in, and shows the view that the address names.

import { shell } from "./components/shell.js";
import { empty, failure, loading } from "./components/states.js";
import { ApiError, access, send } from "./core/api.js";
import { fill, h } from "./core/dom.js";
import { live, startLive } from "./core/live.js";
import { address, match, reload, remember } from "./core/router.js";
import { settings } from "./core/storage.js";
import { agentView } from "./views/agent.js";
import { agentsView } from "./views/agents.js";
import { chatView } from "./views/chat.js";
import { compareView } from "./views/compare.js";
import { costView } from "./views/cost.js";
import { embeddingView } from "./views/embedding.js";
import { inboxView } from "./views/inbox.js";
import { memoryView } from "./views/memory.js";
import { modelsView } from "./views/models.js";
import { newChatView } from "./views/new-chat.js";
import { runView } from "./views/run.js";
import { runnersView } from "./views/runners.js";
import { runsView } from "./views/runs.js";
import { schedulesView } from "./views/schedules.js";
import { secretsView } from "./views/secrets.js";
import { signInView } from "./views/sign-in.js";
import { toolsView } from "./views/tools.js";

const VIEWS = {
  "/": inboxView,
  "/inbox": inboxView,
  "/inbox/*": inboxView,
  "/chat": newChatView,
  "/chat/*": chatView,
  "/runs": runsView,
  "/runs/*": runView,
  "/runs/*/compare/*": compareView,
  "/agents": agentsView,
  "/agents/*": agentView,
  "/new-agent": agentView,
  "/cost": costView,
  "/tools": toolsView,
  "/runners": runnersView,
  "/models": modelsView,
  "/memory": memoryView,
  "/secrets": secretsView,
  "/schedules": schedulesView,
  "/embedding": embeddingView,
};
const LOADING_AFTER_MS = 150;

let signedIn = new AbortController();
let showing = new AbortController();

/** @param {{main: HTMLElement, show: (to: string, content: Content) => void}} frame */
async function show(frame) {
  if (address().query.has("ticket")) return start();
  showing.abort();
  showing = new AbortController();
  const signal = AbortSignal.any([showing.signal, signedIn.signal]);
  const { to, query } = address();
  // A view that one of its own controls draws again stays meanwhile, or that control would lose the focus.
  const stays = to === frame.main.dataset.shows && frame.main.querySelector("[data-key]:focus");
  const slow = setTimeout(() => signal.aborted || stays || fill(frame.main, loading()), LOADING_AFTER_MS);
  let content;
  try {
    const found = match(VIEWS, to);
    const home = h("a", { class: "button", href: "#/inbox" }, "Go to the inbox");
    content = found
      ? await found.view({ args: found.args, query, signal })
      : empty("There is no such page", "The link may be cut short.", home);
  } catch (error) {
    if (signal.aborted) return;
    content = failure(error, reload);
    live.on("online", signal, () => live.online && reload());
  } finally {
    clearTimeout(slow);
  }
  if (!signal.aborted) frame.show(to, content);
}

/** @param {string} problem */
function signOut(problem) {
  signedIn.abort();
  settings.set("token", null);
  fill(document.body, signInView(start, problem));
}

async function start() {
  signedIn.abort();
  signedIn = new AbortController();
  const { signal } = signedIn;
  const { ticket, ...query } = Object.fromEntries(address().query);
  let problem = settings.get("token") ? "The server does not take that token. It may have been replaced." : "";
  access.addEventListener("signed-out", () => signOut(problem), { signal });
  try {
    if (ticket !== undefined) {
      remember(query);
      try {
        settings.set("token", (await send("POST", "/sign-in", { ticket })).token || null);
      } catch (error) {
        // An old link is no reason to turn away a browser that is signed in.
        if (!(error instanceof ApiError)) throw error;
        problem = error.message;
      }
    }
    await startLive(signal);
  } catch (error) {
    if (!signal.aborted) fill(document.body, h("main", "alone", failure(error, start)));
    return;
  }
  problem = "The server's token has changed.";
  const frame = shell(signal, () => signOut(""));
  addEventListener("hashchange", () => show(frame), { signal });
  await show(frame);
}

addEventListener("hashchange", () => signedIn.signal.aborted && address().query.has("ticket") && start());
start();
