// Runs across time: by day, with each child under its parent.

import { get, queryOf } from "../base/api.js";
import { clock, count, day, duration, money, savings } from "../base/format.js";
import { useLoaded } from "../base/hooks.js";
import { runLink } from "../base/route.js";
import { html } from "../base/ui.js";
import { Awaited, Empty, More, Notice, Pill, useTitle } from "../base/widgets.js";
import { compareLink } from "./compare-page.js";

const STATUSES = ["running", "paused", "ok", "partial", "failed", "braked", "interrupted"];

/** What each filter listed last, so that Back finds the list at once, as long as it was. */
const remembered = new Map();

export function RunsPage({ me, route }) {
  useTitle("Runs");
  // To compare, two runs are picked from the list: first `a`, and then the other.
  const { flow = "", status = "", pick, a } = route.query;
  const { data: flows = [] } = useLoaded(() => get("page/flows"), { every: () => 10 });
  const choose = (name) => ({ target }) =>
    location.replace(`#/${queryOf({ flow, status, pick, a, [name]: target.value })}`);
  const choices = (names) => names.map((name) => html`<option key=${name} value=${name}>${name}</option>`);
  const filter = queryOf({ flow, status });
  const picking = (query) => `#/${queryOf({ flow, status, ...query })}`;
  const linkTo = !pick ? runLink : a ? (b) => compareLink(a, b) : (a) => picking({ pick, a });
  return html`<div class="page narrow">
    <header class="page-head">
      <h1>Runs</h1>
      <div class="buttons">
        <select aria-label="Flow" value=${flow} onChange=${choose("flow")}>
          <option value="">All flows</option>
          ${choices(flow && !flows.includes(flow) ? [flow, ...flows] : flows)}
        </select>
        <select aria-label="Status" value=${status} onChange=${choose("status")}>
          <option value="">Any status</option>
          ${choices(STATUSES)}
        </select>
        <button onClick=${() => location.replace(picking({ pick: pick ? null : 1 }))}>${pick ? "Cancel" : "Compare…"}</button>
      </div>
    </header>
    ${pick && html`<${Notice} tone="warning">${a ? `Choose the run to compare with ${a}.` : "Choose the first of two runs to compare."}<//>`}
    <${Listing} key=${filter} filter=${filter} query=${{ flow, status }} me=${me} linkTo=${linkTo} />
  </div>`;
}

function Listing({ filter, query, me, linkTo }) {
  if (!remembered.has(filter)) remembered.set(filter, { pages: 1 });
  const memory = remembered.get(filter);
  const load = async () => (memory.data = await listRuns(query, memory.pages));
  const { data, error, reload } = useLoaded(load, { every: () => 2, initial: memory.data });
  if (!data || error?.status) return html`<${Awaited} what="the runs" error=${error} />`;
  if (!data.runs.length) return html`<${NoRuns} me=${me} isFiltered=${filter !== ""} />`;
  function showOlder() {
    memory.pages += 1;
    reload();
  }
  return html`
    <div class="runs">${byDay(data.runs, linkTo)}</div>
    ${data.hasMore && html`<${More}>
      These are the latest ${count(data.runs.length, "run")}.
      <button class="small" onClick=${showOlder}>Show older</button>
    <//>`}
  `;
}

async function listRuns(query, pages) {
  const runs = new Map();
  let page = { has_more: true };
  for (let loaded = 0; loaded < pages && page.has_more; loaded++) {
    page = await get("runs", { ...query, before: page.cursor });
    for (const run of page.runs) runs.set(run.id, run);
  }
  return { runs: [...runs.values()], hasMore: page.has_more };
}

function NoRuns({ me, isFiltered }) {
  if (isFiltered) return html`<${Empty} title="No run matches"><a href="#/">Show all runs</a><//>`;
  return html`<${Empty} title="No runs yet">
    ${me.isOwner
      ? html`Start one with <code>pyflow run FLOW</code> and it appears here.`
      : `You will see runs of ${me.flows.join(", ")} here.`}
  <//>`;
}

/** Headings and rows in one list, so that a run that ends moves to its day as the same element. */
function byDay(runs, linkTo) {
  const ids = new Set(runs.map((run) => run.id));
  const children = Map.groupBy(runs, (run) => (ids.has(run.parent) ? run.parent : null));
  const family = (run, depth) => [
    html`<${RunRow} key=${run.id} run=${run} depth=${depth} linkTo=${linkTo} />`,
    ...(children.get(run.id) ?? []).flatMap((child) => family(child, depth + 1)),
  ];
  const days = Map.groupBy(children.get(null), (run) => (run.finished ? day(run.finished) : "Running now"));
  return [...days].flatMap(([title, roots]) => [
    html`<h2 key=${title}>${title}</h2>`,
    ...roots.flatMap((run) => family(run, 0)),
  ]);
}

const UNDONE = { all: "undone", part: "partly undone" };

/** What a run's status does not say. */
export const Tags = ({ run }) => html`
  ${run.dry_run && html`<span class="tag">dry run</span>`}
  ${run.undone && html`<span class="tag warn">${UNDONE[run.undone]}</span>`}
`;

export function RunRow({ run, depth = 0, linkTo = runLink }) {
  const isKnown = run.calls != null;
  const seconds = Math.max((run.finished ?? Date.now() / 1000) - run.started, 0);
  return html`<a class="run" href=${linkTo(run.id)}>
    <span class="name" style=${{ paddingLeft: `${Math.max(depth - 1, 0) * 18}px` }}>
      ${run.parent && html`<span class="branch" title="Started by run ${run.parent}" />`}
      <strong>${run.flow || "unknown flow"}</strong>
      <span class="id">${run.id}</span>
      <${Tags} run=${run} />
      ${run.cache_hits > 0 && html`<span class="tag">${savings(run)}</span>`}
    </span>
    <span class="status"><${Pill} state=${run.status} /></span>
    <span class="figure wide" title="Over all attempts">${isKnown && count(run.calls + run.cache_hits, "agent call")}</span>
    <span class="figure">${money(run.cost_usd, run.unpriced_calls)}</span>
    <span class="figure wide" title="From its first start to its last end">${isKnown && duration(seconds)}</span>
    <span class="figure">${clock(run.finished ?? run.started)}</span>
  </a>`;
}
