// A run's calls by phase, as bars in time. Only the rows in view exist, so thousands cost nothing.

import { FILTERS, STATE_NAMES, endOf, isChore, stateOf, ticksFor } from "./calls.js";
import { fill, h, keepKeyed, redraw } from "./dom.js";
import { count, duration, money, number } from "./format.js";
import { empty, runLink, truncated } from "./widgets.js";

const ROW_PIXELS = 30;
const SPARE_ROWS = 10;

const keyOf = (row) => row.call?.id ?? `phase ${JSON.stringify(row.phase)}`;

export function timeline(model, signal) {
  const view = { filter: "All", search: "", chores: false, folded: new Set() };
  const change = (changes) => Object.assign(view, changes) && draw();
  const [filters, axis, grid, canvas, state, choreCount] = [
    "div.segments", "div.track", "div.track", "div.rows", "div", "span",
  ].map((selector) => h(selector));
  const scroller = h(
    "div.scroller",
    { onscroll: paint, onkeydown: moveByKey, tabIndex: -1 },
    h("div.sheet", h("div.row.grid", grid), canvas),
  );
  const search = h("input", {
    type: "search",
    placeholder: "Find a call",
    ariaLabel: "Find a call",
    oninput: () => change({ search: search.value.toLowerCase() }),
  });
  const showChores = h("input", { type: "checkbox", onchange: () => change({ chores: showChores.checked }) });
  const chores = h("label.check", showChores, choreCount);
  const element = h(
    "section.card.timeline",
    { ariaLabel: "Calls" },
    h("div.toolbar", filters, chores, search),
    h("div.row.axis", { ariaHidden: "true" }, axis),
    scroller,
    state,
  );
  Object.assign(filters, { role: "group", ariaLabel: "Show" });
  let rows = [];
  let span = 1;
  let revealed = null;
  let cursor = null; // The one row that Tab stops at. The arrow keys move it.
  const percent = (seconds) => `${((100 * seconds) / span).toFixed(3)}%`;
  const bar = (selector, from, to) =>
    h(selector, { style: { left: percent(from), width: percent(Math.max(to - from, 0)) } });

  function draw() {
    if (!model.run) return;
    const all = [...model.calls.values()].sort((a, b) => a.number - b.number);
    const calls = view.chores ? all : all.filter((call) => !isChore(call));
    const matches = (call) => FILTERS[view.filter](call) && call.label.toLowerCase().includes(view.search);
    rows = rowsOf(calls.filter(matches));
    const hidden = all.filter(isChore).length;
    chores.hidden = !hidden;
    fill(choreCount, `Reads and timers (${number(hidden)})`);
    drawFilters(calls);
    drawAxis();
    canvas.style.height = `${rows.length * ROW_PIXELS}px`;
    fill(state, model.run.has_more ? truncated("Loading more calls…") : !rows.length && nothing(all));
    paint();
    if (revealed !== model.selected && reveal(model.selected)) revealed = model.selected;
  }

  /** Scroll the row with this key into view, and give its element. */
  function reveal(key) {
    const index = rows.findIndex((row) => keyOf(row) === key);
    if (index < 0) return null;
    const top = index * ROW_PIXELS;
    scroller.scrollTop = Math.min(Math.max(scroller.scrollTop, top + ROW_PIXELS - scroller.clientHeight), top);
    cursor = key;
    paint();
    return [...canvas.children].find((line) => line.dataset.key === key);
  }

  function moveByKey(event) {
    const from = rows.findIndex((row) => keyOf(row) === event.target.dataset.key);
    const page = Math.floor(scroller.clientHeight / ROW_PIXELS);
    const step = { ArrowDown: 1, ArrowUp: -1, PageDown: page, PageUp: -page, End: Infinity, Home: -Infinity };
    if (!(event.key in step) || !rows.length) return;
    event.preventDefault();
    reveal(keyOf(rows[Math.min(Math.max(from + step[event.key], 0), rows.length - 1)])).focus();
  }

  function nothing(all) {
    if (all.length) return empty("No call matches", `The filters hide ${count(all.length, "call")}.`);
    return empty("No calls", `The flow ${model.run.status === "running" ? "has made none yet" : "made none"}.`);
  }

  function rowsOf(calls) {
    const phases = Map.groupBy(calls, (call) => call.phase);
    if (phases.size === 1 && phases.has(null)) return calls.map((call) => ({ call }));
    return [...phases].flatMap(([phase, members]) => [
      { phase, members },
      ...(view.folded.has(phase) ? [] : members.map((call) => ({ call }))),
    ]);
  }

  function drawFilters(calls) {
    const counts = Object.entries(FILTERS).map(([name, test]) => [name, calls.filter(test).length]);
    keepKeyed(filters, counts, ([name]) => name, ([name]) =>
      h("button", { onclick: () => change({ filter: name }) }, name, h("span.muted")),
    );
    counts.forEach(([name, total], index) => {
      filters.children[index].ariaPressed = String(name === view.filter);
      fill(filters.children[index].lastChild, number(total));
    });
  }

  function drawAxis() {
    const { seconds, attempts } = model.run;
    const ticks = ticksFor(seconds, Math.max(Math.floor(axis.clientWidth / 70), 2));
    span = ticks.at(-1);
    const at = (selector, time, ...inside) => h(selector, { style: { left: percent(time) } }, ...inside);
    redraw(axis, ticks, () => ticks.slice(0, -1).map((tick) => at("span", tick, duration(tick))));
    redraw(grid, [ticks, attempts], () => [
      ticks.slice(0, -1).map((tick) => at("i", tick)),
      attempts.slice(1).map((start) => at("i.resumed", start)),
    ]);
  }

  function paint() {
    const first = Math.max(Math.floor(scroller.scrollTop / ROW_PIXELS) - SPARE_ROWS, 0);
    const shown = rows.slice(first, first + Math.ceil(innerHeight / ROW_PIXELS) + 2 * SPARE_ROWS);
    const stop = Math.max(shown.findIndex((row) => keyOf(row) === cursor), 0);
    keepKeyed(canvas, shown, keyOf, (row) => (row.call ? callShell(row.call) : phaseShell(row.phase)));
    shown.forEach((row, index) => {
      const line = canvas.children[index];
      line.tabIndex = index === stop ? 0 : -1;
      line.style.top = `${(first + index) * ROW_PIXELS}px`;
      if (row.call) paintCall(line, row.call);
      else paintPhase(line, row);
    });
  }

  const callShell = (call) => h("a", { href: runLink(model.id, call.id) });

  function phaseShell(phase) {
    function onclick() {
      if (!view.folded.delete(phase)) view.folded.add(phase);
      draw();
    }
    return h("button.row.phase", { onclick });
  }

  function paintCall(line, call) {
    const state = stateOf(call, model.run);
    const end = endOf(call, model.run);
    const started = call.started ?? end;
    const remark = state === "asking" ? STATE_NAMES.asking : state === "running" ? call.doing : call.why;
    line.className = `row call is-${state}`;
    line.ariaCurrent = call.id === model.selected ? "true" : null;
    line.title = `${call.label}: ${STATE_NAMES[state]}`;
    const children = model.children.filter((child) => child.parent_call === call.id).length;
    redraw(line, [call, state, end, span, children], () => [
      h(
        "span.name",
        h("i.dot", { role: "img", ariaLabel: STATE_NAMES[state] }),
        h("span.label", call.label),
        call.denials > 0 && h("span.tag.bad", "denied"),
        children > 0 && h("span.tag", count(children, "child run")),
        remark && h("span.remark", remark),
      ),
      h("span.track", bar("i.queued", call.asked, started), call.started != null && bar("i.bar", started, end)),
      h("span.figure", call.started != null && duration(Math.max(end - started, 0))),
      h("span.figure.wide", call.reused ? "reused" : call.vendor && call.ended != null && money(call.cost_usd)),
    ]);
  }

  function paintPhase(line, { phase, members }) {
    const done = members.filter((call) => call.ended != null).length;
    const live = members.filter((call) => call.vendor && !call.reused);
    const usd = live.reduce((sum, call) => sum + call.cost_usd, 0);
    const cost = live.length > 0 && money(usd, live.some((call) => call.cost_usd == null));
    line.ariaExpanded = String(!view.folded.has(phase));
    const failed = members.filter(FILTERS.Failed).length;
    const from = members.reduce((least, call) => Math.min(least, call.asked), Infinity);
    const to = members.reduce((most, call) => Math.max(most, endOf(call, model.run)), 0);
    redraw(line, [done, members.length, failed, cost, from, to, span], () => [
      h(
        "span.name",
        h("i.twisty"),
        h("span.label", phase ?? "Outside any phase"),
        failed > 0 && h("span.tag.bad", `${number(failed)} failed`),
      ),
      h("span.track", bar("i.extent", from, to)),
      h("span.figure", `${number(done)}/${number(members.length)}`),
      h("span.figure.wide", cost),
    ]);
  }

  addEventListener("resize", draw, { signal });
  return { element, draw, focus: (id) => reveal(id)?.focus() };
}
