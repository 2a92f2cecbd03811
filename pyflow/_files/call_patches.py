"""One call's change as text that can be shared: in a report, or in an export. It blocks."""

import math
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path, PurePath

from pyflow._base.git import attempt
from pyflow._base.secret_files import is_named_like_a_secret
from pyflow._files import patches
from pyflow._files.snapshots import SnapshotStore
from pyflow._files.states import State, content_of, is_stored, mode_of, state_of, status_of
from pyflow._journal.events import Patch
from pyflow._journal.record import Record
from pyflow._journal.redaction import is_marked
from pyflow.errors import FileMissing

_NEXT_FILE = re.compile(r"^(?=diff --git )", re.MULTILINE)
# Outside any repository, git takes paths from the folder that it is in, and converts nothing.
_AS_IT_IS = {"GIT_DIR": os.devnull, "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


def patch_of(
    record: Record,
    store: SnapshotStore,
    redact: Callable[[str], str] | None = None,
    room: float = math.inf,
) -> Patch:
    """A file is left out of the text if it is no UTF-8, is not stored, lies beside the project, or
    does not fit the `room`.

    Files are redacted before they are compared, since a hunk may show only a part of a secret.
    """

    def shared(state: State) -> State:
        if state is None:
            return None
        if not is_stored(state):
            raise FileMissing
        text = store.objects.read(str(content_of(state))).decode()
        if "\0" in text:
            raise UnicodeError
        clean = redact(text) if redact else text
        return (
            state if clean == text else state_of(mode_of(state), store.objects.put(clean.encode()))
        )

    change, shown = store.compose([step.change for step in record.steps]), {}
    for path, (before, after) in change.items():
        is_secret = redact and is_named_like_a_secret(PurePath(path).name)
        if not (is_secret or path.startswith("../")):
            with suppress(FileMissing, UnicodeError):
                if (old := shared(before)) != (new := shared(after)):
                    shown[path] = old, new
    whole, text = patches.patch(store.objects, shown).decode(errors="replace"), ""
    for part in _NEXT_FILE.split(whole):
        text += part if len(text) + len(part) <= room else ""
    is_known = all(len(step.by) == 1 and not step.unknown for step in record.steps)
    return Patch(
        changes={path: status_of(*pair) for path, pair in change.items()},
        text=text,
        is_exact=is_known and len(shown) == len(change) and text == whole and not is_marked(text),
    )


def apply_change(patch: Patch, root: Path, *flags: str) -> bool:
    """Put all of it in the files, or none. `flags` are those of `git apply`."""
    command, text = ("apply", "--whitespace=nowarn", *flags), patch.text.encode()
    return not text or attempt(root, *command, input=text, env=_AS_IT_IS).returncode == 0
