"""Review source files for bugs, have skeptics check each finding, and rank what holds up."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import PurePosixPath
from typing import Annotated, Literal, get_args

from pydantic import BaseModel, Field

from pyflow import FlowError, agent, budget, glob, parallel, phase, read_text

SOURCE = re.compile(
    r"\.(py|[cm]?[jt]sx?|vue|svelte|go|rs|zig|[ch](pp|xx)?|cc|cs|java|kt|scala|swift|mm?|dart"
    r"|rb|php|pl|lua|r|jl|exs?|erl|hs|ml|clj|sh|bash|ps1|sql|tf|sol)",
    re.IGNORECASE,
)
EXCERPT_CHARS = 16_000  # Fits a context of 8,000 tokens, with room for the answer.
ANGLES = (
    "Look for an input that makes it happen.",
    "Look for anything in the code that already prevents it.",
    "Compare what the code does with what its author meant.",
)
NO_ROOM = "no agents left; narrow the path or raise --max-agents"

Severity = Literal["high", "medium", "low"]


class Bug(BaseModel):
    problem: str = Field(description="one sentence on what goes wrong, and when")
    line: int = Field(ge=1, description="the line that fails")
    severity: Severity


class Review(BaseModel):
    bugs: list[Bug]


class Vote(BaseModel):
    reason: str = Field(description="one sentence on what you found")
    reviewer_is_right: bool


class Finding(Bug):
    path: str
    checks: list[str] = []


class Report(BaseModel):
    confirmed: list[Finding] = []
    unverified: list[Finding] = []
    refuted: list[Finding] = []
    reviewed: list[str] = []
    skipped: dict[str, list[str]] = {}

    def skip(self, what: str, why: str) -> None:
        self.skipped.setdefault(why, []).append(what)


@dataclass(frozen=True)
class Excerpt:
    """A file or a part of one. It goes in the prompt, since some vendors have no tools."""

    path: str
    name: str
    listing: str

    def __str__(self) -> str:
        return f"Here is {self.name}, with line numbers:\n\n{self.listing}"


async def main(path: str = ".", skeptics: Annotated[int, Field(ge=1)] = 2) -> Report:
    """Audit `path`, a folder or a file. A finding needs a majority of its `skeptics`."""
    report, agents = Report(), budget().remaining_agents
    # This leaves enough agents to check one finding from each review.
    excerpts = await choose(path, max(agents // (1 + skeptics), 1), report)

    with phase("Review"):
        reviews = await parallel(map(review, excerpts), settle=True)
    found: list[tuple[Finding, Excerpt]] = []
    for excerpt, outcome in zip(excerpts, reviews, strict=True):
        if outcome.ok:
            report.reviewed.append(excerpt.name)
            found += [(finding, excerpt) for finding in outcome.value]
        else:
            report.skip(excerpt.name, f"the review failed: {outcome.error}")
    if not report.reviewed:
        # An empty report would read as a clean bill of health.
        why = next(reversed(report.skipped), "it has no files, or git ignores them")
        raise FlowError(f"nothing at {path} was audited: {why}")

    # The worst come first, so that it is the mildest that go unchecked.
    found.sort(key=lambda pair: rank(pair[0]))
    room = max(agents - len(excerpts), 0) // skeptics
    with phase("Check"):
        verdicts = await parallel(check(*pair, skeptics) for pair in found[:room])
    lists = {True: report.confirmed, False: report.refuted, None: report.unverified}
    for (finding, _), real in zip(found[:room], verdicts, strict=True):
        lists[real].append(finding)
    for finding, _ in found[room:]:
        finding.checks.append(f"not checked: {NO_ROOM}")
        report.unverified.append(finding)
    return report


async def choose(path: str, room: int, report: Report) -> list[Excerpt]:
    """At most `room` excerpts of the source at `path`. The report hears of all that is left out."""
    literal = re.sub(r"[*?[]", r"[\g<0>]", str(PurePosixPath(path)))
    files = await glob(str(PurePosixPath(literal, "**/*")))
    sources = [file for file in files if SOURCE.fullmatch(PurePosixPath(file).suffix)]
    others = {PurePosixPath(file) for file in {*files} - {*sources}}
    for kind in sorted({f"*{file.suffix}" if file.suffix else file.name for file in others}):
        report.skip(kind, "not source code")

    chosen: list[Excerpt] = []
    # A file that is asked for by name is audited whatever its kind. Tests come last.
    for file in sorted(sources if files else await glob(literal), key=lambda name: "test" in name):
        if len(chosen) == room:
            report.skip(file, NO_ROOM)
            continue
        try:
            parts = list(split(file, await read_text(file)))
        except (FlowError, ValueError) as error:
            report.skip(file, str(error))
            continue
        for part in parts:
            if len(chosen) < room:
                chosen.append(part)
            else:
                report.skip(part.name, NO_ROOM)
    return chosen


def split(path: str, text: str) -> Iterator[Excerpt]:
    """The file's numbered lines, in as few excerpts as will hold them."""
    lines = [f"{n}: {line}" for n, line in enumerate(text.rstrip().split("\n"), 1)]
    if not text.strip():
        raise ValueError("empty")
    if max(map(len, lines)) > EXCERPT_CHARS // 4:
        raise ValueError("minified or generated")
    start = size = 0
    for end, line in enumerate(lines, 1):
        size += len(line) + 1
        if end == len(lines) or size + len(lines[end]) > EXCERPT_CHARS:
            name = path if end - start == len(lines) else f"{path}, lines {start + 1} to {end}"
            yield Excerpt(path, name, "\n".join(lines[start:end]))
            start, size = end, 0


async def review(excerpt: Excerpt) -> list[Finding]:
    """The bugs that a reviewer sees in `excerpt`, each of them once."""
    answer = await agent(
        f"{excerpt}\n\nFind the bugs in this code. Leave style aside.",
        schema=Review,
        label=f"review {excerpt.name}",
    )
    findings: list[Finding] = []
    for bug in sorted(answer.bugs, key=rank):
        if not any(alike(bug, other) for other in findings):
            findings.append(Finding(path=excerpt.path, **bug.model_dump()))
    return findings


async def check(finding: Finding, excerpt: Excerpt, skeptics: int) -> bool | None:
    """Whether most skeptics hold `finding` real or false. One that fails counts for neither."""
    claim = f"{excerpt}\n\nA reviewer claims a bug on line {finding.line}: {finding.problem}"
    asked = (
        agent(
            f"{claim}\n\nBe skeptical. {ANGLES[n % len(ANGLES)]}",
            schema=Vote,
            label=f"check {finding.path}:{finding.line} #{n + 1}",
        )
        for n in range(skeptics)
    )
    votes = []
    for outcome in await parallel(asked, settle=True):
        if outcome.ok:
            votes.append(outcome.value.reviewer_is_right)
            finding.checks.append(f"{'real' if votes[-1] else 'not real'}: {outcome.value.reason}")
        else:
            finding.checks.append(f"the check failed: {outcome.error}")
    return next((side for side in (True, False) if votes.count(side) > skeptics / 2), None)


def rank(bug: Bug) -> int:
    return get_args(Severity).index(bug.severity)


def alike(one: Bug, other: Bug) -> bool:
    words = SequenceMatcher(None, one.problem.lower().split(), other.problem.lower().split())
    return abs(one.line - other.line) <= 1 and words.ratio() > 0.7
