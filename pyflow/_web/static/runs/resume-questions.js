// The two questions that a resume may put: what is stale, and what cannot be taken back unasked.

import { count, money } from "../base/format.js";
import { html } from "../base/ui.js";
import { Choices, useFirst } from "../base/widgets.js";
import { Paths } from "../reading/transcript.js";

const NAMED_AT_ONCE = 10;
const HEADINGS = {
  stale: (calls) => `${count(calls, "call")} may not be true of the files`,
  rewind: (writes) => `${count(writes, "write")} cannot be taken back unasked`,
};
const ANSWERS = {
  "--redo-stale": ["Run them again", "A write that is only absent is put back for nothing."],
  "--keep-stale": ["Keep them", "They count as current until they change again. The files stay as they are."],
  "--rewind": ["Take them back all the same", "Whatever is taken back can still be read in its call."],
  "--no-rewind": ["Leave them in", "They become your own edits, as does any other write that would be taken back."],
};

export function ResumeQuestion({ kind, calls, flags, later_calls, later_cost, answer, onAnswer }) {
  const [shown, more] = useFirst(calls, NAMED_AT_ONCE);
  const usd = calls.reduce((sum, call) => sum + (call.cost_usd ?? 0), 0);
  const isPartial = calls.some((call) => call.cost_usd == null);
  const paid = (usd > 0 || isPartial) && `Last time ${calls.length === 1 ? "it" : "they"} cost ${isPartial && !usd ? "an unknown sum" : money(usd, isPartial)}. `;
  const later = later_calls > 0 &&
    `${count(later_calls, "agent call")} that came after may have to run again too: ${money(later_cost.usd, later_cost.unpriced > 0)}.`;
  return html`<fieldset class="asked stack">
    <legend>${HEADINGS[kind](calls.length)}</legend>
    <ul>${shown.map((call) => html`<li key=${call.id}>
      <strong>${call.label}</strong> <span class="muted">${call.why}${calls.length > 1 && call.cost_usd > 0 && ` (${money(call.cost_usd)})`}</span>
      <${Paths} paths=${call.paths.filter((path) => !call.why.includes(path))} />
    </li>`)}</ul>
    ${more}
    ${(paid || later) && html`<p>${paid}${later}</p>`}
    <${Choices} choices=${flags.map((flag) => [flag, ...ANSWERS[flag]])} chosen=${answer} onChoose=${onAnswer} />
  </fieldset>`;
}
