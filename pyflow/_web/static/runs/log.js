// The log of a run's latest attempt. It follows the end until the reader scrolls away from there.

import { get, runPath } from "../base/api.js";
import { count, instant } from "../base/format.js";
import { useLoaded } from "../base/hooks.js";
import { html, useEffect, useMemo, useRef, useState } from "../base/ui.js";
import { Awaited, Empty, More } from "../base/widgets.js";

const AT_ONCE = 1000;

export function Log({ run }) {
  const [first, setFirst] = useState(Math.max(run.log_lines - AT_ONCE, 0));
  async function load(before) {
    const kept = before?.first === first ? before.lines : [];
    const added = await get(runPath(run.run_id, "log"), { start: first + kept.length });
    return { first, lines: [...kept, ...added] };
  }
  const { data, error } = useLoaded(load, { when: [first, run.log_lines] });
  const [element, followsEnd, lastTop] = [useRef(), useRef(true), useRef(0)];
  useEffect(() => void (followsEnd.current && element.current?.scrollTo(0, element.current.scrollHeight)), [data]);
  const lines = useMemo(() => data?.lines.map((line, index) => lineView(line, data.first + index)), [data]);
  if (!data) return html`<${Awaited} what="the log" error=${error} />`;
  if (!lines.length) return html`<div class="card"><${Empty} title="Nothing is logged">A flow writes here with <code>log()</code>.<//></div>`;

  function onScroll({ target: { scrollTop, scrollHeight, clientHeight } }) {
    if (scrollTop + clientHeight >= scrollHeight - 4) followsEnd.current = true;
    else if (scrollTop < lastTop.current) followsEnd.current = false;
    lastTop.current = scrollTop;
  }
  function showEarlier() {
    followsEnd.current = false;
    setFirst(Math.max(first - AT_ONCE, 0));
  }
  return html`<div class="card padded">
    ${first > 0 && html`<${More}>
      ${count(first, "earlier line")} left out. <button class="small" onClick=${showEarlier}>Show earlier</button>
    <//>`}
    <pre class="log" role="log" aria-label="Log" tabindex="0" ref=${element} onScroll=${onScroll}>${lines}</pre>
  </div>`;
}

const lineView = ({ at, level, text }, key) => html`<div key=${key} class=${level === "info" ? "" : "warn"}>
  <time>${instant(at)}</time><span>${text.text}${text.truncated && " … (truncated)"}</span>
</div>`;
