// Requests to the server.

import { token } from "./token.js";

const PATIENCE_MS = 30_000;

/** Fires `reply` with the status of each reply (0 if there was none), and `posted` after a post. */
export const server = new EventTarget();

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

async function request(path, options) {
  const headers = { Authorization: `Bearer ${token()}`, "Content-Type": "application/json" };
  const response = await fetch(`/api/${path}`, { ...options, headers }).catch(() => null);
  server.dispatchEvent(new CustomEvent("reply", { detail: response?.status ?? 0 }));
  if (!response) throw new Refusal(0, "the server cannot be reached");
  if (response.ok) return response;
  const said = await response.json().catch(() => ({}));
  throw new Refusal(response.status, said.error ?? `the server answered with ${response.status}`);
}

/** A path from its parts, each of which may hold any character. */
export const path = (...parts) => parts.map(encodeURIComponent).join("/");

export const runPath = (...parts) => path("page", "runs", ...parts);

/** A query string, without the names that have no value. */
export function queryOf(values) {
  const given = Object.entries(values).filter(([, value]) => value != null && value !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

export async function get(path, query = {}) {
  const signal = AbortSignal.timeout(PATIENCE_MS);
  return (await request(path + queryOf(query), { signal })).json();
}

export async function post(path, body = {}) {
  try {
    return await (await request(path, { method: "POST", body: JSON.stringify(body) })).json();
  } finally {
    server.dispatchEvent(new Event("posted"));
  }
}

export async function download(path, name) {
  const href = URL.createObjectURL(await (await request(path)).blob());
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), PATIENCE_MS);
}
