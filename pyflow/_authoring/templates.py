"""What `pyflow new` writes."""

import json
import os
import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path

from pyflow.errors import UsageError

_LONGEST_PREFIX = 64 - len("-spike")

STARTER = '''\
"""Say here what this flow does. `pyflow list` shows it."""

from pyflow import glob, log, phase


async def main(pattern: str = "**/*.py") -> list[str]:
    with phase("Look"):
        paths = await glob(pattern)
        log(f"{len(paths)} files match {pattern}")
    # Nothing here costs anything yet. `pyflow new --manual` shows how to call agents.
    return paths
'''

_CHAIN = '''\
"""Take a request through a chain of documents.

With --step it stops for you at each one.
"""

from pyflow.patterns import Step, chain

STEPS = [
{steps}]


async def main(request: str) -> str:
    done = await chain(request, STEPS)
    return f"{{done.documents[-1].text}}\\n{{done.spike_log}}"
'''

_SKILL = """\
---
name: "{skill}"
description: "Run the pyflow flow {name}, {manner}. Use it when the user asks for {skill}."
---
1. `pyflow list --json` shows the arguments of `{name}`. Take their values from what the user said,
   and ask for any that is missing. Put a long value in a file, and pass it as `--arg NAME=@FILE`.
2. Run `pyflow run {name}{flag} --json --arg NAME=VALUE`. It calls agents, and may take a long time.
3. Read `status` in the report that it prints.
   - `ok` or `partial`: give the user `result`, and tell them of any call that failed. {extra}
   - `paused`: for each entry in `pending`, show the user its `question`, and the file at `path` if
     there is one. The choice is theirs alone, so wait for it.
     - Yes: `pyflow answer RUN_ID ID yes`. For a question, give their answer in place of `yes`.
     - Adjust: have them edit the file, or make the edit that they ask for. Then as for Yes.
     - No: `pyflow answer RUN_ID ID --reject WHY`.
     - For a review, give `accept`, `drop`, or `revise --comment TEXT` in place of `yes`.
     - Pause: tell them that `pyflow resume RUN_ID` goes on later, and stop here.

     Then run `pyflow resume RUN_ID --json`, and take this step again.
   - Anything else: give the user `error` or `brake`. Raise no limit and add no `--allow` unasked.
"""
_MODES = {
    "spike": {
        "manner": "straight through",
        "flag": "",
        "extra": "Point out what was\n     decided for them, if `run_dir` holds a spike log.",
    },
    "step": {"manner": "stopping at each checkpoint", "flag": " --step", "extra": ""},
}


def chain(steps: Sequence[tuple[str | None, str]]) -> str:
    rows = (f"    Step({_literal(skill)}, {_literal(kind)}),\n" for skill, kind in steps)
    return _CHAIN.format(steps="".join(rows))


def _literal(text: str | None) -> str:
    return "None" if text is None else json.dumps(text, ensure_ascii=False)


def skills(name: str) -> dict[str, str]:
    """The two skills that start the flow from a coding agent, by their names."""
    named = {f"{_skill_prefix(name)}-{mode}": words for mode, words in _MODES.items()}
    return {
        skill: _SKILL.format(name=name, skill=skill, **words).replace(" \n", "\n")
        for skill, words in named.items()
    }


def _skill_prefix(name: str) -> str:
    """A skill's name may hold only a to z, digits and single hyphens."""
    plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    if prefix := "-".join(re.findall("[a-z0-9]+", plain.lower())):
        return prefix[:_LONGEST_PREFIX].rstrip("-")
    raise UsageError(
        f"{name!r} cannot name a skill, which takes the letters a to z or digits. "
        "Choose another name, or leave out --commands"
    )


def create(files: Mapping[Path, str]) -> None:
    """Make all of these files or none, and never one over another."""
    for path in filter(os.path.lexists, files):
        raise UsageError(f"{path} exists already, and nothing was written. Choose another name")
    made: list[Path] = []
    try:
        for path, text in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("xb") as file:
                made.append(path)
                file.write(text.encode())
    except OSError as error:
        for each in made:
            each.unlink()
        raise UsageError(f"cannot create {path}: {error.strerror}. Nothing was written") from None
