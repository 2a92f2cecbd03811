// What an agent did between its prompt and its answer.

import { duration } from "./format.js";
import { html } from "./ui.js";
import { Fold, useFirst } from "./widgets.js";

const AT_ONCE = 50;
const TONES = { completed: "ok", failed: "failed", denied: "failed", unfinished: "interrupted" };

export function Tools({ tools }) {
  const [shown, more] = useFirst(tools, AT_ONCE);
  return tools.length > 0 && html`<section class="part tools" aria-label="Tool calls">
    <header><h3>Tool calls</h3></header>
    ${shown.map((tool, index) => html`<${Tool} key=${index} ...${tool} />`)}${more}
  </section>`;
}

function Tool({ kind, title, paths, status, seconds, output }) {
  const summary = html`
    <span class="tag">${kind}</span>
    <span class="title">${title}</span>
    ${status !== "completed" && html`<span class="pill is-${TONES[status]}">${status}</span>`}
    <span class="figure">${seconds != null && duration(seconds)}</span>
  `;
  return html`<${Fold} class="tool" summary=${summary}>
    <${Paths} paths=${paths} />
    ${output ? html`<pre tabindex="0">${output}</pre>` : html`<p class="muted">It gave no output.</p>`}
  <//>`;
}

export function Inputs({ files, searches, opaque }) {
  return (files.length + searches.length > 0 || opaque) && html`<section class="part" aria-label="Files read">
    <header><h3>Files read</h3></header>
    <${Paths} paths=${files} />
    ${searches.length > 0 && html`<p class="muted">It listed or searched:</p><${Paths} paths=${searches.map(described)} />`}
    ${opaque && html`<p class="muted">It may have read any other file too.</p>`}
  </section>`;
}

function described({ path, glob, pattern }) {
  const place = [path !== "." && path, glob].filter(Boolean).join("/");
  return pattern ? `${pattern} in ${place}` : place;
}

export function Paths({ paths }) {
  const [shown, more] = useFirst(paths, AT_ONCE);
  return paths.length > 0 && html`<p class="paths">${shown.map((path) => html`<code>${path}</code>`)}</p>${more}`;
}
