"""Fix a list of tasks side by side, have you review each, and land those that you accept.

`tasks` has one task a line, or is what `gh issue list --json number,title,body` prints. Each gets
a worktree, a fix, the test and another agent's review. `pyflow review` then puts them to you. What
lands has passed the test on top of all that landed before it. It needs a grant for that command:
--allow 'pytest *'
"""

import asyncio
import json
import re
import shlex
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, field_validator

from pyflow import (
    AgentError,
    BrakeError,
    CommandError,
    CommandResult,
    FlowError,
    Incomplete,
    Worktree,
    agent,
    artifact,
    command,
    log,
    parallel,
    phase,
    session,
    worktree,
)
from pyflow.patterns import land, trial

MOST_TASKS = 1_000
MOST_LINES = 100_000
TASKS_CHARS = 10_000_000
TITLE_CHARS = 10_000
BODY_CHARS = 100_000
DIFF_CHARS = 100_000
OUTPUT_CHARS = 8_000
ACCOUNT_CHARS = 1_000

FIX = """\
Do this task in the repository, and add or update tests for it. If it needs no change, make none.

<task>
{task}
</task>

`{test}` has to pass. Do not commit. End with one or two sentences, for a commit message, that \
say what you changed."""
MEND = "The test fails. Fix the cause, and do not weaken the test:\n\n{output}"
OBJECTIONS = (
    "A reviewer objects. Mend what is right in this, and say why you left the rest:\n\n{notes}"
)
REVISE = "The maintainer has read your change, and sends it back:\n\n{comment}"
REVIEW = """\
Review a change that another agent made for this task. It is in the files, and the tests pass.

<task>
{task}
</task>

<diff>
{diff}
</diff>

Object if it does not do the task, has a bug, weakens a test or changes what it need not. Do not \
object to matters of taste."""

ITEM = re.compile(r"(?P<bullet>(?:[-*+•]|\d{1,9}[.)])(?:\s+|$))?(?:\[(?P<box>[\sxX]?)\](?:\s+|$))?")
NO_TASK = re.compile(r"#{1,6}(\s.*)?|[-*_= ]{3,}|<!--.*-->")
COLOUR = re.compile(r"\x1b\[[\d;]*m")
PART_OF_JSON = re.compile(r'\[$|\[?\s*\{\s*"')
STARTS_AS_JSON = re.compile(r"""\[\s*[{"']|\{\s*"|\[[\d,\s]*]\s*$|null\s*$""")


How = Literal["waiting", "landed", "dropped", "unchanged", "failed"]


class Task(BaseModel):
    title: str = Field(max_length=TITLE_CHARS)
    body: str | None = Field(default=None, max_length=BODY_CHARS)
    number: int | None = Field(default=None, ge=0, lt=10**18)

    @field_validator("title", "body")
    @classmethod
    def tidy(cls, text: str | None) -> str | None:
        return text and text.replace("\r\n", "\n").replace("\0", "").strip()

    @property
    def text(self) -> str:
        return f"{self.title}\n\n{self.body}" if self.body else self.title

    @property
    def name(self) -> str:
        """What its worktree is known by. Its place in the list would not outlast a reordering."""
        return self.title if self.number is None else str(self.number)


class Opinion(BaseModel):
    note: str = Field(description="for the maintainer: what you checked, and any objection")
    verdict: Literal["approve", "object"]


class Report(BaseModel):
    landed: list[str] = []
    dropped: list[str] = []
    unchanged: list[str] = []
    failed: list[str] = []


class Ending(NamedTuple):
    how: How
    remark: str = ""


def listed(given: object) -> object:
    """The tasks as a list of objects, from any of the forms that they may come in."""
    if isinstance(given, str):
        given = from_text(COLOUR.sub("", given.lstrip("\ufeff")))
    if not isinstance(given, list):
        raise ValueError("give a JSON list, or text with one task a line")
    if len(given) > MOST_TASKS:
        raise ValueError(f"there are more than {MOST_TASKS:,} tasks. Split them over several runs")
    return [{"title": each} if isinstance(each, str) else each for each in given]


