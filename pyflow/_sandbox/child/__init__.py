"""The child's start: patch, preload, confine, and load the flow under the compile policy."""
