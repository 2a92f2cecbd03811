// Everything that people have a say in: open questions, open suggestions, and what is settled.

import { get, path, poll, post, refresh } from "./api.js";
import { fill, h, keepKeyed, redraw } from "./dom.js";
import { count, moment } from "./format.js";
import { questionCard } from "./question.js";
import { action, empty, failure, loading, notice, pill, problemLine, runLink, truncated } from "./widgets.js";

const PAGE = 50;
const QUESTIONS_AT_ONCE = 10;
const SOURCES = { "command line": "the command line", web: "this page", terminal: "the terminal", viewer: "a viewer's token", mcp: "MCP" };

export function decisionsPage({ me, signal }) {
  document.title = "Decisions · pyflow";
  const [waiting, open, settled] = ["Waiting for an answer", "Open suggestions", "Settled"].map(group);
  const [state, end] = [h("div", loading()), h("div.stack")];
  let limit = PAGE;

  function showMore() {
    limit += PAGE;
    refresh();
  }

  async function step() {
    const found = await get("page/decisions", { limit });
    const { entries } = found;
    const first = found.waiting.slice(0, QUESTIONS_AT_ONCE);
    const keyOf = (entry) => `${entry.id ?? entry.call} ${entry.at}`;
    const cardOf = (entry) => (entry.kind === "answer" ? answerCard(entry) : suggestionCard(entry, me));
    waiting.show(first, (each) => `${each.run_id} ${each.id}`, (each) => questionCard(each, me, signal), found.waiting.length);
    open.show(entries.filter((entry) => entry.status === "open"), keyOf, cardOf, found.open_suggestions);
    settled.show(entries.filter((entry) => entry.status !== "open"), keyOf, cardOf);
    const hint = "Questions, checkpoints and suggestions appear here.";
    fill(state, !first.length && !entries.length && empty("Nothing to decide", hint));
    redraw(end, [found.has_more, found.older_runs, found.damaged_lines], () => [
      found.has_more && truncated("There are more.", h("button.small", { onclick: showMore }, "Show more")),
      found.older_runs && truncated(`Only the latest ${found.runs_searched} runs were searched for questions.`),
      found.damaged_lines > 0 && notice("braked", `${count(found.damaged_lines, "line")} of the store could not be read.`),
    ]);
    return 2;
  }

  poll(signal, step, (error) => fill(state, failure("the latest decisions", error)));
  const groups = [waiting, open, settled].map((each) => each.element);
  return { element: h("div.page.narrow", h("h1", "Decisions"), state, groups, end) };
}

function group(title) {
  const [heading, list] = [h("h2"), h("div.stack")];
  const element = h("section", { hidden: true, ariaLabel: title }, heading, list);
  function show(items, keyOf, draw, total = items.length) {
    element.hidden = !items.length;
    fill(heading, total > items.length ? `${title}: the first ${items.length} of ${total}` : title);
    keepKeyed(list, items, keyOf, draw);
  }
  return { element, show };
}

function answerCard({ outcome, question, text, flow, run_id, call, by, via, at }) {
  return h(
    "article.card.entry",
    h(
      "header",
      h("span.tag", "answer"),
      h("a", { href: runLink(run_id, call) }, flow),
      pill(outcome === "rejected" ? "failed" : "ok", outcome),
    ),
    h("p.said", question),
    text && h("blockquote", text),
    h("p.facts", h("span", `By ${by}`), h("span", `through ${SOURCES[via] ?? via}`), h("span", moment(at))),
  );
}

function suggestionCard(suggestion, me) {
  const { flow, label, text, reason, by, on_behalf_of, source, inside_run, at, status, verdict } = suggestion;
  return h(
    "article.card.entry",
    h(
      "header",
      h("span.tag", "suggestion"),
      h("strong", flow),
      label && h("code", label),
      pill({ open: "asking", accepted: "ok", declined: "cancelled" }[status], status),
    ),
    h("p.said", text),
    reason && h("blockquote", reason),
    h(
      "p.facts",
      h("span", "By ", h("bdi", by)),
      on_behalf_of && h("span", "speaking for ", h("bdi", on_behalf_of)),
      h("span", `through ${SOURCES[source]}`),
      inside_run && h("span.tag.bad", { title: inside_run }, "from inside a run"),
      h("span", moment(at)),
    ),
    verdict && h("footer", h("strong", `${verdict.by} ${status} this`), verdict.reason && `: ${verdict.reason}`),
    !verdict && me.isOwner && verdictForm(suggestion),
  );
}

function verdictForm({ id }) {
  const problem = problemLine();
  const why = h("input", { placeholder: "A reason (needed to decline)", ariaLabel: "Reason" });
  const judge = (status) => () => post(path("page", "suggestions", id), { status, reason: why.value });
  const accept = action("button.primary", "Accept", problem, judge("accepted"));
  const decline = action("button.danger", "Decline", problem, judge("declined"));
  return h("footer", h("div.buttons", accept, h("div.refusal", why, decline)), problem);
}
