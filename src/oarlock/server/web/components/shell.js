// The frame around every view: the navigation with its count, the theme, the keys, and word that the server is away.

import { fill, h } from "../core/dom.js";
import { onKeys } from "../core/keys.js";
import { live } from "../core/live.js";
import { go } from "../core/router.js";
import { settings } from "../core/storage.js";
import { button, facts } from "./controls.js";
import { dialog } from "./dialog.js";
import { icon } from "./icons.js";
import { prose, toasts } from "./states.js";

/** Each with its icon, and the key that follows `g`. @type {Record<string, [string, import("./icons.js").Icon, string][]>} */
const PLACES = {
  Work: [
    ["Inbox", "inbox", "i"],
    ["Chat", "chat", "c"],
    ["Runs", "runs", "r"],
    ["Cost", "cost", "o"],
  ],
  Build: [
    ["Agents", "agent", "a"],
    ["Schedules", "clock", "h"],
    ["Memory", "memory", "y"],
    ["Embedding", "code", "e"],
  ],
  Install: [
    ["Tools", "tool", "t"],
    ["Runners", "execute", "u"],
    ["Models", "model", "m"],
    ["Secrets", "secret", "s"],
  ],
};
const THEMES = ["system", "light", "dark"];
const root = document.documentElement;
root.dataset.theme = settings.get("theme") ?? "system";

function showKeys() {
  /** @type {(keys: string, what: string) => [string, Content]} */
  const row = (keys, what) => [what, keys.split(" ").map((key) => h("kbd", {}, key))];
  const places = Object.values(PLACES).flat();
  const general = [row("n", "New chat"), row("/", "Search, or write a message"), row("Esc", "Leave a field")];
  const inbox = [row("j k", "Next, previous"), row("a", "Allow"), row("s", "Allow for the session"), row("d", "Deny")];
  dialog(
    "Keys",
    h(
      "div",
      "keys",
      h(
        "div",
        {},
        h("h3", {}, "Anywhere"),
        facts(general),
        h("h3", {}, "In the inbox"),
        facts([...inbox, row("1–9", "Choose"), row("r", "Write a reply or a reason"), row("o", "Open its chat")]),
      ),
      h("div", {}, h("h3", {}, "Go to"), facts(places.map(([name, , key]) => row(`g ${key}`, name)))),
    ),
  );
}

function themeButton() {
  const element = button(
    "",
    () => {
      root.dataset.theme = THEMES[(THEMES.indexOf(String(root.dataset.theme)) + 1) % THEMES.length];
      settings.set("theme", root.dataset.theme);
      name();
    },
    { icon: "theme", bare: true },
  );
  const name = () => {
    element.title = element.ariaLabel = `Theme: ${root.dataset.theme}`;
  };
  name();
  return element;
}

/** @param {AbortSignal} signal @param {() => void} signOut */
export function shell(signal, signOut) {
  const main = h("main", { tabindex: -1 });
  const counts = [h("span", "count"), h("span", "count")];
  const banner = h("div", { role: "status" });
  const place = (/** @type {(typeof PLACES)[string][number]} */ [name, image]) =>
    h("a", { href: `#/${name.toLowerCase()}` }, icon(image), h("span", "grow", name), name === "Inbox" && counts[0]);
  const brand = () => h("span", "brand", h("img", { src: "assets/icon.svg", alt: "" }), "Oarlock");
  const nav = h(
    "nav",
    { "aria-label": "Main", onclick: (event) => event.target.closest("a") && unfold(false) },
    brand(),
    Object.entries(PLACES).map(([group, places], at) => [at > 0 && h("span", "group", group), places.map(place)]),
    h(
      "div",
      "row foot",
      themeButton(),
      button("Keys", showKeys, { icon: "keys", bare: true }),
      settings.get("token") && button("Sign out", signOut, { icon: "leave", bare: true }),
    ),
  );
  const opener = button("Menu", () => unfold(opener.ariaExpanded !== "true"), { icon: "menu", bare: true });
  const unfold = (/** @type {boolean} */ open) => {
    opener.ariaExpanded = String(open);
    nav.classList.toggle("open", open);
  };
  unfold(false);
  const bar = h(
    "header",
    "bar",
    opener,
    brand(),
    h("a", { href: "#/inbox" }, icon("inbox"), h("span", "unseen", "Inbox"), counts[1]),
  );
  const skip = button("Skip to the content", () => main.focus(), { class: "skip" });
  fill(document.body, h("div", "shell", skip, bar, nav, h("div", "stage", banner, main)), toasts);

  function count() {
    const number = `${live.pending.length || ""}${live.morePending ? "+" : ""}`;
    for (const element of counts) element.textContent = number;
    const name = main.querySelector("h1")?.textContent;
    document.title = `${number && `(${number}) `}${name ? `${name} · ` : ""}Oarlock`;
  }
  live.on("inbox", signal, count);
  live.on("online", signal, () => {
    const advice = "The server cannot be reached. Trying again; if it has stopped, start it with `oarlock open`.";
    fill(banner, !live.online && h("div", "offline", prose(advice)));
  });
  onKeys(signal, {
    "?": showKeys,
    n: () => go("/chat"),
    "/": () => /** @type {HTMLElement | null} */ (main.querySelector("[type=search], .composer textarea"))?.focus(),
    ...Object.fromEntries(
      Object.values(PLACES)
        .flat()
        .map(([name, , key]) => [`g ${key}`, () => go(`/${name.toLowerCase()}`)]),
    ),
  });

  /** @param {string} to @param {Content} content */
  function show(to, content) {
    fill(main, content);
    const moved = to !== main.dataset.shows;
    main.dataset.shows = to;
    if (moved) main.scrollTop = 0;
    const section = `#/${to.replace("new-agent", "agents").split("/")[1] || "inbox"}`;
    for (const item of nav.querySelectorAll("a")) item.ariaCurrent = item.hash === section ? "page" : null;
    // On a touch screen, a field that takes the focus brings up the keyboard.
    const first = matchMedia("(hover: hover)").matches && main.querySelector("[data-focus]");
    if (moved || !main.contains(document.activeElement))
      (first instanceof HTMLElement ? first : main).focus({ preventScroll: true });
    count();
  }
  return { main, show };
}
