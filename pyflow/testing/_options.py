"""`pyflow.run`'s arguments, as the testing tools take them."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict

from pyflow._api.runs import FlowSource, RunOptions, options_of
from pyflow._base.config import Limits
from pyflow._base.text import suggest

SEED = "test"
"""Every test's flow draws the same random numbers, so that recording again changes no prompt."""


class Shared(TypedDict, total=False):
    args: Mapping[str, Any] | None
    model: str | None
    project: str | os.PathLike[str] | None
    limits: Limits | None
    allow: Sequence[str]
    commands: Callable[[list[str]], Any] | None
    answers: Callable[[str], Any] | None
    step: bool | None
    unconfined: bool | None


class Options(Shared, total=False):
    vendor: Any
    run_dir: str | os.PathLike[str] | None
    redo: Sequence[str]
    redo_stale: bool
    keep_stale: bool
    rewind: bool | None
    isolate: bool | None
    dry_run: bool
    parent: str | None


def checked_options(flow: FlowSource, options: Mapping[str, Any], known: type[Any]) -> RunOptions:
    names = sorted(known.__optional_keys__)
    for name in options.keys() - names:
        raise TypeError(f"there is no option {name!r}{suggest(name, names)}: {', '.join(names)}")
    checked = options_of(flow, seed=SEED, **options)
    checked.project = checked.project and checked.project.resolve()
    return checked
