"""Agents that are pure functions of their prompt and of what they read, on real files."""

from hashlib import sha256

from pyflow.vendors import Used
from tests.support.vendors import Scripted


def act(prompt, read, write):
    """Carry out such a prompt as `add a.txt one; look b.txt`, and give the answer."""
    seen = []
    for order in prompt.split("; "):
        verb, path, *words = order.split()
        text, word = read(path), " ".join(words)
        seen.append(text)
        match verb:
            case "add":
                write(path, f"{text or ''}{word}\n")
            case "set":
                write(path, f"{word}\n")
            case "sum":
                write(path, f"{word} {_digest(seen)}\n")
            case "remove":
                write(path, None)
    return _digest([prompt, seen])


def _digest(value):
    return sha256(repr(value).encode()).hexdigest()[:8]


def file_agent(*, after=lambda request: None, sees=lambda text: text, **capabilities):
    """`simulated=False` has snapshots taken, and `reports_reads=False` makes its calls opaque.

    `sees` gives the part of a file that it takes in. It leaves what comes before that alone.
    """
    capabilities = {"reports_reads": True, "virtual_time": False} | capabilities

    def reply(request, emit):
        def tell(how, path):
            if capabilities["reports_reads"]:
                emit(Used(how, request.root / path))
            return request.root / path

        def read(path):
            file = tell("read", path)
            return sees(file.read_text()) if file.exists() else None

        def write(path, text):
            file = tell("edit", path)
            file.parent.mkdir(exist_ok=True)
            whole = file.read_text() if file.exists() else ""
            above = whole.removesuffix(sees(whole))
            file.unlink(missing_ok=True) if text is None else file.write_text(above + text)

        answer = act(request.prompt, read, write)
        return after(request) or answer

    return Scripted(reply, **capabilities)
