// A form for a JSON Schema. The server checks the answer: this only collects it.
//
// A draft has the shape of the answer, with what was typed at its leaves, `null` for None, and
// `undefined` for what was not touched, which shows its default. Whatever has no better control
// gets a box for JSON.

import { parseExactly } from "../base/format.js";
import { html } from "../base/ui.js";
import { bound } from "../base/widgets.js";

const WHOLE_ANSWER = "Your answer";
const DEEPEST = 12; // A schema may refer to itself.
const NUMBER = /^(?:\+|(-))?(?=\.?\d)0*(\d*)(?:\.|(\.\d+))?(e[+-]?\d+)?$/i;

export const choicesOf = (schema) =>
  schema.type === "boolean" ? [true, false] : (schema.enum ?? ("const" in schema ? [schema.const] : null));

/** Such as the tag of one model in a union. It is always sent. */
const isFixed = ({ choices, isNullable }) => choices?.length === 1 && !isNullable;

const nameIn = (reference) => reference.split("/").at(-1);

export function nameOf(value) {
  if (typeof value === "boolean") return value ? "Yes" : "No";
  return typeof value === "string" ? value : JSON.stringify(value);
}

/** The control for a schema, as `{kind, ...}`, with its references followed. */
function controlFor(schema, root, depth = 0) {
  const { $ref, oneOf, anyOf = oneOf, ...own } = schema;
  const others = anyOf?.filter((each) => each.type !== "null");
  if (others?.length < anyOf?.length) own.isNullable = true;
  const meant = $ref ? root.$defs?.[nameIn($ref)] : others?.length === 1 && others[0];
  if (depth > DEEPEST) return { ...own, kind: "json" };
  if (meant) return controlFor({ ...meant, title: undefined, ...own }, root, depth + 1);
  const inner = (each) => controlFor(each, root, depth + 1);
  if (others?.length) {
    const names = others.map((each) => (each.$ref ? nameIn(each.$ref) : (each.type ?? "other")));
    return { ...own, kind: "union", choices: names, variant: (index) => inner(others[index]) };
  }
  if (choicesOf(own)) return { ...own, kind: "choice", choices: choicesOf(own) };
  if (own.type === "string") return { ...own, kind: "text" };
  if (own.type === "integer" || own.type === "number") return { ...own, kind: "number" };
  if (own.type === "array" && own.items?.constructor === Object) return { ...own, kind: "list", item: () => inner(own.items) };
  if (!own.properties) return { ...own, kind: "json" };
  const fields = () => Object.entries(own.properties).map(([name, each]) => (
    { ...inner(each), name, isOptional: !own.required?.includes(name) }
  ));
  return { ...own, kind: "fields", fields };
}

/** `{value, blanks}`, where `blanks` names each required text in which nothing is written. */
export function answerIn(schema, draft) {
  const blanks = [];

  /** `undefined` leaves a field out, so that its default holds. */
  function read(control, draft, name) {
    const { kind, isOptional, isNullable } = control;
    if (isFixed(control)) return control.choices[0];
    if (draft === undefined && isOptional) return undefined;
    if (draft == null || (draft === "" && kind !== "text")) {
      if (isNullable) return null;
      if (isOptional) return undefined;
    }
    switch (kind) {
      case "text":
        if (!draft?.trim() && !isOptional) blanks.push(name);
        return draft ?? "";
      case "choice":
        return control.choices[draft];
      case "union":
        return draft ? read(control.variant(draft.index), draft.value, name) : undefined;
      case "list":
        return (draft ?? []).map((each, index) => read(control.item(), each, `${name} ${index + 1}`));
      case "fields":
        return Object.fromEntries(control.fields().map((each) => [each.name, read(each, draft?.[each.name], each.title ?? each.name)]));
      default:
        return asJson(draft?.trim());
    }
  }

  return { value: read(controlFor(schema, schema), draft, WHOLE_ANSWER) ?? null, blanks };
}

/** People write `.25`, `+3` and `07`. What is not JSON goes as text, and the server says what it wanted. */
function asJson(typed) {
  if (!typed) return undefined;
  try {
    return parseExactly(typed.replace(NUMBER, (_, sign = "", whole, part = "", power = "") => `${sign}${whole || 0}${part}${power}`));
  } catch {
    return typed;
  }
}

/** The draft that shows `value`. */
function draftOf(control, value) {
  if (value == null) return value;
  switch (control.kind) {
    case "text":
      return value;
    case "choice":
      return String(control.choices.indexOf(value));
    case "union":
      return undefined; // A value does not say which kind it is.
    case "list":
      return value.map((each) => draftOf(control.item(), each));
    case "fields":
      return Object.fromEntries(control.fields().map((each) => [each.name, draftOf(each, value[each.name])]));
    default:
      return JSON.stringify(value);
  }
}

