"""Every kind of call, by the name under which the flow asks for it and the journal keeps it."""

from pyflow._effects.agent import Agent
from pyflow._effects.artifacts import Artifact
from pyflow._effects.command import Command
from pyflow._effects.files import GlobFiles, ReadText, WriteText
from pyflow._effects.people import Ask, Checkpoint, Review
from pyflow._effects.sessions import CloseSession, OpenSession
from pyflow._effects.sources import ReadRole, Skill, Subflow
from pyflow._effects.status import Timer, Usage
from pyflow._effects.trees import Trees
from pyflow._effects.worktrees import CloseTree, DiffTree, MergeTree, OpenTree, UpdateTree
from pyflow._engine.effect import Effects

# A dry run counts them in this order.
EFFECTS = Effects(
    {
        "agent": Agent,
        "session.open": OpenSession,
        "session.close": CloseSession,
        "command": Command,
        "glob": GlobFiles,
        "read_text": ReadText,
        "write_text": WriteText,
        "worktree.open": OpenTree,
        "worktree.diff": DiffTree,
        "worktree.review": Review,
        "worktree.update": UpdateTree,
        "worktree.merge": MergeTree,
        "worktree.close": CloseTree,
        "artifact": Artifact,
        "ask": Ask,
        "checkpoint": Checkpoint,
        "flow": Subflow,
        "skill": Skill,
        "role": ReadRole,
        "timer": Timer,
        "usage": Usage,
    },
    worktrees=Trees,
)
