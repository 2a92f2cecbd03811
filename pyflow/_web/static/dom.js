// The one way that elements are made. A string becomes a text node: nothing is parsed as HTML.

/** `h("a.quiet.small", {href, onclick}, ...children)`. Children that are null or false are left out. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  const { style = {}, ...properties } = rest[0]?.constructor === Object ? rest.shift() : {};
  Object.assign(element, properties);
  Object.assign(element.style, style);
  return fill(element, ...rest);
}

export function fill(element, ...children) {
  const kept = children.flat(Infinity).filter((child) => child != null && child !== false && child !== "");
  element.replaceChildren(...kept);
  return element;
}

const drawn = new WeakMap();

/** Fill `element` anew only if `data` has changed, and then hand the focus on to what takes its place. */
export function redraw(element, data, draw) {
  const stamp = JSON.stringify(data);
  if (drawn.get(element) === stamp) return;
  drawn.set(element, stamp);
  const controls = () => [...element.querySelectorAll("a, button, pre")];
  const identity = (control) => control.href ?? control.className + control.textContent;
  const focused = controls().find((control) => control === document.activeElement);
  fill(element, draw());
  if (focused) controls().find((control) => identity(control) === identity(focused))?.focus({ preventScroll: true });
}

/** Show one child for each key. A child that stays is not touched: someone may be typing in it. */
export function keepKeyed(element, items, keyOf, draw) {
  const wanted = new Map(items.map((item) => [keyOf(item), item]));
  const present = new Map([...element.children].map((child) => [child.dataset.key, child]));
  for (const [key, child] of present) if (!wanted.has(key)) child.remove();
  [...wanted].forEach(([key, item], index) => {
    const child = present.get(key) ?? draw(item);
    child.dataset.key = key;
    if (element.children[index] !== child) element.insertBefore(child, element.children[index]);
  });
}
