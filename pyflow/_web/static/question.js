// An open question or checkpoint, with the means to answer it.

import { get, path, poll, post } from "./api.js";
import { fill, h, redraw } from "./dom.js";
import { action, cut, failure, loading, notice, pill, problemLine, runLink, truncated } from "./widgets.js";

// A card goes away for a moment when its run resumes, and what was typed in it must come back.
const drafts = new Map();

function keepingDraft(key, box) {
  box.value = drafts.get(key) ?? box.value;
  box.addEventListener("input", () => drafts.set(key, box.value));
  return box;
}

/** `flow` is given where the page does not already say which run is asking. */
export function questionCard({ run_id, id, flow }, me, signal) {
  const source = path("page", "runs", run_id, "questions", id);
  const [body, aftermath] = [h("div", loading()), h("div")];
  const card = h("section.card.question", { ariaLabel: "Open question" }, body, aftermath);
  const gone = new AbortController();
  let question = null;

  async function send(reply) {
    const { problem } = await post(source, reply);
    if (problem) fill(aftermath, notice("braked", `Your answer is kept, but the run was not resumed: ${problem}`));
  }

  function draw() {
    const title = h(
      "header",
      pill("asking", question.file ? "checkpoint" : "question"),
      h("h2", question.question.text),
      flow && h("a", { href: runLink(run_id) }, `${flow} · ${run_id}`),
    );
    const rest = question.question.truncated && truncated(cut(question.question));
    if (question.answered) return [title, h("p.muted", "Answered. The run takes it up when it goes on.")];
    if (!me.isOwner) return [title, rest, question.file && readOnly(question.text), h("p.muted", "Only the owner can answer.")];
    const form = question.file ? checkpointForm : answerForm;
    return [title, rest, form(question, { send, load, draft: `${source} ${question.seen}` })];
  }

  async function load() {
    question = await get(source);
    redraw(body, question, draw);
  }

  // What is on show is never swapped under someone who is reading it: only its being answered is.
  async function step() {
    if (question && !card.isConnected) gone.abort();
    else if (!question || question.answered !== (await get(source, { brief: true })).answered) await load();
    return 2;
  }

  poll(AbortSignal.any([signal, gone.signal]), step, (error) => {
    if (!card.isConnected) gone.abort();
    if (!question) fill(body, failure("this question", error));
  });
  return card;
}

const readOnly = (text) => [h("pre", { tabIndex: 0 }, text.text), text.truncated && truncated(cut(text))];

function checkpointForm({ text, seen, file }, { send, load, draft }) {
  const problem = problemLine();
  if (text.truncated) {
    const hint = `It is too long to approve here. Read ${file} in the run's folder, then use pyflow answer.`;
    return [readOnly(text), h("p.muted", hint), h("div.buttons", rejection(send, problem)), problem];
  }
  const editor = h("textarea.code", {
    value: text.text,
    rows: Math.min(Math.max(text.text.split("\n").length, 3), 16),
    ariaLabel: `The text of ${file}`,
    spellcheck: false,
    oninput: () => fill(approve, approval()),
  });
  keepingDraft(draft, editor);
  const approval = () => (editor.value === text.text ? "Approve" : "Approve with edits");
  const reload = action("button", "Discard this and load the new text", problem, load);
  reload.hidden = true;
  const approve = action("button.primary", approval(), problem, () =>
    send({ value: editor.value === text.text || editor.value, seen }).catch((error) => {
      reload.hidden = error.status !== 409;
      throw error;
    }),
  );
  return [editor, h("div.buttons", approve, reload, rejection(send, problem)), problem];
}

function answerForm({ schema }, { send, draft }) {
  const problem = problemLine();
  const choices = schema.type === "boolean" ? [true, false] : schema.enum;
  if (choices) {
    const name = (value) => (typeof value === "boolean" ? (value ? "Yes" : "No") : String(value));
    const buttons = choices.map((value) => action("button.primary", name(value), problem, () => send({ value })));
    return [h("div.buttons", buttons, rejection(send, problem)), problem];
  }
  const isText = schema.type === "string";
  const box = h(isText ? "textarea" : "textarea.code", {
    rows: 2,
    ariaLabel: "Your answer",
    placeholder: isText ? "Your answer" : "Your answer, as JSON",
  });
  const answer = action("button.primary", "Answer", problem, () => send({ typed: box.value }));
  return [
    keepingDraft(draft, box),
    !isText && h("details", h("summary", "Its schema"), h("pre", JSON.stringify(schema, null, 2))),
    h("div.buttons", answer, rejection(send, problem)),
    problem,
  ];
}

function rejection(send, problem) {
  const why = h("input", { placeholder: "Or say why not", ariaLabel: "Why not" });
  return h("div.refusal", why, action("button.danger", "Reject", problem, () => send({ rejected: why.value })));
}
