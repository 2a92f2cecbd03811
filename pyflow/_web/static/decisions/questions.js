// Open questions, checkpoints and reviews, with the means to answer them.

import { get, post, runPath } from "../base/api.js";
import { useAction, useDraft, useLoaded, useSteadyList } from "../base/hooks.js";
import { runLink } from "../base/route.js";
import { html, useEffect, useState } from "../base/ui.js";
import { Awaited, Button, Cut, Notice, Pill, Problem, bound, useFirst } from "../base/widgets.js";
import { Verdict, Work } from "./review.js";
import { SchemaForm, answerIn, choicesOf, nameOf } from "./schema-form.js";

const AT_ONCE = 25;

/** A question that is settled keeps its place, so that a click meant for it cannot reach another. */
export function Questions({ waiting, me, namesRuns }) {
  const [entries, dropSettled] = useSteadyList(waiting, (each) => `${each.run_id} ${each.id}`);
  const [shown, more] = useFirst(entries, AT_ONCE);
  const [answeredHere, setAnsweredHere] = useState(null);
  const isDone = !waiting.length && entries.some(({ key }) => key === answeredHere);
  useEffect(() => void (isDone && dropSettled()), [isDone]);
  return entries.length > 0 && html`<section class="group" aria-label="Waiting for an answer">
    <header>
      <h2>Waiting for an answer</h2>
      ${entries.length > waiting.length && html`<button class="small" onClick=${dropSettled}>Clear settled</button>`}
    </header>
    <div class="stack">
      ${shown.map(({ key, item, isGone }) => html`<${Question}
        key=${key} entry=${item} isSettled=${isGone} me=${me} namesRun=${namesRuns}
        onAnswered=${() => setAnsweredHere(key)}
      />`)}
    </div>
    ${more}
  </section>`;
}

