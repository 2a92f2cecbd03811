// Everything that people have a say in: open questions, open suggestions, and what is settled.

import { get, path, post } from "../base/api.js";
import { count, moment } from "../base/format.js";
import { useAction, useDraft, useLoaded, useSteadyList } from "../base/hooks.js";
import { runLink, tabLink } from "../base/route.js";
import { html, useState } from "../base/ui.js";
import { Awaited, Button, Empty, More, Notice, Pill, Problem, bound, useTitle } from "../base/widgets.js";
import { Questions } from "./questions.js";

const AT_ONCE = 50;
const SOURCES = {
  "command line": "the command line",
  web: "this page",
  terminal: "the terminal",
  viewer: "a viewer's token",
  mcp: "MCP",
};

export function DecisionsPage({ me }) {
  useTitle("Decisions");
  const [limit, setLimit] = useState(AT_ONCE);
  const { data, error } = useLoaded(() => get("page/decisions", { limit }), { when: [limit], every: () => 2 });
  const { waiting, entries = [] } = data ?? {};
  // A suggestion gets its verdict where it stands, so that the next does not slide into its place.
  const [seenOpen] = useSteadyList(entries.filter((each) => each.status === "open"), (each) => each.id);
  // Once it is settled, it may be past the limit of what is listed.
  const open = seenOpen.map(({ key, item }) => entries.find((each) => each.id === key) ?? item);
  const settled = entries.filter((each) => !open.includes(each));
  if (!data) return html`<${Awaited} what="the decisions" error=${error} />`;
  return html`<div class="page narrow">
    <h1>Decisions</h1>
    ${error?.status > 0 && html`<${Awaited} what="the latest decisions" error=${error} />`}
    <${Questions} waiting=${waiting} me=${me} namesRuns />
    ${data.undecided.map(({ run_id, flow, stale }) => html`<${Notice} key=${run_id} tone="warning">
      <a href=${tabLink(run_id, "stale")}>${flow} · ${run_id}</a> waits for a decision about ${count(stale, "stale call")}.
    <//>`)}
    ${!waiting.length && !data.undecided.length && !entries.length && html`
      <${Empty} title="Nothing to decide">Questions, checkpoints and suggestions appear here.<//>
    `}
    <${Group} title="Open suggestions" entries=${open} me=${me} />
    <${Group} title="Settled" entries=${settled} me=${me} />
    ${data.has_more && html`<${More}>
      There are more. <button class="small" onClick=${() => setLimit(limit + AT_ONCE)}>Show more</button>
    <//>`}
    ${data.damaged_lines > 0 && html`
      <${Notice} tone="warning">${count(data.damaged_lines, "line")} of the store could not be read.<//>
    `}
  </div>`;
}

function Group({ title, entries, me }) {
  const card = (entry) => {
    const Card = entry.kind === "answer" ? AnswerCard : SuggestionCard;
    return html`<${Card} key="${entry.id ?? entry.call} ${entry.at}" me=${me} ...${entry} />`;
  };
  return entries.length > 0 && html`<section class="group" aria-label=${title}>
    <h2>${title}</h2>
    <div class="stack">${entries.map(card)}</div>
  </section>`;
}

function AnswerCard({ outcome, counts, question, text, flow, run_id, call, by, via, at }) {
  return html`<article class="card entry">
    <header>
      <span class="tag">answer</span>
      <a href=${runLink(run_id, call)}>${flow}</a>
      <${Pill} state=${!counts || outcome === "rejected" ? "failed" : "ok"}>
        ${counts ? outcome : "not accepted"}
      <//>
    </header>
    <p class="said">${question}</p>
    ${text && html`<blockquote>${text}</blockquote>`}
    <p class="facts"><span>By ${by}</span><span>through ${SOURCES[via] ?? via}</span><span>${moment(at)}</span></p>
  </article>`;
}

function SuggestionCard({ me, ...listed }) {
  const [judged, setJudged] = useState(null);
  const { id, flow, label, text, reason, by, at, status, verdict, on_behalf_of, source, inside_run } = judged ?? listed;
  return html`<article class="card entry">
    <header>
      <span class="tag">suggestion</span>
      <strong>${flow}</strong>
      ${label && html`<code>${label}</code>`}
      <${Pill} state=${{ open: "asking", accepted: "ok", declined: "cancelled" }[status]}>${status}<//>
    </header>
    <p class="said">${text}</p>
    ${reason && html`<blockquote>${reason}</blockquote>`}
    <p class="facts">
      <span>By <bdi>${by}</bdi></span>
      ${on_behalf_of && html`<span>speaking for <bdi>${on_behalf_of}</bdi></span>`}
      <span>through ${SOURCES[source]}</span>
      ${inside_run && html`<span class="tag bad" title=${inside_run}>from inside a run</span>`}
      <span>${moment(at)}</span>
    </p>
    ${verdict && html`<footer>
      <strong>${verdict.by} ${status} this</strong>${verdict.reason && `: ${verdict.reason}`}
    </footer>`}
    ${!verdict && me.isOwner && html`<${Verdict} id=${id} onJudged=${setJudged} />`}
  </article>`;
}

function Verdict({ id, onJudged }) {
  const source = path("page", "suggestions", id);
  const [reason, setReason, forget] = useDraft(source, "");
  const action = useAction();
  const judge = (status) => () => post(source, { status, reason }).then(onJudged).then(forget);
  return html`<footer>
    <div class="buttons">
      <${Button} class="primary" action=${action} act=${judge("accepted")}>Accept<//>
      <div class="refusal">
        <input placeholder="A reason (needed to decline)" aria-label="Reason" ...${bound(reason, setReason)} />
        <${Button} class="danger" action=${action} act=${judge("declined")}>Decline<//>
      </div>
    </div>
    <${Problem} of=${action.problem} />
  </footer>`;
}
