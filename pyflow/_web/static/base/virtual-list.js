// A long list in which only the rows near the view exist, so that thousands cost nothing.
//
// It is one Tab stop: the row at the cursor, which the arrow keys move.

import { html, useEffect, useLayoutEffect, useMemo, useRef, useState } from "./ui.js";

const SPARE_PIXELS = 600;

/** `rows` are `{key, height}`. `draw(row, props)` gives a row's element, with those props on it. */
export function VirtualList({ rows, draw, selected, resetOn, children }) {
  const scroller = useRef();
  const [scrolled, setScrolled] = useState(0);
  const [cursor, setCursor] = useState({ key: selected });
  const { placed, height } = useMemo(() => layOut(rows), [rows]);
  const indexOf = (key) => placed.findIndex((row) => row.key === key);
  const current = placed[indexOf(cursor.key)] ?? placed[0];

  // The selected row comes into view, and takes the focus back when it is deselected.
  const wasSelected = useRef();
  const isListed = indexOf(selected) >= 0;
  useEffect(() => {
    if (isListed) setCursor({ key: selected, reveal: true });
    else if (!selected && wasSelected.current) setCursor({ key: wasSelected.current, reveal: true, focus: true });
    wasSelected.current = selected;
  }, [selected, isListed]);
  useEffect(() => void scroller.current.scrollTo({ top: 0 }), resetOn);
  // At once, since the next key may be Enter.
  useLayoutEffect(() => {
    if (cursor.focus) scroller.current.querySelector("[tabindex='0']")?.focus({ preventScroll: true });
  }, [cursor]);
  useEffect(() => {
    if (!cursor.reveal || !current) return;
    const { scrollTop, clientHeight } = scroller.current;
    scroller.current.scrollTop = Math.min(Math.max(scrollTop, current.top + current.height - clientHeight), current.top);
    if (cursor.focus) scroller.current.querySelector(":focus")?.scrollIntoView({ block: "nearest" });
  }, [cursor]);

  function onKeyDown(event) {
    const page = Math.floor(scroller.current.clientHeight / current.height);
    const step = { ArrowDown: 1, ArrowUp: -1, PageDown: page, PageUp: -page, End: Infinity, Home: -Infinity }[event.key];
    if (!step) return;
    event.preventDefault();
    const { key } = placed[Math.min(Math.max(indexOf(current.key) + step, 0), placed.length - 1)];
    setCursor({ key, reveal: true, focus: true });
  }

  const isNear = ({ top }) => top > scrolled - SPARE_PIXELS && top < scrolled + innerHeight + SPARE_PIXELS;
  const propsOf = (row) => ({
    tabindex: row === current ? 0 : -1,
    style: { top: `${row.top}px`, height: `${row.height}px` },
    onKeyDown,
    onPointerDown: () => setCursor({ key: row.key }),
  });
  return html`<div class="scroller" ref=${scroller} onScroll=${({ target }) => setScrolled(target.scrollTop)}>
    <div class="sheet" style=${{ height: `${height}px` }}>
      ${children}
      ${placed.filter((row) => row === current || isNear(row)).map((row) => draw(row, propsOf(row)))}
    </div>
  </div>`;
}

function layOut(rows) {
  let height = 0;
  const placed = rows.map((row) => ({ ...row, top: (height += row.height) - row.height }));
  return { placed, height };
}
