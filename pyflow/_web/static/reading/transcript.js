// What an agent did between its prompt and its answer.

import { duration } from "../base/format.js";
import { Marked, useIsFound } from "../base/sought.js";
import { html } from "../base/ui.js";
import { Fold, useFirst } from "../base/widgets.js";

const AT_ONCE = 50;
const TONES = { completed: "ok", failed: "failed", denied: "failed", unfinished: "interrupted" };

export function Tools({ tools }) {
  const isFound = useIsFound();
  const holdsIt = ([, { title, paths, output }]) => isFound([title, paths, output]);
  const [shown, more] = useFirst([...tools.entries()], AT_ONCE, holdsIt);
  const draw = ([index, tool]) => {
    const isOpen = holdsIt([index, tool]);
    return html`<${Tool} key="${index} ${isOpen}" startsOpen=${isOpen} ...${tool} />`;
  };
  return tools.length > 0 && html`<section class="part tools" aria-label="Tool calls">
    <header><h3>Tool calls</h3></header>
    ${shown.map(draw)}${more}
  </section>`;
}

function Tool({ kind, title, paths, status, seconds, output, startsOpen }) {
  const summary = html`
    <span class="tag">${kind}</span>
    <span class="title"><${Marked} text=${title} /></span>
    ${status !== "completed" && html`<span class="pill is-${TONES[status]}">${status}</span>`}
    <span class="figure">${seconds != null && duration(seconds)}</span>
  `;
  return html`<${Fold} class="tool" summary=${summary} startsOpen=${startsOpen}>
    <${Paths} paths=${paths} />
    ${output ? html`<pre tabindex="0"><${Marked} text=${output} /></pre>` : html`<p class="muted">It gave no output.</p>`}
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
  const [shown, more] = useFirst(paths, AT_ONCE, useIsFound());
  return paths.length > 0 && html`<p class="paths">${shown.map((path) => html`<code><${Marked} text=${path} /></code>`)}</p>${more}`;
}
