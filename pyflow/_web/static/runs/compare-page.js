// Two runs or attempts side by side: the totals, how the requests differ, then the answers that do.

import { get, path, runPath } from "../base/api.js";
import { count, duration, money, number } from "../base/format.js";
import { useLoaded } from "../base/hooks.js";
import { runLink } from "../base/route.js";
import { html, useMemo } from "../base/ui.js";
import { Awaited, Empty, More, Pill, useFirst, useTitle } from "../base/widgets.js";
import { Hunks } from "../reading/diff.js";

const EDITS_AT_ONCE = 3;
const PAIRS_AT_ONCE = 50;

/** Each side is `RUN`, or `RUN@2` for its second attempt. */
export const compareLink = (a, b) => `#/compare/${path(a, b)}`;

export function ComparePage({ route }) {
  useTitle("Compare");
  const [[run, attempt], [other, other_attempt]] = [route.run, route.call].map((side = "") => side.split("@"));
  const load = () => get(runPath(run, "compare"), { attempt, other, other_attempt });
  const { data, error } = useLoaded(load, { when: [route.call] });
  const [pairs, more] = useFirst(data?.pairs ?? [], PAIRS_AT_ONCE);
  const [edits, moreEdits] = useFirst(data?.edits ?? [], EDITS_AT_ONCE);
  if (!data || error) return html`<${Awaited} what="the comparison" error=${error} />`;
  const { a, b, same, different, only_a, only_b, result } = data;
  const unlike = different + only_a + only_b;
  return html`<div class="page narrow compare">
    <header class="page-head">
      <h1>Compare</h1>
      <p class="facts">
        <span>${number(same)} same</span><span>${number(different)} different</span>
        ${only_a > 0 && html`<span>${number(only_a)} only in A</span>`}
        ${only_b > 0 && html`<span>${number(only_b)} only in B</span>`}
      </p>
    </header>
    <div class="sides">
      <${Side} name="A" side=${a} linkTo=${(n) => compareLink(`${run}@${n}`, route.call)} />
      <${Side} name="B" side=${b} linkTo=${(n) => compareLink(route.run, `${other}@${n}`)} />
    </div>
    ${edits.map(({ calls, label, example }) => html`<${Card}
      title="Asked otherwise in ${count(calls, "call")}" facts=${html`<span>${calls > 1 && "such as "}${label}</span>`} differences=${[example]}
    />`)}
    ${moreEdits}
    ${!unlike && html`<${Empty} title="No call differs">Each gave the same answer and made the same change.<//>`}
    ${pairs.map((pair) => html`<${Card}
      title=${pair.label} differences=${pair.got} leftOut=${pair.left_out}
      facts=${html`<${Took} name="A" side=${a} call=${pair.a} /><${Took} name="B" side=${b} call=${pair.b} />`}
    />`)}
    ${more || (unlike > pairs.length && html`<${More}><code>pyflow compare</code> has the other ${number(unlike - pairs.length)}.<//>`)}
    ${result.length > 0 && html`<${Card} title="The flow's result" differences=${result} />`}
  </div>`;
}

function Side({ name, side, linkTo }) {
  const attempts = Array.from({ length: side.attempts }, (_, n) => html`<option value=${n + 1}>Attempt ${n + 1}</option>`);
  return html`<section class="card padded stack" aria-label=${name}>
    <header>
      <h2><span class=${name === "A" ? "bad" : "good"}>${name}</span> <a href=${runLink(side.run_id)}>${side.flow}</a></h2>
      <${Pill} state=${side.status} />
      ${side.attempts > 1 && html`<select
        aria-label="Attempt of ${name}" value=${side.attempt} onChange=${({ target }) => location.replace(linkTo(target.value))}
      >${attempts}</select>`}
    </header>
    <span class="id">${side.run_id}</span>
    <p class="facts">
      <span>${count(side.calls, "agent call")}</span>
      ${side.failed > 0 && html`<span class="bad">${number(side.failed)} failed</span>`}
      <span>${money(side.cost_usd, side.unpriced_calls > 0)}</span>
      <span>${duration(side.agent_seconds)} of agents' time</span>
    </p>
  </section>`;
}

const Took = ({ name, side, call }) =>
  call
    ? html`<span><a href=${runLink(side.run_id, call.id)}>${`${name}: ${money(call.cost_usd)}, ${duration(call.seconds)}`}</a></span>`
    : html`<span>not in ${name}</span>`;

const Card = ({ title, facts, differences, leftOut }) => html`<article class="card padded stack" aria-label=${title}>
  <header><h2>${title}</h2><p class="facts">${facts}</p></header>
  ${differences.map((difference) => html`<${Difference} ...${difference} />`)}
  ${leftOut > 0 && html`<${More}>And ${count(leftOut, "more field")}.<//>`}
</article>`;

function Difference({ field, lines, left_out }) {
  const hunks = useMemo(() => hunksOf(lines), [lines]);
  return html`<div class="file">
    <p class="path">${field}</p>
    <${Hunks} hunks=${hunks} />
    ${left_out > 0 && html`<${More}>And ${count(left_out, "more line")}.<//>`}
  </div>`;
}

function hunksOf(lines) {
  const hunks = [];
  for (const line of lines) {
    const [isHead, oldStart = 1, oldLines = 1, newStart = 1, newLines = 1] = line.match(/^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))?/) ?? [];
    if (isHead || !hunks.length) hunks.push({ oldStart: +oldStart || 1, oldLines: +oldLines, newStart: +newStart || 1, newLines: +newLines, lines: [] });
    if (!isHead) hunks.at(-1).lines.push(line);
  }
  return hunks;
}
