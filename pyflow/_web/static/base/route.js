// The address: `#/`, `#/decisions` or `#/runs/RUN[/CALL]`, with a query for what the page shows.

import { path, queryOf } from "./api.js";
import { useEvent } from "./hooks.js";
import { letGo } from "./still.js";
import { useEffect, useState } from "./ui.js";

export const runLink = (...ids) => `#/runs/${path(...ids)}`;

export const tabLink = (run, tab) => runLink(run) + queryOf({ tab });

function parse(hash) {
  const { pathname, searchParams } = URL.parse(hash.slice(1), location.origin) ?? new URL(location.origin);
  const query = Object.fromEntries(searchParams);
  try {
    const [section, run, call] = pathname.split("/").slice(1).map(decodeURIComponent);
    return { section, run, call, query, page: `${section}/${run}` };
  } catch {
    return { query };
  }
}

/** How far each address was scrolled when it was left. */
const places = new Map();

export function useRoute() {
  const [route, setRoute] = useState(() => parse(location.hash));
  useEvent(window, "hashchange", ({ oldURL }) => {
    const next = parse(location.hash);
    places.set(new URL(oldURL).hash, scrollY);
    if (next.page !== route.page) letGo();
    setRoute(next);
  });
  useEffect(() => {
    history.scrollRestoration = "manual";
    if (places.size) document.querySelector("main")?.focus({ preventScroll: true });
    scrollTo({ top: places.get(location.hash) ?? 0 });
  }, [route.page]);
  return route;
}
