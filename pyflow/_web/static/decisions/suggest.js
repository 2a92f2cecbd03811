// The dialog in which anyone leaves a suggestion.

import { path, post } from "../base/api.js";
import { useAction, useDraft } from "../base/hooks.js";
import { html, useState } from "../base/ui.js";
import { Button, Dialog, Field, Problem, bound } from "../base/widgets.js";

export function Suggest({ run, label = "", ...rest }) {
  const [isOpen, setOpen] = useState(false);
  return html`
    <button onClick=${() => setOpen(true)} ...${rest}>Suggest a change</button>
    ${isOpen && html`<${SuggestDialog} run=${run} label=${label} onClose=${() => setOpen(false)} />`}
  `;
}

function SuggestDialog({ run: { flow, run_id }, label, onClose }) {
  const [said, setSaid, forget] = useDraft(path("suggestions", flow, label), { flow, label, text: "", reason: "" });
  const [isSent, setSent] = useState(false);
  const action = useAction();
  const field = (name) => bound(said[name], (value) => setSaid({ ...said, [name]: value }));
  const send = () => post("suggestions", { ...said, run: run_id }).then(forget).then(() => setSent(true));
  return html`<${Dialog} title=${isSent ? "Suggestion sent" : `Suggest a change to ${flow}`} onClose=${onClose}>
    ${isSent
      ? html`<p class="muted">The owner will find it under Decisions, and so will you.</p>`
      : html`
          <p class="muted">It goes to the flow's owner. It changes no file and starts nothing.</p>
          <${Field} name="Suggestion"><textarea rows="4" maxlength="10000" ...${field("text")} /><//>
          <${Field} name="Reason (optional)"><textarea rows="2" maxlength="10000" ...${field("reason")} /><//>
          <${Field} name="Call (optional)"><input maxlength="200" ...${field("label")} /><//>
        `}
    <div class="buttons">
      <${Button} class="primary" action=${action} act=${isSent ? onClose : send}>${isSent ? "Done" : "Send"}<//>
      ${!isSent && html`<button onClick=${onClose}>Close</button>`}
    </div>
    <${Problem} of=${action.problem} />
  <//>`;
}
