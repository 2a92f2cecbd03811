"""Review source files for bugs, have skeptics check each finding, and rank what holds up.

No prompt says where in its file a piece of code lies. So after an edit, a resume or the cache
has the answers for all but the pieces that changed.
"""

import hashlib
import json
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, TypeVar, get_args
from urllib.parse import quote

from pydantic import BaseModel, BeforeValidator, Field

from pyflow import (
    AgentError,
    BrakeError,
    FlowError,
    agent,
    artifact,
    checkout,
    glob,
    log,
    parallel,
    phase,
    read_text,
)

SOURCE = re.compile(
    r"\.(py|[cm]?[jt]sx?|vue|svelte|go|rs|zig|[ch](pp|xx)?|cc|cs|java|kt|scala|swift|mm?|dart"
    r"|rb|php|pl|lua|r|jl|exs?|erl|hs|ml|clj|sh|bash|ps1|sql|tf|sol)",
    re.IGNORECASE,
)
EXCERPT_CHARS = 16_000  # Fits a context of 8,000 tokens, with room for the answer.
LINE_CHARS = 4000
ANGLES = (
    "Look for an input that makes it happen.",
    "Look for anything in the code that already prevents it.",
    "Compare what the code does with what its author meant.",
)
SARIF = "https://json.schemastore.org/sarif-2.1.0.json"
RULE = "pyflow/bug"  # The only one: an alert whose rule changes is a new alert.
LEVELS = {"high": "error", "medium": "warning", "low": "note"}

Severity = Literal["high", "medium", "low"]
Answer = TypeVar("Answer")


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
    fingerprint: str


class Report(BaseModel):
    confirmed: list[Finding] = []
    unverified: list[Finding] = []
    refuted: list[Finding] = []
    reviewed: list[str] = []
    skipped: dict[str, list[str]] = {}
    complete: bool = True
    calls_needed: int = 0

    def skip(self, what: str, why: str) -> None:
        self.skipped.setdefault(why, []).append(what)

    def miss(self, what: str, why: str) -> None:
        """Skip what should have been reviewed."""
        self.skip(what, why)
        self.complete = False


def listed(globs: Any) -> Any:
    """Lets one glob stand for a list. Text that opens a JSON list is left to be read as one."""
    return [globs] if isinstance(globs, str) and not re.match(r'\[\s*["\]]', globs) else globs


Globs = Annotated[tuple[str, ...], BeforeValidator(listed), Field(strict=False)]


async def main(
    path: str = ".",
    skeptics: Annotated[int, Field(ge=1)] = 2,
    exclude: Globs = (),
    focus: str = "",
    fail_on: Severity | None = None,
) -> Report:
    """Audit `path`, a folder or a file. A finding needs a majority of its `skeptics`."""
    report = Report()
    excerpts = await read_source(path, exclude, report)
    is_all_there = report.complete
    await Audit(report, skeptics, focus).run(excerpts)

    await artifact("audit.md", as_markdown(report, path))
    if report.calls_needed:
        log(shortfall(report))
        return report
    if not report.reviewed:
        # An empty report would read as a clean bill of health.
        why = next(reversed(report.skipped), "it has no files, or git ignores them")
        raise FlowError(f"nothing at {path} was audited: {why}")
    if report.complete:  # Code scanning closes every alert that an upload leaves out.
        await artifact("audit.sarif", json.dumps(as_sarif(report), indent=1) + "\n")
    bad = [each for each in report.confirmed if fail_on and rank(each.severity) <= rank(fail_on)]
    if bad:
        raise FlowError(f"confirmed findings at {fail_on} or above: {len(bad)}. See audit.md")
    if not is_all_there:
        problem = "the audit is incomplete: some source could not be read. See audit.md"
        if fail_on:
            raise FlowError(problem)
        log(problem)
    return report


# The source


