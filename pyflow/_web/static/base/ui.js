// Preact, with htm for its templates. A string becomes a text node: nothing is parsed as HTML.

import htm from "../lib/htm.js";
import { h } from "../lib/preact.js";

export { createContext, h, options, render } from "../lib/preact.js";
export { useContext, useEffect, useId, useLayoutEffect, useMemo, useRef, useState } from "../lib/hooks.js";

export const html = htm.bind(h);
