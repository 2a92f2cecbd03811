"""What `write_text` may replace: the version of a file that its task knows, and nothing newer."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from anyio.to_thread import run_sync

from pyflow._engine.tracking.tracker import Tracker
from pyflow._files.changed import owners
from pyflow._files.files import Workspace
from pyflow._files.globs import Glob
from pyflow._files.states import State, content_id, content_of, is_stored, same
from pyflow._journal.causes import preceding
from pyflow._journal.file_log import Step
from pyflow._journal.fold import Run
from pyflow._journal.record import Record
from pyflow.errors import FileError

_USUAL_CODECS = ("utf-8", "utf-8-sig", "utf-16", "latin-1")


class Overwriting:
    def __init__(self, run: Run, tracker: Tracker) -> None:
        self._run, self._tracker = run, tracker
        self._by_kind: dict[str, list[Record]] = defaultdict(list)
        self._sorted = 0
        """How many of the attempt's calls are in `_by_kind`."""

    async def keeping_the_rest(
        self, call: Record, workspace: Workspace, path: str, data: bytes
    ) -> bytes:
        """`data`, merged with what others have done to the file. Hold the tree's lock."""
        tracker, log = self._tracker, self._tracker.log(call.tree)
        now = tracker.look_at(call.tree, [path], store=True)[path]
        if content_of(now) == content_id(data):
            return data
        if tracker.has_snapshots and not is_stored(now):
            raise _refusal(
                path,
                "is too large to be stored, or lies in a nested repository",
                "Raise snapshot_file_mb, or remove it",
            )
        steps = log.steps_at.get(path, [])
        tasks = {self._task_of(step, path) for step in steps}
        others = path in log.edits_at or tasks - {call.task}
        unlisted = now is not None and not steps and self._globs_without(call, path)
        if not (others or unlisted):
            return data
        past = preceding([call])
        base = await run_sync(self._version_known, call, path, past)
        if (
            unlisted
            and not self._reads(call, path, past)
            and self._has_appeared(workspace, path, unlisted, past)
        ):
            base = None
        return data if same(base, now) else await run_sync(self._merged, call, path, base, data)

    def _task_of(self, step: Step, path: str) -> str | None:
        writers = self._writers(step, path)
        return writers[0].task if len(writers) == 1 else None

    def _writers(self, step: Step, path: str) -> list[Record]:
        """What changes in a checkout while a read command runs is more likely a person's save."""
        calls = owners(self._run, [step])
        return [each for each in calls if each.access == "write" or path not in step.unsure]

    def _calls(self, kind: str, tree: str) -> list[Record]:
        records = self._run.last.records
        for record in records[self._sorted :]:
            self._by_kind[record.kind].append(record)
        self._sorted = len(records)
        return [each for each in self._by_kind[kind] if each.inputs and each.tree == tree]

    def _globs_without(self, call: Record, path: str) -> list[Record]:
        globs = [each for each in self._calls("glob", call.tree) if each.status == "ok"]
        matching = [each for each in globs if Glob(each.request["pattern"]).matches(path)]
        return matching if any(path not in each.value for each in matching) else []

    def _has_appeared(
        self, workspace: Workspace, path: str, globs: list[Record], past: Collection[Record]
    ) -> bool:
        """Whether the task's last glob lacks a file that someone has since created."""
        last = max((each for each in globs if each in past), key=lambda r: r.order, default=None)
        if last is None or path in last.value:
            return False
        log = self._tracker.log(last.tree)
        is_nobodys = log.is_blind or path in log.by_products
        return not is_nobodys and path in workspace.glob(last.request["pattern"])

    def _reads(self, call: Record, path: str, past: Collection[Record]) -> list[Record]:
        """The task's reads of the file, or its first agent's: no text is older than that."""

        def of_the_file(calls: Iterable[Record]) -> list[Record]:
            here = (each for each in calls if each in past and each.tree == call.tree)
            return [each for each in here if each.inputs and path in each.inputs.files]

        agents = sorted((each for each in past if each.prompt), key=lambda each: each.order)
        return of_the_file(self._calls("read_text", call.tree)) or of_the_file(agents[:1])

    def _version_known(self, call: Record, path: str, past: Collection[Record]) -> State:
        """What the task last read, else what the run first found, with the task's writes since."""
        log, store = self._tracker.log(call.tree), self._tracker.store
        steps, edits = log.steps_at.get(path, []), log.edits_at.get(path, [])
        read = max(self._reads(call, path, past), key=lambda each: each.order, default=None)
        if read and read.inputs:
            moment, start = read.inputs.moment, read.inputs.files[path]
            if not read.prompt and (data := _encoded_as(read.value, content_of(start))):
                store.objects.put(data)  # What was only read is in no snapshot.
        else:
            firsts = [(s.moments[0], s.change[path][0]) for s in steps[:1]]
            firsts += [(edit.moment, edit.was) for edit in edits[:1]]
            moment, start = 0, min(firsts, default=(0, log.known.get(path)))[1]
        own = [s for s in steps if any(each in past for each in self._writers(s, path))]
        since = [
            {path: step.change[path]}
            for step in steps
            if (step.is_left and not read)
            or (step.is_in and not step.was_in(moment) and step in own)
        ]
        # A change from nothing keeps `start` as the one that the rest is merged into.
        return store.compose([{path: (None, start)}, *since]).get(path, (None, None))[1]

    def _merged(self, call: Record, path: str, base: State, data: bytes) -> bytes:
        read, now = self._tracker.contents.read, self._tracker.log(call.tree).known[path]
        if base is None:
            raise _refusal(path, "has appeared meanwhile", "Remove it, or have the flow read it")
        if now is None:
            raise _refusal(
                path, "has been removed meanwhile", "Put it back, or have the flow look for it"
            )
        known, present = read(call.tree, path, base), read(call.tree, path, now)
        merged = None
        if known is not None and present is not None:
            merged = self._tracker.store.objects.merge(known, data, present)
        if merged is None:
            raise _refusal(
                path,
                "has been edited meanwhile, and the new text conflicts with that",
                "Take the edit out, or have the flow read the file again. If a read command made "
                'it, give that access="write"',
            )
        return merged


def _refusal(path: str, what: str, advice: str) -> FileError:
    return FileError(f"{path} {what}. Nothing was written. {advice}")


def _encoded_as(text: str | None, content: str | None) -> bytes | None:
    """The bytes with this content id, if they are `text` in a usual encoding and line end."""
    ends = (text, text.replace("\n", "\r\n")) if text else ()
    forms = (each.encode(codec, "replace") for codec in _USUAL_CODECS for each in ends)
    return next((data for data in forms if content_id(data) == content), None)
