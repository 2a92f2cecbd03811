"""Asking a run's questions one at a time: in place while it goes on, or for `pyflow review`."""

import json
import os
import select
import shlex
import shutil
import subprocess
import sys
import tempfile
import termios
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import anyio

from pyflow._api.people import answers
from pyflow._api.people.answers import Decision, problem_with
from pyflow._api.reports import Pending, RunView
from pyflow._base.protocol import Json
from pyflow._base.text import headline, read_input
from pyflow._cli import diffs, stale, styles
from pyflow._cli.screen import Screen
from pyflow.errors import UsageError

_CHOICES = "[y]es, [a]djust, [n]o or [p]ause? "
_VERDICTS = "[a]ccept, [r]evise, [d]rop, [s]ee it again or [l]ater? "


class Questions:
    """Puts a run's questions to the person at its terminal. Ctrl-D leaves one for later."""

    def __init__(
        self, screen: Screen, run: Callable[[], RunView | None], later: Collection[str] = ()
    ) -> None:
        self._screen, self._view, self._later = screen, run, later
        self._turn = anyio.Lock()
        self._open: set[anyio.CancelScope] = set()

    async def __call__(self, pending: Pending) -> Decision | None:
        if pending.id in self._later:
            return None
        with self._withdrawable():
            async with self._turn:
                with self._screen.held():
                    decision = await self.put(pending)
            if decision is not None:
                answers.note(Path(self._run.run_dir), pending, decision, via="terminal")
            return decision
        return None

    async def about_stale(self, report: RunView) -> str | None:
        """The flag with which they answer a paused run's first question, unless they leave it."""
        question = report.questions[0]
        meanings = stale.answers_to(question)
        flags = dict(zip("12", meanings, strict=False))
        with self._withdrawable(), self._screen.held():
            _forget_typing()
            for line in [[], *stale.in_lines(question)]:
                self._screen.put(*line)
            for key, flag in flags.items():
                self._screen.put((f"  {key}", "bold"), f"  {meanings[flag]} ", (flag, "dim"))
            prompt = f"{', '.join(flags)} or [l]ater? "
            while (key := await self._read(prompt)) not in ("l", "later"):
                if key in flags:
                    return flags[key]
        return None

    @contextmanager
    def _withdrawable(self) -> Iterator[None]:
        with anyio.CancelScope() as scope, suppress(EOFError):
            self._open.add(scope)
            try:
                yield
            finally:
                self._open.remove(scope)

    def withdraw(self) -> None:
        """Leave every open question for later."""
        for scope in self._open:
            scope.cancel()

    @property
    def _run(self) -> RunView:
        run = self._view()
        assert run is not None
        return run

    async def put(self, pending: Pending) -> Decision | None:
        """Their decision, or nothing if they leave it for later. Ctrl-D raises `EOFError`."""
        _forget_typing()
        self._screen.put()
        if pending.path is None:
            return await self._ask(pending)
        if pending.is_review:
            return await self._review(pending, Path(pending.path))
        return await self._checkpoint(pending.question, Path(pending.path))

    async def _review(self, pending: Pending, patch: Path) -> Decision | None:
        heading: styles.Line = [(f"── {pending.label} ──", "cyan")]
        shown = [heading, [pending.note], [], *diffs.patch_lines(patch.read_bytes())]
        await self._page(shown)
        self._screen.put(("? ", "cyan"), (headline(pending.question.split("\n")[0], 100), "bold"))
        while True:
            match (await self._read(_VERDICTS)).lower():
                case "a" | "accept":
                    return {"value": "accept"}
                case "r" | "revise":
                    if comment := await self._read("What should change? "):
                        return {"value": "revise", "comment": comment + _rest_of_a_paste()}
                case "d" | "drop":
                    return {"value": "drop"}
                case "s" | "see":
                    await self._page(shown)
                case "l" | "later":
                    return None

    async def _page(self, lines: list[styles.Line]) -> None:
        """Show them through the person's pager, or as they are if that does not work."""
        colour = styles.has_colour(sys.stderr)
        text = "".join(styles.render(line, colour=colour) + "\n" for line in lines)
        self._screen.flush()
        with tempfile.TemporaryFile() as file, suppress(OSError, ValueError):
            file.write(text.encode(errors="replace"))
            file.seek(0)
            pager = os.environ.get("PAGER", "less" if shutil.which("less") else "").strip()
            if pager and await _hand_over(["sh", "-c", pager], stdin=file) == 0:
                return _forget_typing()
        for line in lines:
            self._screen.put(*line)
        return None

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

    async def _checkpoint(self, question: str, path: Path) -> Decision | None:
        shown = read_input(path)
        self._screen.put((f"── {path.name} ──", "cyan"))
        self._screen.put(shown.rstrip("\n"))
        self._screen.put((f"── {path} ──", "dim"))
        self._screen.put(("? ", "cyan"), (question, "bold"))
        while True:
            match (await self._read(_CHOICES)).lower():
                case "y" | "yes" if read_input(path) != shown:
                    self._screen.put((f"  {path.name} has changed. It now reads:", "yellow"))
                    return await self._checkpoint(question, path)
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


async def go_through(run: RunView) -> set[str]:
    """Ask each question that has no answer yet. Gives the ids of those that are left for later."""
    screen, run_dir = Screen(), Path(run.run_dir)
    questions, later = Questions(screen, lambda: run), {each.id for each in run.pending}
    try:
        with suppress(EOFError):
            for pending in run.pending:
                if not answers.is_open(run_dir, pending.id):
                    later.remove(pending.id)
                elif decision := await questions.put(pending):
                    later.remove(pending.id)
                    if answers.is_open(run_dir, pending.id):
                        answers.answer(run_dir, pending.id, decision, via="terminal")
                    else:
                        screen.put(("  It was answered elsewhere, and that stands.", "yellow"))
    finally:
        screen.flush()
    return later


def _rest_of_a_paste() -> str:
    """The lines that came with the one that was just read."""
    rest, keys = b"\n", sys.stdin.fileno()
    while select.select([keys], [], [], 0.05)[0] and (more := os.read(keys, 1 << 16)):
        rest += more
    return rest.decode(sys.stdin.encoding, "replace").rstrip()


def _forget_typing() -> None:
    """What was typed before a question was on the screen is no answer to it."""
    with suppress(termios.error):
        termios.tcflush(sys.stdin, termios.TCIFLUSH)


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
        code = await _hand_over([*argv, str(path)])
    except (OSError, ValueError) as error:
        return f"Cannot start the editor {editor}: {error}"
    try:
        read_input(path)
    except UsageError as error:
        return str(error)
    return f"The editor exited with {code}, so nothing is approved yet" if code else None


async def _hand_over(argv: list[str], stdin: IO[bytes] | None = None) -> int:
    """Give the terminal to an editor or a pager, until it exits."""
    # As git has it: colours, and no paging of a short text.
    env = {**os.environ, "LESS": f"-R {os.environ.get('LESS', '-FX')}"}
    # Its screen goes to stderr, since stdout may be a pipe that is waiting for the report.
    process = subprocess.Popen(argv, stdin=stdin, stdout=sys.stderr, env=env)
    try:
        return await anyio.to_thread.run_sync(process.wait, abandon_on_cancel=True)
    finally:
        process.terminate()  # Gently, so that it can save what was typed and mend the terminal.
