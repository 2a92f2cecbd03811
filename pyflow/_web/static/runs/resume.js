// Resuming a run: its limits, its questions, and what it would do.

import { count } from "../base/format.js";
import { html, useState } from "../base/ui.js";
import { Field, Notice, bound } from "../base/widgets.js";
import { Confirm, Listed, named } from "./confirm.js";
import { ResumeQuestion } from "./resume-questions.js";

const LIMITS = {
  max_cost: { name: "Cost limit, in dollars", step: "any", used: (run) => run.total.usd },
  max_agents: { name: "Agent call limit", step: 1, used: (run) => run.agents },
  max_tokens: { name: "Token limit", step: 1, used: (run) => run.total.input + run.total.output },
  deadline: { name: "Deadline, in seconds", step: "any", used: () => 0 },
};

/** The limits that are likely to see the run through. With no estimate, twice the one that braked it. */
function raised(run) {
  const kind = run.brake?.kind;
  const doubled = LIMITS[kind] && { [kind]: +(2 * Math.max(run.limits[kind], LIMITS[kind].used(run)) || 1).toFixed(4) };
  return Object.fromEntries(Object.entries({ ...doubled, ...run.brake?.limits }).map(([name, value]) => [name, String(value)]));
}

export function Resume({ run, onClose }) {
  const [typed, setTyped] = useState(() => raised(run));
  const [answers, setAnswers] = useState({});
  const limits = Object.fromEntries(Object.entries(typed).filter(([, text]) => text).map(([name, text]) => [name, +text]));
  const field = ([kind, { name, step }]) => html`<${Field} name=${name}>
    <input
      type="number" min="0" step=${step} placeholder=${run.limits[kind] ?? "none"} autofocus=${kind === run.brake?.kind}
      ...${bound(typed[kind] ?? "", (text) => setTyped({ ...typed, [kind]: text }))}
    />
  <//>`;
  const ask = ({ questions }) => questions.map((question) => html`<${ResumeQuestion}
    key=${question.kind} ...${question} answer=${answers[question.kind]}
    onAnswer=${(flag) => setAnswers({ ...answers, [question.kind]: flag })}
  />`);
  // With a question open, a resume is of use only for the calls that do not wait for it.
  const isAnswered = ({ kind, flags }) => flags.includes(answers[kind]);
  const canDo = (seen) => !seen || seen.again.length > 0 || seen.questions.every(isAnswered);
  return html`<${Confirm}
    run=${run} route="resume" asked=${{ answers }} extra=${(seen) => ({ limits, seen: seen?.digest })}
    ask=${ask} view=${resumeView} canDo=${canDo}
    title="Resume ${run.flow}" verb="Resume" tone="primary" onClose=${onClose}
  >
    <p class="muted">The flow is read as it is now. Only what is new or changed is paid for.</p>
    ${run.brake && html`<${Notice} tone="warning"><strong>Braked: </strong>${run.brake.reason}<//>`}
    <div class="limits">${Object.entries(LIMITS).map(field)}</div>
  <//>`;
}

const resumeView = ({ again, taken_back, restored, stale, reused, cached, complete, error, warnings, estimate, would_cost }) => html`
  ${error && html`<${Notice} tone="failed">The flow would raise ${error.type}: ${error.message}<//>`}
  ${warnings.map((text) => html`<${Notice} tone="warning">${text}<//>`)}
  ${estimate?.calls > 0 && html`<p>${`${count(estimate.calls, "agent call")} would cost ${would_cost}.`}</p>`}
  <${Listed} title="Would run" state="ok" items=${named(again)} />
  <${Listed} title="Would be taken back" state="taken_back" items=${named(taken_back)} />
  <${Listed} title="Would be restored" state="restored" items=${named(restored)} />
  <${Listed} title="Would wait for your answer" state="warning" items=${named(stale)} />
  <${Listed} title="Would be reused" state="reused" items=${named(reused)} isFolded />
  <${Listed} title="Would come from the cache" state="reused" items=${named(cached)} isFolded />
  ${!complete && html`<p class="muted">What comes after that depends on the answers.</p>`}
  ${complete && !again.length && html`<p class="muted">No call would run, so it would cost nothing.</p>`}
`;
