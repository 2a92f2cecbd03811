// The frame: who is looking, whether the server answers, and which page the address names.

import { connection, get, poll } from "./api.js";
import { decisionsPage } from "./decisions-page.js";
import { fill } from "./dom.js";
import { clock } from "./format.js";
import { runPage } from "./run-page.js";
import { runsPage } from "./runs-page.js";
import { failure, loading } from "./widgets.js";

const $ = (id) => document.getElementById(id);
const forEver = new AbortController().signal;

function offerThemes() {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)");
  if (localStorage.theme) root.dataset.theme = localStorage.theme;
  $("theme").onclick = () => {
    const isDark = root.dataset.theme ? root.dataset.theme === "dark" : system.matches;
    localStorage.theme = root.dataset.theme = isDark ? "light" : "dark";
  };
}

function watchConnection() {
  let lastHeard = Date.now() / 1000;
  connection.addEventListener("change", ({ detail: status }) => {
    const trouble = {
      0: "The server cannot be reached. Is pyflow ui still running?",
      401: "Your token no longer holds. Open a new link.",
    }[status];
    if (trouble) fill($("connection"), `${trouble} What you see is as of ${clock(lastHeard)}.`);
    else lastHeard = Date.now() / 1000;
    $("connection").hidden = !trouble;
    document.body.classList.toggle("is-stale", Boolean(trouble));
  });
}

async function countDue() {
  const { waiting, open_suggestions } = await get("page/decisions", { limit: 1 });
  const due = waiting.length + open_suggestions;
  fill($("due"), String(due)).hidden = !due;
  $("to-decisions").ariaLabel = due ? `Decisions, ${due} open` : null;
  return 4;
}

function partsOf(hash) {
  try {
    return hash.split("/").slice(1).map(decodeURIComponent);
  } catch {
    return [];
  }
}

/** Each page is `{element, select?}`, and polls until its signal aborts. */
function navigate(me) {
  let shown = null;
  return () => {
    const [section, run, call] = partsOf(location.hash);
    const key = `${section}/${run}`;
    if (shown?.key !== key) {
      shown?.leaving.abort();
      if (shown) $("page").focus();
      const leaving = new AbortController();
      const make = section === "decisions" ? decisionsPage : run ? runPage : runsPage;
      shown = { key, leaving, ...make({ me, id: run, signal: leaving.signal }) };
      fill($("page"), shown.element);
      scrollTo(0, 0);
    }
    shown.select?.(call);
    $("to-decisions").ariaCurrent = section === "decisions" ? "page" : null;
    $("to-runs").ariaCurrent = section === "decisions" ? null : "page";
  };
}

function begin(me) {
  fill($("project"), me.project);
  fill($("visitor"), me.role === "owner" ? "Owner" : `Viewing as ${me.name}`);
  const follow = navigate({ ...me, isOwner: me.role === "owner" });
  addEventListener("hashchange", follow);
  follow();
  poll(forEver, countDue);
}

offerThemes();
watchConnection();
fill($("page"), loading());
const greeted = new AbortController();
poll(
  greeted.signal,
  async () => {
    const me = await get("me");
    greeted.abort();
    begin(me);
    return 0;
  },
  (error) => fill($("page"), failure("this project", error)),
);
