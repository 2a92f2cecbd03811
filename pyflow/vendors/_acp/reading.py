"""What a read call may read: its repository, its skills, installed packages and its agent's own
scratch files. Anything else needs a `read:` grant, as does a secret file that git does not track,
and the records of runs, which hold whatever their calls and commands printed.
"""

import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from itertools import chain
from pathlib import Path

from pyflow._base import git
from pyflow._base.secret_files import is_named_like_a_secret, secret_files, text_in
from pyflow._base.text import fits
from pyflow._files.globs import Glob, split_at_wildcard
from pyflow._files.paths import real
from pyflow._files.runs_folder import records_elsewhere, stores_around
from pyflow._files.scanning import may_be_let_in
from pyflow._journal.redaction import Redactor
from pyflow.vendors._base import How, Request, Site, Used

_INSTALLED = re.compile(
    r"""/(usr(/local)?/(s?bin|include|lib\w*|share|go) | s?bin | lib\w* | opt/homebrew | nix/store)/
    | .*/(node_modules | (site|dist)-packages | lib/python3[\w.]* | ruby/.*gems | go/pkg/mod
        | \.rustup | \.cargo/registry | \.m2/repository | \.gradle/caches | \.nuget/packages)/""",
    re.VERBOSE,
)
_SKILLS = re.compile(
    r""".*/(\.(agents|claude[\w-]*|codex|gemini|qwen)|opencode)
    /(skills?|plugins|extensions|projects/[^/]+/memory)/""",
    re.VERBOSE,
)
_SCRATCH = re.compile(
    r""".*/(\.(claude[\w-]*|qwen)/projects/[^/]+/([^/]+/)?tool-results | \.qwen/tmp
    | claude-\d+/[^/]+/[^/]+/tasks | opencode/tool-output | \.gemini/tmp/[^/]+/tool-outputs)/""",
    re.VERBOSE,
)
# What reading commands and codex itself need of the home folder, besides the programs on PATH.
_NEEDED_AT_HOME = (
    *(".gitconfig", ".gitignore", ".gitignore_global", ".config/git", ".agents", ".codex"),
    *(".claude/skills", ".npm", ".nvm", ".pyenv", ".local/lib", ".local/share/uv", "go", ".rustup"),
    *(".cargo/registry", ".m2/repository", ".gradle/caches"),
)
_SIGN_INS = (".codex/auth.json", ".local/share/opencode/auth.json", ".cargo/credentials.toml")
_STREAMS = re.compile(r"/dev/(null|stdin|fd/\d+)")
_MOST_LOOKED_THROUGH = 4 << 20
_A_JOURNALS_NAME, _A_JOURNALS_ROW = re.compile(r"/journal[\w.-]*\.jsonl:"), '{"type":"'


def is_installed(place: Path) -> bool:
    return bool(_INSTALLED.match(f"{place}/"))


def is_scratch(place: Path) -> bool:
    return bool(_SCRATCH.match(f"{place}/"))


def top_of(folder: Path) -> Path:
    """Its repository. One that holds the whole home folder, as for dotfiles, does not count."""
    top = git.top_around(folder := real(folder))
    return top if top and not real(Path.home()).is_relative_to(top) else folder


class _Search:
    """A search as it goes through `folder`, which it has reached under this `name`."""

    def __init__(self, used: Used, folder: Path, name: str) -> None:
        self.used, self.folder, self._name, self._glob = used, folder, name, Glob(used.glob)
        self.heeds_ignores = used.skips_ignored or not used.path

    def meets(self, file: Path) -> bool:
        way = Path(self._name, file.relative_to(self.folder))
        is_omitted = any(fits(file.name, pattern) for pattern in self.used.omits)
        is_avoided = is_omitted or _avoids(self.used, way.parent.parts)
        return self._glob.matches(way.as_posix()) and not is_avoided

    def skips(self, file: Path) -> bool:
        """ripgrep goes against git's rules for a glob, a folder that it is given, or `.ignore`."""
        way = file.relative_to(self.folder)
        is_let_in = any(may_be_let_in(self.folder / each) for each in (way, *way.parents[:-1]))
        if is_let_in or not self.heeds_ignores or self.used.glob != "**":
            return False
        return self._is_ignored(way) and not self._is_ignored(Path())

    def _is_ignored(self, way: Path) -> bool:
        top = git.top_around(self.folder)
        return self.folder / way != top and git.succeeds(self.folder, "check-ignore", f"./{way}")