export const SchemaForm = ({ schema, draft, onChange }) =>
  html`<${Control} control=${controlFor(schema, schema)} draft=${draft} onChange=${onChange} />`;

/** `name` is left out for the answer as a whole. */
function Control({ control, name, draft = draftOf(control, control.default), onChange }) {
  const { kind, description, isOptional, isNullable } = control;
  const caption = name && html`${name}${(isOptional || isNullable) && html` <span class="muted">optional</span>`}`;
  const hint = name && description && html`<small class="muted">${description}</small>`;
  const Members = { fields: Fields, list: Items, union: Variants }[kind];
  if (!Members) {
    return html`<label class="field">
      ${caption && html`<span>${caption}</span>`}${hint}
      <${Input} control=${control} isWhole=${!name} draft=${draft} onChange=${onChange} />
    </label>
    ${kind === "text" && isNullable && html`<label class="check none">
      <input type="checkbox" checked=${draft == null} onChange=${() => onChange(draft == null ? "" : null)} /> None
    </label>`}`;
  }
  const canBeLeftOut = kind !== "union" && (isNullable || (isOptional && kind === "fields" && !control.default));
  const isLeftOut = canBeLeftOut && draft == null;
  return html`<fieldset class=${name ? "members nested" : "members"}>
    ${caption && html`<legend>${caption}</legend>`}${hint}
    ${canBeLeftOut && html`<div>
      <button class="small" onClick=${() => onChange(isLeftOut ? { list: [], fields: {} }[kind] : null)}>
        ${isLeftOut ? "Fill in" : "Leave out"}
      </button>
    </div>`}
    ${!isLeftOut && html`<${Members} control=${control} name=${name} draft=${draft ?? undefined} isTouched=${draft !== undefined} onChange=${onChange} />`}
  </fieldset>`;
}

/** One of several kinds, with the control for the kind that is chosen. */
function Variants({ control, name = "answer", draft, isTouched, onChange }) {
  const choose = (index) => onChange(index ? { index } : null);
  const untouched = !isTouched && control.default != null && `${nameOf(control.default)} (default)`;
  return html`
    <div class="field"><select aria-label="Kind of ${name}" ...${bound(draft?.index ?? "", choose)}>
      <option value="">${untouched || (control.isNullable ? "None" : "Choose a kind")}</option>
      ${options(control)}
    </select></div>
    ${draft && html`<${Control}
      key=${draft.index} control=${control.variant(draft.index)} draft=${draft.value} onChange=${(value) => onChange({ ...draft, value })}
    />`}
  `;
}

const options = ({ choices }) => choices.map((value, index) => html`<option value=${index}>${nameOf(value)}</option>`);

function Fields({ control, draft = {}, onChange }) {
  return control.fields().map((field) => html`<${Control}
    key=${field.name} control=${field} name=${field.title ?? field.name} draft=${draft[field.name]}
    onChange=${(value) => onChange({ ...draft, [field.name]: value })}
  />`);
}

function Items({ control, name = "Item", draft = [], onChange }) {
  const item = (value, index) => html`<div class="item">
    <${Control}
      control=${control.item()} name="${name} ${index + 1}" draft=${value}
      onChange=${(value) => onChange(draft.with(index, value))}
    />
    <button class="small" aria-label="Remove ${name} ${index + 1}" onClick=${() => onChange(draft.toSpliced(index, 1))}>
      Remove
    </button>
  </div>`;
  return html`
    ${draft.map(item)}
    <div><button class="small" onClick=${() => onChange([...draft, null])}>Add an item</button></div>
  `;
}

function Input({ control, isWhole, draft, onChange }) {
  // What it stands for when it is empty.
  const fallback = control.isNullable ? "None" : control.default == null ? "" : `${nameOf(control.default)} (default)`;
  const props = { ...bound(draft ?? "", onChange), "aria-label": isWhole ? WHOLE_ANSWER : null };
  switch (control.kind) {
    case "choice":
      if (isFixed(control)) return nameOf(control.choices[0]);
      return html`<select ...${props}>
        <option value="">${fallback}</option>
        ${options(control)}
      </select>`;
    case "number":
      return html`<input inputmode="decimal" placeholder=${fallback || "A number"} ...${props} />`;
    case "text":
      return html`<textarea rows=${isWhole ? 2 : 1} placeholder=${isWhole ? WHOLE_ANSWER : ""} ...${props} />`;
    default:
      return html`<textarea class="code" rows="2" placeholder=${fallback || "As JSON"} ...${props} />`;
  }
}
