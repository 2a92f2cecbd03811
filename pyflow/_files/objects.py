"""Content by its id, in a git object store of pyflow's own. Everything here blocks.

The store shares nothing with the project's repository or the user's git config, and only its
owner can enter it. Whoever writes to it holds a shared lock from then on, and `keep_only` needs
that lock to itself, so nothing is freed between being stored and being journaled.
"""

import codecs
import fcntl
import os
import shutil
import tempfile
import threading
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path
from typing import IO

from pyflow._base import atomic
from pyflow._base.git import GitError, attempt, complaint, git_bytes
from pyflow._base.os_errors import explained
from pyflow._files.states import blob_header, content_id
from pyflow.errors import FileMissing

# Up to this many objects, a synced file for each is quicker than starting git for a pack.
_MOST_LOOSE = 24
_ALONE = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_COUNT": "0",
    "GIT_ATTR_NOSYSTEM": "1",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES": "",
    "GIT_DIFF_OPTS": "",
    "XDG_CONFIG_HOME": os.devnull,
}
# Otherwise glibc returns zlib's buffers to the kernel after each object: half as slow again.
_ROOMY = {"MALLOC_TOP_PAD_": str(4 << 20)}
_UTF_16 = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


class Objects:
    """The store. It is safe to share between threads, and is made when first written to."""

    def __init__(self, folder: Path) -> None:
        self.folder = Path(os.path.realpath(folder))
        self.indexes = self.folder / "indexes"
        self.written = 0
        """How many bytes this object has been given to store."""
        self.openings = 0
        """How often the store has been opened. Content may be freed between two openings."""
        self._objects = self.folder / "objects"
        self.location = {"GIT_DIR": str(self.folder), "GIT_OBJECT_DIRECTORY": str(self._objects)}
        self._opening = threading.Lock()
        self._lock: IO[bytes] | None = None

    def open(self) -> None:
        """Make the store if need be, and keep all that is in it until `close`."""
        with self._opening, explained(f"open the snapshot store {self.folder}"):
            if self._lock and self._exists():
                return
            if self._lock:  # It was removed meanwhile.
                self._lock.close()
            self.openings += 1
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not self._exists():
                atomic.make_ignored(self.folder)
                for name in ("objects/pack", "refs", "scratch"):
                    (self.folder / name).mkdir(parents=True, exist_ok=True)
                atomic.replace(self.folder / "HEAD", b"ref: refs/heads/none\n")
            self._lock = (self.folder / "lock").open("ab")
            fcntl.flock(self._lock, fcntl.LOCK_SH)

    def close(self) -> None:
        with self._opening:
            if self._lock:
                self._lock.close()
                self._lock = None

    def git(self, *args: str, input: bytes = b"", env: Mapping[str, str] | None = None) -> bytes:
        env = {**_ALONE, **self.location, **(env or {})}
        return git_bytes(self.folder, *args, input=input, env=env)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A temporary folder that is as private as the store."""
        self.open()
        with (
            explained(f"write to the snapshot store {self.folder}"),
            tempfile.TemporaryDirectory(dir=self.folder / "scratch") as folder,
        ):
            yield Path(folder)

    def put(self, data: bytes) -> str:
        """Store `data` durably, and give its id."""
        content = content_id(data)
        self.put_all({content: data})
        return content

    def put_all(self, contents: Mapping[str, bytes]) -> None:
        self.open()
        new = {id: data for id, data in contents.items() if not os.path.exists(self._loose(id))}
        self.written += sum(map(len, new.values()))
        if len(new) > _MOST_LOOSE:
            self._put_pack(new.values())
            return
        with explained(f"write to the snapshot store {self.folder}"):
            for id, data in new.items():
                packed = zlib.compress(blob_header(len(data)) + data, 1)
                atomic.replace(Path(self._loose(id)), packed, mode=0o400)

    def _put_pack(self, contents: Iterable[bytes]) -> None:
        """It is made apart: git refuses a pack that another git, even a killed one, has begun."""
        stream = b"".join(b"blob\ndata %d\n%b\n" % (len(data), data) for data in contents)
        quickly = ("-c", "pack.compression=1", "-c", "fastimport.unpackLimit=0")
        with self.scratch() as apart:
            known = {"GIT_ALTERNATE_OBJECT_DIRECTORIES": self._objects.name}
            env = {**_ROOMY, **known, "GIT_OBJECT_DIRECTORY": str(apart)}
            self.git(*quickly, "fast-import", "--quiet", "--depth=0", input=stream, env=env)
            for file in sorted(apart.glob("pack/pack-*"), reverse=True):  # The .idx comes last.
                file.replace(self._objects / "pack" / file.name)
            atomic.sync_folder(self._objects / "pack")

    def missing(self, contents: Iterable[str]) -> set[str]:
        unsure = {id for id in contents if not os.path.exists(self._loose(id))}
        if not unsure or not self._exists():
            return unsure
        found = self.git("cat-file", "--batch-check=%(objectname)", input=_lines(unsure))
        return unsure - set(found.decode().splitlines())

    def read(self, content: str) -> bytes:
        return self.read_all([content])[content]

    def read_all(self, ids: Iterable[str]) -> dict[str, bytes]:
        """Raises `FileMissing` unless each is there, and whole."""
        found, contents = {}, set(ids)
        if contents and self._exists():
            output = BytesIO(self.git("cat-file", "--batch", input=_lines(contents)))
            while header := output.readline().split():
                if header[-1] != b"missing":
                    data = output.read(int(header[-1]))
                    found[content_id(data)] = data
                    output.readline()
        if lost := sorted(set(contents) - set(found)):
            raise FileMissing(f"the snapshot store {self.folder} does not have {lost[0]}")
        return found

    def merge(self, base: bytes, ours: bytes, theirs: bytes) -> bytes | None:
        """A three-way merge. `None` if the sides conflict, as two edits of a binary file do."""
        if base in (ours, theirs) or ours == theirs:
            return theirs if ours == base else ours
        sides = (ours, base, theirs)
        if (codec := _UTF_16.get(base[:2])) and all(side[:2] == base[:2] for side in sides):
            with suppress(UnicodeError):
                merged = self._merge_lines([side.decode(codec).encode() for side in sides])
                return merged and merged.decode().encode(codec)
        return self._merge_lines(sides)

    def _merge_lines(self, sides: Collection[bytes]) -> bytes | None:
        if any(b"\0" in side for side in sides):
            return None
        with self.scratch() as folder:
            for number, side in enumerate(sides):
                (folder / str(number)).write_bytes(side)
            done = attempt(folder, "merge-file", "-p", "0", "1", "2", env=_ALONE | self.location)
        if not 0 <= done.returncode < 128:  # Below that, it is the number of conflicts.
            raise GitError(f"git merge-file failed: {complaint(done)}")
        return None if done.returncode else done.stdout

    def size(self) -> int:
        """The bytes that it takes on disk."""
        total = 0
        for folder, _, names in os.walk(self.folder):
            for name in names:
                with suppress(FileNotFoundError):
                    total += os.lstat(f"{folder}/{name}").st_blocks * 512
        return total

    def keep_only(self, needed: Callable[[], set[str]]) -> int | None:
        """Free all but what is `needed`, which is asked under the lock.

        Gives the bytes freed, or `None` if the store is in use.
        """
        if not self._exists():
            return 0
        self.close()
        with (
            explained(f"clean the snapshot store {self.folder}"),
            (self.folder / "lock").open("ab") as lock,
        ):
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return None
            before = self.size()
            listed = self.git("cat-file", "--batch-all-objects", "--batch-check=%(objectname)")
            held = set(listed.decode().split())
            if (kept := held & needed()) != held:
                self._repack(kept)
            for litter in (self.folder / "scratch").iterdir():
                shutil.rmtree(litter)
            for pattern in ("objects/pack/tmp_*", "objects/??/.*.tmp", "fast_import_crash_*"):
                for litter in self.folder.glob(pattern):
                    litter.unlink()
            return max(0, before - self.size())

    def _repack(self, kept: set[str]) -> None:
        # An index vouches that its files are stored, so it goes before they do.
        with suppress(FileNotFoundError):
            shutil.rmtree(self.indexes)
        packs, name = self._objects / "pack", None
        if kept:
            made = self.git("pack-objects", "--quiet", str(packs / "pack"), input=_lines(kept))
            name = f"pack-{made.decode().strip()}"
            atomic.sync_folder(packs)
        for file in sorted(packs.iterdir()):  # Each .idx before its .pack.
            if file.stem != name:
                file.unlink()
        for folder in self._objects.glob("??"):
            shutil.rmtree(folder)

    def _exists(self) -> bool:
        return (self.folder / "HEAD").exists()

    def _loose(self, content: str) -> str:
        return f"{self._objects}/{content[:2]}/{content[2:]}"


def _lines(contents: Iterable[str]) -> bytes:
    return "".join(f"{content}\n" for content in sorted(contents)).encode()