class Readable:
    """The rules for one call."""

    def __init__(self, request: Request, site: Site, skill_folder: Path | None) -> None:
        self._prompts = [request.prompt, *(each.prompt for each in request.history)]
        self._root, self._project = real(request.root), real(site.project)
        self._tops = list(dict.fromkeys(map(top_of, (self._root, self._project))))
        self._open = [*self._tops, *([skill_folder] if skill_folder else [])]
        self._grants = [
            _split(pattern, folder)
            for pattern in site.reads
            for folder in (self._root, self._project)
        ]
        self._hidden: list[Path] = []
        self._run_dirs = [site.keep.parent] if site.keep else []
        self._secrets_below = cache(lambda top: list(filter(self._is_secret, secret_files(top))))
        self._files_in = cache(_all_below)

    def objection(self, used: Used, output: str | None = None, is_line: bool = False) -> str | None:
        """Why the call may not look at this, and what would get it past that.

        A search that has run has an `output`, which names its files unless it `is_line`.
        """
        if used.how not in ("read", "search", "list", "stat", "history"):
            return None
        named = used.path or self._root
        if _STREAMS.fullmatch(str(named)):
            return None
        if why := self._objection_at(named, used.how):
            return why
        if used.how == "history":
            return self._objection_to_listed(used, named) if used.links else None
        for name, place in chain([("", named)], _followed(used, named, self.is_hidden)):
            if name and (why := self._objection_at(place, used.how)):
                return why
            if used.how != "search":
                continue
            search = _Search(used, real(place), name)
            secret = self._secret_printed(search, None if is_line else output)
            if file := secret or self._record_printed(search, output):
                return (
                    f"it would print from {self._name(file)}, which may hold secrets. Search with "
                    f"`git grep`, or name the folders to search; {_grant(self._name(file))}"
                )
        return None

    def _objection_at(self, named: Path, how: How) -> str | None:
        """For the file or the folder itself."""
        place, name = real(named), self._name(named)
        below = "/**" if place.is_dir() else ""
        # Below /proc/self, pyflow would look at its own process and not at the agent's.
        is_of_a_process = Path(os.path.normpath(named)).is_relative_to("/proc")
        if not (self._is_granted(place) if is_of_a_process else self._is_open(place)):
            return f"{named} is outside the repository; {_grant(f'{named}{below}')}"
        if how == "history":
            is_refused = self._is_record(place)
        else:
            opens_it = how in ("read", "search") and not below
            is_refused = opens_it and (self._is_secret(named) or self._is_record(place))
        return f"{name} may hold secrets; {_grant(name + below)}" if is_refused else None

    def _objection_to_listed(self, used: Used, named: Path) -> str | None:
        """For a program that is handed the files which git lists."""
        top = top_of(named)
        wanted = str(real(named) if used.detail == "--files" else top)
        listed = git.attempt(top, "ls-files", "-zco", "--exclude-standard", "--", wanted).stdout
        files = (top / name for name in git.names(os.fsdecode(listed)))
        odd = (file for file in files if file.is_symlink() or is_named_like_a_secret(file.name))
        return next(filter(None, (self.objection(Used("search", file)) for file in odd)), None)

    def _secret_printed(self, search: _Search, output: str | None) -> Path | None:
        for file in filter(search.meets, self._secrets_below(search.folder)):
            may_show = (output is None or f"{file.name}:" in output) and not self.is_hidden(file)
            is_found = may_show and re.search(search.used.detail, text_in(file), re.IGNORECASE)
            if is_found and not search.skips(file):
                return file
        return None

    def _record_printed(self, search: _Search, output: str | None) -> Path | None:
        """One that only passes through the records, as `grep -r x .` does, needs no grant unless
        it could print a secret from them."""
        is_named = _A_JOURNALS_NAME.search(output or "")
        if not (output is None or is_named or _A_JOURNALS_ROW in output):
            return None
        for record in self._records:
            if search.folder in record.parents:
                is_store = record in self._stores  # It ignores all that it holds.
                if not is_named and (search.heeds_ignores if is_store else search.skips(record)):
                    continue
                top = record
            elif not (top := search.folder).is_relative_to(record):
                continue
            met = filter(Path.is_file, filter(search.meets, self._files_in(top)))
            closed = (file for file in met if self._is_record(file) and not self.is_hidden(file))
            if top != search.folder:
                closed = (file for file in closed if self._may_print_a_secret(search, file))
            if any(closed):
                return top / "**" if top.is_dir() else top
        return None

    def _may_print_a_secret(self, search: _Search, record: Path) -> bool:
        if ".snapshots" in record.parts:
            return False  # They are compressed.
        try:
            if record.stat().st_size > _MOST_LOOKED_THROUGH:
                return True
            text = record.read_text(errors="replace")
        except OSError:
            return False  # It has gone, or the agent cannot read it either.
        if not re.search(search.used.detail, text, re.IGNORECASE | re.MULTILINE):
            return False
        known = Redactor.of_run(self._project, record.parent).hide(text)
        return is_named_like_a_secret(record.name) or Redactor().text(known) != text

    @cached_property
    def _stores(self) -> set[Path]:
        return {each for each in stores_around(self._project) if each not in self._root.parents}

    @cached_property
    def _records(self) -> list[Path]:
        return sorted(self._stores | records_elsewhere(self._stores, *self._run_dirs))

    def _is_record(self, place: Path) -> bool:
        """An artifact is none: it is made to be read, and its secrets are masked."""
        ways = (place.relative_to(each) for each in self._records if place.is_relative_to(each))
        return any(way.parts[1:2] != ("artifacts",) for way in ways) and not self._is_granted(place)

    def hide(self, home: Path, needed: Iterable[Path]) -> list[Path]:
        """What a sandbox is to hide: the secret files, and the home folder but for what is open.

        `needed` is what the agent itself runs from. It blocks.
        """
        stores = filter(None, map(git.git_dir_of, self._tops))
        wanted = map(real, [*self._open, *stores, *(base for base, _ in self._grants), *needed])
        # Whole folders, so that the list stays the same while worktrees come and go.
        kept = [home / each.relative_to(home).parts[0] for each in wanted if home in each.parents]
        others = _all_but(home, [*kept, *(home / name for name in _NEEDED_AT_HOME)])
        self._hidden = [each for each in others if home.name and not self._is_open(each)]
        # A sandbox cannot hide a file inside a folder that it hides.
        secrets = {real(file) for top in self._tops for file in self._secrets_below(top)}
        secrets |= {home / name for name in _SIGN_INS if (home / name).is_file()}
        self._hidden += [file for file in secrets if not self.is_hidden(file)]
        # In the tree, hiding makes a call depend on every file, unless a secret already has.
        if self.hides_in_tree or len(self._tops) > 1:
            self._hidden += self._records_to_hide()
        # It would take a name with one of these characters for a glob.
        self._hidden = sorted(each for each in self._hidden if not {*str(each)} & {*"*?[]"})
        return self._hidden

    def _records_to_hide(self) -> list[Path]:
        """A sandbox cannot show part of a folder, so not one in which the call is meant to read."""
        if any("/artifacts" in prompt for prompt in self._prompts):
            return []
        there = filter(Path.exists, self._records)
        inner = (each for each in there if any(map(each.is_relative_to, self._tops)))
        closed = (each for each in inner if self._is_record(each) and not self.is_hidden(each))
        granted = [base for base, _ in self._grants]
        return [each for each in closed if not any(base.is_relative_to(each) for base in granted)]

    def unhide(self) -> None:
        self._hidden = []

    @property
    def hides_in_tree(self) -> bool:
        return any(each.is_relative_to(self._tops[0]) for each in self._hidden)

    def is_hidden(self, path: Path) -> bool:
        return any(map(real(path).is_relative_to, self._hidden))

    def _is_open(self, place: Path) -> bool:
        is_ours = any(map(place.is_relative_to, self._open))
        is_shared = any(each.match(f"{place}/") for each in (_INSTALLED, _SKILLS, _SCRATCH))
        return is_ours or is_shared or self._is_granted(place)

    def _is_granted(self, place: Path) -> bool:
        for base, pattern in self._grants:
            if place.is_relative_to(base):
                below = place.relative_to(base) / ("*/*" if place.is_dir() else "")
                if pattern is None or pattern.matches(below.as_posix()):
                    return True
        return False

    def _is_secret(self, named: Path) -> bool:
        """A link counts by its own name and by that of the file which it leads to."""
        place = real(named)
        if not any(is_named_like_a_secret(each.name) for each in (named, place)):
            return False
        if any(map(self._is_granted, (place, real(named.parent) / named.name))):
            return False
        if is_installed(place) and not is_installed(self._root):  # Such as a list of certificates.
            return False
        tracked = ("ls-files", "--error-unmatch", "--", f":(literal){place.name}")
        return not (place.parent.is_dir() and git.succeeds(place.parent, *tracked))

    def _name(self, path: Path) -> str:
        return os.path.normpath(path).removeprefix(f"{self._root}/")