def from_text(text: str) -> object:
    if len(text) > TASKS_CHARS:
        raise ValueError(f"it has more than {TASKS_CHARS:,} characters")
    if not STARTS_AS_JSON.match(text.lstrip()):
        return from_lines(text)
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it starts as JSON, and is not valid: {error}") from None


def from_lines(text: str) -> list[dict[str, str]]:
    """One task a line. A code block, or plain text indented under a bullet, is that task's body."""
    items: list[tuple[bool, list[str]]] = []
    bullet_at, in_code = None, False
    lines = re.split(r"\r\n?|\n", text, maxsplit=MOST_LINES)
    if len(lines) > MOST_LINES:
        raise ValueError(f"it has more than {MOST_LINES:,} lines")
    for line in lines:
        words, indent = line.strip(), len(line) - len(line.lstrip())
        marks = ITEM.match(words)
        assert marks
        is_fence = words.startswith("```") and words.count("```") == 1
        goes_on = bullet_at is not None and indent > bullet_at and not marks[0]
        if in_code or is_fence or goes_on:
            in_code ^= is_fence
            if items:
                items[-1][1].append(line)
        elif PART_OF_JSON.match(words):
            raise ValueError(f"the line {words!r:.60} is JSON, and what is above it is not")
        elif (title := words[marks.end() :]) and not NO_TASK.fullmatch(words):
            items.append((marks["box"] in ("x", "X"), [title]))
            bullet_at = indent if marks[0] else None
    if in_code:
        raise ValueError("a code block is opened with ``` and never closed")
    still_open = (item for is_ticked, item in items if not is_ticked)
    return [{"title": title, "body": "\n".join(body)} for title, *body in still_open]


def numbered(tasks: list[Task]) -> dict[int, Task]:
    """Each task by its own number, or else by its place in the list."""
    if not tasks:
        raise ValueError("there is no task in it that is still to do")
    by_number: dict[int, Task] = {}
    for place, task in enumerate(tasks, 1):
        number = place if task.number is None else task.number
        if not task.title:
            raise ValueError(f"task {number} has no title")
        if number in by_number:
            raise ValueError(f"two tasks have the number {number}")
        by_number[number] = task
    [(name, times)] = Counter(task.name for task in tasks).most_common(1)
    if times > 1:
        raise ValueError(f"the task {name!r:.80} is there twice")
    return by_number


def distinct(tasks: list[Task]) -> list[Task]:
    return list(numbered(tasks).values())


def one_program(test: str) -> str:
    if not (words := shlex.split(test)) or {"&&", "||", "|", ";"} & set(words):
        raise ValueError("give one program and its arguments, or write sh -c '...' for a shell")
    return test


class Slots:
    """Lets so many tasks work at once, and none begin after the run has met a limit."""

    def __init__(self, count: int) -> None:
        self._free = asyncio.Semaphore(count)
        self._brake: BrakeError | None = None

    @asynccontextmanager
    async def taken(self) -> AsyncIterator[None]:
        async with self._free:
            if self._brake:
                raise self._brake
            try:
                yield
            except BrakeError as brake:
                self._brake = brake
                raise


class Board:
    """How each task stands."""

    def __init__(self, tasks: dict[int, Task]) -> None:
        self.tasks = tasks
        self._endings: dict[int, Ending] = {}

    async def mark(self, number: int, ending: Ending) -> None:
        """Whenever no task is being worked on, `backlog.md` says how each stands."""
        self._endings[number] = ending
        if len(self._endings) == len(self.tasks):
            await self.publish()

    def take_up(self, number: int) -> None:
        del self._endings[number]

    def those(self, how: How) -> list[tuple[int, Task, str]]:
        """Each task that stands so, with its number and the remark on it."""
        stands = ((number, task, self._endings[number]) for number, task in self.tasks.items())
        return [(number, task, end.remark) for number, task, end in stands if end.how == how]

    async def publish(self) -> None:
        lines = ["# Backlog"]
        for how in get_args(How):
            if those := self.those(how):
                lines += ["", f"## {how.title()} ({len(those)})", ""]
            for number, task, remark in those:
                lines.append(f"- {number}: {plain(task.title)}")
                lines += [f"  - {plain(remark[:ACCOUNT_CHARS])}"] if remark else []
        await artifact("backlog.md", "\n".join(lines) + "\n")


