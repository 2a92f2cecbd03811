// Taking back a run or one call: which files, and whether those that may be someone else's work go too.

import { get, runPath } from "../base/api.js";
import { count } from "../base/format.js";
import { useLoaded } from "../base/hooks.js";
import { html, useMemo, useRef, useState } from "../base/ui.js";
import { Awaited, Choices, Fold, Notice, useFirst } from "../base/widgets.js";
import { Diff, patchIn } from "../reading/diff.js";
import { Confirm, Listed, named } from "./confirm.js";

const FILES_AT_ONCE = 50;
const UNDONE = { added: "would be removed", modified: "would be changed back", deleted: "would come back" };
const ANSWERS = [
  ["take", "Take them back too", "Whatever is taken back can still be read in its call."],
  ["leave", "Leave them as they are", "The other files are taken back."],
];

/** Of the whole run, or of one `call`. What was chosen does not hold for a later attempt's changes. */
export const Undo = (props) => html`<${UndoAttempt} key=${props.run.attempts.length} ...${props} />`;

function UndoAttempt({ run, call, onClose }) {
  const [{ keep, yes }, choose] = useState({ keep: [], yes: false });
  // A file that is kept drops out of the preview, and has to stay on offer.
  const { files, unsure } = useRef({ files: new Set(), unsure: new Set() }).current;

  function ask(seen) {
    for (const path of [...seen.changes.map((each) => each.path), ...seen.conflicts]) files.add(path);
    for (const path of seen.unsure) unsure.add(path);
    const sureOnes = keep.filter((path) => !unsure.has(path));
    const answer = (chosen) => choose({ keep: chosen === "take" ? sureOnes : [...sureOnes, ...unsure], yes: true });
    const isLeft = [...unsure].every((path) => keep.includes(path));
    const isTaken = yes && !keep.some((path) => unsure.has(path));
    return html`
      ${unsure.size > 0 && html`<fieldset class="asked stack">
        <legend>${count(unsure.size, "file")} changed while commands ran, and may be someone else's work</legend>
        <${Changes} run=${run} call=${call} paths=${unsure} />
        <${Choices} choices=${ANSWERS} chosen=${isLeft ? "leave" : isTaken && "take"} onChoose=${answer} />
      </fieldset>`}
      ${files.size > 1 && html`<${Fold} summary="Choose the files" startsOpen=${seen.conflicts.length > 0}>
        <${Files} paths=${[...files]} keep=${keep} onKeep=${(kept) => choose({ keep: kept, yes })} />
      <//>`}
    `;
  }

  return html`<${Confirm}
    run=${run} route="undo" asked=${{ call: call?.id, keep, yes }} ask=${ask} view=${undoView}
    canDo=${(seen) => seen?.calls.length > 0 && !seen.problem}
    title="Undo ${call?.label ?? run.flow}" verb="Undo" tone="danger" onClose=${onClose}
  >
    <p class="muted">Its changes are taken out of your files, and later edits are kept. A resume puts them back for nothing.</p>
  <//>`;
}

function Changes({ run, call, paths }) {
  const source = call ? runPath(run.run_id, "calls", call.id, "change") : runPath(run.run_id, "change");
  const { data, error } = useLoaded(() => get(source));
  const files = useMemo(() => patchIn(data?.patch) ?? [], [data]);
  if (!data) return html`<${Awaited} what="the change" error=${error} />`;
  const fileAt = (path) => files.find((file) => file.path === path) ?? { path, notes: [], hunks: [], size: 0, added: 0, removed: 0 };
  return html`<${Diff} files=${[...paths].map(fileAt)} />`;
}

function Files({ paths, keep, onKeep }) {
  const [shown, more] = useFirst(paths, FILES_AT_ONCE);
  const toggle = (path) => onKeep(keep.includes(path) ? keep.filter((each) => each !== path) : [...keep, path]);
  const box = (path) => html`<label key=${path} class="choice">
    <input type="checkbox" checked=${!keep.includes(path)} onChange=${() => toggle(path)} /><span>${path}</span>
  </label>`;
  return html`${shown.map(box)}${more}`;
}

function undoView({ calls, changes, stays, unsure, problem }) {
  const waitsForAnswer = unsure.length > 0 && calls.length > 0;
  return html`
    ${problem && !waitsForAnswer && html`<${Notice} tone="failed">${problem}<//>`}
    ${!problem && !calls.length && html`<p class="muted">There is nothing to take back.</p>`}
    <${Listed} title="Writes to take back" state="taken_back" items=${named(calls)} />
    <${Listed} title="Files" state="taken_back" items=${changes.map(({ path, status }) => [path, UNDONE[status]])} />
    <${Listed} title="Cannot be taken back" state="warning" items=${stays.map((text) => [text])} />
  `;
}