def _split(pattern: str, folder: Path) -> tuple[Path, Glob | None]:
    """A grant as the path that it starts with, and the glob that follows, if one does."""
    plain, rest = split_at_wildcard(Path(os.path.expanduser(pattern)).parts)
    return real(folder.joinpath(*plain)), Glob(rest) if rest else None


def _followed(
    used: Used, top: Path, is_hidden: Callable[[Path], bool]
) -> Iterator[tuple[str, Path]]:
    """Each link that a look at the folder `top` goes through, with its name from there."""
    if not used.links:
        return
    wanted, links = Glob(used.detail if used.how == "list" else used.glob), Glob(used.links)
    on_the_way, entered = Glob(used.links.partition("**")[0] + "*"), set()
    ahead = [""]
    while ahead:
        above = ahead.pop()
        with suppress(OSError):
            for entry in list(os.scandir(top / above)):
                name, is_folder = above + entry.name, os.path.isdir(entry)
                enters = is_folder and wanted.leads_into(name) and not _avoids(used, [entry.name])
                opens = used.how != "list" and os.path.isfile(entry) and wanted.matches(name)
                if entry.is_symlink() and (enters or opens):
                    is_followed = links.matches(name) or on_the_way.leads_into(name)
                    if not is_followed or real(entry.path) in entered or is_hidden(top / name):
                        continue
                    entered.add(real(entry.path))
                    yield name, top / name
                if enters:
                    ahead.append(f"{name}/")


def _all_below(place: Path) -> list[Path]:
    return [place, *place.rglob("*")]


def _avoids(used: Used, folders: Iterable[str]) -> bool:
    return any(fits(folder, pattern) for folder in folders for pattern in used.avoids)


def _all_but(folder: Path, kept: list[Path]) -> Iterator[Path]:
    with suppress(OSError):
        for entry in folder.iterdir():
            if entry in kept or entry.is_symlink() or not (entry.is_file() or entry.is_dir()):
                continue
            is_on_the_way = any(entry in each.parents for each in kept)
            yield from _all_but(entry, kept) if is_on_the_way else [entry]


def _grant(path: str) -> str:
    return f"a run can grant it with --allow {shlex.quote(f'read:{path}')}"
