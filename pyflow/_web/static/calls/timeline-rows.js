// The rows of the timeline: a call or a phase, as a bar in time.

import { count, money, number } from "../base/format.js";
import { runLink } from "../base/route.js";
import { html, useMemo } from "../base/ui.js";
import { GROUPS, STATE_NAMES, costOf, endOf, isOldFailure, timeOf } from "./calls.js";

const SAID_IN_THE_ROW = ["asking", "rejected", "braked", "cancelled", "skipped", "interrupted", "not_started", "taken_back"];
const NOT_PAID_NOW = ["reused", "cached", "restored"];

/** Why a call ran again has a line of its own, where there is room for it. */
export const heightOf = (call) => (call?.is_repeat ? 46 : 30);

const bar = (kind, percent, from, to) =>
  html`<i class=${kind} style=${{ left: percent(from), width: percent(Math.max(to - from, 0)) }} />`;

export function CallRow({ call, run, place, percent, isSelected, childRuns }) {
  const { id, label, state } = call;
  const end = endOf(call, run);
  const remark = SAID_IN_THE_ROW.includes(state) ? STATE_NAMES[state] : call.remark;
  const isOld = isOldFailure(call);
  return html`<a class="row call is-${isOld ? "reused" : state}" href=${runLink(run.run_id, id)} aria-current=${isSelected || null} ...${place}>
    <span class="name" title=${remark ? `${label}: ${remark}` : label}>
      <i class="dot" role="img" aria-label=${isOld ? "reused" : STATE_NAMES[state]} />
      <span class="label">${label}</span>
      ${call.denials > 0 && html`<span class="tag bad">denied</span>`}
      ${call.is_stale && html`<span class="tag warn">stale</span>`}
      ${childRuns > 0 && html`<span class="tag">${count(childRuns, "child run")}</span>`}
      ${remark && html`<span class="remark ${isOld ? "bad" : ""}">${remark}</span>`}
    </span>
    <span class="track">
      ${bar("queued", percent, call.asked, call.started ?? end)}
      ${call.started != null && bar("bar", percent, call.started, end)}
    </span>
    <span class="figure">${timeOf(call, run)}</span>
    <span class="figure wide">
      ${isOld ? "reused" : NOT_PAID_NOW.includes(state) ? state : costOf(call)}
    </span>
    ${call.is_repeat && html`<span class="why" title=${call.why}>again: ${call.why}</span>`}
  </a>`;
}

export function PhaseRow({ phase, members, run, place, percent, isFolded, onToggle }) {
  const { done, failed, cost, from, to } = useMemo(() => totalsOf(members), [members]);
  return html`<button class="row phase" aria-expanded=${!isFolded} onClick=${onToggle} ...${place}>
    <span class="name">
      <i class="twisty" />
      <span class="label">${phase ?? "Outside any phase"}</span>
      ${failed > 0 && html`<span class="tag bad">${number(failed)} failed</span>`}
    </span>
    <span class="track">${bar("extent", percent, from, Math.min(to, run.seconds))}</span>
    <span class="figure">${number(done)}/${number(members.length)}</span>
    <span class="figure wide">${cost}</span>
  </button>`;
}

function totalsOf(calls) {
  const paid = calls.filter((call) => costOf(call) && !call.reused);
  const usd = paid.reduce((sum, call) => sum + call.cost_usd, 0);
  return {
    done: calls.filter((call) => call.ended != null).length,
    failed: calls.filter(GROUPS.Failed).length,
    cost: paid.length > 0 && money(usd, paid.some((call) => !call.is_cost_known)),
    from: calls.reduce((least, call) => Math.min(least, call.asked), Infinity),
    to: calls.reduce((most, call) => Math.max(most, call.ended ?? Infinity), 0),
  };
}
