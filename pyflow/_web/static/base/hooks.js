// State that comes from outside a component: the server, storage and events.

import { Refusal, server } from "./api.js";
import { useEffect, useLayoutEffect, useRef, useState } from "./ui.js";

const RETRY_SECONDS = 2;
const HIDDEN_SECONDS = 15;

/** The value of the latest render, for code that outlives a render. */
function useLatest(value) {
  const latest = useRef();
  latest.current = value;
  return latest;
}

export function useEvent(target, name, listener) {
  const latest = useLatest(listener);
  useLayoutEffect(() => {
    const hear = (event) => latest.current(event);
    target.addEventListener(name, hear);
    return () => target.removeEventListener(name, hear);
  }, [target, name]);
}

/**
 * `{data, error, reload}` from `load(previousData)`. The data stays until there is new data.
 *
 * It loads again when anything in `when` changes, and `every(data)` seconds if that is given.
 * One load runs at a time, so replies cannot overtake each other.
 */
export function useLoaded(load, { when = [], every, initial } = {}) {
  const [loaded, setLoaded] = useState({ data: initial });
  const latest = useLatest({ load, every });
  const wake = useRef(() => {});
  const reload = () => wake.current();
  useEffect(reload, when);
  useEvent(server, "posted", () => every && reload());
  useEvent(document, "visibilitychange", () => every && reload());

  useEffect(() => {
    let [data, isMounted] = [initial, true];

    async function step() {
      try {
        data = await latest.current.load(data);
        setLoaded({ data });
        return latest.current.every?.(data);
      } catch (error) {
        if (!(error instanceof Refusal)) console.error(error);
        setLoaded({ data, error });
        return every || !error.status ? RETRY_SECONDS : undefined;
      }
    }

    async function loop() {
      while (isMounted) {
        const woken = new Promise((resolve) => (wake.current = resolve));
        const seconds = await step();
        const pause = document.hidden ? HIDDEN_SECONDS : seconds;
        const timer = seconds != null && setTimeout(reload, pause * 1000);
        await woken;
        clearTimeout(timer);
      }
    }

    loop();
    return () => {
      isMounted = false;
      reload();
    };
  }, []);
  return { ...loaded, reload };
}

/** `{run, busy, problem}` for what a button does. `run(act)` takes one act at a time. */
export function useAction() {
  const [state, setState] = useState({ busy: false });
  async function run(act) {
    if (state.busy) return;
    setState({ busy: true });
    try {
      await act();
      setState({ busy: false });
    } catch (error) {
      setState({ busy: false, problem: error });
    }
  }
  return { ...state, run };
}

/** `useState` for what a person types: it outlives the component, and a reload. */
export function useDraft(name, initial) {
  const key = `draft ${name}`;
  const [draft, setDraft] = useState(() => JSON.parse(localStorage.getItem(key)) ?? initial);
  function change(value) {
    setDraft(value);
    try {
      localStorage.setItem(key, JSON.stringify(value));
    } catch {
      localStorage.removeItem(key); // Storage is full. An older draft would pass for this one.
    }
  }
  return [draft, change, () => localStorage.removeItem(key)];
}

/**
 * A list that only grows, so that no card slides into the place of another.
 *
 * Gives `[{key, item, isGone}]` in the order first seen, and a function that drops what is gone.
 */
export function useSteadyList(items, keyOf) {
  const seen = useRef(new Map()).current;
  const [, setDropped] = useState();
  const present = new Map(items.map((item) => [keyOf(item), item]));
  for (const [key, item] of present) seen.set(key, item);
  const entries = [...seen].map(([key, item]) => ({ key, item, isGone: !present.has(key) }));
  function dropGone() {
    for (const { key, isGone } of entries) if (isGone) seen.delete(key);
    setDropped({});
  }
  return [entries, dropGone];
}
