// An agent call while it runs: what its agent says and does, and the owner's Tell, Retry and Skip.

import { get, post } from "../base/api.js";
import { moment } from "../base/format.js";
import { useAction, useDraft, useLoaded } from "../base/hooks.js";
import { html, useLayoutEffect, useRef, useState } from "../base/ui.js";
import { Button, Dialog, Field, Opener, Problem, bound } from "../base/widgets.js";

const EVERY_SECONDS = 0.5;
const RESTARTS = {
  retry: ["Retry", "Its agent is stopped and its change is taken back. Then it starts afresh."],
  skip: ["Skip", "Its agent is stopped and its change is taken back. The flow goes on without it."],
};

export function LiveCall({ call, source, canSteer }) {
  const every = (seen) => (seen.is_live ? EVERY_SECONDS : undefined);
  const { data } = useLoaded(() => get(`${source}/live`), { when: [call.state], every });
  if (!data) return null;
  const steer = (asked) => post(`${source}/steer`, asked);
  return html`
    ${(data.is_live || data.lines.length > 0) && html`<${Stream} lines=${data.lines} />`}
    ${data.is_live && canSteer && html`<${Helm} call=${call} steer=${steer} />`}
    ${data.steered.length > 0 && html`<section class="part acts" aria-label="Steered">
      <header><h3>Steered</h3></header>
      ${data.steered.map(({ act, text, by, at }) => html`<p key=${at}>
        <span class="tag">${act}</span> <span class="muted">by ${by}, ${moment(at)}</span> ${text}
      </p>`)}
    </section>`}
  `;
}

/** It keeps to the latest line, unless the reader has scrolled away from it. */
function Stream({ lines }) {
  const [box, follows] = [useRef(), useRef(true)];
  useLayoutEffect(() => {
    if (follows.current) box.current.scrollTop = box.current.scrollHeight;
  }, [lines.at(-1)?.number]);
  const onScroll = ({ target }) => (follows.current = target.scrollHeight - target.scrollTop - target.clientHeight < 8);
  return html`<section class="part">
    <header><h3>Latest from its agent</h3></header>
    <pre class="stream" role="log" aria-label="Latest from its agent" tabindex="0" ref=${box} onScroll=${onScroll}>
      ${lines.map(({ number, kind, text }) => html`<div key=${number} class="said-${kind}">${text}</div>`)}
    </pre>
  </section>`;
}

function Helm({ call, steer }) {
  const [text, setText, forget] = useDraft(`tell ${call.id}`, "");
  const action = useAction();
  async function tell() {
    await steer({ act: "tell", text });
    setText("");
    forget();
  }
  return html`<section class="stack" aria-label="Steer">
    <${Field} name="Message to its agent"><textarea rows="2" ...${bound(text, setText)} /><//>
    <div class="buttons">
      <${Button} class="primary" action=${action} act=${tell}>Tell<//>
      ${Object.entries(RESTARTS).map(([act, [name]]) => html`<${Opener} dialog=${Restart} given=${{ act, call, steer }}>${name}…<//>`)}
    </div>
    <${Problem} of=${action.problem} />
  </section>`;
}

/** Taking back what may be someone else's is offered only once the run has named it. */
function Restart({ act, call, steer, onClose }) {
  const [name, effect] = RESTARTS[act];
  const [text, setText, forget] = useDraft(`${act} ${call.id}`, "");
  const [[isUnsure, setUnsure], [yes, setYes]] = [useState(false), useState(false)];
  const action = useAction();
  async function confirm() {
    await steer({ act, text, yes }).catch((refusal) => {
      setUnsure(isUnsure || refusal.message.includes("--yes"));
      throw refusal;
    });
    forget();
    onClose();
  }
  return html`<${Dialog} title="${name} ${call.label}" onClose=${onClose}>
    <p class="muted">${effect}</p>
    ${act === "retry" && html`<${Field} name="Note after its prompt (optional)"><textarea rows="3" ...${bound(text, setText)} /><//>`}
    <div class="buttons">
      <${Button} class="danger" action=${action} act=${confirm}>${name}<//>
      <button onClick=${onClose}>Cancel</button>
    </div>
    <${Problem} of=${action.problem} />
    ${isUnsure && html`<label><input type="checkbox" checked=${yes} onChange=${() => setYes(!yes)} /> Take those back too</label>`}
  <//>`;
}