@dataclass(frozen=True)
class Job:
    test: str
    approve: bool
    reviewers: int
    tries: int
    slots: Slots
    board: Board


async def main(
    tasks: Annotated[
        list[Task],
        BeforeValidator(listed, json_schema_input_type=str | list[str | Task]),
        AfterValidator(distinct),
    ],
    test: Annotated[str, AfterValidator(one_program)] = "pytest -q",
    branch: str | None = None,
    approve: bool = True,
    reviewers: Annotated[int, Field(ge=0, le=10)] = 1,
    tries: Annotated[int, Field(ge=1)] = 3,
    at_once: Annotated[int, Field(ge=1)] = 4,
) -> Report:
    """Any task that fails, fails the run, once all the others are through."""
    board = Board(numbered(tasks))
    job = Job(test, approve, reviewers, tries, Slots(at_once), board)
    async with nullcontext() if branch is None else worktree("all", branch=branch):
        with phase("Prepare"):
            async with worktree("trial run") as tree:
                await trial(tree, shlex.split(test))
        await parallel(see_through(task, number, job) for number, task in board.tasks.items())
    titles = {how: [task.title for _, task, _ in board.those(how)] for how in get_args(How)}
    report = Report.model_validate(titles)
    if failed := [f"{number}: {first_line(why)}" for number, _, why in board.those("failed")]:
        tally = f"{len(failed)} of {len(tasks)} tasks failed"
        raise Incomplete("\n".join([tally, *failed]), result=report)
    return report


async def see_through(task: Task, number: int, job: Job) -> None:
    try:
        ending = await fix_and_land(task, number, job)
    except FlowError as error:
        if isinstance(error, AgentError) and error.kind == "quota":
            raise  # This parks the run, to be resumed when the quota is back.
        ending = Ending("failed", str(error))
    log(f"Task {number} {ending.how}: {subject(task)}\n{first_line(ending.remark)}".strip())
    await job.board.mark(number, ending)


async def fix_and_land(task: Task, number: int, job: Job) -> Ending:
    # A task that waits for a verdict keeps its tree, and gives up its slot.
    async with AsyncExitStack() as stack:
        try:
            with phase("Fix"):
                async with job.slots.taken():
                    tree = await stack.enter_async_context(worktree(task.name))
                    fix = Fix(task, number, tree, job)
                    note = await fix.work(FIX.format(task=task.text, test=job.test))
            while note and job.approve:
                await job.board.mark(number, Ending("waiting"))
                with phase("Review"):
                    verdict = await tree.review(note, label=f"review {number}")
                job.board.take_up(number)
                if verdict.choice == "accept":
                    break
                if verdict.choice == "drop":
                    await tree.discard()
                    return Ending("dropped", verdict.comment)
                with phase("Fix"):
                    async with job.slots.taken():
                        note = await fix.work(
                            REVISE.format(comment=verdict.comment or "Try again.")
                        )
            if note is None:
                return Ending("unchanged", fix.accounts[-1])
            with phase("Land"):
                return await fix.land()
        except AgentError as error:
            if error.kind != "skipped":
                raise
            kept = f" The work so far is on {tree.branch}" if await tree.changed_paths() else ""
            return Ending("dropped", f"An agent call was skipped.{kept}")


