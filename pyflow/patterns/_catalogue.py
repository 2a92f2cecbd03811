"""Document types. Each is a Markdown file: frontmatter, then a template.

The template's `##` headings are the sections that a document of the type must have.
"""

import re
from collections.abc import Collection
from typing import Literal, NamedTuple

from pyflow import UsageError

FOLDER = ".agents/documents"
_KEYS = ("name", "description", "access", "optional")
_FENCE = re.compile(r" {0,3}(`{3,}+(?!.*`)|~{3,})")
_HEADING = re.compile(r" {0,3}(#{1,6})[ \t]+(.*)")


class DocumentType(NamedTuple):
    name: str
    description: str
    access: Literal["none", "read", "write"]
    template: str
    required: list[str]

    def check(self, text: str) -> str:
        """`text`, if it has every required section. The error is for the agent to act on."""
        written = {_plain(title): body for _, title, body in _sections(text) if body}
        blank = {_plain(title): body for _, title, body in _sections(self.template)}
        lacking = [
            f"## {title}"
            for title in self.required
            if (body := written.get(_plain(title))) is None
            or (body == blank[_plain(title)] and body.startswith("<"))
        ]
        if lacking:
            raise ValueError(f"these sections are missing or not filled in: {', '.join(lacking)}")
        return text


def check_known(name: str, known: Collection[str]) -> None:
    if name not in known:
        raise UsageError(
            f"there is no document type {name!r}. Use one of {', '.join(sorted(known))}, "
            f"or write {FOLDER}/{name}.md, where git must not ignore it"
        )


def parse(name: str, text: str) -> DocumentType:
    """The type in the file `name`.md."""
    file = f"{FOLDER}/{name}.md"
    found = re.match(r"\s*+---[ \t]*+\n(.*?)^---[ \t]*+$(.*)", text, re.DOTALL | re.MULTILINE)
    if not found:
        raise UsageError(f"{file} has to begin with frontmatter: `---`, `description: ...`, `---`")
    fields, template = _frontmatter(found[1], file), found[2].strip()
    titles = [title for level, title, _ in _sections(template) if level == 2]
    if not titles:
        raise UsageError(f"{file} has no section: give its template a `## Heading` for each")
    listed = re.split(r",|(?:^|\s)- ", fields.get("optional", "").strip("[]"))
    optional = set(map(_plain, listed)) - {""}
    for title in sorted(optional - set(map(_plain, titles))):
        raise UsageError(f"{file}: {title!r} is listed as optional, but is none of its sections")
    required = [title for title in titles if _plain(title) not in optional]
    match fields.get("access", "read"):
        case "none" | "read" | "write" as access:
            return DocumentType(name, fields.get("description", ""), access, template, required)
        case other:
            raise UsageError(f"{file}: access is {other!r}, and has to be none, read or write")


def _frontmatter(text: str, file: str) -> dict[str, str]:
    """`key: value`, where a value may run on over lines. The sandbox has no YAML library."""
    fields: dict[str, list[str]] = {}
    key = None
    for line in text.split("\n"):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        if key and line[0] in " \t-":
            fields[key].append(line.strip())
            continue
        key, colon, value = (part.strip() for part in line.partition(":"))
        if not colon or key not in _KEYS:
            raise UsageError(f"{file}: cannot use {line!r:.80}. The keys are {', '.join(_KEYS)}")
        fields[key] = [] if value in ("", "|", "|-", ">", ">-") else [value]
    return {key: _scalar(" ".join(lines)) for key, lines in fields.items()}


def _scalar(text: str) -> str:
    """Without its quotes, or a comment after it."""
    quoted = re.fullmatch(r"""("[^"]*+"|'[^']*+')\s*+(#.*)?""", text)
    return quoted[1][1:-1] if quoted else text.partition(" #")[0].rstrip()


def _sections(text: str) -> list[tuple[int, str, str]]:
    """Each heading's level, its title, and all that is under it. Code blocks hold no headings."""
    lines, fence = text.splitlines(), ""
    headings: list[tuple[int, int, str]] = []
    for number, line in enumerate(lines):
        if fence:
            if line.strip().startswith(fence) and not line.strip().strip(fence[0]):
                fence = ""
        elif opening := _FENCE.match(line):
            fence = opening[1]
        elif heading := _HEADING.match(line):
            headings.append((number, len(heading[1]), heading[2].strip("# \t")))
    sections = []
    ends = [len(lines)] * 7  # By level: where the next heading that would close it is.
    for number, level, title in reversed(headings):
        sections.append((level, title, "\n".join(lines[number + 1 : ends[level]]).strip()))
        ends[level:] = [number] * (7 - level)
    return sections[::-1]


def _plain(title: str) -> str:
    """`2. **Out of Scope:**` is the section `Out of scope`."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"^\W*\d+[.)]\s", "", title))).casefold()
