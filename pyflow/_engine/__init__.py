"""One run, on the host: the child, delivery, admission and effects."""