class Fix:
    """One task's change, and the conversation that makes it."""

    def __init__(self, task: Task, number: int, tree: Worktree, job: Job) -> None:
        self.task, self.number, self.tree, self.job = task, number, tree, job
        self.accounts: list[str] = []
        self._session: str | None = None

    async def work(self, prompt: str) -> str | None:
        """Go on until the test and the reviewers pass it. Gives the note, if there is a change."""
        # The session ends here, so that no agent's process idles through the night.
        async with session(self._session, access="write") as fixer:
            self._session = fixer.id
            for _ in range(self.job.tries):
                label = f"fix {self.number} #{len(self.accounts) + 1}"
                self.accounts.append((await fixer.send(prompt, label=label))[:ACCOUNT_CHARS])
                if not (diff := await self.tree.diff()):
                    return None
                tested = await self._test()
                if tested.exit_code:
                    prompt = MEND.format(output=output(tested))
                    continue
                opinions = await self._opinions(diff)
                objections = [each.note for each in opinions if each.verdict == "object"]
                if not objections:
                    return self._note(tested, opinions)
                prompt = OBJECTIONS.format(notes="\n\n".join(objections))
        kept = f"the work is on {self.tree.branch}"
        if tested.exit_code:
            raise FlowError(f"the test fails; {kept}\n{output(tested)}")
        if not self.job.approve:
            raise FlowError("\n".join([f"a reviewer still objects; {kept}", *objections]))
        return self._note(tested, opinions)  # The person decides who is right.

    async def land(self) -> Ending:
        said = [each.replace("\0", "").strip() for each in self.accounts]
        issue = "" if self.task.number is None else f" (#{self.task.number})"
        whole = [] if subject(self.task) == self.task.title else [self.task.title]
        message = "\n\n".join([subject(self.task) + issue, *whole, *filter(None, said)])
        check, label = shlex.split(self.job.test), f"land {self.number}"
        try:
            mended = await land(self.tree, message, check=check, tries=self.job.tries, label=label)
        except CommandError as error:
            raise FlowError(f"it cannot land; the work is on {self.tree.branch}\n{error}") from None
        accounts = " ".join(each[:ACCOUNT_CHARS] for each in mended)
        if mended and not await self.tree.diff():
            return Ending("unchanged", f"The call '{label}' left nothing of it: {accounts}")
        unseen = f"Changed after its review, by the call '{label}': {accounts}"
        return Ending("landed", unseen if mended else "")

    async def _test(self) -> CommandResult:
        argv = shlex.split(self.job.test)
        return await command(argv, check=False, access="read", label=f"test {self.number}")

    async def _opinions(self, diff: str) -> list[Opinion]:
        if len(diff) > DIFF_CHARS:
            diff = f"{diff[:DIFF_CHARS]}\n(It is cut here. `git status` names the other files.)"
        prompt = REVIEW.format(task=self.task.text, diff=diff)
        return await parallel(
            agent(prompt, schema=Opinion, label=f"opinion {self.number} #{each + 1}")
            for each in range(self.job.reviewers)
        )

    def _note(self, tested: CommandResult, opinions: list[Opinion]) -> str:
        last_lines = "\n".join(output(tested).splitlines()[-3:])[-ACCOUNT_CHARS:]
        parts = [
            subject(self.task),
            f"The fixer says: {self.accounts[-1]}",
            f"`{self.job.test}` passes.\n{last_lines}".strip(),
            *(f"A reviewer {each.verdict}s: {each.note[:OUTPUT_CHARS]}" for each in opinions),
        ]
        return "\n\n".join(parts)


def subject(task: Task) -> str:
    line = first_line(task.title)
    return line if len(line) <= 72 else f"{line[:69]}..."


def output(result: CommandResult) -> str:
    return (result.stdout + result.stderr).strip()[-OUTPUT_CHARS:]


def first_line(text: str) -> str:
    return one_line(text.partition("\n")[0])


def one_line(text: str) -> str:
    return " ".join("".join(char if char.isprintable() else " " for char in text).split())


def plain(text: str) -> str:
    """One line, in which Markdown finds no link, tag, image, heading or list."""
    marks = r"[][\\`*_<>&#~|$@]|^[-+]|(?<=\d)[.)](?= )|:(?=//)|(?<=www)\."
    return re.sub(marks, r"\\\g<0>", one_line(text))
