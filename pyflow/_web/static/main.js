// The frame: who is looking, whether the server answers, and which page the address names.

import { followAim } from "./base/aim.js";
import { get, server } from "./base/api.js";
import { clock } from "./base/format.js";
import { useEvent, useLoaded } from "./base/hooks.js";
import { useRoute } from "./base/route.js";
import { holdStill } from "./base/still.js";
import { awaitToken, keepToken, openWith, takeToken } from "./base/token.js";
import { html, render, useEffect, useRef, useState } from "./base/ui.js";
import { Awaited, Field, bound, useTitle } from "./base/widgets.js";
import { DecisionsPage } from "./decisions/decisions-page.js";
import { ComparePage } from "./runs/compare-page.js";
import { RunPage } from "./runs/run-page.js";
import { RunsPage } from "./runs/runs-page.js";

const PAGES = new Map([["decisions", DecisionsPage], ["compare", ComparePage]]);

function App() {
  const route = useRoute();
  const { isLocked, lostAt } = useConnection();
  const { data: me, error } = useLoaded(async () => {
    const me = await get("me");
    keepToken(me.role);
    return { ...me, isOwner: me.role === "owner" };
  });
  const Page = PAGES.get(route.section) ?? (route.run ? RunPage : RunsPage);
  if (isLocked) return html`<${TopBar} /><main><${Locked} /></main>`;
  return html`
    <${TopBar} me=${me} section=${route.section} />
    ${lostAt && html`<div class="connection" role="alert">
      The server cannot be reached. Is pyflow ui still running? What you see is as of ${clock(lostAt)}.
    </div>`}
    <main tabindex="-1" class=${lostAt ? "is-offline" : ""}>
      ${me
        ? html`<${Page} key=${route.page} me=${me} route=${route} />`
        : html`<${Awaited} what="this project" error=${error} />`}
    </main>
  `;
}

function useConnection() {
  const [isLocked, setLocked] = useState(false);
  const [lostAt, setLostAt] = useState(null);
  const lastHeard = useRef(Date.now() / 1000);
  useEvent(server, "reply", ({ detail: status }) => {
    if (status) lastHeard.current = Date.now() / 1000;
    if (status === 401) setLocked(true);
    setLostAt(status ? null : lastHeard.current);
  });
  return { isLocked, lostAt };
}

function TopBar({ me, section }) {
  const current = (isHere) => (isHere ? "page" : null);
  return html`<header class="top">
    <a class="brand" href="#/"><img src="/static/logo.svg" alt="" /><span>pyflow</span></a>
    ${me && html`
      <span class="project">${me.project}</span>
      <nav aria-label="Pages">
        <a href="#/" aria-current=${current(section !== "decisions")}>Runs</a>
        <a href="#/decisions" aria-current=${current(section === "decisions")}>Decisions<${Due} /></a>
      </nav>
      <span class="visitor">${me.isOwner ? "Owner" : `Viewing as ${me.name}`}</span>
    `}
    <button class="quiet theme" aria-label="Switch between light and dark" onClick=${switchTheme} />
  </header>`;
}

function Due() {
  const { data } = useLoaded(() => get("page/decisions", { limit: 1 }), { every: () => 4 });
  const due = data && data.waiting.filter((each) => !each.answered).length + data.undecided.length + data.open_suggestions;
  return due > 0 && html`<span class="badge is-due" title="Open">${due}</span>`;
}

/** In place of everything else, since whoever is looking may no longer see any of it. */
function Locked() {
  const [link, setLink] = useState("");
  useTitle("Locked");
  useEffect(awaitToken, []);
  function open(event) {
    event.preventDefault();
    openWith(URL.parse(link)?.searchParams.get("token") ?? link.trim());
  }
  return html`<form class="card locked" onSubmit=${open}>
    <h1>Your token no longer holds</h1>
    ${sessionStorage.role === "viewer"
      ? html`<p>The owner has revoked it. Ask them for a new link.</p>`
      : html`<p>
          Each start of <code>pyflow ui</code> prints a new link. Open that in any tab, or paste it
          here, and this tab goes on where it was.
        </p>`}
    <${Field} name="The new link"><input required autocomplete="off" ...${bound(link, setLink)} /><//>
    <div class="buttons"><button class="primary">Go on</button></div>
  </form>`;
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  localStorage.theme = dataset.theme = (dataset.theme ?? system) === "dark" ? "light" : "dark";
}

if (localStorage.theme) document.documentElement.dataset.theme = localStorage.theme;
takeToken();
holdStill();
followAim();
render(html`<${App} />`, document.getElementById("app"));
