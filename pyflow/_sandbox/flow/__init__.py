"""The flow's side: primitives, the deterministic loop, the clock and causality."""
