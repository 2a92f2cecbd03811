// What the owner can do to a run: stop it, kill it, resume it and undo it.

import { post, runPath } from "../base/api.js";
import { useAction } from "../base/hooks.js";
import { html } from "../base/ui.js";
import { Button, Opener, Problem } from "../base/widgets.js";
import { Resume } from "./resume.js";
import { Undo } from "./undo.js";

export function Controls({ run }) {
  const isRunning = run.status === "running";
  return html`
    <${Opener} hidden=${isRunning || !run.has_changes} dialog=${Undo} given=${{ run }}>Undo…<//>
    <${Opener} hidden=${isRunning} class=${run.status === "ok" ? "" : "primary"} dialog=${Resume} given=${{ run }}>Resume…<//>
    ${isRunning && html`<${Stop} run=${run} />`}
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
