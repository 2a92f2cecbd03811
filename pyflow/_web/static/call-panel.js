// The selected call in full: what was asked, what came back, what it cost and why it ran.

import { get, path } from "./api.js";
import { STATE_NAMES, stateOf } from "./calls.js";
import { fill, h, redraw } from "./dom.js";
import { duration, moment, money, number } from "./format.js";
import { openSuggestion } from "./suggest.js";
import { failure, loading, notice, pill, runLink, textParts } from "./widgets.js";

export function callPanel(model, signal) {
  const [summary, texts] = [h("div"), h("div")];
  const close = h("a.close", { href: runLink(model.id), ariaLabel: "Close", title: "Close (Esc)" }, "×");
  const element = h("aside.card.call-panel", { ariaLabel: "Call", hidden: true }, close, summary, texts);
  let shown = {};

  async function update() {
    const { selected: id, run } = model;
    element.hidden = !id;
    const children = model.children.filter((child) => child.parent_call === id);
    const stamp = JSON.stringify([model.calls.get(id), run?.status, children]);
    if (!id || !run || (shown.id === id && shown.stamp === stamp)) return;
    if (shown.id !== id) {
      fill(summary, loading());
      redraw(texts, null, () => null);
    }
    const wanted = (shown = { id, stamp });
    const source = path("page", "runs", model.id, "calls", id);
    try {
      const call = await get(source);
      if (shown !== wanted) return;
      fill(summary, summaryOf(call, run, children));
      redraw(texts, call.parts, () => textParts(call.parts, source));
    } catch (error) {
      if (shown !== wanted) return;
      wanted.stamp = null;
      fill(summary, failure("this call", error));
    }
  }

  function closeOnEscape({ key }) {
    if (key === "Escape" && model.selected && !document.querySelector("dialog")) close.click();
  }

  addEventListener("keydown", closeOnEscape, { signal });
  return { element, update };
}

function summaryOf(call, run, children) {
  const state = stateOf(call, run);
  const { by, via, at } = call.decided;
  const priced = call.vendor && call.ended != null;
  const facts = {
    kind: `${call.kind}, access ${call.access}`,
    phase: call.phase,
    vendor: call.vendor,
    ...call.settings,
    time: call.ended != null && call.started != null && duration(call.ended - call.started),
    cost: priced && `${money(call.cost_usd)}${call.reused ? `, paid in attempt ${call.attempt}` : ""}`,
    tokens: call.tokens.input + call.tokens.output > 0 && `${number(call.tokens.input)} in, ${number(call.tokens.output)} out`,
    doing: state === "running" && call.doing,
    error: call.error_kind,
    decided: by && `by ${by}, via ${via}. ${moment(at)}`,
    started: children.length > 0 && children.map((child) =>
      h("div", h("a", { href: runLink(child.id) }, child.flow), " ", pill(child.status)),
    ),
  };
  const listed = Object.entries(facts).filter(([, value]) => value);
  return [
    h("h2", call.label),
    h(
      "div.buttons",
      pill(state, STATE_NAMES[state]),
      h("button.small", { onclick: () => openSuggestion(run.flow, call.label) }, "Suggest a change"),
    ),
    call.why && notice("running", h("strong", call.why === "new" ? "Why it ran: " : "Why it ran again: "), call.why),
    h("dl", listed.map(([name, value]) => [h("dt", name), h("dd", value)])),
  ];
}
