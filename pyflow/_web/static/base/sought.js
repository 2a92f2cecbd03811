// The text that a person has searched for, and marking it wherever it is shown.

import { createContext, html, useContext } from "./ui.js";

const MOST_MARKS = 500;

/** Holds a pattern from `patternFor`, or nothing. */
export const Sought = createContext(null);

export const patternFor = (text) => (text ? new RegExp(`(${text.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&")})`, "iu") : null);

/** A function that says whether any text in a value, however deep, holds what is sought. */
export function useIsFound() {
  const pattern = useContext(Sought);
  const isIn = (value) => (typeof value === "object" ? Object.values(value ?? {}).some(isIn) : pattern.test(value));
  return (value) => Boolean(pattern) && isIn(value);
}

export function Marked({ text }) {
  const pattern = useContext(Sought);
  if (!pattern) return text;
  const pieces = text.split(pattern);
  const rest = pieces.splice(2 * MOST_MARKS).join("");
  return [...pieces.map((piece, index) => (index % 2 ? html`<mark class="found">${piece}</mark>` : piece)), rest];
}
