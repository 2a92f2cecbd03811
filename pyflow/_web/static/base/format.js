// Numbers and times, as people read them.

export const number = (value) => value.toLocaleString("en-US");

export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

export const compact = (value) =>
  value.toLocaleString("en-US", { notation: "compact", maximumFractionDigits: 1 });

/** A cost that is partly unknown is never shown as if it were all of it. */
export function money(usd, isPartial = false) {
  if (usd == null || (isPartial && !usd)) return "unknown";
  const shown = usd > 0 && usd < 0.001 ? "<$0.001" : `$${usd.toFixed(usd > 0 && usd < 0.01 ? 3 : 2)}`;
  return isPartial ? `${shown}+` : shown;
}

/** Of a run. What an answer cost when it was new may not be known. */
export const savings = ({ cache_hits, saved_usd }) =>
  count(cache_hits, "cache hit") + (saved_usd ? `, saved ${money(saved_usd)}` : "");

export function duration(seconds) {
  if (seconds < 9.95) return `${+seconds.toFixed(seconds < 0.1 ? 2 : 1)}s`;
  const whole = Math.round(seconds);
  const pair = (size, big, small, part) => {
    const rest = Math.floor((whole % size) / part);
    return `${Math.floor(whole / size)}${big}${rest ? ` ${rest}${small}` : ""}`;
  };
  if (whole < 60) return `${whole}s`;
  if (whole < 3600) return pair(60, "m", "s", 1);
  return whole < 86_400 ? pair(3600, "h", "m", 60) : pair(86_400, "d", "h", 3600);
}

const date = (at) => new Date(at * 1000);

export const clock = (at) => date(at).toLocaleTimeString([], { timeStyle: "short" });

export function day(at) {
  const midnight = (moment) => moment.setHours(0, 0, 0, 0);
  const age = Math.round((midnight(new Date()) - midnight(date(at))) / 86_400_000);
  return ["Today", "Yesterday"][age] ?? date(at).toLocaleDateString([], { dateStyle: "medium" });
}

export const moment = (at) => `${day(at)}, ${clock(at)}`;

/** A time of day to the second. */
export const instant = (at) => date(at).toLocaleTimeString([], { timeStyle: "medium" });

/** `JSON.parse`, but numbers keep their digits, however many they have. */
export const parseExactly = (text) =>
  JSON.parse(text, (_, value, { source }) => (typeof value === "number" ? JSON.rawJSON(source) : value));
