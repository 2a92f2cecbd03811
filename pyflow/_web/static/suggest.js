// The dialog in which anyone leaves a suggestion.

import { post } from "./api.js";
import { fill, h } from "./dom.js";
import { action, problemLine } from "./widgets.js";

export function openSuggestion(flow, label = "") {
  const text = h("textarea", { rows: 4, maxLength: 10_000 });
  const reason = h("textarea", { rows: 2, maxLength: 10_000 });
  const call = h("input", { value: label, maxLength: 200 });
  const problem = problemLine();
  const field = (name, control) => h("label.field", h("span", name), control);
  const dismiss = (name) => h("button", { onclick: () => dialog.close() }, name);

  async function send() {
    await post("suggestions", { flow, text: text.value, reason: reason.value, label: call.value });
    const thanks = h("p.muted", "The owner will find it under Decisions, and so will you.");
    fill(dialog, h("h2", "Suggestion sent"), thanks, h("div.buttons", dismiss("Done")));
    dialog.querySelector("button").focus();
  }

  const dialog = h(
    "dialog.card",
    { onclose: () => dialog.remove(), ariaLabel: "Suggest a change" },
    h("h2", `Suggest a change to ${flow}`),
    h("p.muted", "It goes to the flow's owner. It changes no file and starts nothing."),
    field("Suggestion", text),
    field("Reason (optional)", reason),
    field("Call (optional)", call),
    h("div.buttons", action("button.primary", "Send", problem, send), dismiss("Cancel")),
    problem,
  );
  document.body.append(dialog);
  dialog.showModal();
}
