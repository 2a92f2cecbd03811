// One run, followed as it goes: its figures, its open questions, and tabs for the rest.

import { get, runPath } from "../base/api.js";
import { moment, number } from "../base/format.js";
import { useLoaded } from "../base/hooks.js";
import { runLink, tabLink } from "../base/route.js";
import { Sought, patternFor } from "../base/sought.js";
import { html, useMemo, useState } from "../base/ui.js";
import { Awaited, Empty, More, Pill, useTitle } from "../base/widgets.js";
import { CallPanel } from "../calls/call-panel.js";
import { Timeline } from "../calls/timeline.js";
import { Questions } from "../decisions/questions.js";
import { Suggest } from "../decisions/suggest.js";
import { Parts } from "../reading/value.js";
import { compareLink } from "./compare-page.js";
import { Log } from "./log.js";
import { Controls } from "./run-controls.js";
import { Artifacts, Change, Stale } from "./run-files.js";
import { Figures, Notices } from "./run-summary.js";
import { RunRow, Tags } from "./runs-page.js";

const NO_CHILDREN = { runs: [] };

export function RunPage({ me, route: { run: id, call: selected, query } }) {
  const { data, error } = useLoaded((before) => follow(id, before), { every: pauseAfter });
  const { data: children } = useLoaded(() => get("runs", { parent: id, limit: 100 }), { every: () => 3, initial: NO_CHILDREN });
  const { run, byId } = data ?? {};
  const calls = useMemo(() => byId && [...byId.values()].sort((a, b) => a.number - b.number), [byId]);
  const [search, setSearch] = useState("");
  const sought = useMemo(() => patternFor(search), [search]);
  useTitle(run?.flow, run?.status);
  if (!run || error?.status) return html`<${Awaited} what="this run" error=${error} />`;

  const canSteer = me.isOwner && !run.dry_run;
  const artifacts = Object.keys(run.artifacts).length;
  // Those that may turn up during a run come last, so that the others do not move.
  const tabs = [
    { name: "calls", title: "Calls" },
    { name: "result", title: "Result", view: () => html`<${Result} run=${run} />` },
    { name: "changes", title: "Changes", view: () => html`<${Change} run=${run} />` },
    { name: "log", title: "Log", badge: run.log_lines, view: () => html`<${Log} key=${run.attempts.length} run=${run} />` },
    children.runs.length > 0 &&
      { name: "children", title: "Child runs", badge: children.runs.length, view: () => html`<${ChildRuns} ...${children} />` },
    artifacts > 0 &&
      { name: "artifacts", title: "Artifacts", badge: artifacts, view: () => html`<${Artifacts} run=${run} chosen=${query.name} />` },
    run.stale > 0 && { name: "stale", title: "Stale", badge: run.stale, view: () => html`<${Stale} run=${run} canSteer=${canSteer} />` },
  ].filter(Boolean);
  const tab = tabs.find(({ name }) => name === query.tab) ?? tabs[0];
  return html`<div class="page run-page">
    <${Heading} run=${run} canSteer=${canSteer} />
    <${Figures} run=${run} calls=${calls} />
    <${Notices} run=${run} calls=${calls} />
    <${Questions} waiting=${run.waiting} me=${me} />
    <nav class="tabs" aria-label="This run">
      ${tabs.map(({ name, title, badge, view }) => html`<a
        key=${name} href=${view ? tabLink(id, name) : runLink(id)} aria-current=${name === tab.name ? "page" : null}
      >${title}${badge > 0 && html`<span class="badge">${number(badge)}</span>`}</a>`)}
    </nav>
    ${tab.view?.()}
    <div class="split" hidden=${Boolean(tab.view)}>
      <${Timeline} run=${run} calls=${calls} childRuns=${children.runs} selected=${selected} search=${search} onSearch=${setSearch} />
      ${selected && html`<${Sought.Provider} value=${sought}>
        <${CallPanel} key=${selected} id=${selected} row=${byId.get(selected)} run=${run} childRuns=${children.runs} canSteer=${canSteer} />
      <//>`}
    </div>
  </div>`;
}

/** The server sends only the calls that have changed since the cursor, some thousands at a time. */
async function follow(id, before) {
  const { records, ...run } = await get(runPath(id), { since: before?.run.cursor });
  // A call can stand otherwise with no news of its own: when its run has died, say.
  if (!run.fresh && run.status !== before.run.status) return follow(id);
  if (!run.fresh && !records.length) return { run, byId: before.byId };
  const byId = new Map(run.fresh ? [] : before.byId);
  for (const call of records) byId.set(call.id, call);
  return run.has_more ? follow(id, { run, byId }) : { run, byId };
}

const pauseAfter = ({ run }) => (run.status === "running" ? 0.5 : 2);

function Heading({ run, canSteer }) {
  return html`<header class="page-head">
    <div>
      <h1>${run.flow}<${Pill} state=${run.status} /><${Tags} run=${run} /></h1>
      <p class="facts">
        <span class="id">${run.run_id}</span>
        <span>${moment(run.started)}</span>
        ${run.attempts.length > 1 && html`<span>Attempt ${run.attempts.length}</span>`}
        ${run.attempts.length > 1 && html`<span>
          <a href=${compareLink(`${run.run_id}@${run.attempts.length - 1}`, run.run_id)}>Compare attempts</a>
        </span>`}
        ${run.parent && html`<span>Started by <a href=${runLink(run.parent)}>${run.parent}</a></span>`}
      </p>
    </div>
    <div class="buttons">
      <${Suggest} run=${run} />
      ${canSteer && html`<${Controls} run=${run} />`}
    </div>
  </header>`;
}

function Result({ run }) {
  const source = runPath(run.run_id, "output");
  const { data: parts, error } = useLoaded(() => get(source), { when: [run.status, run.attempts.length] });
  if (!parts) return html`<${Awaited} what="the result" error=${error} />`;
  const why = { running: "The flow is still running.", ok: "The flow returned nothing." }[run.status];
  return html`<div class="card padded output">
    ${!parts.result && !parts.traceback && html`<${Empty} title="No result">${why ?? "The flow has not returned one."}<//>`}
    <${Parts} parts=${parts} source=${source} />
  </div>`;
}

const ChildRuns = ({ runs, has_more }) => html`<div>
  <div class="runs">${runs.map((run) => html`<${RunRow} key=${run.id} run=${run} />`)}</div>
  ${has_more && html`<${More}>These are the latest ${runs.length}.<//>`}
</div>`;
