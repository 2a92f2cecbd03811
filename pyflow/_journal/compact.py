"""An exported journal's rows: one attempt, with nothing in it that differs from run to run. Pure.

Execution ids are random, so each is replaced by a hash of what its call asked. A call's rows stand
together, in the order of delivery. Progress notes and logs are left out: a replay logs afresh.
So is what tools gave back, which may hold anything that an agent could read.
"""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from hashlib import sha256
from pathlib import PurePath
from typing import Any

import msgspec

from pyflow._base.protocol import Json, Module, Program, encode
from pyflow._journal.events import Act, AttemptEnded, Header, Patch, Tool
from pyflow._journal.fold import Attempt, Run
from pyflow._journal.record import Record
from pyflow._journal.redaction import is_marked, map_text
from pyflow._journal.rows import FORMAT

_RUN_ID = "exported"
_ID = re.compile(r"\b[0-9a-f]{12}\b")

Row = dict[str, Any]
Clean = Callable[[Json], Json]


def last_attempt(
    run: Run, redact: Clean, value_of: Callable[[Record], Json], patches: Mapping[str, Patch]
) -> Run:
    """The run's last attempt as a run of its own: redacted, and under ids that are stable."""
    attempt, rename = run.last, _renamer(run, redact)

    def clean(value: Json) -> Json:
        return redact(map_text(rename, value))

    records = [
        replace(
            record,
            id=rename(record.id),
            request=clean(record.request),
            value=clean(value_of(record)),
            error=clean(record.error),
            denials=tuple(clean(record.denials)),
            question=clean(record.question),
            model=clean(record.model),
            tools=tuple(_bare(tool, clean) for tool in record.tools),
            steered=tuple(_unsigned(act, clean) for act in record.steered),
            patch=_cleaned(patches.get(record.id, record.patch), clean),
            again=None,
            cancels=(),  # Only a resume needs them.
        )
        for record in attempt.records
    ]
    path = PurePath(attempt.path) if attempt.path else None
    alone = Attempt(
        number=1,
        started=0,
        program=redact(portable(attempt.program)),
        path=redact(path.name if path and path.is_absolute() else attempt.path),
        args=clean(attempt.args),
        options=redact(attempt.options),
        limits=attempt.limits,
        key_inputs=redact(attempt.key_inputs),
        records=records,
        end=msgspec.convert(clean(msgspec.to_builtins(attempt.end)), AttemptEnded | None),
    )
    old = run.header
    header = Header(at=old.at, format=FORMAT, run_id=_RUN_ID, flow=old.flow, seed=old.seed)
    return Run(header, [alone], {record.id: record for record in records}, damaged=run.damaged)


def _bare(tool: Tool, clean: Clean) -> Tool:
    title, *paths = clean([tool.title, *tool.paths])
    return Tool(kind=tool.kind, title=_whole_words(title), paths=tuple(paths), status=tool.status)


def _cleaned(patch: Patch | None, clean: Clean) -> Patch | None:
    if patch is None:
        return None
    changes, text = clean([patch.changes, patch.text])
    return Patch(changes=changes, text=text, is_exact=patch.is_exact and text == patch.text)


def _unsigned(act: Act, clean: Clean) -> Act:
    return msgspec.structs.replace(act, text=clean(act.text), by="", at=0)


def _whole_words(text: str) -> str:
    """Drop the word before an ellipsis, which may be the start of a secret."""
    return re.sub(r"\S*…$", "…", text)


def _renamer(run: Run, redact: Clean) -> Callable[[str], str]:
    ids: dict[str, str] = {}
    short_ids: dict[str, str] = {}
    # What a call makes is named after the run and the start of the call's id, as a branch is.
    made = re.compile(rf"({re.escape(run.id)}/[\w-]+-)([0-9a-f]{{6}})\b")
    seen = Counter[bytes]()

    def rename(text: str) -> str:
        if run.header.root:
            text = text.replace(run.header.root, str(run.project))
        if run.id in text:
            text = made.sub(lambda found: found[1] + short_ids.get(found[2], found[2]), text)
            text = text.replace(run.id, _RUN_ID)
        return _ID.sub(lambda found: ids.get(found[0], found[0]), text)

    # A request can name only calls that came before it.
    for record in sorted(run.last.records, key=lambda record: record.number):
        asked = encode([record.kind, redact(map_text(rename, record.request))])
        seen[asked] += 1
        id = ids[record.id] = sha256(b"%s %d" % (asked, seen[asked])).hexdigest()[:12]
        short_ids.setdefault(record.id[:6], id[:6])
    return rename