@dataclass(frozen=True)
class Excerpt:
    """`lines[start:end]` of a file. It goes in the prompt, since some vendors have no tools."""

    path: str
    lines: list[str]
    start: int
    end: int

    @property
    def is_whole(self) -> bool:
        return self.end - self.start == len(self.lines)

    @property
    def name(self) -> str:
        return self.path if self.is_whole else f"{self.path}, lines {self.start + 1} to {self.end}"

    def __str__(self) -> str:
        numbered = enumerate(self.lines[self.start : self.end], 1)
        listing = "\n".join(f"{n}: {line}" for n, line in numbered)
        if self.is_whole:
            return f"Here is {self.path}, with line numbers:\n\n{listing}"
        inside = "".join(f", inside `{line}`" for line in self.scope(self.start))
        return (
            f"Here is a part of {self.path}{inside}. Its lines are numbered from 1, unlike the "
            f"file's. Use these numbers, and open the file only if you must.\n\n{listing}"
        )

    def split(self) -> Iterator["Excerpt"]:
        """Parts that fit a prompt, cut at the outermost definitions that there are.

        Of those near the middle, a hash of the line picks one. So an edit seldom moves a cut.
        """
        if sum(len(line) + 6 for line in self.lines[self.start : self.end]) <= EXCERPT_CHARS:
            yield self
            return

        def cost(at: int) -> tuple[bool, int, float, int]:
            off_centre = max(abs((at - self.start) / (self.end - self.start) - 0.5), 0.2)
            line = self.lines[at]
            return not self.opens(at), indent(line), off_centre, zlib.crc32(line.encode())

        cut = min(range(self.start + 1, self.end), key=cost)
        yield from replace(self, end=cut).split()
        yield from replace(self, start=cut).split()

    def opens(self, at: int) -> bool:
        """Whether a definition may begin here: in most languages, after an empty line."""
        return bool(self.lines[at].strip()) and not self.lines[at - 1].strip()

    def around(self, at: int) -> "Excerpt":
        """The outermost definition, within this excerpt, that holds `lines[at]`."""
        depth = indent(self.lines[self.start])
        inner = range(self.start + 1, self.end)
        starts = [n for n in inner if self.opens(n) and indent(self.lines[n]) <= depth]
        start = max((n for n in starts if n <= at), default=self.start)
        return replace(self, start=start, end=min((n for n in starts if n > at), default=self.end))

    def scope(self, at: int) -> list[str]:
        """The heads of the two outermost blocks around `lines[at]`, such as class and method."""
        heads, depth = [], indent(self.lines[at])
        for line in reversed(self.lines[:at]):
            if depth and re.match(r"\s*\w", line) and indent(line) < depth:
                heads.append(line.strip())
                depth = indent(line)
        return heads[::-1][:2]

    def fingerprint(self, at: int) -> str:
        """A name for `lines[at]` that stays as it is while the code around it moves."""
        text, scope = self.lines[at].strip(), self.scope(at)
        twins = [n for n in range(at) if self.lines[n].strip() == text and self.scope(n) == scope]
        identity = json.dumps([self.path, scope, text, len(twins)])
        return hashlib.sha256(identity.encode()).hexdigest()[:32]


def indent(line: str) -> int:
    return len(line) - len(line.lstrip())


async def read_source(path: str, exclude: tuple[str, ...], report: Report) -> list[Excerpt]:
    """The source at `path`, in excerpts. The report hears of all that is left out."""
    literal = re.sub(r"[*?[]", r"[\g<0>]", str(PurePosixPath(path)))
    inside = await glob(str(PurePosixPath(literal, "**/*")))
    files = set(inside or await glob(literal))
    for pattern in exclude:
        if excluded := files.intersection(await glob(f"{pattern}/**")):
            report.skip(pattern, "excluded")
        else:
            log(f"exclude: {pattern} matches no file under {path}")
        files -= excluded
    for absent in checkout().absent:
        if is_wanted(absent, path, exclude):
            report.miss(absent, "not in this checkout")
    # A file that is asked for by name is audited whatever its kind.
    others = {f for f in files if inside and not SOURCE.fullmatch(PurePosixPath(f).suffix)}
    kinds = {f"*{file.suffix}" if file.suffix else file.name for file in map(PurePosixPath, others)}
    for kind in sorted(kinds):
        report.skip(kind, "not source code")

    excerpts: list[Excerpt] = []
    for file in sorted(files - others, key=lambda name: ("test" in name, name)):
        if (legible := file.encode(errors="replace").decode()) != file:
            report.miss(legible, "its name is not UTF-8")
            continue
        try:
            lines = (await text_of(file)).rstrip().split("\n")
        except FlowError as error:
            (report.skip if "is binary" in str(error) else report.miss)(file, str(error))
            continue
        if lines == [""]:
            report.skip(file, "empty")
        elif sum(map(len, lines)) / len(lines) > 500 and max(map(len, lines)) > LINE_CHARS:
            report.skip(file, "minified or generated")
        else:
            excerpts += Excerpt(file, [line[:LINE_CHARS] for line in lines], 0, len(lines)).split()
    return excerpts


