"""Asking a run's questions in place, one at a time, while its other calls go on."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import termios
from contextlib import suppress
from pathlib import Path
from typing import Any

import anyio

from pyflow._api import answers
from pyflow._api.answers import Decision, problem_with
from pyflow._api.reports import Pending, RunView
from pyflow._base.protocol import Json
from pyflow._base.text import headline, read_input
from pyflow._cli.progress import Progress
from pyflow._cli.screen import Screen
from pyflow.errors import UsageError

_CHOICES = "[y]es, [a]djust, [n]o or [p]ause? "


class Questions:
    """Puts a run's questions to the person at its terminal. Ctrl-D leaves one for later."""

    def __init__(self, screen: Screen, progress: Progress) -> None:
        self._screen, self._progress = screen, progress
        self._turn = anyio.Lock()
        self._open: set[anyio.CancelScope] = set()

    async def __call__(self, pending: Pending) -> Decision | None:
        with anyio.CancelScope() as scope, suppress(EOFError):
            self._open.add(scope)
            try:
                async with self._turn:
                    with self._screen.held():
                        decision = await self._put_to_them(pending)
                if decision is not None:
                    answers.note(Path(self._run.run_dir), pending, decision, via="terminal")
                return decision
            finally:
                self._open.remove(scope)
        return None

    def withdraw(self) -> None:
        """Leave every open question for later."""
        for scope in self._open:
            scope.cancel()

    @property
    def _run(self) -> RunView:
        assert self._progress.run is not None
        return self._progress.run

    async def _put_to_them(self, pending: Pending) -> Decision | None:
        # What was typed before the question was on the screen is no answer to it.
        with suppress(termios.error):
            termios.tcflush(sys.stdin, termios.TCIFLUSH)
        self._screen.put()
        if pending.schema is None and pending.path is not None:
            return await self._review(pending.question, Path(pending.path))
        return await self._ask(pending)

    async def _ask(self, pending: Pending) -> Decision:
        default = self._run.call(pending.id).request.get("default")
        hints = [expected(pending.schema or {}), default and f"Enter for {_as_typed(default[0])}"]
        hint = "; ".join(filter(None, [*hints, "Ctrl-D to answer later"]))
        self._screen.put(("? ", "cyan"), (pending.question, "bold"))
        while True:
            self._screen.put((f"  {hint}", "dim"))
            if text := await self._read("> "):
                decision = answers.decision_from_text(pending, text)
                if (problem := problem_with(decision, pending.schema)) is None:
                    return decision
                self._screen.put((f"  That answer is not valid: {problem}", "red"))
            elif default:
                return {"value": default[0]}

    async def _review(self, question: str, path: Path) -> Decision | None:
        self._screen.put((f"── {path.name} ──", "cyan"))
        self._screen.put(read_input(path).rstrip("\n"))
        self._screen.put((f"── {path} ──", "dim"))
        self._screen.put(("? ", "cyan"), (question, "bold"))
        while True:
            match (await self._read(_CHOICES)).lower():
                case "y" | "yes":
                    return {"value": True}
                case "a" | "adjust":
                    if (problem := await _edit(path)) is None:
                        return {"value": True}  # Of the file as it is now.
                    self._screen.put((f"  {problem}", "red"))
                case "n" | "no":
                    return {"rejected": await self._read("Why not? ")}
                case "p" | "pause":
                    return None

    async def _read(self, prompt: str) -> str:
        self._screen.put((prompt, "cyan"), end="")
        typed = b""
        try:
            while not typed.endswith(b"\n"):
                await anyio.wait_readable(sys.stdin.fileno())
                if not (more := os.read(sys.stdin.fileno(), 1 << 16)):
                    raise EOFError
                typed += more
        except OSError:  # The terminal has gone.
            raise EOFError from None
        finally:
            if not typed.endswith(b"\n"):
                self._screen.put(("(not answered here)", "dim"))
        return typed.decode(sys.stdin.encoding, "replace").strip()


def expected(schema: dict[str, Any]) -> str:
    """What kind of answer fits `schema`, in a few words. Nothing for free text."""
    if "enum" in schema:
        return "one of: " + ", ".join(map(_as_typed, schema["enum"]))
    words = {
        "string": "",
        "boolean": "yes or no",
        "integer": "a whole number",
        "number": "a number",
    }
    if (kind := str(schema.get("type"))) in words:
        return words[kind]
    if fields := schema.get("properties"):
        return f"a JSON object with {', '.join(fields)}"
    return f"JSON that fits {headline(json.dumps(schema), 200)}"


def _as_typed(value: Json) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return value if value and isinstance(value, str) else json.dumps(value, ensure_ascii=False)


async def _edit(path: Path) -> str | None:
    """Open the person's editor on `path`. Gives what went wrong, if anything did."""
    named = os.environ.get("VISUAL", "").strip() or os.environ.get("EDITOR", "").strip()
    editor = named or next(filter(shutil.which, ("nano", "vi")), None)
    if editor is None:
        return f"$EDITOR is not set. Edit {path} in another window, then answer y"
    try:
        argv = [editor] if shutil.which(editor) else shlex.split(editor)
        # Its screen goes to stderr, since stdout may be a pipe that is waiting for the report.
        process = subprocess.Popen([*argv, str(path)], stdout=sys.stderr)
    except (OSError, ValueError) as error:
        return f"Cannot start the editor {editor}: {error}"
    try:
        code = await anyio.to_thread.run_sync(process.wait, abandon_on_cancel=True)
    finally:
        process.terminate()  # Gently, so that it can save what was typed and mend the terminal.
    try:
        read_input(path)
    except UsageError as error:
        return str(error)
    return f"The editor exited with {code}, so nothing is approved yet" if code else None
