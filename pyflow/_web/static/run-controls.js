// What the owner can do to a run: stop it, kill it and resume it.

import { post, runPath } from "./api.js";
import { useAction } from "./hooks.js";
import { html, useState } from "./ui.js";
import { Button, Dialog, Field, Notice, Problem, bound } from "./widgets.js";

const LIMITS = {
  max_cost: { name: "Cost limit, in dollars", step: "any", used: (run) => run.total.usd },
  max_agents: { name: "Agent call limit", step: 1, used: (run) => run.agents },
  max_tokens: { name: "Token limit", step: 1, used: (run) => run.total.input + run.total.output },
  deadline: { name: "Deadline, in seconds", step: "any", used: () => 0 },
};

export function Controls({ run }) {
  const [Open, setOpen] = useState(null);
  const opener = (dialog) => () => setOpen(() => dialog);
  return html`
    ${run.status === "running"
      ? html`<${Stop} run=${run} />`
      : html`<button class=${run.status === "ok" ? "" : "primary"} onClick=${opener(Resume)}>Resume…</button>`}
    ${Open && html`<${Open} run=${run} onClose=${opener(null)} />`}
  `;
}

/** Kill is offered once Stop has been tried, for a process that does not listen. */
function Stop({ run }) {
  const [stopping, killing] = [useAction(), useAction()];
  const steer = (verb) => () => post(runPath(run.run_id, verb));
  return html`
    ${(stopping.busy || stopping.problem) && html`
      <${Button} class="danger" title="End its process at once. It can be resumed." action=${killing} act=${steer("kill")}>Kill<//>
    `}
    <${Button} class="stop" action=${stopping} act=${steer("stop")}>${stopping.busy ? "Stopping…" : "Stop"}<//>
    <${Problem} of=${killing.problem ?? stopping.problem} />
  `;
}

/** Twice the limit that braked the run, or twice what it has used if that is more. */
function raised(run) {
  const kind = run.brake?.kind;
  if (!LIMITS[kind]) return {};
  return { [kind]: String(+(2 * Math.max(run.limits[kind], LIMITS[kind].used(run)) || 1).toFixed(4)) };
}

function Resume({ run, onClose }) {
  const [typed, setTyped] = useState(() => raised(run));
  const action = useAction();
  const limits = Object.fromEntries(Object.entries(typed).filter(([, text]) => text).map(([name, text]) => [name, +text]));
  function submit(event) {
    event.preventDefault();
    action.run(() => post(runPath(run.run_id, "resume"), limits).then(onClose));
  }
  const field = ([kind, { name, step }]) => html`<${Field} name=${name}>
    <input
      type="number" min="0" step=${step} placeholder=${run.limits[kind] ?? "none"} autofocus=${kind === run.brake?.kind}
      ...${bound(typed[kind] ?? "", (text) => setTyped({ ...typed, [kind]: text }))}
    />
  <//>`;
  return html`<${Dialog} title="Resume ${run.flow}" onClose=${onClose}>
    <form class="stack" onSubmit=${submit}>
      <p class="muted">The flow is read as it is now. Only what is new or changed is paid for.</p>
      ${run.brake && html`<${Notice} tone="warning"><strong>Braked: </strong>${run.brake.reason}<//>`}
      <div class="limits">${Object.entries(LIMITS).map(field)}</div>
      <div class="buttons">
        <button class="primary" aria-disabled=${action.busy}>Resume</button>
        <button type="button" onClick=${onClose}>Cancel</button>
      </div>
      <${Problem} of=${action.problem} />
    </form>
  <//>`;
}
