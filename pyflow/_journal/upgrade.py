"""Journals of formats 1 and 2, brought up to the present one. No other module knows of them.

Format 1 has no changes, inputs or causes: its writes count as the person's own edits. Format 2
guessed whose change a file was, and kept for each path whether a write was still in it.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from hashlib import sha256
from typing import Any

from pyflow._base.protocol import encode
from pyflow._journal.rows import FORMAT, sealed_row, to_line

Row = dict[str, Any]

_REACH = {"alone": "named", "droppings": "existing"}
_READS = {"read_text": "path", "glob": "pattern"}


def upgraded(lines: Sequence[tuple[int, bytes]]) -> list[tuple[int, bytes]]:
    """The new lines, each with the number of the one that it is from. Damaged ones stay."""
    rows = [sealed_row(line) for _, line in lines]
    whole = [row for row in rows if row]
    upgrade = (_Format1 if whole[0]["format"] == 1 else _Format2)(whole)
    new = []
    for (number, line), row in zip(lines, rows, strict=True):
        try:
            new += [(number, to_line(each)) for each in upgrade(row)] if row else [(number, line)]
        except (LookupError, TypeError):  # It refers to a row that is lost.
            new.append((number, line))
    return new


class _Format:
    """A method that is named after a row's type gives the rows to put in its place."""

    def __call__(self, row: Row) -> list[Row]:
        row.pop("follows", None)
        change = getattr(self, f"on_{row['type']}", None)
        return list(change(row)) if change else [row]

    def on_run(self, row: Row) -> Iterator[Row]:
        yield row | {"format": FORMAT}

    def on_attempt(self, row: Row) -> Iterator[Row]:
        for gone in ("revision", "fingerprint", "rewinds"):
            row.pop(gone, None)
        row["options"].pop("rewind", None)
        row["chosen"], row["again"] = row.pop("pins"), row.pop("void", {})
        retired = row.pop("retired", ())
        yield row
        for id in retired:
            yield _note(row, id, dropped=True)

    def on_end(self, row: Row) -> Iterator[Row]:
        if brake := row.get("brake"):
            brake.setdefault("reason", brake["message"].partition(". To go on: ")[0])
        yield row


def _note(beside: Row, id: str, **news: bool) -> Row:
    return {"type": "note", "at": beside["at"], "id": id, **news}


class _Format1(_Format):
    """A call is taken to follow from all that had ended before it was made."""

    def __init__(self, rows: list[Row]) -> None:
        self._calls = {row["id"]: row for row in rows if row["type"] == "call"}
        self._numbers: dict[str, int] = {}
        self._ended: list[int] = []
        self._point = 0
        # What a read gave after the run's writes, and the reads that no write came after.
        self._digests = {
            k: v for row in rows if row["type"] == "files" for k, v in row["seen"].items()
        }
        self._before_no_write: set[str] = set()
        for row in rows:
            if row["type"] == "call" and row["access"] == "write":
                self._before_no_write.clear()
            elif row["type"] == "result":
                self._before_no_write.add(row["id"])

    def on_run(self, row: Row) -> Iterator[Row]:
        yield from super().on_run(row | {"unrecorded": True})

    def on_attempt(self, row: Row) -> Iterator[Row]:
        self._ended, self._point = [], 0
        if "pyflow/_api/hires/" in (row.get("path") or ""):  # The flow behind MCP's `agent` tool.
            row["path"] = row["path"].replace("_api/hires/", "_mcp/")
            for module in row["program"]["modules"].values():
                module["file"] = module["file"].replace("_api/hires/", "_mcp/")
        yield from super().on_attempt(row)

    def on_call(self, row: Row) -> Iterator[Row]:
        if self._ended:
            after, self._ended = [self._point, *self._ended], []
            self._point -= 1
            yield {"type": "join", "at": row["at"], "number": self._point, "after": after}
        self._numbers[row["id"]] = row["number"]
        yield row | {"after": self._point}

    def on_reuse(self, row: Row) -> Iterator[Row]:
        yield from self.on_call(row)
        self._ended.append(row["number"])

    def on_result(self, row: Row) -> Iterator[Row]:
        self._ended.append(self._numbers[row["id"]])
        call = self._calls[row["id"]]
        if call["kind"] in _READS and "tree" not in call["request"]:
            row["inputs"] = {"digest": self._digest(call, row)}
        yield row

    def _digest(self, call: Row, result: Row) -> str | None:
        if call["id"] in self._before_no_write:
            error = result.get("error")
            gave = {"error": error["message"]} if error else result.get("value")
            return sha256(encode(gave)).hexdigest()[:16]
        kind, request = call["kind"], call["request"]
        encoding = f":{request['encoding']}" if request.get("encoding") else ""
        digest: str | None = self._digests.get(f"{kind}{encoding} {request[_READS[kind]]}")
        return digest

    def on_files(self, row: Row) -> Iterator[Row]:
        yield from ()


