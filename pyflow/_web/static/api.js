// Talking to the server: the token, requests, and polling.

/** The link's token, moved out of the address bar into storage, which only this origin can read. */
function takeToken() {
  const linked = new URLSearchParams(location.search).get("token");
  history.replaceState(null, "", `/${location.hash}`);
  // A tab keeps its own, so that the owner can try a viewer's link beside their own.
  if (linked) for (const storage of [sessionStorage, localStorage]) storage.setItem("token", linked);
  return sessionStorage.getItem("token") ?? localStorage.getItem("token");
}

const token = takeToken();
const PATIENCE_MS = 30_000;

/** Fires `change` with the status of each reply: 0 if there was none. */
export const connection = new EventTarget();

export class Refusal extends Error {
  constructor(status, message) {
    super(message.charAt(0).toUpperCase() + message.slice(1));
    this.status = status;
  }
}

async function request(path, options) {
  const headers = { Authorization: `Bearer ${token}`, "Content-Type": "application/json" };
  const response = await fetch(`/api/${path}`, { ...options, headers }).catch(() => null);
  connection.dispatchEvent(new CustomEvent("change", { detail: response?.status ?? 0 }));
  if (!response) throw new Refusal(0, "the server cannot be reached");
  if (response.ok) return response;
  const said = await response.json().catch(() => ({}));
  throw new Refusal(response.status, said.error ?? `the server answered with ${response.status}`);
}

/** A path from its parts, each of which may hold any character. */
export const path = (...parts) => parts.map(encodeURIComponent).join("/");

export async function get(path, query = {}) {
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value != null));
  return (await request(`${path}?${search}`, { signal: AbortSignal.timeout(PATIENCE_MS) })).json();
}

export async function post(path, body = {}) {
  try {
    return await (await request(path, { method: "POST", body: JSON.stringify(body) })).json();
  } finally {
    refresh();
  }
}

export async function download(path, name) {
  const href = URL.createObjectURL(await (await request(path)).blob());
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), PATIENCE_MS);
}

const polls = new Set();

/** Have every poll take its next step now. */
export function refresh() {
  for (const wake of polls) wake();
}

document.addEventListener("visibilitychange", refresh);

/** Call `step` until `signal` aborts. It gives the seconds to wait, and `failed` gets its errors. */
export async function poll(signal, step, failed = () => {}) {
  let wake;
  const waker = () => wake();
  polls.add(waker);
  while (!signal.aborted) {
    const woken = new Promise((resolve) => (wake = resolve));
    let seconds = 2;
    try {
      seconds = await step();
    } catch (error) {
      if (!(error instanceof Refusal)) console.error(error);
      if (!signal.aborted) failed(error);
    }
    const timer = setTimeout(wake, (document.hidden ? Math.max(seconds, 15) : seconds) * 1000);
    await woken;
    clearTimeout(timer);
  }
  polls.delete(waker);
}