def portable(program: Program | None) -> Program | None:
    """`program` without its folder, if it lies outside the project as a shipped flow does."""
    if program is None:
        return None
    if program["entry"].startswith("<"):
        # An inline flow's lines are of no use without its pickle, and they move with every edit.
        return {**program, "entry": "<inline>", "modules": {}}
    entry = PurePath(program["modules"][program["entry"]]["file"])
    folder = f"{entry.parent}/" if entry.is_absolute() else ""
    modules: dict[str, Module] = {
        name: {**module, "file": module["file"].removeprefix(folder)}
        for name, module in program["modules"].items()
    }
    return {**program, "modules": modules}


def timeless(run: Run) -> Run:
    """`run` as if no time had passed, nothing was spent, and calls ended in the order made."""
    records = [
        replace(record, order=int(record.finished), wall=0, elapsed=0, spent=(0, 0, 0))
        for record in run.last.records
    ]
    return with_records(replace(run, header=msgspec.structs.replace(run.header, at=0)), records)


def with_records(run: Run, records: list[Record]) -> Run:
    """A run of one attempt, with other records in it."""
    attempt = replace(run.last, records=records)
    return replace(run, attempts=[attempt], records={record.id: record for record in records})


def rows_of(
    run: Run, records: Iterable[Record], end: AttemptEnded, **header: Json
) -> Iterator[Row]:
    """A journal of one attempt, in which `records` are delivered in the order given."""
    attempt, records = run.last, list(records)
    first = {
        name: getattr(run.header, name) for name in ("at", "flow", "seed", "run_id", "project")
    }
    yield _row("run", format=FORMAT, **first, **header)
    settled = {name: getattr(attempt, name) for name in ("path", "args", "options", "limits")}
    yield _row("attempt", **settled, chosen=attempt.key_inputs, program=attempt.program)
    # Only equal requests need their order. With true numbers, a new call would move every line.
    numbers, seen = {}, Counter[str]()
    for record in sorted(records, key=lambda record: record.number):
        numbers[record] = seen[record.key]
        seen[record.key] += 1
    steps = itertools.count(1)
    for record in records:
        yield from _rows_of_call(record, numbers[record])
        if record.wrote and record.access != "write":
            # Later keys depend on its having changed something, and not on what that was.
            step = {"step": next(steps), "by": [record.id], "change": {}, "unknown": True}
            yield _row("change", tree=record.tree, **step)
    last = ("status", "finished", "result", "error", "brake")
    yield _row("end", **{name: getattr(end, name) for name in last})


def _rows_of_call(record: Record, number: int) -> Iterator[Row]:
    id, cost = record.id, record.cost
    label = record.label
    if label.endswith("…") and is_marked(record.request):
        label = _whole_words(label)
    yield _row(
        "call",
        id=id,
        kind=record.kind,
        label=label,
        phase=record.phase,
        access=record.access,
        request=record.request,
        details=record.details,
        key=record.key,
        number=number,
        task=record.task,
        previous=record.previous,
    )
    if record.prompt is not None and record.started is not None:
        yield _row("start", id=id, vendor=record.vendor)
    if cost.usd or cost.tokens or cost.unpriced:
        usd = None if cost.unpriced else round(cost.usd, 9)
        spend = [usd, cost.input, cost.output]
        cached = record.cached_tokens if any(record.cached_tokens) else None
        yield _row("note", id=id, spend=spend, cached_tokens=cached, model=record.model)
    for tool in record.tools:
        yield _row("note", id=id, tool=tool)
    for act in record.steered:
        yield _row("note", id=id, steered=act)
    for denial in record.denials:
        yield _row("note", id=id, denied=denial)
    if record.patch:
        yield _row("note", id=id, patch=record.patch)
    if not record.finished:
        if record.question:
            yield _row("note", id=id, question=record.question)
        return
    yield _row(
        "result",
        id=id,
        status=record.status,
        value=record.value,
        error=record.error,
        at=record.wall,
        elapsed=record.elapsed,
        spent=record.spent,
    )


def _row(type: str, **fields: Any) -> Row:
    row = {"type": type, **{name: value for name, value in fields.items() if value is not None}}
    return row if "at" in row else {**row, "at": 0}
