"""Review a branch for bugs, security and missing tests, and rank what the reviewers find.

Spread the reviewers over several vendors, any of which takes over if one fails, with
--arg 'vendors=["claude", "codex", "gemini"]'. It needs a grant: --allow 'git diff *'
To let them run the tests: --arg test=pytest --allow 'pytest *'
"""

import re
from collections.abc import Sequence
from typing import Annotated, Literal, get_args

from pydantic import BaseModel, Field

from pyflow import FlowError, artifact, command, parallel, phase
from pyflow.patterns import fallback

GIT_DIFF = ("git", "diff", "--no-color", "--no-ext-diff", "--relative")
DIFF_CHARS = 300_000
NEARBY_LINES = 2

Severity = Literal["high", "medium", "low"]


class Remark(BaseModel):
    path: str
    line: int = Field(ge=1, description="in the file as the branch has it")
    problem: str = Field(description="one sentence")
    severity: Severity


class Bug(Remark):
    trigger: str = Field(description="an input or a state that makes it happen")


class Weakness(Remark):
    exposure: str = Field(description="who can reach it, and what is at stake")


class Gap(Remark):
    test: str = Field(description="the test to add")


REVIEWERS: dict[str, tuple[str, type[Sequence[Remark]]]] = {
    "bugs": ("Find behaviour that it gets wrong or breaks.", list[Bug]),
    "security": ("Find security weaknesses that it brings in.", list[Weakness]),
    "tests": ("Find behaviour that it changes and no test covers.", list[Gap]),
}


class Finding(BaseModel):
    """All that was said about one place, with the worst severity given."""

    path: str
    line: int
    severity: Severity
    remarks: list[dict[str, str]] = []


class Report(BaseModel):
    findings: list[Finding]
    not_reviewed: dict[str, str]


async def main(
    base: Annotated[str, Field(pattern=r"^[^-]")] = "main",
    vendors: Sequence[str] = (),
    path: str = ".",
    test: str = "",
) -> Report:
    """Review what was committed under `path` since the branch left `base`.

    Reviewers may run the command `test`, with any further arguments.
    """
    diff = (await command([*GIT_DIFF, f"{base}...HEAD", "--", path], access="read")).stdout
    if not diff:
        raise FlowError(f"nothing under {path} was committed since {base}: is that the right base?")
    if len(diff) > DIFF_CHARS:
        raise FlowError(f"the diff is over {DIFF_CHARS:,} characters: add --arg path=DIR")

    with phase("Review"):
        reviews = (review(diff, test, topic, vendors, n) for n, topic in enumerate(REVIEWERS))
        outcomes = dict(zip(REVIEWERS, await parallel(reviews, settle=True), strict=True))
    failed = {topic: each.error for topic, each in outcomes.items() if each.error}
    if len(failed) == len(REVIEWERS):
        raise failed["bugs"]  # An empty report would read as an approval.
    said = [(topic, one) for topic, each in outcomes.items() if each.ok for one in each.value]
    report = Report(findings=merge(said), not_reviewed={t: str(e) for t, e in failed.items()})
    await artifact("review.md", as_markdown(report, base))
    return report


async def review(
    diff: str, test: str, topic: str, vendors: Sequence[str], first: int
) -> Sequence[Remark]:
    task, schema = REVIEWERS[topic]
    in_turn: list[str | None] = [vendors[(first + n) % len(vendors)] for n in range(len(vendors))]
    prompt = f"Review this change. {task} Leave style aside.\n\n<diff>\n{diff}</diff>"
    allow = [f"{test} *"] if test else None
    if test:
        prompt += f"\n\nYou may run `{test}` to check a suspicion."
    label = f"review {topic}"
    return await fallback(prompt, in_turn or [None], schema=schema, allow=allow, label=label)


def merge(said: list[tuple[str, Remark]]) -> list[Finding]:
    """One finding a place: the most severe first, then those that more reviewers saw."""
    rank = get_args(Severity).index
    findings: list[Finding] = []
    for topic, remark in sorted(said, key=lambda pair: rank(pair[1].severity)):
        place = remark.model_dump(include={"path", "line", "severity"})
        in_file = (each for each in findings if each.path == remark.path)
        finding = next((f for f in in_file if abs(f.line - remark.line) <= NEARBY_LINES), None)
        if finding is None:
            findings.append(finding := Finding(**place))
        finding.remarks.append({"reviewer": topic, **remark.model_dump(exclude=set(place))})
    return sorted(
        findings, key=lambda f: (rank(f.severity), -len({each["reviewer"] for each in f.remarks}))
    )


def as_markdown(report: Report, base: str) -> str:
    lines = [f"# Review of the changes since {verbatim(base)}", ""]
    for topic, why in report.not_reviewed.items():
        lines += [f"**Not reviewed for {topic}:** {verbatim(why)}", ""]
    lines += [f"Findings: {len(report.findings)}.", ""]
    for each in report.findings:
        lines += [f"- **{each.severity}**, {verbatim(f'{each.path}:{each.line}')}"]
        for remark in each.remarks:
            said = (f"{name}: {verbatim(remark[name])}" for name in remark if name != "reviewer")
            lines += [f"  - {remark['reviewer']} {', '.join(said)}"]
    return "\n".join(lines).rstrip() + "\n"


def verbatim(text: str) -> str:
    """As a code span: the one place in Markdown where no link, tag, image or @mention works."""
    text = " ".join("".join(char if char.isprintable() else " " for char in text).split())
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if "`" in text or not text else f"`{text}`"
