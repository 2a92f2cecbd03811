"""`command(once=NAME)`: a program that must not run twice.

The engine answers such a call from the record of its success, whatever has changed. What is left is
a program that was started and never seen to end. Only a person can know what came of that.
"""

import shlex

from msgspec import Struct

from pyflow._base.protocol import Json
from pyflow._base.text import headline
from pyflow._effects.asking import OpenQuestions
from pyflow._engine.effect import Abandoned, LiveCall
from pyflow._engine.recorder import Recorder
from pyflow._journal.fold import Run
from pyflow._store.inbox import Inbox
from pyflow.errors import Rejected

TIMED_OUT = 124
_ANSWERS = {"type": "string", "enum": ["done", "again"]}


class Once(Struct):
    run: Run
    recorder: Recorder
    questions: OpenQuestions
    inbox: Inbox

    async def outcome_without_running(self, name: str, call: LiveCall) -> Json | None:
        """The value to give if the program has already done its work. This may ask a person."""
        for record in self.run.records.values():
            if record.once == name and record.ran_for_good and not record.again:
                return record.value
        if (doubt := self._doubt(name)) is None:
            return None
        question = (
            f"It is not known whether `{name}` took effect: {doubt}. Check, then answer "
            "`done` to go on without running it, or `again` to run it"
        )
        decision = await self.questions.obtain(call, question, _ANSWERS, None, None)
        if "rejected" in decision:
            comment = decision["rejected"]
            raise Rejected(f"`{name}` was not run: {comment or 'rejected'}", comment=comment)
        call.say(f"{decision['by']} answered `{decision['value']}` for `{name}`")
        if decision["value"] == "again":
            return None
        await self.launch(call)
        return {"exit_code": 0, "stdout": "", "stderr": "[not run again, so its output is lost]\n"}

    async def launch(self, call: LiveCall) -> None:
        """Put on disk that the program starts, before it can have done anything."""
        if call.run_is_ending:
            raise Abandoned
        self.inbox.discard(call.record.id)  # Or the answer would do for the next crash too.
        call.note(launched=True)
        if not await self.recorder.commit(self.recorder.writer.written):
            raise Abandoned

    def _doubt(self, name: str) -> str | None:
        last = self.run.launched.get(name)
        if last is None:
            return "the journal is damaged, and may have lost it" if self.run.damaged else None
        program = f"`{headline(shlex.join(last.request['argv']), 200)}`"
        if last.status != "ok":
            return f"{program} was started, and its end was not seen"
        code = last.value["exit_code"]
        was_killed = code < 0 or (code == TIMED_OUT and last.value.get("unfinished"))
        return f"{program} was killed before its end" if was_killed else None
