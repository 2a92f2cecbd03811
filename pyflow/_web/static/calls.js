// What a call's row means for a person. No DOM here.

const CHORES = ["glob", "read_text", "timer", "usage"];

/** One word for how the call stands. The journal says `running` of a call whose process has died. */
export function stateOf(call, run) {
  if (call.status === "ok") return call.reused ? "reused" : "ok";
  if (call.status === "failed" || call.status === "cancelled") return call.status;
  if (run.pending.includes(call.id)) return "asking";
  return run.status === "running" ? call.status : "interrupted";
}

export const STATE_NAMES = {
  ok: "done",
  reused: "reused",
  failed: "failed",
  cancelled: "cancelled",
  asking: "needs a person",
  running: "running",
  waiting: "queued",
  interrupted: "not finished",
};

/** Reads and timers outnumber the calls that matter, so they are shown on request, or if they fail. */
export const isChore = (call) => CHORES.includes(call.kind) && call.status !== "failed";

export const FILTERS = {
  All: () => true,
  Live: (call) => !call.reused,
  Reused: (call) => call.reused,
  Failed: (call) => call.status === "failed",
};

/** Where the call ends on the timeline: an unfinished one reaches to the present. */
export const endOf = (call, run) => call.ended ?? run.seconds;

/** Round times for the axis, about `wanted` of them, that reach at least to `seconds`. */
export function ticksFor(seconds, wanted) {
  const steps = [0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200];
  const step = steps.find((each) => each * wanted >= seconds) ?? Math.ceil(seconds / wanted / 3600) * 3600;
  return Array.from({ length: Math.max(Math.ceil(seconds / step), 1) + 1 }, (_, index) => index * step);
}
