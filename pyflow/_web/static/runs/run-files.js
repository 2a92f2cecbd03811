// What a run has made: its change to the files, what is stale, and its artifacts.

import { get, queryOf, runPath } from "../base/api.js";
import { useLoaded } from "../base/hooks.js";
import { runLink } from "../base/route.js";
import { h, html, useMemo } from "../base/ui.js";
import { Awaited, Cut, Download, Empty, Notice, Opener, useFirst } from "../base/widgets.js";
import { Diff, patchIn } from "../reading/diff.js";
import { Paths } from "../reading/transcript.js";
import { Resume } from "./resume.js";

const CALLS_AT_ONCE = 100;

/** The change of the run, or of the call with the id `call`. */
export function Change({ run, call }) {
  const source = call ? runPath(run.run_id, "calls", call) : runPath(run.run_id);
  const { data, error } = useLoaded(() => get(`${source}/change`), { when: [run.files_version, run.status] });
  const patch = useMemo(() => data && patchIn(data.patch), [data?.patch]);
  if (!data || error?.status) return html`<${Awaited} what="the change" error=${error} />`;
  return html`<div class="stack change">
    ${data.notes.map((note) => html`<${Notice} tone="warning">${note}<//>`)}
    ${patch ? html`<${Diff} files=${patch} />` : data.patch && html`<pre tabindex="0">${data.patch}</pre>`}
    ${data.patch
      ? html`<div><${Download} source="${source}/patch" name="change.patch">Download the patch<//></div>`
      : html`<div class="card"><${Empty} title="No change to show" /></div>`}
    ${data.taken_back.length > 0 && html`<section class="group" aria-label="Taken back">
      <header><h2>Taken back</h2></header>
      <${CallList} run=${run} calls=${data.taken_back} />
    </section>`}
  </div>`;
}

export function Stale({ run, canSteer }) {
  const { data, error } = useLoaded(() => get(runPath(run.run_id, "stale")), { when: [run.cursor] });
  if (!data) return html`<${Awaited} what="the stale calls" error=${error} />`;
  return html`<section class="stack" aria-label="Stale calls">
    <div class="page-head">
      <p class="muted">When the run ended, these were perhaps not true of the files, or could not be taken back unasked.</p>
      ${canSteer && html`<div><${Opener} dialog=${Resume} given=${{ run }}>Decide…<//></div>`}
    </div>
    <${CallList} run=${run} calls=${data} />
  </section>`;
}

function CallList({ run, calls }) {
  const [shown, more] = useFirst(calls, CALLS_AT_ONCE);
  return html`<ul class="card call-list">
    ${shown.map(({ id, label, why, paths = [] }) => html`<li key=${id}>
      <a href=${runLink(run.run_id, id)}>${label}</a>
      <span class="muted">${why}</span>
      <${Paths} paths=${paths.filter((path) => !why.includes(path))} />
    </li>`)}
  </ul>${more}`;
}

export function Artifacts({ run, chosen }) {
  const names = Object.keys(run.artifacts);
  const name = names.includes(chosen) ? chosen : names[0];
  const link = (each) => html`<a
    key=${each} href=${runLink(run.run_id) + queryOf({ tab: "artifacts", name: each })} aria-current=${each === name || null}
  >${each}</a>`;
  return html`<div class="artifacts">
    <nav aria-label="Artifacts">${names.map(link)}</nav>
    <${Artifact} key=${name} name=${name} source=${runPath(run.run_id)} version=${run.artifacts[name]} />
  </div>`;
}

function Artifact({ name, source, version }) {
  const { data, error } = useLoaded(() => get(`${source}/artifact`, { name }), { when: [version] });
  const view = useMemo(() => data && viewOf(data), [data]);
  if (!data) return html`<${Awaited} what=${name} error=${error} />`;
  return html`<article class="card padded stack" aria-label=${name}>
    <header>
      <span class="id">${name}</span>
      <${Download} source="${source}/artifact/whole${queryOf({ name })}" name=${name}>Download<//>
    </header>
    ${view}
    <${Cut} part=${data} />
  </article>`;
}

const viewOf = ({ text, markdown }) =>
  markdown ? html`<div class="markdown">${markdown.map(element)}</div>` : html`<pre tabindex="0">${text}</pre>`;

/** The server has parsed the Markdown, and chosen the tags. */
const element = (node) => (typeof node === "string" ? node : h(node[0], node[1], node[2].map(element)));