class _Format2(_Format):
    def __init__(self, rows: list[Row]) -> None:
        self._steps: dict[int, Row] = {}
        self._known: dict[tuple[str, str], str | None] = {}
        self._named: dict[str, set[str]] = defaultdict(set)
        self._moment = 0
        self._moment_of_start: dict[str, int] = {}
        self._moment_of_tick = [0]
        """Format 2 had a clock of its own, which edits and moves made tick."""
        self._left_in: set[int] = set()
        """The steps that the run went on over, and has neither asked for nor moved since."""
        steps_of = defaultdict(set)
        for row in rows:
            if row["type"] == "change" and not row.get("merge"):
                for id in row["by"]:
                    steps_of[id].add(row["step"])
            elif row["type"] == "left":
                self._left_in.update(row["steps"])
            elif row["type"] in ("call", "reuse", "moved"):
                self._left_in -= {*row.get("steps", ()), *steps_of[row.get("id")]}

    def _learn(self, row: Row, states: dict[str, str | None]) -> None:
        self._known |= {(row.get("tree", ""), path): state for path, state in states.items()}

    def _tick(self, moments: int) -> None:
        self._moment += moments
        self._moment_of_tick.append(self._moment)

    def on_start(self, row: Row) -> Iterator[Row]:
        self._moment_of_start[row["id"]] = self._moment
        yield row

    def on_result(self, row: Row) -> Iterator[Row]:
        if inputs := row.get("inputs"):
            ticks = self._moment_of_tick[: inputs.pop("since", 0) + 1]
            inputs["moment"] = max(ticks[-1], self._moment_of_start.get(row["id"], self._moment))
        yield row

    def on_claim(self, row: Row) -> Iterator[Row]:
        self._named[row["call"]].update(row.get("paths", ()))
        yield row | {"reach": _REACH.get(row.get("reach", ""), row.get("reach"))}

    def on_look(self, row: Row) -> Iterator[Row]:
        self._learn(row, row.get("seen", {}))
        row["by_products"] = row.pop("droppings", [])
        yield row

    def on_change(self, row: Row) -> Iterator[Row]:
        self._moment += 1
        self._steps[row["step"]] = row
        self._learn(row, {path: after for path, (_, after) in row["change"].items()})
        row["stays"] = row["step"] in self._left_in and not row.get("merge")
        if not (row.get("tree") or row.get("merge")):
            named = {path for id in row["by"] for path in self._named[id]}
            row["unsure"] = sorted(row["change"].keys() - named)
        yield row

    def on_edit(self, row: Row) -> Iterator[Row]:
        tree, told = row.get("tree", ""), row["change"]
        now = {path: after for path, (_, after) in told.items()} | row.get("seen", {})
        was = {path: before for path, (before, _) in told.items()}
        change = {p: (self._known.get((tree, p), was.get(p)), now[p]) for p in now}
        absent = {
            step: sorted(self._steps[int(step)]["change"].keys() - held)
            for step, held in row.get("held", {}).items()
            if int(step) in self._steps
        }
        self._learn(row, now)
        self._tick(1)
        yield {"type": "edit", "at": row["at"], "tree": tree, "change": change, "absent": absent}

    def on_moved(self, row: Row) -> Iterator[Row]:
        self._learn(row, row.get("seen", {}))
        self._tick(1)
        yield row

    def on_left(self, row: Row) -> Iterator[Row]:
        self._tick(0)
        stayed = (self._steps[number] for number in self._left_in.intersection(row["steps"]))
        for id in sorted({id for step in stayed if step.get("stays") for id in step["by"]}):
            yield _note(row, id, dropped=True)

    def on_affected(self, row: Row) -> Iterator[Row]:
        yield from ()
