"""What fronts may know about each kind of call."""

from collections.abc import Callable
from dataclasses import dataclass

from pyflow._base.protocol import Json
from pyflow._journal.fold import Record


@dataclass(frozen=True)
class Facts:
    noun: str | None = None
    is_agent: bool = False
    is_work: bool = False
    is_listed: bool = True
    is_chore: bool = False
    """Whether it is one of the many small calls that a person seldom looks for."""
    shortfall: Callable[[Record], str | None] = lambda record: None
    outcome: Callable[[Record], dict[str, Json]] = lambda record: {"answer": record.value}


def _output(record: Record) -> dict[str, Json]:
    output = {name: record.value[name] or None for name in ("stdout", "stderr")}
    return {"exit code": record.value["exit_code"], **output}


def _decision(record: Record) -> dict[str, Json]:
    return {"rejected": record.value.get("rejected"), "answer": record.value.get("value")}


def _exit_code(record: Record) -> str | None:
    return f"exit code {code}" if (code := record.value["exit_code"]) else None


def _rejection(record: Record) -> str | None:
    return "rejected" if "rejected" in record.value else None


def _answer(record: Record) -> dict[str, Json]:
    return {"answer": "null" if record.value is None else record.value}


_FACTS = {
    "agent": Facts("agent call", is_agent=True, is_work=True, outcome=_answer),
    "command": Facts("command", is_work=True, outcome=_output, shortfall=_exit_code),
    "read_text": Facts("file read", is_chore=True),
    "glob": Facts(is_chore=True),
    "usage": Facts(is_chore=True),
    "write_text": Facts("file write"),
    "worktree.open": Facts("worktree"),
    "worktree.merge": Facts("merge"),
    "ask": Facts("question", outcome=_decision, shortfall=_rejection),
    "checkpoint": Facts("checkpoint", outcome=_decision, shortfall=_rejection),
    "session.close": Facts(outcome=lambda record: {"session": record.request["id"]}),
    "timer": Facts(is_listed=False, is_chore=True),
}
_OTHER = Facts()


def facts_of(kind: str) -> Facts:
    return _FACTS.get(kind, _OTHER)


def nouns() -> list[str]:
    return [facts.noun for facts in _FACTS.values() if facts.noun]


def names() -> tuple[str, ...]:
    from pyflow._effects import EFFECTS

    return tuple(EFFECTS)
