// A run's calls, with the means to filter, search and sort them.

import { get, runPath } from "../base/api.js";
import { count, duration, number } from "../base/format.js";
import { useLoaded } from "../base/hooks.js";
import { html, useMemo, useState } from "../base/ui.js";
import { VirtualList } from "../base/virtual-list.js";
import { Empty, Problem, bound } from "../base/widgets.js";
import { GROUPS, ORDERS, isMinor, tally, ticksFor } from "./calls.js";
import { CallRow, PhaseRow, heightOf } from "./timeline-rows.js";

const TICKS = 5;
const ALWAYS_OFFERED = ["Running", "Waiting", "Failed"];

export function Timeline({ run, calls, childRuns, selected, search, onSearch }) {
  const [view, setView] = useState({ group: null, order: null, showsMinor: false, folded: [] });
  const change = (changes) => setView((old) => ({ ...old, ...changes }));
  const found = useSearch(run, search);
  const listed = useMemo(() => (view.showsMinor ? calls : calls.filter((call) => !isMinor(call))), [calls, view.showsMinor]);
  const rows = useMemo(() => rowsOf(listed, view, found.ids, run), [listed, view, found.ids]);
  const started = useMemo(() => Map.groupBy(childRuns, (child) => child.parent_call), [childRuns]);
  const ticks = ticksFor(run.seconds, TICKS);
  const percent = (seconds) => `${((100 * seconds) / ticks.at(-1)).toFixed(3)}%`;
  const mark = (time, kind) => html`<i class=${kind} style=${{ left: percent(time) }} />`;

  function toggle(phase) {
    const { folded } = view;
    change({ folded: folded.includes(phase) ? folded.filter((each) => each !== phase) : [...folded, phase] });
  }

  const draw = ({ key, call, phase, members }, place) =>
    call
      ? html`<${CallRow}
          key=${key} place=${place} run=${run} percent=${percent}
          call=${call} isSelected=${key === selected} childRuns=${started.get(key)?.length}
        />`
      : html`<${PhaseRow}
          key=${key} place=${place} run=${run} percent=${percent}
          phase=${phase} members=${members} isFolded=${view.folded.includes(phase)} onToggle=${() => toggle(phase)}
        />`;
  const sorter = (name) => html`<button
    class="figure ${name === "Cost" ? "wide" : ""}" aria-label="Sort by ${name.toLowerCase()}"
    aria-pressed=${view.order === name} onClick=${() => change({ order: view.order === name ? null : name })}
  >${name}</button>`;

  return html`<section class="card timeline" aria-label="Calls">
    <${Toolbar} calls=${calls} listed=${listed} view=${view} change=${change} search=${search} onSearch=${onSearch} />
    <div class="row axis">
      <div class="track" aria-hidden="true">
        ${ticks.slice(0, -1).map((tick) => html`<span style=${{ left: percent(tick) }}>${duration(tick)}</span>`)}
      </div>
      ${Object.keys(ORDERS).map(sorter)}
    </div>
    <${VirtualList} rows=${rows} draw=${draw} selected=${selected} resetOn=${[view.group, view.order, search]}>
      <div class="row grid">
        <div class="track">
          ${ticks.slice(0, -1).map((tick) => mark(tick))}
          ${run.attempts.slice(1).map((start) => mark(start, "resumed"))}
        </div>
      </div>
    <//>
    <${Problem} of=${search && found.error} />
    ${!rows.length && html`<${NoCalls} run=${run} calls=${calls} />`}
  </section>`;
}

/** The ids of the calls that hold `text`. The server looks, since it alone has their prompts. */
function useSearch(run, text) {
  const load = async () => (text ? new Set(await get(runPath(run.run_id, "search"), { text })) : null);
  const { data, error } = useLoaded(load, { when: [text, text && run.cursor] });
  return { ids: text ? data : null, error };
}

function rowsOf(calls, { group, order, folded }, foundIds, run) {
  const shown = calls.filter((call) => (!group || GROUPS[group](call)) && (!foundIds || foundIds.has(call.id)));
  const rowOf = (call) => ({ key: call.id, call, height: heightOf(call) });
  if (order) return shown.sort(ORDERS[order](run)).map(rowOf);
  const phases = Map.groupBy(shown, (call) => call.phase);
  if (phases.size === 1 && phases.has(null)) return shown.map(rowOf);
  return [...phases].flatMap(([phase, members]) => [
    { key: `phase ${JSON.stringify(phase)}`, phase, members, height: heightOf() },
    ...(folded.includes(phase) ? [] : members.map(rowOf)),
  ]);
}

function Toolbar({ calls, listed, view, change, search, onSearch }) {
  const minorCount = useMemo(() => calls.filter(isMinor).length, [calls]);
  const counts = useMemo(() => new Map(tally(listed)), [listed]);
  // A filter that has been offered stays, and new ones come last, so that none moves.
  const [offered] = useState(() => new Set([...counts.keys()].filter((name) => counts.get(name) || ALWAYS_OFFERED.includes(name))));
  for (const [name, total] of counts) if (total) offered.add(name);
  const filter = (group, total) => html`<button key=${group} aria-pressed=${view.group === group} onClick=${() => change({ group })}>
    ${group ?? "All"} <span class="muted">${number(total)}</span>
  </button>`;
  return html`<div class="toolbar">
    <div class="segments" role="group" aria-label="Show">
      ${filter(null, listed.length)}${[...offered].map((name) => filter(name, counts.get(name)))}
    </div>
    ${minorCount > 0 && html`<label class="check">
      <input type="checkbox" checked=${view.showsMinor} onChange=${() => change({ showsMinor: !view.showsMinor })} />
      Reads and timers (${number(minorCount)})
    </label>`}
    <input
      type="search" maxlength="200" placeholder="Find a call" aria-label="Find a call" title="Labels, prompts, tool calls, answers and errors"
      ...${bound(search, onSearch)}
    />
  </div>`;
}

function NoCalls({ run, calls }) {
  if (calls.length) return html`<${Empty} title="No call matches">The filters hide ${count(calls.length, "call")}.<//>`;
  return html`<${Empty} title="No calls">The flow ${run.status === "running" ? "has made none yet" : "made none"}.<//>`;
}
