// One run, followed as it goes: its figures, its open questions, its calls and its output.

import { get, path, poll, post } from "./api.js";
import { callPanel } from "./call-panel.js";
import { fill, h, keepKeyed, redraw } from "./dom.js";
import { clock, compact, count, duration, moment, money, number } from "./format.js";
import { questionCard } from "./question.js";
import { runRow } from "./runs-page.js";
import { openSuggestion } from "./suggest.js";
import { timeline } from "./timeline.js";
import {
  action, failure, loading, notice, pill, problemLine, runLink, textParts, truncated,
} from "./widgets.js";

const RESUMABLE = ["paused", "interrupted", "braked", "failed", "partial"];
const QUESTIONS_AT_ONCE = 5;

export function runPage({ me, id, signal }) {
  const source = path("page", "runs", id);
  const model = { id, run: null, calls: new Map(), children: [] };
  const [head, figures, notices, questions, queued, output, children] = [
    "header.run-head", "div.figures", "div.stack", "div.stack", "div", "div.output", "section",
  ].map((selector) => h(selector));
  const problem = problemLine();
  const chart = timeline(model, signal);
  const panel = callPanel(model, signal);
  const parts = [head, problem, figures, notices, questions, queued];
  const content = h("div", parts, h("div.split", h("div.calls", chart.element, children, output), panel.element));
  const element = h("div.page", loading());
  let outputStamp = null;

  async function followCalls() {
    const { records, ...run } = await get(source, { since: model.run?.cursor });
    if (signal.aborted) return 0;
    if (run.fresh) model.calls.clear();
    for (const call of records) model.calls.set(call.id, call);
    model.run = run;
    if (!content.isConnected) fill(element, content);
    draw(run);
    if (run.has_more) return 0;
    await followOutput(run);
    return run.status === "running" ? 0.5 : 2;
  }

  function draw(run) {
    document.title = `${run.flow} · ${run.status} · pyflow`;
    redraw(head, [run.status, run.attempts.length], () => heading(run, id, me, problem));
    redraw(figures, [run.cursor, run.seconds], () => figuresOf(run));
    redraw(notices, [run.error, run.brake, run.damaged_lines, run.warnings], () => noticesOf(run));
    const first = run.pending.slice(0, QUESTIONS_AT_ONCE);
    const cardFor = (call) => questionCard({ run_id: id, id: call }, me, signal);
    keepKeyed(questions, first, String, cardFor);
    const rest = run.pending.length - first.length;
    fill(queued, rest > 0 && truncated(`And ${count(rest, "more question")} after these.`));
    chart.draw();
    panel.update();
  }

  async function followOutput(run) {
    const stamp = `${run.attempts.length} ${run.status} ${run.log_lines}`;
    if (stamp === outputStamp) return;
    const { parts, log } = await get(`${source}/output`);
    outputStamp = stamp;
    const cards = [...textParts(parts, `${source}/output`), logOf(log)];
    fill(output, cards.map((part) => part && h("div.card", part)));
  }

  async function followChildren() {
    const { runs, has_more } = await get("runs", { parent: id, limit: 100 });
    model.children = runs;
    redraw(children, runs, () => runs.length > 0 && [
      h("h2", "Child runs"),
      h("div.card", runs.map((run) => runRow(run))),
      has_more && truncated(`These are the latest ${runs.length}.`),
    ]);
    chart.draw();
    panel.update();
    return 3;
  }

  poll(signal, followCalls, (error) => {
    if (error.status !== 0 || !model.run) fill(element, failure("this run", error));
  });
  poll(signal, followChildren);
  return {
    element,
    select(call) {
      const before = model.selected;
      model.selected = call;
      panel.update();
      chart.draw();
      if (before && !call) chart.focus(before);
    },
  };
}

function heading(run, id, me, problem) {
  const steer = (verb) => () => post(path("page", "runs", id, verb));
  return [
    h(
      "div",
      h("h1", run.flow, pill(run.status), run.dry_run && h("span.tag", "dry run")),
      h(
        "p.facts",
        h("span.id", id),
        h("span", moment(run.started)),
        run.attempts.length > 1 && h("span", `Attempt ${run.attempts.length}`),
        run.parent && h("span", "Started by ", h("a", { href: runLink(run.parent) }, run.parent)),
      ),
    ),
    h(
      "div.buttons",
      h("button", { onclick: () => openSuggestion(run.flow) }, "Suggest a change"),
      me.isOwner && run.status === "running" && action("button", "Stop", problem, steer("stop")),
      me.isOwner && RESUMABLE.includes(run.status) && !run.dry_run &&
        action("button", "Resume", problem, steer("resume")),
    ),
  ];
}

function figuresOf({ calls, total, max_cost, cost_usd, attempts, seconds }) {
  const figure = (name, value, ...remarks) =>
    h("div.card", h("span.muted", name), h("strong", value), h("span.facts", remarks));
  const remark = (text) => h("span", text);
  const meter = (value, max) => h("progress", { value, max, ariaLabel: "Share of the limit spent" });
  const tokens = total.input + total.output;
  const resumed = attempts.length > 1;
  return [
    figure(
      "Agent calls",
      number(calls.total),
      remark(`${number(calls.live)} live`),
      remark(`${number(calls.reused)} reused`),
      h(calls.failed ? "span.bad" : "span", `${number(calls.failed)} failed`),
    ),
    figure(
      "Cost",
      [money(total.usd, total.unpriced), max_cost > 0 && meter(total.usd, max_cost)],
      max_cost != null && remark(`limit ${money(max_cost)}`),
      resumed && remark(`${money(cost_usd)} this attempt`),
      total.unpriced > 0 && h("span.bad", `${count(total.unpriced, "call")} unpriced`),
    ),
    figure(
      "Tokens",
      tokens || !calls.total ? compact(tokens) : "unknown",
      tokens > 0 && [remark(`${compact(total.input)} in`), remark(`${compact(total.output)} out`)],
    ),
    figure("Time", duration(seconds), resumed && remark(`over ${attempts.length} attempts`)),
  ];
}

function noticesOf(run) {
  return [
    run.error && notice("failed", run.error),
    run.brake && notice("braked", run.brake.message),
    run.warnings.map((text) => notice("braked", text)),
    run.damaged_lines > 0 &&
      notice("braked", `${count(run.damaged_lines, "line")} of the journal could not be read.`),
  ];
}

function logOf({ lines, omitted }) {
  if (!lines.length) return null;
  const line = ({ at, text }) => [h("time", clock(at)), `${text.text}${text.truncated ? " … (truncated)" : ""}\n`];
  return h(
    "section.part",
    h("h3", "log"),
    omitted > 0 && truncated(`Truncated: ${count(omitted, "earlier line")} left out.`),
    h("pre", { tabIndex: 0 }, lines.map(line)),
  );
}
