// The selected call in full: what was asked, what came back, what it cost and why it ran.

import { get, runPath } from "./api.js";
import { STATE_NAMES, costOf, timeOf } from "./calls.js";
import { moment, number } from "./format.js";
import { useEvent, useLoaded } from "./hooks.js";
import { runLink } from "./route.js";
import { Suggest } from "./suggest.js";
import { html } from "./ui.js";
import { Parts } from "./value.js";
import { Awaited, Notice, Pill } from "./widgets.js";

/** `row` is the call's row in the timeline, which is a new object whenever the call has changed. */
export function CallPanel({ id, row, run, childRuns }) {
  const source = runPath(run.run_id, "calls", id);
  const { data: call, error } = useLoaded(() => get(source), { when: [row, run.status, run.attempts.length] });
  useEvent(window, "keydown", ({ key }) => {
    if (key === "Escape" && !document.querySelector("dialog")) location.hash = runLink(run.run_id);
  });
  return html`<aside class="card call-panel" aria-label="Call">
    <a class="close" href=${runLink(run.run_id)} aria-label="Close" title="Close (Esc)">×</a>
    ${call
      ? html`
          <h2>${call.label}</h2>
          <div class="buttons">
            <${Pill} state=${call.state}>${STATE_NAMES[call.state]}<//>
            <${Suggest} class="small" flow=${run.flow} label=${call.label} />
          </div>
          <${History} call=${call} run=${run} />
          <${Facts} call=${call} run=${run} childRuns=${childRuns.filter((child) => child.parent_call === id)} />
          <${Parts} parts=${call.parts} source=${source} />
        `
      : html`<${Awaited} what="this call" error=${error} />`}
  </aside>`;
}

function History({ call, run }) {
  const link = (id, text) => html`<a href=${runLink(run.run_id, id)}>${text}</a>`;
  if (call.replaced_by) {
    return html`<${Notice} tone="warning">
      This is from attempt ${call.attempt}, and has been replaced. ${link(call.replaced_by, "Open the new call")}
    <//>`;
  }
  return call.why && html`<${Notice} tone="running">
    <strong>${call.is_repeat ? "Why it ran again: " : "Why it ran: "}</strong>${call.why}
    ${call.replaces && html`. ${link(call.replaces, "Open the earlier call")}`}
  <//>`;
}

function Facts({ call, run, childRuns }) {
  const { tokens, decided, settings } = call;
  const facts = {
    Kind: `${call.kind}, access ${call.access}`,
    Phase: call.phase,
    Vendor: call.vendor,
    Model: settings.model,
    Effort: settings.effort,
    Folder: settings.cwd,
    Worktree: settings.tree,
    Time: timeOf(call, run),
    Cost: costOf(call) && costOf(call) + (call.reused ? `, paid in attempt ${call.attempt}` : ""),
    Tokens: tokens.input + tokens.output > 0 && `${number(tokens.input)} in, ${number(tokens.output)} out`,
    Doing: call.state === "running" && call.remark,
    Error: call.error_kind,
    Decided: decided.by && `by ${decided.by}, via ${decided.via}. ${moment(decided.at)}`,
    Started: childRuns.length > 0 && childRuns.map((child) =>
      html`<div key=${child.id}><a href=${runLink(child.id)}>${child.flow}</a> <${Pill} state=${child.status} /></div>`,
    ),
  };
  const known = Object.entries(facts).filter(([, value]) => value);
  return html`<dl class="call-facts">
    ${known.map(([name, value]) => html`<div key=${name}><dt>${name}</dt><dd>${value}</dd></div>`)}
  </dl>`;
}
