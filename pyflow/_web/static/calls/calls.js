// What the list of calls shows, and in which order. No DOM here.

import { duration, money } from "../base/format.js";

/** The server's word for how a call stands, as the page says it. */
export const STATE_NAMES = {
  ok: "done",
  reused: "reused",
  cached: "cached",
  restored: "restored",
  taken_back: "taken back",
  replaced: "replaced",
  earlier: "from an earlier attempt",
  failed: "failed",
  rejected: "rejected",
  braked: "braked",
  cancelled: "cancelled",
  skipped: "skipped",
  asking: "needs a person",
  running: "running",
  waiting: "queued",
  interrupted: "not finished",
  not_started: "not started",
};

const isIn = (...states) => (call) => states.includes(call.state);

const isFailure = isIn("failed", "rejected");

/** It fell short in an earlier attempt, and that outcome stands. Nothing has just gone wrong. */
export const isOldFailure = (call) => call.reused && isFailure(call);

/** Each call is in exactly one of these, so their counts add up to all the calls. */
export const GROUPS = {
  Done: isIn("ok"),
  Reused: (call) => call.state === "reused" || isOldFailure(call),
  Cached: isIn("cached"),
  Restored: isIn("restored"),
  "Taken back": isIn("taken_back"),
  Running: isIn("running"),
  Waiting: isIn("waiting", "asking"),
  Failed: (call) => isFailure(call) && !call.reused,
  Skipped: isIn("skipped"),
  Braked: isIn("braked"),
  Stopped: isIn("cancelled", "interrupted"),
  "Not started": isIn("not_started"),
};

/** Reads and timers outnumber the calls that matter, so they are shown on request, or if they fail. */
export const isMinor = (call) => call.is_minor && !isFailure(call);

/** `[name, count]` for each group. */
export const tally = (calls) => Object.entries(GROUPS).map(([name, test]) => [name, calls.filter(test).length]);

/** Where the call ends on the timeline: an unfinished one reaches to the last that is known. */
export const endOf = (call, run) => call.ended ?? run.seconds;

const secondsOf = (call, run) => Math.max(endOf(call, run) - (call.started ?? Infinity), 0);

/** Of a call whose process died, only the least that it took is known. */
export const timeOf = (call, run) =>
  call.started != null && duration(secondsOf(call, run)) + (call.state === "interrupted" && run.died ? "+" : "");

/** Nothing, for a call that has not told of any spending and may well have had none. */
export const costOf = (call) =>
  Boolean(call.vendor) && (call.has_spent || !call.is_cost_known) && money(call.cost_usd, !call.is_cost_known);

export const ORDERS = {
  Time: (run) => (a, b) => secondsOf(b, run) - secondsOf(a, run),
  Cost: () => (a, b) => b.cost_usd - a.cost_usd,
};

/** Round times for the axis, about `wanted` of them, that reach at least to `seconds`. */
export function ticksFor(seconds, wanted) {
  const steps = [0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200];
  const step = steps.find((each) => each * wanted >= seconds) ?? Math.ceil(seconds / wanted / 3600) * 3600;
  return Array.from({ length: Math.max(Math.ceil(seconds / step), 1) + 1 }, (_, index) => index * step);
}
