"""What one live call read: the vendor's reports go in, and the call's `Inputs` come out.

    reads.begin(disk, files)        before the work
    reads.hear(used)                for each report
    reads.finish(written)           after it

Everything here blocks, `hear` only for as long as it takes to look at one file or revision.
"""

import os
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec.structs import replace

from pyflow._base.git import top_around
from pyflow._files.paths import as_spelled, links_to, real
from pyflow._files.snapshots import Tree
from pyflow._files.states import LINK, State, mode_of
from pyflow._journal.events import Found, Inputs, Search, SearchKind
from pyflow._reuse import history, unseen
from pyflow._reuse.fingerprints import View
from pyflow._reuse.searches import Unsure, covers, is_outside, name_of, named_by, place_of
from pyflow.errors import FlowError
from pyflow.vendors import Used

INSTRUCTIONS = Search("", "{AGENTS,CLAUDE,GEMINI,QWEN}.md", "", kind="upward")
"""What an agent is taken to load unasked, unless its vendor says."""
_IGNORE_FILES = Search("", ".{git,rg,}ignore", "", kind="upward")
_MOST_INPUTS = 2000
_BEYOND_THE_FILES = {
    "history": "git's settings, its reflog or the date",
    "web": "the web",
    "mcp": "an MCP server",
}
_REVISIONS = {
    "HEAD": {"HEAD", history.DEPTH, history.MAILMAP},
    "--index": {history.INDEX, history.SUBMODULES},
    "--branch": {history.BRANCH},
    "--all": {history.REFS},
}