async def text_of(file: str) -> str:
    try:
        return await read_text(file)
    except FlowError as error:
        if "name its encoding" not in str(error):
            raise
    return await read_text(file, encoding="latin-1")  # Code in any 8-bit encoding reads well so.


def is_wanted(absent: str, path: str, exclude: tuple[str, ...]) -> bool:
    """Whether the audit of `path` would have read the file or the folder that is `absent`."""
    place, top = PurePosixPath(absent), PurePosixPath(path)
    is_source = absent.endswith("/") or SOURCE.fullmatch(place.suffix)
    patterns = {form for each in exclude for form in (each, each.removeprefix("**/"))}
    is_excluded = any(fnmatchcase(str(x), p) for x in (place, *place.parents) for p in patterns)
    return bool(is_source) and place.is_relative_to(top) and not is_excluded


# The agents


@dataclass
class Audit:
    """Fills in `report`. It asks for every call, and leaves it to the run's limits to refuse."""

    report: Report
    skeptics: int
    focus: str

    async def run(self, excerpts: list[Excerpt]) -> None:
        report, found = self.report, []
        results = await parallel(map(self.review, excerpts))
        for excerpt, result in zip(excerpts, results, strict=True):
            if isinstance(result, str):
                report.skip(excerpt.name, result)
            else:
                report.reviewed.append(excerpt.name)
                found += result
        lists = {True: report.confirmed, False: report.refuted, None: report.unverified}
        on_line = Counter[str]()
        for finding, is_real in sorted(found, key=lambda pair: rank(pair[0].severity)):
            lists[is_real].append(finding)
        for finding in report.confirmed + report.unverified + report.refuted:
            on_line[finding.fingerprint] += 1
            finding.fingerprint += f":{on_line[finding.fingerprint]}"

    async def ask(self, prompt: str, schema: type[Answer], verb: str, what: str) -> Answer | str:
        """The answer, or why there is none."""
        try:
            with phase(verb.title()):
                return await agent(prompt, schema=schema, label=f"{verb} {what}")
        except BrakeError as brake:
            self.report.calls_needed += 1
            why = f"the {verb} was not started: {brake}"
        except FlowError as error:
            is_skipped = isinstance(error, AgentError) and error.kind == "skipped"
            why = f"the {verb} was skipped" if is_skipped else f"the {verb} failed: {error}"
        self.report.complete = False
        return why

    async def review(self, excerpt: Excerpt) -> list[tuple[Finding, bool | None]] | str:
        """The bugs that a reviewer sees in `excerpt`, each once and with its verdict."""
        task = "Find the bugs in this code. Leave style aside."
        if self.focus:
            task += f" Report only this: {self.focus}"
        answer = await self.ask(f"{excerpt}\n\n{task}", Review, "review", excerpt.name)
        if isinstance(answer, str):
            return answer
        findings: list[Finding] = []
        for bug in sorted(answer.bugs, key=lambda bug: rank(bug.severity)):
            bug.line = min(excerpt.start + bug.line, excerpt.end)
            if not any(alike(bug, other) for other in findings):
                mark = excerpt.fingerprint(bug.line - 1)
                findings.append(Finding(path=excerpt.path, fingerprint=mark, **bug.model_dump()))
        verdicts = await parallel(self.check(finding, excerpt) for finding in findings)
        return list(zip(findings, verdicts, strict=True))

    async def check(self, finding: Finding, excerpt: Excerpt) -> bool | None:
        """Whether most skeptics hold `finding` real or false. One that fails counts for neither."""
        code = excerpt.around(finding.line - 1)
        line, place = finding.line - code.start, f"{finding.path}:{finding.line}"
        claim = f"A reviewer claims a bug on line {line}: {finding.problem}"
        prompt = f"{code}\n\n{claim}\n\nBe skeptical."
        asked = (
            self.ask(f"{prompt} {ANGLES[n % len(ANGLES)]}", Vote, "check", f"{place} #{n + 1}")
            for n in range(self.skeptics)
        )
        votes = []
        for vote in await parallel(asked):
            if isinstance(vote, str):
                finding.checks.append(vote)
            else:
                votes.append(vote.reviewer_is_right)
                finding.checks.append(f"{'real' if votes[-1] else 'not real'}: {vote.reason}")
        return next((side for side in (True, False) if votes.count(side) > self.skeptics / 2), None)


