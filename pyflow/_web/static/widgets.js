// Small parts that every page uses.

import { download, path } from "./api.js";
import { fill, h } from "./dom.js";
import { count, number } from "./format.js";

export const runLink = (...ids) => `#/runs/${path(...ids)}`;

export const pill = (state, text = state) => h("span", { className: `pill is-${state}` }, text);

export const notice = (tone, ...said) => h("div", { className: `notice is-${tone}` }, ...said);

/** There is nothing, and we know that there is nothing. */
export const empty = (title, ...hint) => h("div.state.empty", h("strong", title), h("p", ...hint));

/** We could not find out. */
export const failure = (what, error) =>
  h("div.state.failure", { role: "alert" }, h("strong", `Cannot show ${what}`), h("p", `${error.message}.`));

export const loading = () => h("div.state.loading", "Loading…");

/** There is more than this. */
export const truncated = (...said) => h("div.truncated", ...said);

/** A button that is disabled while `act` runs, and puts what goes wrong into `problem`. */
export function action(selector, text, problem, act) {
  async function onclick() {
    const buttons = [...(button.closest(".buttons") ?? button.parentNode).querySelectorAll("button:enabled")];
    for (const each of buttons) each.disabled = true;
    fill(problem);
    try {
      await act();
    } catch (error) {
      fill(problem, error.message);
    }
    for (const each of buttons) each.disabled = false;
    if (document.activeElement === document.body) button.focus({ preventScroll: true });
  }
  const button = h(selector, { type: "button", onclick }, text);
  return button;
}

export const problemLine = () => h("p.problem", { role: "alert" });

/** Named texts. One that the server has cut says so, and is offered whole from under `source`. */
export function textParts(parts, source) {
  return Object.entries(parts).map(([name, part]) => {
    const problem = problemLine();
    const whole = () => download(`${source}/${path(name)}`, `${name}.txt`);
    return h(
      "section",
      { className: `part part-${name.replace(" ", "-")}` },
      h("h3", name),
      part.length ? h("pre", { tabIndex: 0 }, part.text) : h("p.muted", "Empty."),
      part.truncated && truncated(cut(part), action("button.small", "Download all", problem, whole), problem),
    );
  });
}

export const cut = (part) =>
  `Truncated: the first ${number([...part.text].length)} of ${count(part.length, "character")}.`;
