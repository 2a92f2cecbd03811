"""Tools for a flow's author. They read a flow's text, and never run it."""