class Reads:
    """Make it before the call's snapshot is taken.

    `opaque`     why the call may use files that it does not report
    `declared`   globs that the author says it depends on, in place of what it is seen to use
    `skill`      a folder that is an input as a whole, so reads there need no noting
    `searches`   those that it makes without reporting them
    """

    _disk: Tree

    def __init__(
        self,
        *,
        opaque: str | None = None,
        declared: Sequence[str] | None = None,
        skill: Path | None = None,
        searches: Sequence[Search] = (),
        inherits: str | None = None,
        history: str | None = None,
    ) -> None:
        self.began = time.time_ns()
        self.opaque = opaque
        self._declared = None if declared is None else tuple(map(named_by, declared))
        self._skill, self._inherits, self._history = skill, inherits, history
        self._searches = dict.fromkeys(searches if declared is None else self._declared or ())
        self._beyond: str | None = None
        self._at_start: Mapping[str, str] | None = None
        self._files: dict[str, State] = {}
        self._edited: set[str] = set()
        self._revisions: dict[str, str | None] = {}
        self._checkout: dict[str, str | None] = {}
        """git's state before the call ran a program, which may commit."""

    def begin(self, disk: Tree, files: Mapping[str, str] | None) -> None:
        """`files` are those of the snapshot from before the work, if there is one."""
        self._disk, self._at_start = disk, files
        if self.opaque:
            self.turn_opaque(self.opaque)
        if self._skill and not is_outside(path := name_of(disk.root, self._skill)):
            self._searches[Search(path, "**", "", skips_ignored=True)] = None
        for search in self._declared or ():
            # A file that is named outright counts even if git ignores it.
            if search.glob == "**" and not os.path.isdir(place := disk.root / search.path):
                with self._doubting():
                    self._look(Used("read"), place)

    def within(self, path: Path) -> list[str]:
        """A path from the top of the tree: as named, and where it leads if that is elsewhere."""
        forms = (Path(os.path.normpath(path)), real(path))
        inside = [form for form in forms if form.is_relative_to(self._disk.top)]
        return list(dict.fromkeys(map(self._name, inside))) if forms[1] in inside else []

    def _name(self, place: Path) -> str:
        top = self._disk.top
        return name_of(self._disk.root, as_spelled(place, top) if top in place.parents else place)

    def turn_opaque(self, why: str) -> None:
        self.opaque = self.opaque or why[:200] or "used a tool"
        if self._at_start is not None and not self._checkout:
            with suppress(FlowError):
                self._checkout = history.of_the_checkout(self._disk.root)

    def hear(self, used: Used) -> None:
        if used.how in ("command", "other"):
            self.turn_opaque(f"ran {used.detail}" if used.how == "command" else used.detail)
        elif self._declared is None or (used.how == "load" and used.path):
            with self._doubting():
                self._take_in(used)

    @contextmanager
    def _doubting(self) -> Iterator[None]:
        """An input that cannot be told keeps the answer out of the cache, and costs no more."""
        try:
            yield
        except (Unsure, FlowError, OSError) as error:
            self._beyond = self._beyond or str(error).removeprefix("it ")

    def _take_in(self, used: Used) -> None:
        if used.path is None and used.how in _BEYOND_THE_FILES:
            raise Unsure(f"used {_BEYOND_THE_FILES[used.how]}")
        if used.path is None and used.how == "load":
            raise Unsure(f"loaded {used.detail}")
        if used.path is None:  # It does not say where it looked, nor whether only at names.
            self._searches |= dict.fromkeys([Search("", "**", ""), Search("")])
        elif used.how == "history":
            self._ask_git(used.path, used.detail)
        elif not (self._skill and real(used.path).is_relative_to(self._skill)):
            self._look(used, used.path)

    def _ask_git(self, place: Path, asked: str) -> None:
        root, top = self._disk.root, top_around(real(place))
        if top != self._disk.top and (top or top_around(root)):
            raise Unsure(f"used git in {place}, which is another repository")
        if asked in ("--files", "--all-files"):
            named = Path(os.path.normpath(real(place.parent) / place.name))
            path = name_of(root, named if asked == "--files" else self._disk.top)
            self._searches[Search(path, "**", "", skips_ignored=True, kind="git")] = None
        elif new := sorted(_REVISIONS.get(asked, {asked}) - self._revisions.keys()):
            self._revisions = history.resolve(root, new) | self._revisions

    def _look(self, used: Used, path: Path) -> None:
        top = self._disk.top
        self._read(self._name(top / link) for link in links_to(path, top))
        if used.how == "load":
            self._searches.pop(INSTRUCTIONS, None)
        if used.skips_ignored:
            self._searches[_IGNORE_FILES] = None
        # Some agents tidy `link/..` away before they open a path, and some do not.
        for place in {real(path), real(os.path.normpath(path))}:
            name = self._name(place)
            place_of(self._disk.root, name)  # It refuses what is no file.
            is_far = is_outside(name)
            kind: SearchKind = "user" if is_far and used.how == "load" else None
            if search := _search_of(used, name, os.path.isdir(place), kind):
                self._searches[search] = None
            elif not is_far:
                self._read([name])
                if used.how == "edit":
                    self._edited.add(name)
            elif used.how != "edit":
                self._searches[Search(name, "*", "", kind=kind)] = None

    def _read(self, paths: Iterable[str]) -> None:
        """Note what files hold when they are first used: an edit may be put back before the end."""
        covered = self._at_start or {}
        for path in (path for path in paths if path not in self._files):
            if path in covered and not self._is_touched(path):
                self._files[path] = covered[path]
            else:
                self._files |= self._disk.states([path], store=path in covered)

    def were_touched(self, paths: Iterable[str]) -> bool:
        """Whether any of them was found to differ from the snapshot, or is not in it."""
        return any(self._files.get(p) != (self._at_start or {}).get(p) for p in paths)

    def _is_touched(self, path: str) -> bool:
        with suppress(OSError):
            return (self._disk.root / path).lstat().st_ctime_ns >= self.began
        return self._files.get(path, "") is not None  # It has gone, unless it was never there.

    def finish(self, written: Collection[str] = ()) -> Inputs:
        """`written` are the paths that the run changed meanwhile, which count as at the start."""
        if (covered := self._at_start) is not None:
            self._follow_links(covered)
            self._files |= {path: covered.get(path) for path in self._files.keys() & written}
            # What it did itself to a file that no snapshot covers would look like another's edit.
            for path in {*self._files}.difference(covered, written):
                if path in self._edited or (self.opaque and self._is_touched(path)):
                    del self._files[path]
        is_seen = self._declared is None
        if is_seen and len(self._files) + len(self._searches) > _MOST_INPUTS:
            self._files, self._searches = {}, {}
            self.turn_opaque(f"used over {_MOST_INPUTS:,} files")
        inputs = Inputs(files=self._files, searches=tuple(self._searches))
        return replace(
            inputs,
            found=tuple(self._found_unseen(inputs)) if self._searches or self._skill else (),
            revisions=self._revisions,
            moved=tuple(self._moves()),
            opaque=self.opaque if is_seen else None,
            beyond=self._beyond,
            history=self._history,
            inherits=self._inherits,
        )

    def _found_unseen(self, inputs: Inputs) -> Iterator[Found]:
        view = View(self._disk.root, self._at_start or {}, self._disk.leaves_out)
        with self._doubting():
            for found in unseen.record(view, inputs, self._skill):
                search = found.search
                touched = view.touched(search, inputs.files, self.began)
                there = (path for path in touched if os.path.lexists(place_of(view.root, path)))
                if not any(unseen.is_unseen(view, search, path) for path in there):
                    yield found
                elif not (self.opaque or self._edited):  # Or else that was its own doing.
                    yield Found(search, digest="it changed while the call ran")

    def _moves(self) -> Iterator[tuple[str, str]]:
        with suppress(FlowError):
            now = history.of_the_checkout(self._disk.root) if self._checkout else {}
            for name, value in now.items():
                if value != self._checkout[name]:
                    yield self._checkout[name] or "", value or ""

    def _follow_links(self, files: Mapping[str, str]) -> None:
        """A link among the files that count whole, as CLAUDE.md often is, stands for its target."""
        whole = [each for each in self._searches if each.pattern == ""]
        for link, state in files.items() if whole else ():
            if mode_of(state) == LINK and any(covers(search, link) for search in whole):
                with self._doubting():
                    self._look(Used("read"), self._disk.root / link)


def _search_of(used: Used, path: str, is_folder: bool, kind: SearchKind) -> Search | None:
    """`None` if what was used is one file."""
    if used.how == "list":
        return Search(path, used.detail or "*", None, used.skips_ignored)
    if used.how == "search":
        return Search(path, used.glob, used.detail, used.skips_ignored)
    if used.how == "load" and used.detail == "upward":
        return Search(path, used.glob, "", kind="upward")
    if used.how in ("read", "edit"):
        return Search(path, "*") if is_folder else None
    if is_folder or used.glob != "**":
        return Search(path, used.glob, "", kind=kind)
    return None
