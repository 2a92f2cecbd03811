// A form for a JSON Schema. The server checks the answer: this only collects it.
//
// A draft has the shape of the answer, with what was typed at its leaves and `undefined` for what
// was not touched. Whatever has no better control gets a box for JSON.

import { parseExactly } from "./format.js";
import { html } from "./ui.js";
import { bound } from "./widgets.js";

const WHOLE_ANSWER = "Your answer";
const DEEPEST = 12; // A schema may refer to itself.

export const choicesOf = (schema) =>
  schema.type === "boolean" ? [true, false] : (schema.enum ?? ("const" in schema ? [schema.const] : null));

export function nameOf(value) {
  if (typeof value === "boolean") return value ? "Yes" : "No";
  return typeof value === "string" ? value : JSON.stringify(value);
}

/** The control for a schema, as `{kind, ...}`, with its references followed. */
function controlFor(schema, root, depth = 0) {
  const { $ref, anyOf, ...own } = schema;
  const others = anyOf?.filter((each) => each.type !== "null");
  const meant = $ref ? root.$defs?.[$ref.split("/").at(-1)] : others?.length === 1 && others[0];
  if (depth > DEEPEST) return { ...own, kind: "json" };
  if (meant) {
    const isNullable = own.isNullable || anyOf?.length > 1;
    return controlFor({ ...meant, title: undefined, ...own, isNullable }, root, depth + 1);
  }
  const inner = (each) => controlFor(each, root, depth + 1);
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

export const valueOf = (schema, draft) => read(controlFor(schema, schema), draft) ?? null;

/** `undefined` leaves a field out, so that its default holds. */
function read(control, draft) {
  const isBlank = draft == null || draft === "";
  if (isBlank && control.isOptional) return undefined;
  if (isBlank && control.isNullable) return null;
  switch (control.kind) {
    case "text":
      return draft ?? "";
    case "choice":
      return control.choices[draft];
    case "list":
      return (draft ?? []).map((each) => read(control.item(), each));
    case "fields":
      return Object.fromEntries(control.fields().map((each) => [each.name, read(each, draft?.[each.name])]));
    default:
      return asJson(draft);
  }
}

/** What is not JSON goes as text, and the server says what it wanted instead. */
function asJson(typed) {
  if (!typed?.trim()) return undefined;
  try {
    return parseExactly(typed);
  } catch {
    return typed;
  }
}

export const SchemaForm = ({ schema, draft, onChange }) =>
  html`<${Control} control=${controlFor(schema, schema)} draft=${draft} onChange=${onChange} />`;

/** `name` is left out for the answer as a whole. */
function Control({ control, name, draft, onChange }) {
  const { kind, description, isOptional, isNullable } = control;
  const caption = name && html`${name}${(isOptional || isNullable) && html` <span class="muted">optional</span>`}`;
  const hint = name && description && html`<small class="muted">${description}</small>`;
  if (kind !== "fields" && kind !== "list") {
    return html`<label class="field">
      ${caption && html`<span>${caption}</span>`}${hint}
      <${Input} control=${control} isWhole=${!name} draft=${draft} onChange=${onChange} />
    </label>`;
  }
  const Members = kind === "list" ? Items : Fields;
  const isLeftOut = kind === "fields" && draft == null && (isOptional || isNullable);
  return html`<fieldset class=${name ? "members nested" : "members"}>
    ${caption && html`<legend>${caption}</legend>`}${hint}
    ${isLeftOut
      ? html`<div><button class="small" onClick=${() => onChange({})}>Fill in</button></div>`
      : html`<${Members} control=${control} name=${name} draft=${draft ?? undefined} onChange=${onChange} />`}
  </fieldset>`;
}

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
  const fallback = control.default == null ? "" : nameOf(control.default);
  const props = { ...bound(draft ?? "", onChange), "aria-label": isWhole ? WHOLE_ANSWER : null };
  switch (control.kind) {
    case "choice":
      return html`<select ...${props}>
        <option value="">${fallback && `${fallback} (default)`}</option>
        ${control.choices.map((value, index) => html`<option value=${index}>${nameOf(value)}</option>`)}
      </select>`;
    case "number":
      return html`<input inputmode="decimal" placeholder=${fallback || "A number"} ...${props} />`;
    case "text":
      return html`<textarea rows=${isWhole ? 2 : 1} placeholder=${isWhole ? WHOLE_ANSWER : fallback} ...${props} />`;
    default:
      return html`<textarea class="code" rows="2" placeholder=${fallback || "As JSON"} ...${props} />`;
  }
}
