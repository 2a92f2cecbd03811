"""The document types that ship, as text by name.

They are read at import, because a flow's process can open no file once it is confined.
"""

import os


def _read(path: str) -> str:
    with open(path, encoding="utf-8") as file:
        return file.read()


SHIPPED = {
    name.removesuffix(".md"): _read(os.path.join(__path__[0], name))
    for name in sorted(os.listdir(__path__[0]))
    if name.endswith(".md")
}
