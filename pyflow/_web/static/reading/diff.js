// A patch, file by file. jsdiff reads it, and finds the words that changed within a line.

import { count, number } from "../base/format.js";
import { html, useMemo } from "../base/ui.js";
import { Fold, useFirst } from "../base/widgets.js";
import "../lib/diff.js";

const { parsePatch, diffWordsWithSpace } = globalThis.Diff;

const FILES_AT_ONCE = 200;
const LINES_OPEN_AT_FIRST = 2000;
const LINES_A_BLOCK = 100; // The browser lays out only the blocks that are in view.
const LONGEST_COMPARED = 400;
// These would hide a part of a line, or put it in another order. Python takes a lone CR for a line's end.
const UNSEEN = /[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]/g;
const MODES = { 120000: "symbolic link", 100755: "executable", 160000: "submodule" };
const KINDS = { "+": "added", "-": "removed", "\\": "note" };

const codePoint = (char) => `⟨U+${char.charCodeAt().toString(16).toUpperCase().padStart(4, "0")}⟩`;

/** Its files, or nothing if it cannot be read. Only for what git wrote: any other text in it is dropped. */
export function patchIn(text) {
  try {
    return text ? parsePatch(text).map(described) : null;
  } catch {
    return null;
  }
}

function described(file) {
  const [before, after] = [file.oldFileName, file.newFileName].map((name) => name?.replace(/^[ab]\//, ""));
  const lines = file.hunks.flatMap((hunk) => hunk.lines);
  const total = (sign) => lines.filter((line) => line[0] === sign).length;
  const isDeleted = file.isDelete || after === "/dev/null";
  const notes = [
    (file.isCreate || before === "/dev/null") && "added",
    isDeleted && "deleted",
    !file.oldMode && MODES[file.newMode],
    file.isRename && `was ${before}`,
    file.oldMode && file.newMode && `mode ${file.oldMode} → ${file.newMode}`,
  ];
  const path = isDeleted ? before : after;
  return { path, notes: notes.filter(Boolean), hunks: file.hunks, size: lines.length, added: total("+"), removed: total("-") };
}

export function Diff({ files }) {
  const [shown, more] = useFirst(files, FILES_AT_ONCE);
  const sum = (name) => files.reduce((total, file) => total + file[name], 0);
  let lines = 0;
  const fold = (file, index) => html`<${Fold}
    key="${file.path} ${index}" class="file" startsOpen=${(lines += file.size) <= LINES_OPEN_AT_FIRST || index === 0}
    summary=${html`
      <span class="path">${file.path}</span>
      ${file.notes.map((note) => html`<span class="tag">${note}</span>`)}
      ${file.size > 0 && html`<${Stat} ...${file} />`}
    `}
  ><${Hunks} hunks=${file.hunks} /><//>`;
  return html`<div class="diff">
    ${files.length > 1 && html`<p class="facts">
      <span>${count(files.length, "file")}</span><${Stat} added=${sum("added")} removed=${sum("removed")} />
    </p>`}
    ${shown.map(fold)}${more}
  </div>`;
}

const Stat = ({ added, removed }) =>
  html`<span class="stat"><span class="good">+${number(added)}</span> <span class="bad">−${number(removed)}</span></span>`;

export function Hunks({ hunks }) {
  return useMemo(() => {
    const lines = hunks.flatMap(linesOf).map(lineView);
    if (!lines.length) return html`<p class="muted no-lines">No lines to show: it is binary, empty or very long, or its text is the same.</p>`;
    const blocks = Object.values(Object.groupBy(lines, (_, index) => Math.floor(index / LINES_A_BLOCK)));
    return blocks.map((block) => html`<div class="lines" style=${{ "--lines": block.length }}>${block}</div>`);
  }, [hunks]);
}

function linesOf({ oldStart, oldLines, newStart, newLines, lines }) {
  let [before, after] = [oldStart, newStart];
  const numbered = lines.map((line) => {
    const kind = KINDS[line[0]] ?? "same";
    return {
      kind,
      text: line.slice(1).replace(/\r$/, "").replace(UNSEEN, codePoint),
      before: (kind === "same" || kind === "removed") && before++,
      after: (kind === "same" || kind === "added") && after++,
    };
  });
  for (const [removed, added] of replacements(numbered)) markWords(removed, added);
  const range = (start, length) => `${length ? start : start - 1},${length}`;
  return [{ kind: "note", text: `@@ -${range(oldStart, oldLines)} +${range(newStart, newLines)} @@` }, ...numbered];
}

/** Each removed line with the line that took its place, where as many came as went. */
function replacements(lines) {
  const signs = lines.map(({ kind }) => ({ removed: "-", added: "+" })[kind] ?? " ").join("");
  return [...signs.matchAll(/(-+)(\+*)/g)]
    .filter(([, went, came]) => went.length === came.length)
    .flatMap(({ index, 1: went }) => [...went].map((_, n) => [lines[index + n], lines[index + went.length + n]]));
}

function markWords(removed, added) {
  if (removed.text.length + added.text.length > LONGEST_COMPARED) return;
  const pieces = diffWordsWithSpace(removed.text, added.text, { maxEditLength: 12 });
  if (!pieces) return; // They have too little in common for the marks to help.
  const marked = (own, other) =>
    pieces.filter((piece) => !piece[other]).map((piece) => (piece[own] ? html`<mark>${piece.value}</mark>` : piece.value));
  [removed.text, added.text] = [marked("removed", "added"), marked("added", "removed")];
}

const lineView = ({ kind, text, before, after }) =>
  html`<div class="line ${kind}" data-before=${before || null} data-after=${after || null}><span>${text}</span></div>`;
