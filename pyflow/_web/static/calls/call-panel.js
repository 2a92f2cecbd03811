// The selected call in full: what was asked, what was done, what came back, what it cost and why it ran.

import { get, runPath } from "../base/api.js";
import { moment, money, number } from "../base/format.js";
import { useEvent, useLoaded } from "../base/hooks.js";
import { runLink } from "../base/route.js";
import { html, useEffect } from "../base/ui.js";
import { Awaited, Notice, Opener, Pill } from "../base/widgets.js";
import { Suggest } from "../decisions/suggest.js";
import { Inputs, Tools } from "../reading/transcript.js";
import { Parts } from "../reading/value.js";
import { Change } from "../runs/run-files.js";
import { Undo } from "../runs/undo.js";
import { STATE_NAMES, costOf, isOldFailure, timeOf } from "./calls.js";
import { LiveCall } from "./live-call.js";

const PLACES = { error: "first", denied: "first", prompt: "first", system: "last", skill: "last", schema: "last" };

/** `row` is the call's row in the timeline, which is a new object whenever the call has changed. */
export function CallPanel({ id, row, run, childRuns, canSteer }) {
  const source = runPath(run.run_id, "calls", id);
  const { data: call, error } = useLoaded(() => get(source), { when: [row, run.status, run.attempts.length, run.files_version] });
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
            ${isOldFailure(call) && html`<${Pill} state="reused">reused from attempt ${call.attempt}<//>`}
            <${Suggest} class="small" run=${run} label=${call.label} />
            ${canSteer && html`<${Opener}
              class="small" hidden=${!call.has_changes || call.taken_back || run.status === "running"} dialog=${Undo} given=${{ run, call }}
            >Undo…<//>`}
          </div>
          <${History} call=${call} run=${run} />
          ${call.taken_back && html`<${Notice} tone="taken_back">Its change has been taken out of the files.<//>`}
          ${call.stale && html`<${Notice} tone="warning"><strong>Stale: </strong>${call.stale.why}<//>`}
          ${call.kind === "agent" && html`<${LiveCall} key=${id} call=${call} source=${source} canSteer=${canSteer} />`}
          <${Facts} call=${call} run=${run} childRuns=${childRuns.filter((child) => child.parent_call === id)} />
          <${Story} call=${call} run=${run} source=${source} />
        `
      : html`<${Awaited} what="this call" error=${error} />`}
  </aside>`;
}

/** In the order in which it happened, with an error before it and standing instructions after. */
function Story({ call, run, source }) {
  useEffect(() => document.querySelector(".call-panel .found")?.scrollIntoView({ block: "nearest" }), []);
  const placed = Object.groupBy(Object.entries(call.parts), ([name]) => PLACES[name] ?? "middle");
  const parts = (place) => html`<${Parts} parts=${Object.fromEntries(placed[place] ?? [])} source=${source} />`;
  return html`
    ${parts("first")}
    <${Tools} tools=${call.tools} />
    ${parts("middle")}
    ${call.has_changes && html`<section class="part" aria-label="Change">
      <header><h3>Change</h3></header>
      <${Change} run=${run} call=${call.id} />
    </section>`}
    <${Inputs} ...${call.inputs} />
    ${parts("last")}
  `;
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

function cacheNews({ cache_hit: hit, cache_miss, not_stored }) {
  if (hit) return `hit: answered ${moment(hit.answered)}${hit.usd ? `, for ${money(hit.usd)}` : ""}`;
  return [cache_miss && `missed: ${cache_miss}`, not_stored && `not stored: ${not_stored}`].filter(Boolean).join("; ");
}

function Facts({ call, run, childRuns }) {
  const { tokens, decided, settings } = call;
  const cached = call.cached_share ? ` (${Math.round(100 * call.cached_share)}% cached)` : "";
  const facts = {
    Kind: `${call.kind}, access ${call.access}`,
    Phase: call.phase,
    Vendor: call.vendor,
    Model: call.model,
    Effort: settings.effort,
    Folder: settings.cwd,
    Worktree: settings.tree,
    Time: timeOf(call, run),
    Cost: costOf(call) && costOf(call) + (call.reused ? `, paid in attempt ${call.attempt}` : ""),
    Tokens: tokens.input + tokens.output > 0 && `${number(tokens.input)} in${cached}, ${number(tokens.output)} out`,
    Cache: cacheNews(call),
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
