"""How a snapshot is stored. Everything here blocks.

Each folder is a *listing*: a JSON object from a file's name to its state, and from a folder's name
and a slash to the content id of that folder's listing. So two snapshots share the folders that are
alike, and a comparison skips them. git's own trees would do that too, but lose mode 600.

A snapshot's id is the content id of `{"files": <the top listing>, "rules": <the ignore rules>}`.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from itertools import product

from pyflow._files.coverage import Covered, Rules
from pyflow._files.objects import Objects
from pyflow._files.scanning import Folders, Keep, parents
from pyflow._files.states import Change, between, content_id, content_of, is_stored
from pyflow.errors import FileMissing

_Listing = Mapping[str, str]
_MOST_REMEMBERED = 500_000


Written = Mapping[str, tuple[str, _Listing]]
"""For each folder, its listing's id and the listing."""


def write(folders: Folders, rules: Rules, keep: Keep, last: Written) -> tuple[str, Written]:
    """A snapshot's id, and its listings. Those that `last` has too are not stored again."""
    written = {}

    def put(place: str, listing: _Listing) -> str:
        if place in last and last[place][1] == listing:
            written[place] = last[place]
        else:
            data = json.dumps(listing, sort_keys=True, separators=(",", ":")).encode()
            written[place] = content_id(data), listing
            keep(written[place][0], data)
        return written[place][0]

    listings = defaultdict(
        dict, {name: files for name, files in folders.items() if files or name == ".."}
    )
    below_top = {above for name in listings for above in parents(f"{name}/")}
    for folder in sorted(below_top, reverse=True):  # Each before the one that holds it.
        above, _, name = folder.rpartition("/")
        listings[above][f"{name}/"] = put(folder, listings[folder])
    head = {"files": put("", listings[""]), "rules": put("/rules", rules)}
    return put("/head", head), written


class Listings:
    """Reads snapshots, and remembers the listings that it has seen lately."""

    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._remembered: dict[str, _Listing] = {}
        self._entries = 0

    def remember(self, listings: Mapping[str, _Listing]) -> None:
        if self._entries > _MOST_REMEMBERED:
            self.forget()
        self._entries += sum(
            len(each) for id, each in listings.items() if id not in self._remembered
        )
        self._remembered.update(listings)

    def forget(self) -> None:
        self._remembered, self._entries = {}, 0

    def files(self, snapshot: str) -> dict[str, str]:
        return self._differing(self._part(snapshot, "files"), None)[0]

    def covered(self, snapshot: str) -> Covered:
        rules = self._part(snapshot, "rules")
        return Covered(self.files(snapshot), self._read([rules])[rules])

    def change(self, before: str, after: str) -> Change:
        change = between(*self._differing(self._part(before, "files"), self._part(after, "files")))
        if self.reaches_beside(before) == self.reaches_beside(after):
            return change
        return {path: pair for path, pair in change.items() if not path.startswith("../")}

    def reaches_beside(self, snapshot: str) -> bool:
        """Whether it covers the rest of a repository, and so can tell that a file there is new."""
        top = self._part(snapshot, "files")
        return "../" in self._read([top])[top]

    def needed_by(self, snapshots: Iterable[str]) -> set[str]:
        """All the content of those `snapshots` that are here."""
        needed = set(snapshots)
        heads = self._read(needed - self._objects.missing(needed)).values()
        needed |= {head["rules"] for head in heads}
        seen: set[str] = set()
        level = {head["files"] for head in heads}
        while level:
            seen |= level
            entries = [entry for each in self._read(level).values() for entry in each.items()]
            level = {value for name, value in entries if name.endswith("/")} - seen
            states = (value for name, value in entries if not name.endswith("/"))
            needed.update(filter(None, map(content_of, filter(is_stored, states))))
        return needed | seen

    def _differing(self, one: str, other: str | None) -> tuple[dict[str, str], dict[str, str]]:
        """The files on each side, less the folders that are alike. git runs once for each depth."""
        files: tuple[dict[str, str], dict[str, str]] = ({}, {})
        level: dict[str, list[str | None]] = {"": [one, other]}
        while level := {folder: ids for folder, ids in level.items() if ids[0] != ids[1]}:
            listings = self._read({id for ids in level.values() for id in ids if id})
            below: dict[str, list[str | None]] = defaultdict(lambda: [None, None])
            for (folder, ids), side in product(level.items(), (0, 1)):
                for name, value in listings.get(ids[side] or "", {}).items():
                    if name[-1] == "/":
                        below[folder + name][side] = value
                    else:
                        files[side][folder + name] = value
            level = below
        return files

    def _part(self, snapshot: str, name: str) -> str:
        try:
            return self._read([snapshot])[snapshot][name]
        except FileMissing:
            raise FileMissing(f"the snapshot {snapshot} is not in {self._objects.folder}") from None

    def _read(self, ids: Collection[str]) -> dict[str, _Listing]:
        remembered = self._remembered
        known = {id: remembered[id] for id in ids if id in remembered}
        stored = self._objects.read_all([id for id in ids if id not in known])
        new = {id: json.loads(data) for id, data in stored.items()}
        self.remember(new)
        return known | new