def rank(severity: Severity) -> int:
    return get_args(Severity).index(severity)


def alike(one: Bug, other: Bug) -> bool:
    words = SequenceMatcher(None, one.problem.lower().split(), other.problem.lower().split())
    return abs(one.line - other.line) <= 1 and words.ratio() > 0.7


# The reports


def shortfall(report: Report) -> str:
    calls = f"{report.calls_needed} more agent call{'s' * (report.calls_needed > 1)}"
    return f"The audit needs {calls}, and those that check any further findings."


def as_markdown(report: Report, path: str) -> str:
    lines = [f"# Audit of {verbatim(path)}", ""]
    if not report.complete:
        lines += [
            "**Incomplete.** "
            + (
                shortfall(report)
                if report.calls_needed
                else "Some calls failed or were skipped, or some source could not be read."
            ),
            "",
        ]
    lines += [f"Excerpts reviewed: {len(report.reviewed)}.", ""]
    sections = {
        "Confirmed": report.confirmed,
        "Unverified": report.unverified,
        "Refuted": report.refuted,
    }
    for title, findings in sections.items():
        lines += [f"## {title}: {len(findings)}", ""]
        for each in findings:
            place = verbatim(f"{each.path}:{each.line}")
            lines += [f"- **{each.severity}**, {place}: {verbatim(each.problem)}"]
            lines += [*(f"  - {verbatim(check)}" for check in each.checks), ""]
    lines += ["## Skipped", ""] if report.skipped else []
    for why, names in report.skipped.items():
        lines += [f"- {verbatim(why)}: {', '.join(map(verbatim, names))}"]
    return "\n".join(lines).rstrip() + "\n"


def verbatim(text: str) -> str:
    """As a code span: the one place in Markdown where no link, tag, image or @mention works."""
    text = one_line(text)
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if "`" in text or not text else f"`{text}`"


def one_line(text: str) -> str:
    return " ".join("".join(char if char.isprintable() else " " for char in text).split())


def as_sarif(report: Report) -> dict[str, Any]:
    rule = {
        "id": RULE,
        "shortDescription": {"text": "A bug that an agent found"},
        "fullDescription": {
            "text": "One agent reported it, and most of those that checked agreed."
        },
        "help": {"text": "The skeptics' reasons are in audit.md."},
    }
    tool = {"driver": {"name": "pyflow audit", "rules": [rule]}}
    run = {"tool": tool, "results": [sarif_result(finding) for finding in report.confirmed]}
    return {"$schema": SARIF, "version": "2.1.0", "runs": [run]}


def sarif_result(finding: Finding) -> dict[str, Any]:
    # Even in SARIF's plain text, [a](b) is a link and {0} a placeholder.
    text = re.sub(r"[][\\]", r"\\\g<0>", one_line(finding.problem))
    path = checkout().prefix + finding.path  # Code scanning starts at the repository's top.
    file, region = {"uri": quote(path)}, {"startLine": finding.line}
    return {
        "ruleId": RULE,
        "level": LEVELS[finding.severity],
        "message": {"text": re.sub(r"[{}]", r"\g<0>\g<0>", text) or "No description."},
        "locations": [{"physicalLocation": {"artifactLocation": file, "region": region}}],
        "partialFingerprints": {"sourceLine/v1": finding.fingerprint},
    }