function Question({ entry, isSettled, me, namesRun, onAnswered }) {
  const { run_id, id, flow, answered, refused } = entry;
  const source = runPath(run_id, "questions", id);
  // A checkpoint's text is never swapped under someone who is reading it: they ask for a new one.
  const [edition, setEdition] = useState(0);
  const load = async (before) => (before?.edition === edition ? before : { ...(await get(source)), edition });
  const { data: question, error } = useLoaded(load, { when: [edition, isSettled] });
  const [notResumed, setNotResumed] = useState(null);
  const action = useAction();
  if (!question) return !isSettled && html`<div class="card"><${Awaited} what="this question" error=${error} /></div>`;

  async function send(reply) {
    const { problem } = await post(source, reply);
    setNotResumed(problem);
    if (!problem) onAnswered();
  }

  const isOpen = action.busy || !(isSettled || answered);
  const kind = question.patch ? "review" : question.file ? "checkpoint" : "question";
  const Form = { review: Verdict, checkpoint: Checkpoint, question: Answer }[kind];
  const lastProblem = action.problem ?? (refused && { message: `the flow did not accept that answer: ${refused}` });
  return html`<article class="card question ${isOpen ? "" : "is-closed"}" aria-label="Question">
    <header>
      <h3>${question.question.text}</h3>
      ${namesRun && html`<a href=${runLink(run_id)}>${flow} · ${run_id}</a>`}
      <span class="state-word">
        <${Pill} state=${isOpen ? "asking" : "cancelled"}>${isOpen ? kind : isSettled ? "settled" : "answered"}<//>
      </span>
    </header>
    <${Cut} part=${question.question} />
    ${question.patch && html`<${Work} question=${question} />`}
    ${me.isOwner
      ? html`<fieldset disabled=${!isOpen}>
          <${Form} key=${question.seen} question=${question} draftName=${source} action=${action} send=${send} />
        </fieldset>`
      : html`
          ${question.file && html`<${ReadOnly} text=${question.text} />`}
          <p class="muted">Only the owner can answer.</p>
        `}
    <${Problem} of=${!action.busy && (isOpen || action.problem) && lastProblem} />
    ${isOpen && question.file && action.problem?.status === 409 && html`<div class="buttons">
      <${Button} action=${action} act=${() => setEdition(edition + 1)}>Load the new text<//>
    </div>`}
    ${!isOpen && !isSettled && html`<${Notice} tone="warning">
      ${notResumed
        ? `Your answer is kept, but the run could not be resumed: ${notResumed}`
        : "The answer is kept. The run takes it up when it is resumed."}
    <//>`}
  </article>`;
}

const ReadOnly = ({ text }) => html`<pre class="whole" tabindex="0">${text.text}</pre><${Cut} part=${text} />`;

/** The text has no scroll bar of its own, so the way to Approve leads past all of it. */
function Checkpoint({ question: { text, seen, file }, draftName, action, send }) {
  // By the text that each was made from, so that none is lost when the file changes.
  const [edits, setEdits, forget] = useDraft(draftName, {});
  const { [seen]: draft = text.text, ...earlier } = edits;
  const edit = (typed) => setEdits({ ...earlier, [seen]: typed });
  const isEdited = draft !== text.text;
  const approve = () => send({ value: isEdited ? draft : true, seen }).then(forget);
  const kept = ([name, typed]) => html`<section key=${name} class="stack" aria-label="Your earlier edit">
    <${Notice} tone="warning">${file} has changed since you made this edit. Its new text is below.<//>
    <pre tabindex="0">${typed}</pre>
    <div class="buttons">
      <button class="small" onClick=${() => setEdits({ ...edits, [name]: undefined, [seen]: typed })}>Use my edit instead</button>
      <button class="small" onClick=${() => setEdits({ ...edits, [name]: undefined })}>Discard my edit</button>
    </div>
  </section>`;
  return html`
    ${Object.entries(earlier).filter(([, typed]) => typed).map(kept)}
    ${text.truncated
      ? html`<${ReadOnly} text=${text} />`
      : html`<textarea
          class="code whole" rows=${draft.split("\n").length} spellcheck=${false} aria-label="The text of ${file}" ...${bound(draft, edit)}
        />`}
    ${text.truncated && html`<p class="muted">
      It is too long to approve here. Read ${file} in the run's folder, then use <code>pyflow answer</code>.
    </p>`}
    <div class="buttons">
      ${!text.truncated && html`
        <${Button} class="primary" action=${action} act=${approve}>${isEdited ? "Approve with edits" : "Approve"}<//>
      `}
      <${Rejection} draftName=${draftName} action=${action} send=${send} />
    </div>
  `;
}

function Answer({ question: { schema }, draftName, action, send }) {
  const [draft, setDraft, forget] = useDraft(draftName);
  const choices = choicesOf(schema);
  const give = ({ value }) => send({ value }).then(forget);
  const [blanksSeen, setBlanksSeen] = useState(null);
  async function answer() {
    const given = answerIn(schema, draft);
    if (!given.blanks.length) return give(given);
    setBlanksSeen(given);
    throw new Error(`nothing is written in: ${given.blanks.join(", ")}`);
  }
  function change(changed) {
    setDraft(changed);
    setBlanksSeen(null);
  }
  function onKeyDown({ key, ctrlKey, metaKey, target }) {
    if (key === "Enter" && (ctrlKey || metaKey || target.matches("input"))) action.run(answer);
  }
  const choice = (value) =>
    html`<${Button} class="primary" action=${action} act=${() => send({ value })}>${nameOf(value)}<//>`;
  return html`
    ${!choices && html`<div onKeyDown=${onKeyDown}><${SchemaForm} schema=${schema} draft=${draft} onChange=${change} /></div>`}
    <div class="buttons">
      ${choices ? choices.map(choice) : html`<${Button} class="primary" action=${action} act=${answer}>Answer<//>`}
      ${blanksSeen && html`<${Button} action=${action} act=${() => give(blanksSeen)}>Send it blank<//>`}
      <${Rejection} draftName=${draftName} action=${action} send=${send} />
    </div>
  `;
}

function Rejection({ draftName, action, send }) {
  const [why, setWhy, forget] = useDraft(`${draftName} why not`, "");
  return html`<div class="refusal">
    <input placeholder="Or say why not" aria-label="Why not" ...${bound(why, setWhy)} />
    <${Button} class="danger" action=${action} act=${() => send({ rejected: why }).then(forget)}>Reject<//>
  </div>`;
}
