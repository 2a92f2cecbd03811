"""A type of vendor whose answer is a pure function of its prompt and of what it reads.

Unlike a fake it is named in a config, so the cache takes its answers. A prompt is a list of orders:

    read PATH; ls FOLDER; find FOLDER; grep FOLDER WORD; rg FOLDER WORD; run COMMAND; web URL
    edit PATH; say TEXT; roll; where; fail

One that begins with `$ ` is a command line, which it really runs.
"""

import json
import os
import re
import secrets
import subprocess
from hashlib import sha256
from pathlib import Path

from pyflow import AgentError
from pyflow.vendors import Capabilities, Spend, ToolCall, Used, VendorSettings
from pyflow.vendors._shell import examine

calls = []
"""The prompt of each turn that was taken."""
meanwhile = []
"""What someone else does during the next turns, one function to a turn."""


class Settings(VendorSettings):
    tools: bool = True
    reports_reads: bool = True
    env: dict[str, str] | None = None

    def build(self, site):
        return Reader(self)


def install(folder):
    """Make `folder` a place that offers the type `reader`, once it is on `sys.path`."""
    (info := folder / "reader-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: reader\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[pyflow.vendors]\nreader = {__name__}:Settings\n")
    return folder


class Reader:
    def __init__(self, settings):
        self.capabilities = Capabilities(
            tools=settings.tools,
            structured=True,
            reports_reads=settings.reports_reads,
            enforces=frozenset(("allow", "web", "mcp")),
        )

    async def turn(self, request, emit):
        calls.append(request.prompt)
        text = answer(request.prompt, request.root, emit)
        if meanwhile:
            meanwhile.pop(0)()
        emit(Spend(input=10, output=5, cost_usd=0.25))
        return text

    async def release(self, session):
        pass

    async def aclose(self):
        pass


def answer(prompt, root, emit=lambda event: None):
    if prompt.startswith("$ "):
        return _run(prompt[2:], root, emit)
    seen = [_text(root / "AGENTS.md")]
    for order in prompt.split("; "):
        verb, _, rest = order.partition(" ")
        name, _, word = rest.partition(" ")
        path = root / name
        match verb:
            case "read":
                emit(Used("read", path))
                seen.append(_text(path))
            case "ls" | "find":
                emit(Used("list", path, "*" if verb == "ls" else "**"))
                names = {each.name for each in path.glob("*")} - {".git", ".pyflow"}
                seen.append(_every_file(path) if verb == "find" else sorted(names))
            case "grep" | "rg":
                emit(Used("search", path, word, skips_ignored=verb == "rg"))
                names = _every_file(path) if verb == "grep" else _not_ignored(root, path)
                texts = {name: _text(path / name) for name in names}
                seen.append({n: text for n, text in texts.items() if word in (text or "")})
            case "run":
                emit(Used("command", detail=rest))
                names = [
                    name for name in _not_ignored(root, root) if not (root / name).is_symlink()
                ]
                seen.append({name: _text(root / name) for name in names if (root / name).exists()})
            case "web":
                emit(Used("web", detail=rest))
            case "edit":
                emit(Used("edit", path))
                path.write_text("edited")
            case "say":
                return rest
            case "roll":
                return secrets.token_hex(8)
            case "where":
                return f"It is in {root}/a.py"
            case "fail":
                raise AgentError("it broke", kind="auth")
    return sha256(json.dumps([prompt, seen]).encode()).hexdigest()[:16]


def _run(line, root, emit):
    env = os.environ | {"PATH": f"{os.environ['PATH']}:{os.defpath}"}
    pipes = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
    done = subprocess.run(["bash", "-c", line], cwd=root, env=env, **pipes)
    assert "command not found" not in done.stderr
    for used in examine(line, root).used:
        emit(used)
    emit(ToolCall("execute", line, output=done.stdout))
    # Neither the order of a folder's names nor the times that `ls -l` prints are inputs.
    lines = re.sub(r"(?m)^(d\S+|total) .*\d|\w{3} +\d+ +[\d:]{4,5}", "", done.stdout).splitlines()
    return json.dumps(sorted(" ".join(each.split()) for each in lines))


def _text(file):
    return file.read_text() if file.is_file() else None


def _every_file(top):
    found = []
    for above, folders, names in os.walk(top):
        folders[:] = {*folders} - {".git", ".pyflow"}
        found += [str(Path(above, name).relative_to(top)) for name in names]
    return sorted(found)


def _not_ignored(root, top):
    argv = ["git", "ls-files", "-zco", "--exclude-standard"]
    listed = subprocess.run(argv, cwd=root, capture_output=True, text=True, check=True).stdout
    paths = (root / name for name in listed.split("\0") if name)
    return sorted(str(path.relative_to(top)) for path in paths if top in path.parents)
