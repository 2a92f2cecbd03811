// What stands above a run's tabs: its figures, and what a person should know about how it went.

import { compact, count, day, duration, instant, money, number, savings } from "../base/format.js";
import { tabLink } from "../base/route.js";
import { html, useMemo } from "../base/ui.js";
import { Notice } from "../base/widgets.js";
import { isMinor, tally } from "../calls/calls.js";

function Figure({ name, value, remarks }) {
  return html`<div class="card" role="group" aria-label=${name}>
    <span class="muted">${name}</span>
    <strong>${value}</strong>
    <span class="facts">${remarks.filter(Boolean).map((remark) => html`<span>${remark}</span>`)}</span>
  </div>`;
}

export function Figures({ run, calls }) {
  const { total, last, limits, attempts } = run;
  // From the same rows as the timeline's filters, so that the two cannot disagree.
  const counts = useMemo(() => tally(calls.filter((call) => !isMinor(call))).filter(([, n]) => n), [calls]);
  const share = ([name, n]) => html`<span class=${name === "Failed" ? "bad" : ""}>${number(n)} ${name.toLowerCase()}</span>`;
  const isPartial = total.unpriced > 0;
  const tokens = total.input + total.output;
  const isResumed = attempts.length > 1;
  const meter = limits.max_cost > 0 &&
    html`<progress value=${total.usd} max=${limits.max_cost} aria-label="Share of the limit spent" />`;
  return html`<div class="figures">
    <${Figure} name="Calls" value=${number(counts.reduce((sum, [, n]) => sum + n, 0))} remarks=${counts.map(share)} />
    <${Figure} name="Cost" value=${[money(total.usd, isPartial), meter]} remarks=${[
      limits.max_cost != null && `limit ${money(limits.max_cost)}`,
      isResumed && `${money(last.usd, last.unpriced > 0)} this attempt`,
      run.cache_hits > 0 && savings(run),
      isPartial && html`<span class="warn">${count(total.unpriced, "call")} of unknown cost</span>`,
    ]} />
    <${Figure} name="Tokens" value=${tokens || !run.agents ? compact(tokens) + (isPartial && run.ever_died ? "+" : "") : "unknown"} remarks=${[
      tokens > 0 && `${compact(total.input)} in`,
      tokens > 0 && `${compact(total.output)} out`,
    ]} />
    <${Figure} name="Time" value=${duration(run.seconds) + (run.ever_died ? "+" : "")} remarks=${[
      isResumed && `over ${attempts.length} attempts`,
      run.died && "until it was last heard",
    ]} />
  </div>`;
}

export function Notices({ run, calls }) {
  const { died, error, brake, warnings, stale, damaged_lines } = run;
  const cutShort = died && calls.filter((call) => call.state === "interrupted" && call.started != null).length;
  return html`<div class="stack">
    ${died && html`<${Notice} tone="failed">
      <strong>Its process died. </strong>
      ${`It was killed, or the machine went down, after it was last heard at ${instant(died)} (${day(died)}). `}
      ${cutShort > 0 && `Time and cost are known only until then for the ${count(cutShort, "call")} under way. `}
      Every finished call is kept, and a resume reuses it.
    <//>`}
    ${run.undone && html`<${Notice} tone="warning">
      <strong>Undone. </strong>${run.undone === "all" ? "Its changes have" : "Some of its changes have"} been taken out of the files since it ended.
    <//>`}
    ${error && html`<${Notice} tone="failed">${error} <a href=${tabLink(run.run_id, "result")}>Details</a><//>`}
    ${run.dry_run && run.would_cost && html`<${Notice} tone="warning">A real run would cost ${run.would_cost}.<//>`}
    ${brake && html`<${Notice} tone="warning"><strong>Braked: </strong>${brake.reason}<//>`}
    ${stale > 0 && html`<${Notice} tone="warning">
      <strong>${`${count(stale, "call")} ${stale === 1 ? "is" : "are"} stale. `}</strong>
      ${run.status === "paused" && "The run waits for your decision, which Resume asks for. "}
      <a href=${tabLink(run.run_id, "stale")}>See why</a>
    <//>`}
    ${warnings.map((text) => html`<${Notice} tone="warning">${text}<//>`)}
    ${damaged_lines > 0 && html`<${Notice} tone="warning">${count(damaged_lines, "line")} of the journal could not be read.<//>`}
  </div>`;
}
