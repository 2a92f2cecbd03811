// Texts and JSON data, as a person reads them: fields, bullets and tables.

import { path } from "../base/api.js";
import { parseExactly } from "../base/format.js";
import { Marked, useIsFound } from "../base/sought.js";
import { html, useMemo, useState } from "../base/ui.js";
import { Cut, useFirst } from "../base/widgets.js";
import { Diff, patchIn } from "./diff.js";

const ITEMS_AT_ONCE = 100;
const WIDEST_TABLE = 6;

/** Named texts. One that the server has cut is offered whole from under `source`. */
export const Parts = ({ parts, source }) =>
  Object.entries(parts).map(([name, part]) => html`<${Part} key=${name} name=${name} part=${part} source=${source} />`);

function Part({ name, part, source }) {
  const [isRaw, setRaw] = useState(false);
  const isFound = useIsFound();
  const view = useMemo(() => viewOf(part), [part.text]);
  const asText = isRaw || !view || (part.is_patch && isFound(part.text));
  const text = () => (part.length ? html`<pre tabindex="0"><${Marked} text=${part.text} /></pre>` : html`<p class="muted">Empty.</p>`);
  return html`<section class="part part-${name.replace(" ", "-")}">
    <header>
      <h3>${name[0].toUpperCase() + name.slice(1)}</h3>
      ${view && html`<button class="small" aria-pressed=${isRaw} onClick=${() => setRaw(!isRaw)}>
        ${part.is_data ? "JSON" : "Text"}
      </button>`}
    </header>
    ${asText ? text() : view}
    <${Cut} part=${part} source="${source}/${path(name)}" name="${name}.txt" />
  </section>`;
}

/** A better view of a part than its text, if there is one. */
function viewOf({ text, truncated, is_data, is_patch }) {
  if (truncated) return null;
  if (is_data) return html`<div class="value"><${Value} value=${parseExactly(text)} /></div>`;
  const patch = is_patch && patchIn(text);
  return patch && html`<${Diff} files=${patch} />`;
}

const isFlat = (value) => typeof value !== "object" || !value || JSON.isRawJSON(value) || !Object.keys(value).length;

function Value({ value }) {
  if (value && typeof value === "string") return html`<span class="text"><${Marked} text=${value} /></span>`;
  if (isFlat(value)) return html`<span class="literal"><${Marked} text=${JSON.stringify(value)} /></span>`;
  return html`<${Members} value=${value} />`;
}

function Members({ value }) {
  const [entries, more] = useFirst(Object.entries(value), ITEMS_AT_ONCE, useIsFound());
  if (!Array.isArray(value)) {
    const field = ([name, each]) =>
      html`<div class=${isFlat(each) ? "" : "deep"}><dt><${Marked} text=${name} /></dt><dd><${Value} value=${each} /></dd></div>`;
    return html`<dl>${entries.map(field)}</dl>${more}`;
  }
  const columns = columnsOf(value);
  if (!columns) return html`<ul>${entries.map(([, item]) => html`<li><${Value} value=${item} /></li>`)}</ul>${more}`;
  const row = ([, item]) => html`<tr>${columns.map((name) => html`<td><${Value} value=${item[name]} /></td>`)}</tr>`;
  return html`
    <table>
      <thead><tr>${columns.map((name) => html`<th>${name}</th>`)}</tr></thead>
      <tbody>${entries.map(row)}</tbody>
    </table>
    ${more}
  `;
}

/** The fields of records that all have the same few plain ones. */
function columnsOf(items) {
  if (items.length < 2 || items.some((item) => isFlat(item) || Array.isArray(item))) return null;
  const columns = Object.keys(items[0]);
  const fits = (item) => String(Object.keys(item)) === String(columns) && Object.values(item).every(isFlat);
  return columns.length <= WIDEST_TABLE && items.every(fits) ? columns : null;
}
