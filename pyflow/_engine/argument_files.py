"""Arguments that come from files, as in `--arg brief=@brief.md`. A resume reads them again."""

import json
from contextlib import suppress
from hashlib import sha256

from pyflow._base.protocol import Json
from pyflow._base.text import decode, read_input
from pyflow._engine.config import ResolvedConfig, arguments, shown_path
from pyflow._engine.options import RunOptions
from pyflow._files import changed
from pyflow._files.snapshots import SnapshotStore
from pyflow._files.states import content_of
from pyflow._journal.events import PROJECT
from pyflow._journal.fold import Run
from pyflow.errors import FileError, UsageError

_FILES, _OVERRIDES = "arg_files", "arg_overrides"
_ALL = ""


def take_in(options: RunOptions, config: ResolvedConfig, run: Run) -> set[str]:
    """Bring `config.args` up to date, and note their files. Gives the names of those in text."""
    files, overrides = config.flags.pop(_FILES, {}), config.flags.pop(_OVERRIDES, [])
    if options.args is not None:
        files, overrides = {}, []
    in_text, overrides = set(options.typed_args), sorted({*overrides, *options.typed_args})
    files = {name: files[name] for name in sorted(files.keys() - in_text)}
    for name, (path, digest) in files.items():
        if (text := _text_of(path, config, run)) is None or _digest(text) == digest:
            continue
        files[name] = [path, _digest(text)]
        if name == _ALL:
            kept = {each: config.args[each] for each in overrides}
            config.args = _arguments_in(text, path) | kept
        else:
            config.args[name] = text
            in_text.add(name)
    for name, file in options.arg_files.items():
        # Such a name as /dev/stdin means another file in each process.
        if file.is_file() and not file.is_relative_to("/dev"):
            path = shown_path(file, config.project)
            files[name] = [path, _digest(_text_of(path, config, run) or "")]
    if files:
        config.flags |= {_FILES: files, _OVERRIDES: overrides}
    return in_text


def warnings(config: ResolvedConfig) -> list[str]:
    paths = (path for path, _ in config.flags.get(_FILES, {}).values())
    gone = (path for path in paths if not (config.project / path).is_file())
    return [f"{path} is gone, so the run keeps the text that it had" for path in gone]


def _text_of(path: str, config: ResolvedConfig, run: Run) -> str | None:
    """The file's text without the run's own changes: an agent's edit is no new argument."""
    steps = changed.standing(run).get(PROJECT, []) if run.attempts else []
    if own := [{path: step.change[path]} for step in steps if path in step.held]:
        with SnapshotStore.of(config.project, config.file) as store, suppress(FileError):
            _, state = store.tree(config.project).plan(own, reverse=True).steps.get(path, ("", ""))
            if content := content_of(state):
                return decode(store.objects.read(content), path)
    file = config.project / path
    return read_input(file) if file.is_file() else None


def _arguments_in(text: str, path: str) -> dict[str, Json]:
    try:
        args = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}, with this run's arguments, is not valid JSON: {error}") from None
    if not isinstance(args, dict):
        raise UsageError(f"{path}, with this run's arguments, has to hold an object")
    return arguments(RunOptions(args=args), None)


def _digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:16]
