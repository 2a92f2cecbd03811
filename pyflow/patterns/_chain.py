"""A row of steps, each of which writes one document from those before it.

A chain does not know whether a person is watching. Every document passes through `checkpoint`, and
the next prompt holds the text that came back. Stopping under `--step`, a person's text winning, and
an edit re-running what follows it all come from that, by the journal's ordinary rules.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, Unpack

from pydantic import AfterValidator, Field, create_model

from pyflow import agent, checkpoint, glob, log, phase, read_text
from pyflow._documents import SHIPPED
from pyflow.patterns._catalogue import FOLDER, DocumentType, check_known, parse

if TYPE_CHECKING:
    from pyflow._sandbox.flow.agents import Options

_TASK = """\
Your step is the {name} document. {description}

Write it in Markdown from this template, with each <hint> replaced. Required sections: {required}.

<template>
{template}
</template>

Give the document in your answer, and do not save it as a file. Nobody can be asked: where \
something is left open, make the most reasonable choice and list it among your decisions."""
_LATER_WINS = (
    "Build on the documents above. A person may have edited them: they outrank the request."
)
_REDONE = "The project may hold an earlier try at this work. If so, bring it into line."


class Step(NamedTuple):
    """A skill, or `None`, and the type of document to write. `options` are for its `agent` call."""

    skill: str | None
    type: str
    instructions: str = ""
    options: Options | None = None


@dataclass(frozen=True)
class Decision:
    """Something that was left open, and that an agent settled by itself."""

    question: str
    choice: str
    reason: str


@dataclass(frozen=True)
class Document:
    """What a step gave. If a person `edited` it, `text` is theirs."""

    type: str
    text: str
    edited: bool
    decisions: list[Decision]


@dataclass(frozen=True)
class Chain:
    documents: list[Document]
    spike_log: str


async def chain(
    request: str, steps: Sequence[Step | tuple[str | None, str]], **options: Unpack[Options]
) -> Chain:
    """Take `request` through `steps`. Each writes a checkpoint; a person's no raises `Rejected`."""
    paired = steps and all(isinstance(step, tuple | list) and len(step) > 1 for step in steps)
    if not isinstance(request, str) or not paired:
        raise TypeError('write chain(request, [("my-skill", "spec"), (None, "plan")])')
    row = [Step(*step) for step in steps]
    # All of them first, so that a misspelt type in the last step costs nothing.
    types = await _types([step.type for step in row])
    documents: list[Document] = []
    for step in row:
        kind = types[step.type]
        own: Options = {"access": kind.access, "label": kind.name, "skill": step.skill}
        chosen = own | options | (step.options or {})
        prompt = _prompt(request, documents, kind, step, writes=chosen["access"] == "write")
        with phase(kind.name):
            draft = await agent(prompt, schema=_draft(kind), **chosen)
            for decision in draft.decisions:
                log(f"Decided for the {kind.name}: {decision.question} {decision.choice}")
            written = _as_file(draft.document)
            text = await checkpoint(kind.name, written)
        documents.append(Document(kind.name, text, text != written, draft.decisions))
    spike_log = _as_file(_spike_log(request, documents))
    return Chain(documents, await checkpoint("spike-log", spike_log, wait=False))


async def _types(names: Sequence[str]) -> dict[str, DocumentType]:
    """The project's type of each name, else the one that ships."""
    own = {path[len(FOLDER) + 1 : -len(".md")]: path for path in await glob(f"{FOLDER}/*.md")}
    types = {}
    for name in dict.fromkeys(names):
        check_known(name, {*own, *SHIPPED})
        types[name] = parse(name, await read_text(own[name]) if name in own else SHIPPED[name])
    return types


def _prompt(
    request: str, before: list[Document], kind: DocumentType, step: Step, *, writes: bool
) -> str:
    parts = [
        f"<request>\n{request}\n</request>",
        *(f"<{each.type}>\n{each.text.strip()}\n</{each.type}>" for each in before),
        _LATER_WINS if before else "",
        step.instructions,
        _REDONE if writes else "",
        _TASK.format_map(kind._asdict() | {"required": ", ".join(kind.required) or "none"}),
    ]
    return "\n\n".join(filter(None, parts))


def _draft(kind: DocumentType) -> type[Any]:
    """A step's answer. Its validator sends a document that lacks a section back for repair."""
    outline = "".join(f"## {title}\n...\n" for title in kind.required)  # A dry run answers with it.
    described = Field(description=f"the whole {kind.name}, in Markdown", examples=[outline])
    document = Annotated[str, described, AfterValidator(kind.check)]
    return create_model("Draft", document=document, decisions=(list[Decision], []))


def _spike_log(request: str, documents: list[Document]) -> str:
    quoted = "\n".join(f"> {line}".rstrip() for line in request.strip().splitlines())
    parts = ["# Spike log", "## Request", quoted, "## Decisions"]
    for number, document in enumerate(documents, 1):
        parts.append(f"### {number}. {document.type}")
        if document.edited:
            parts.append("A person edited this document afterwards, and their text was used.")
        entries = (f"- **{d.question}** {d.choice} ({d.reason})" for d in document.decisions)
        parts.append("\n".join(" ".join(each.split()) for each in entries) or "None was reported.")
    return "\n\n".join(parts)


def _as_file(text: str) -> str:
    """`text` as it reads back from a file, so that any difference is a person's edit."""
    plain = text.encode(errors="replace").decode().replace("\0", "").lstrip("\ufeff").strip()
    return plain.replace("\r\n", "\n").replace("\r", "\n") + "\n"
