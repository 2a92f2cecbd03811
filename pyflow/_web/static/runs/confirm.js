// A dialog that says what something would do, and puts its questions, before it can be done.

import { post, runPath } from "../base/api.js";
import { number } from "../base/format.js";
import { useAction, useLoaded } from "../base/hooks.js";
import { html, useRef } from "../base/ui.js";
import { Button, Dialog, Fold, Problem, useFirst } from "../base/widgets.js";

const NAMED_AT_ONCE = 50;
const OPEN_UP_TO = 8;

/**
 * Shows what posting `asked` to `route` would do, and then offers to. These take that preview:
 * `view` shows it, `ask` puts its questions, and `extra` gives what else to post.
 */
export function Confirm({ run, route, asked, extra, ask, view, canDo, title, verb, tone, onClose, children }) {
  const [action, source] = [useAction(), runPath(run.run_id, route)];
  const [wanted, form] = [useRef(), useRef()];
  // Once it is confirmed, the run changes because of it, and the preview has served.
  if (!action.busy) wanted.current = JSON.stringify([asked, run.cursor]);
  const key = wanted.current;
  const load = () => post(`${source}/preview`, asked).then((seen) => ({ key, seen }), (error) => ({ key, error }));
  const { data, reload } = useLoaded(load, { when: [key] });
  const { seen, error } = data?.key === key ? data : {};
  const isReady = Boolean(seen ?? error) && canDo(seen);
  // The questions stay on the screen while the preview of an answer is on its way.
  const lastSeen = useRef();
  lastSeen.current = seen ?? lastSeen.current;
  async function act() {
    if (!isReady || !form.current.reportValidity()) return;
    await post(source, { ...asked, ...extra?.(seen) }).then(onClose, (refusal) => {
      reload();
      throw refusal;
    });
  }
  return html`<${Dialog} title=${title} onClose=${onClose}>
    <form class="stack" ref=${form}>
      ${children}
      ${lastSeen.current && ask(lastSeen.current)}
      <section class="preview stack" aria-label="What it would do" aria-live="polite" tabindex="0">
        ${seen ? view(seen) : error ? html`<${Problem} of=${error} />` : html`<p class="muted">Working out what it would do…</p>`}
      </section>
      <footer class="buttons">
        <${Button} type="submit" class=${tone} action=${action} act=${act} aria-disabled=${action.busy || !isReady}>${verb}<//>
        <button type="button" onClick=${onClose}>Cancel</button>
        <${Problem} of=${action.problem} />
      </footer>
    </form>
  <//>`;
}

/** `items` are `[name, remark]`. */
export function Listed({ title, state, items, isFolded }) {
  const [shown, more] = useFirst(items, NAMED_AT_ONCE);
  const summary = html`<span class="pill is-${state}">${number(items.length)}</span><strong>${title}</strong>`;
  return items.length > 0 && html`<${Fold} summary=${summary} startsOpen=${!isFolded && items.length <= OPEN_UP_TO}>
    <ul>${shown.map(([name, remark]) => html`<li>${name} <span class="muted">${remark}</span></li>`)}</ul>${more}
  <//>`;
}

export const named = (calls) => calls.map(({ label, why }) => [label, why]);
