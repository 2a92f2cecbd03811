// A worktree's diff, the flow's note on it, and the three verdicts.

import { useDraft } from "../base/hooks.js";
import { html, useMemo } from "../base/ui.js";
import { Button, Cut, bound } from "../base/widgets.js";
import { Diff, patchIn } from "../reading/diff.js";

export function Work({ question: { note, patch } }) {
  const read = useMemo(() => !patch.truncated && patchIn(patch.text), [patch]);
  const asText = patch.text ? html`<pre tabindex="0">${patch.text}</pre>` : html`<p class="muted">Nothing has changed.</p>`;
  return html`
    ${note.text && html`<pre class="whole" tabindex="0" aria-label="Note">${note.text}</pre>`}
    <${Cut} part=${note} />
    ${read ? html`<${Diff} files=${read} />` : asText}
    <${Cut} part=${patch} />
  `;
}

export function Verdict({ question: { patch }, draftName, action, send }) {
  const [comment, setComment, forget] = useDraft(draftName, "");
  const give = (value) => send({ value, comment }).then(forget);
  async function revise() {
    if (!comment.trim()) throw new Error("say in the comment what should change");
    return give("revise");
  }
  return html`
    ${patch.truncated && html`<p class="muted">It is too long to accept here. Use <code>pyflow review</code>.</p>`}
    <textarea rows="2" placeholder="To revise: what should change?" aria-label="Comment" ...${bound(comment, setComment)} />
    <div class="buttons">
      ${!patch.truncated && html`<${Button} class="primary" action=${action} act=${() => give("accept")}>Accept<//>`}
      <${Button} action=${action} act=${revise}>Revise<//>
      <${Button} class="danger" action=${action} act=${() => give("drop")}>Drop<//>
    </div>
  `;
}
