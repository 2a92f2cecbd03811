// The dialog in which anyone leaves a suggestion.

import { post } from "./api.js";
import { useAction } from "./hooks.js";
import { html, useState } from "./ui.js";
import { Button, Dialog, Field, Problem, bound } from "./widgets.js";

export function Suggest({ flow, label = "", ...rest }) {
  const [isOpen, setOpen] = useState(false);
  return html`
    <button onClick=${() => setOpen(true)} ...${rest}>Suggest a change</button>
    ${isOpen && html`<${SuggestDialog} flow=${flow} label=${label} onClose=${() => setOpen(false)} />`}
  `;
}

function SuggestDialog({ flow, label, onClose }) {
  const [said, setSaid] = useState({ flow, label, text: "", reason: "" });
  const [isSent, setSent] = useState(false);
  const action = useAction();
  const field = (name) => bound(said[name], (value) => setSaid({ ...said, [name]: value }));
  const send = () => post("suggestions", said).then(() => setSent(true));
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
      ${!isSent && html`<button onClick=${onClose}>Cancel</button>`}
    </div>
    <${Problem} of=${action.problem} />
  <//>`;
}
