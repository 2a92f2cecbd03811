// Runs across time: by day, with each child under its parent.

import { get, poll, refresh } from "./api.js";
import { h, redraw } from "./dom.js";
import { clock, count, day, duration, money } from "./format.js";
import { empty, failure, loading, pill, runLink, truncated } from "./widgets.js";

export function runsPage({ me, signal }) {
  document.title = "Runs · pyflow";
  const list = h("div", loading());
  let pages = 1;

  function showOlder() {
    pages += 1;
    refresh();
  }

  async function step() {
    const { runs, hasMore } = await load(pages);
    const going = runs.some((run) => run.finished == null);
    redraw(list, [runs, hasMore, new Date().getDate(), going && Date.now()], () => [
      runs.length ? table(runs) : nothingYet(me),
      hasMore &&
        truncated(
          `These are the latest ${count(runs.length, "run")}.`,
          h("button.small", { onclick: showOlder }, "Show older"),
        ),
    ]);
    return 2;
  }

  poll(signal, step, (error) => {
    const keepsOld = error.status === 0 && list.querySelector(".run");
    if (!keepsOld) redraw(list, error.message, () => failure("the runs", error));
  });
  return { element: h("div.page.narrow", h("h1", "Runs"), list) };
}

async function load(pages) {
  const runs = new Map();
  let page = { has_more: true };
  for (let loaded = 0; loaded < pages && page.has_more; loaded++) {
    page = await get("runs", { before: page.cursor });
    for (const run of page.runs) runs.set(run.id, run);
  }
  return { runs: [...runs.values()], hasMore: page.has_more };
}

function nothingYet(me) {
  if (!me.isOwner) return empty("No runs yet", `You will see runs of ${me.flows.join(", ")} here.`);
  return empty("No runs yet", "Start one with ", h("code", "pyflow run FLOW"), " and it appears here.");
}

function table(runs) {
  const ids = new Set(runs.map((run) => run.id));
  const children = Map.groupBy(runs, (run) => (ids.has(run.parent) ? run.parent : null));
  const family = (run, depth) => [
    runRow(run, depth),
    (children.get(run.id) ?? []).map((child) => family(child, depth + 1)),
  ];
  const days = Map.groupBy(children.get(null), (run) => (run.finished ? day(run.finished) : "Running now"));
  return [...days].map(([title, roots]) =>
    h("section", h("h2", title), h("div.card", roots.map((run) => family(run, 0)))),
  );
}

export function runRow(run, depth = 0) {
  const known = run.calls != null;
  return h(
    "a.run",
    { href: runLink(run.id) },
    h(
      "span.name",
      { style: { paddingLeft: `${Math.max(depth - 1, 0) * 18}px` } },
      run.parent && h("span.branch", { title: `Started by run ${run.parent}` }),
      h("strong", run.flow || "unknown flow"),
      h("span.id", run.id),
      run.dry_run && h("span.tag", "dry run"),
    ),
    h("span.status", pill(run.status)),
    h("span.figure.wide", known && count(run.calls, "call")),
    h("span.figure", known && money(run.cost_usd, run.unpriced_calls)),
    h(
      "span.figure.wide",
      { title: "From its first start to its last end" },
      known && duration(Math.max((run.finished ?? Date.now() / 1000) - run.started, 0)),
    ),
    h("span.figure", clock(run.finished ?? run.started)),
  );
}
