// Small parts that every page uses.

import { requireAim } from "./aim.js";
import { download } from "./api.js";
import { count, number } from "./format.js";
import { useAction } from "./hooks.js";
import { html, useEffect, useId, useLayoutEffect, useRef, useState } from "./ui.js";

export const Pill = ({ state, children }) => html`<span class="pill is-${state}">${children ?? state}</span>`;

export const Notice = ({ tone, children }) => html`<div class="notice is-${tone}">${children}</div>`;

/** There is nothing, and we know that there is nothing. */
export const Empty = ({ title, children }) =>
  html`<div class="state"><strong>${title}</strong><p>${children}</p></div>`;

/** There is no data: it is on its way, or we could not find out. */
export function Awaited({ what, error }) {
  if (!error) return html`<div class="state">Loading…</div>`;
  return html`<div class="state failure" role="alert">
    <strong>Cannot show ${what}</strong><p>${error.message}</p>
  </div>`;
}

/** There is more than this. */
export const More = ({ children }) => html`<div class="more">${children}</div>`;

/** The first few of `items` and any that a search has found, and the line that offers the rest. */
export function useFirst(items, atOnce, isFound = () => false) {
  const [limit, setLimit] = useState(atOnce);
  const shown = items.filter((item, index) => index < limit || isFound(item));
  const more = items.length > shown.length && html`<${More}>
    ${`These are the first ${number(limit)} of ${number(items.length)}${shown.length > limit ? ", and those that match" : ""}. `}
    <button class="small" onClick=${() => setLimit(limit * 4)}>Show more</button>
  <//>`;
  return [shown, more];
}

export const Problem = ({ of }) => html`<p class="problem" role="alert">${of?.message}</p>`;

/**
 * A button of a `useAction`. It keeps the focus while that is busy, as a disabled one would not.
 *
 * It refuses a click that was not aimed at it, so give it, or its card, the `key` of what it acts on.
 */
export function Button({ action, act, ...rest }) {
  function onClick(click) {
    click.preventDefault();
    action.run(() => {
      requireAim(click);
      return act();
    });
  }
  return html`<button type="button" aria-disabled=${action.busy} onClick=${onClick} ...${rest} />`;
}

export function Download({ source, name, children }) {
  const action = useAction();
  return html`
    <${Button} class="small" action=${action} act=${() => download(source, name)}>${children}<//>
    <${Problem} of=${action.problem} />
  `;
}

/** Says so if the server has cut a text, and offers it whole if there is a `source`. */
export function Cut({ part, source, name }) {
  return part.truncated && html`<${More}>
    Truncated: the first ${number([...part.text].length)} of ${count(part.length, "character")}.
    ${source && html`<${Download} source=${source} name=${name}>Download all<//>`}
  <//>`;
}

/** A `<details>` whose contents exist only while it is open. */
export function Fold({ summary, startsOpen = false, children, ...rest }) {
  const [isOpen, setOpen] = useState(startsOpen);
  return html`<details open=${isOpen} onToggle=${({ target }) => setOpen(target.open)} ...${rest}>
    <summary>${summary}</summary>
    ${isOpen && children}
  </details>`;
}

export const Field = ({ name, children }) => html`<label class="field"><span>${name}</span>${children}</label>`;

/** One of a few, each `[value, name, meaning]`. None is chosen for the person. */
export function Choices({ choices, chosen, onChoose }) {
  const group = useId();
  return choices.map(([value, name, meaning]) => html`<label key=${value} class="choice">
    <input type="radio" name=${group} checked=${value === chosen} onChange=${() => onChoose(value)} />
    <strong>${name}</strong> <span class="muted">${meaning}</span>
  </label>`);
}

/** The props that tie a text control to a piece of state. */
export const bound = (value, change) => ({ value, onInput: ({ target }) => change(target.value) });

/** A modal dialog. It is open for as long as it is rendered, and gives the focus back after. */
export function Dialog({ title, onClose, children }) {
  const element = useRef();
  useLayoutEffect(() => {
    const [dialog, opener] = [element.current, document.activeElement];
    dialog.showModal();
    return () => {
      dialog.close();
      opener.focus({ preventScroll: true });
    };
  }, []);
  return html`<dialog class="card" ref=${element} aria-label=${title} onClose=${onClose}>
    <h2>${title}</h2>
    ${children}
  </dialog>`;
}

/** A button that opens `dialog` with the props `given`. Hiding the button leaves the dialog open. */
export function Opener({ dialog, given, ...rest }) {
  const [isOpen, setOpen] = useState(false);
  return html`
    <button onClick=${() => setOpen(true)} ...${rest} />
    ${isOpen && html`<${dialog} ...${given} onClose=${() => setOpen(false)} />`}
  `;
}

export function useTitle(...parts) {
  const title = [...parts, "pyflow"].filter(Boolean).join(" · ");
  useEffect(() => void (document.title = title), [title]);
}
