// What a person points at, or types in, stays where it is on the screen.
//
// Keyed rendering keeps the element. This keeps its place: when an update adds or removes
// something above it, the page scrolls by as much, before anything is painted. So code that scrolls
// on purpose does it in `useEffect`, which runs after that.

import { options } from "./ui.js";

const AIMED_AT = "a, button, input, textarea, select, summary, label, pre, .question";
const nothing = () => null;

let aim = nothing;

export function holdStill() {
  addEventListener("pointermove", ({ clientX, clientY }) => {
    aim = () => document.elementFromPoint(clientX, clientY);
  });
  addEventListener("input", followFocus);
  addEventListener("keydown", followFocus);
  document.documentElement.addEventListener("pointerleave", followFocus);
  options.debounceRendering = (update) => queueMicrotask(() => keepingPlace(update));
}

/** On a new page, the pointer is over whatever happens to lie there. */
export function letGo() {
  aim = nothing;
  document.body.style.minHeight = "";
}

function followFocus() {
  aim = () => document.activeElement;
}

function keepingPlace(update) {
  const anchor = aim()?.closest(AIMED_AT);
  const before = anchor?.getBoundingClientRect();
  update();
  if (!anchor?.checkVisibility() || before.bottom < 0 || before.top > innerHeight) return;
  const drift = () => Math.round(anchor.getBoundingClientRect().top - before.top);
  anchor.closest(".scroller")?.scrollBy(0, drift());
  if (!drift()) return;
  const top = scrollY + drift();
  document.body.style.minHeight = `${top + innerHeight}px`; // A short page has no room to scroll.
  scrollTo({ top });
}
