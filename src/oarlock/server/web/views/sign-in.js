// What a browser without the token sees.

import { fields, form, submit } from "../components/form.js";
import { callout, prose } from "../components/states.js";
import { h } from "../core/dom.js";
import { settings } from "../core/storage.js";

/** @param {() => unknown} start @param {string} problem */
export function signInView(start, problem) {
  const values = { token: "" };
  const signIn = () => {
    if (!/^[!-~]+$/.test(values.token.trim())) throw new Error("A token is ASCII, with no spaces. Copy it again.");
    settings.set("token", values.token.trim());
    return start();
  };
  document.title = "Sign in · Oarlock";
  return h(
    "main",
    "alone",
    h(
      "div",
      "card stack",
      h("h1", "brand", h("img", { src: "assets/icon.svg", alt: "" }), "Sign in to Oarlock"),
      problem && callout("warn", prose(problem)),
      h("p", "muted", prose("Run `oarlock open` where the server is. Or paste what `oarlock token` prints there.")),
      form(
        signIn,
        fields([{ name: "token", label: "Token", kind: "password", required: true }], values),
        submit("Sign in"),
      ),
    ),
  );
}
