// Resuming a run and undoing it. Each says what it would do before it can be done.

import { post, runPath } from "./api.js";
import { number } from "./format.js";
import { useAction, useLoaded } from "./hooks.js";
import { html, useRef, useState } from "./ui.js";
import { Dialog, Field, Fold, Notice, Problem, bound, useFirst } from "./widgets.js";

const NAMED_AT_ONCE = 50;
const OPEN_UP_TO = 8;
const LIMITS = {
  max_cost: { name: "Cost limit, in dollars", step: "any", used: (run) => run.total.usd },
  max_agents: { name: "Agent call limit", step: 1, used: (run) => run.agents },
  max_tokens: { name: "Token limit", step: 1, used: (run) => run.total.input + run.total.output },
  deadline: { name: "Deadline, in seconds", step: "any", used: () => 0 },
};
const CHOICES = {
  rewind: ["Rewind", "Take back writes that the flow no longer asks for, now and on later resumes."],
  redo_stale: ["Redo stale calls", "A write is redone only where it can be rewound."],
};

/** Shows with `view` what posting `asked` to `route` would do, and then offers to, with `extra` added. */
function Confirm({ run, route, asked, extra, view, canDo, title, verb, tone, onClose, children }) {
  const [action, source] = [useAction(), runPath(run.run_id, route)];
  const wanted = useRef();
  // Once it is confirmed, the run changes because of it, and the preview has served.
  if (!action.busy) wanted.current = JSON.stringify([asked, run.cursor]);
  const key = wanted.current;
  const load = () => post(`${source}/preview`, asked).then((seen) => ({ key, seen }), (error) => ({ key, error }));
  const { data } = useLoaded(load, { when: [key] });
  const { seen, error } = data?.key === key ? data : {};
  const isReady = Boolean(seen ?? error) && canDo(seen);
  function submit(event) {
    event.preventDefault();
    if (isReady) action.run(() => post(source, { ...asked, ...extra }).then(onClose));
  }
  return html`<${Dialog} title=${title} onClose=${onClose}>
    <form class="stack" onSubmit=${submit}>
      ${children}
      <section class="preview stack" aria-label="What it would do" aria-live="polite" tabindex="0">
        ${seen ? view(seen) : error ? html`<${Problem} of=${error} />` : html`<p class="muted">Working out what it would do…</p>`}
      </section>
      <div class="buttons">
        <button class=${tone} aria-disabled=${action.busy || !isReady}>${verb}</button>
        <button type="button" onClick=${onClose}>Cancel</button>
      </div>
      <${Problem} of=${action.problem} />
    </form>
  <//>`;
}

/** `items` are `[name, remark]`. */
function Listed({ title, state, items, isFolded }) {
  const [shown, more] = useFirst(items, NAMED_AT_ONCE);
  const summary = html`<span class="pill is-${state}">${number(items.length)}</span><strong>${title}</strong>`;
  return items.length > 0 && html`<${Fold} summary=${summary} startsOpen=${!isFolded && items.length <= OPEN_UP_TO}>
    <ul>${shown.map(([name, remark]) => html`<li>${name} <span class="muted">${remark}</span></li>`)}</ul>${more}
  <//>`;
}

const named = (calls) => calls.map(({ label, why }) => [label, why]);

/** Twice the limit that braked the run, or twice what it has used if that is more. */
function raised(run) {
  const kind = run.brake?.kind;
  if (!LIMITS[kind]) return {};
  return { [kind]: String(+(2 * Math.max(run.limits[kind], LIMITS[kind].used(run)) || 1).toFixed(4)) };
}

export function Resume({ run, onClose, redoStale = false }) {
  const [typed, setTyped] = useState(() => raised(run));
  const [chosen, setChosen] = useState({ redo_stale: redoStale });
  const limits = Object.fromEntries(Object.entries(typed).filter(([, text]) => text).map(([name, text]) => [name, +text]));
  const field = ([kind, { name, step }]) => html`<${Field} name=${name}>
    <input
      type="number" min="0" step=${step} placeholder=${run.limits[kind] ?? "none"} autofocus=${kind === run.brake?.kind}
      ...${bound(typed[kind] ?? "", (text) => setTyped({ ...typed, [kind]: text }))}
    />
  <//>`;
  const choice = ([flag, [name, meaning]]) => {
    const isOn = chosen[flag] ?? run.rewinds; // Until it is chosen, `rewind` is left as the run has it.
    return html`<label class="choice">
      <input type="checkbox" checked=${isOn} onChange=${() => setChosen({ ...chosen, [flag]: !isOn })} />
      <strong>${name}</strong> <span class="muted">${meaning}</span>
    </label>`;
  };
  return html`<${Confirm}
    run=${run} route="resume" asked=${chosen} extra=${limits} view=${resumeView} canDo=${() => true}
    title="Resume ${run.flow}" verb="Resume" tone="primary" onClose=${onClose}
  >
    <p class="muted">The flow is read as it is now. Only what is new or changed is paid for.</p>
    ${run.brake && html`<${Notice} tone="warning"><strong>Braked: </strong>${run.brake.reason}<//>`}
    <div class="limits">${Object.entries(LIMITS).map(field)}</div>
    ${Object.entries(CHOICES).map(choice)}
  <//>`;
}

const resumeView = ({ again, taken_back, restored, stale, reused, complete, error, warnings }) => html`
  ${error && html`<${Notice} tone="failed">The flow would raise ${error.type}: ${error.message}<//>`}
  ${warnings.map((text) => html`<${Notice} tone="warning">${text}<//>`)}
  <${Listed} title="Would run" state="ok" items=${named(again)} />
  <${Listed} title="Would be taken back" state="taken_back" items=${named(taken_back)} />
  <${Listed} title="Would be restored" state="restored" items=${named(restored)} />
  <${Listed} title="Would stay stale" state="warning" items=${named(stale)} />
  <${Listed} title="Would be reused" state="reused" items=${named(reused)} isFolded />
  ${!complete && html`<p class="muted">What comes after that depends on the new answers.</p>`}
  ${complete && !again.length && html`<p class="muted">No call would run, so it would cost nothing.</p>`}
`;

/** Of the whole run, or of one `call`. */
export function Undo({ run, call, onClose }) {
  const canDo = (seen) => seen?.calls.length > 0 && !seen.problem;
  return html`<${Confirm}
    run=${run} route="undo" asked=${{ call: call?.id }} view=${undoView} canDo=${canDo}
    title="Undo ${call?.label ?? run.flow}" verb="Undo" tone="danger" onClose=${onClose}
  >
    <p class="muted">Its changes are taken out of your files, and later edits are kept. A resume puts them back for nothing.</p>
  <//>`;
}

const undoView = ({ calls, changes, stays, problem }) => html`
  ${problem && html`<${Notice} tone="failed">${problem}<//>`}
  ${!problem && !calls.length && html`<p class="muted">There is nothing to take back.</p>`}
  <${Listed} title="Writes to take back" state="taken_back" items=${named(calls)} />
  <${Listed} title="Files" state="taken_back" items=${changes.map(({ path, status }) => [path, UNDONE[status]])} />
  <${Listed} title="Cannot be taken back" state="warning" items=${stays.map((text) => [text])} />
`;

const UNDONE = { added: "would be removed", modified: "would be changed back", deleted: "would come back" };
