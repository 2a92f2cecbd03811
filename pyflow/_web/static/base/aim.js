// A click counts only on a button that the pointer was moved onto.
//
// One that came under a resting pointer, as the next question does, has not been aimed at, and may
// not have been read. How long it has been there makes no difference.

// In pixels. A hand that rests still trembles, and a finger never lands twice on the same spot.
const TREMOR = { mouse: 4, pen: 24, touch: 24 };

let rest = { x: -Infinity, y: -Infinity, button: null };
let wheel = null;

const buttonAt = (x, y) => document.elementFromPoint(x, y)?.closest("button") ?? null;

export function followAim() {
  addEventListener("pointermove", follow, true);
  addEventListener("pointerdown", follow, true);
  // To scroll a button to the pointer is to aim at it too.
  addEventListener("wheel", (event) => (wheel = event), { passive: true });
  addEventListener("scrollend", () => wheel && aimAt(wheel), true);
}

function follow(event) {
  const distance = Math.hypot(event.clientX - rest.x, event.clientY - rest.y);
  if (distance > (TREMOR[event.pointerType] ?? TREMOR.mouse) || buttonAt(rest.x, rest.y) === rest.button) aimAt(event);
}

function aimAt({ clientX: x, clientY: y }) {
  rest = { x, y, button: buttonAt(x, y) };
  wheel = null;
}

/** Throws unless `click` was meant for its button. One that a key made always is. */
export function requireAim({ detail: isByPointer, currentTarget, pointerType }) {
  if (!isByPointer || currentTarget === rest.button) return;
  const remedy = pointerType === "touch" ? "tap elsewhere" : "move the pointer";
  throw new Error(`this came up where you were already pointing, so nothing was done. Read it, ${remedy}, and try again`);
}
