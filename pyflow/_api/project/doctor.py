"""Whether a run would work here. Each part is looked at as a run would meet it, with no paid call.

What could not be looked at is `unobserved`, which is neither fine nor broken.
"""

import asyncio
import os
import re
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pyflow._api import post_run
from pyflow._base.config import Config, Limits, load_config, user_folder
from pyflow._base.git import GitError, UntrustedRepository, attempt, git
from pyflow._base.protocol import Program
from pyflow._base.text import megabytes
from pyflow._effects import EFFECTS
from pyflow._engine.effect import KeyInputs
from pyflow._engine.flow import Flow
from pyflow._files.grants import Grants
from pyflow._sandbox.launcher import is_confined, launch
from pyflow._scheduler import hook
from pyflow._store import places
from pyflow._store.cleanup import stranded_worktrees
from pyflow._store.freeing import snapshot_bytes
from pyflow.errors import UsageError
from pyflow.vendors import Site, VendorSettings, _registry
from pyflow.vendors._acp import AcpSettings

State = Literal["ok", "absent", "warning", "problem", "unobserved", "agrees", "drift"]

_GIT_FOR_MERGES = (2, 38)
_NEARLY_FULL = 0.8
_TRIVIAL: Program = {
    "name": "doctor",
    "entry": "doctor",
    "modules": {
        "doctor": {"file": "doctor.py", "source": "async def main(): ...", "package": False}
    },
    "pickle": None,
}


@dataclass(frozen=True)
class Check:
    """`detail` says what was seen, and the fix if one is needed."""

    subject: str
    state: State
    detail: str


def exit_code(findings: Iterable[Check]) -> int:
    """1 if anything is wrong, else 2 if anything could not be observed, else 0."""
    states = {finding.state for finding in findings}
    return 1 if states & {"problem", "drift"} else 2 if "unobserved" in states else 0


async def examine(project: Path, vendor: str | None = None) -> list[Check]:
    """The config, the sandbox, git, snapshots, hooks and vendors. `vendor` is as for a run."""
    config, found = _config(project)
    unseen = Check("vendors", "unobserved", "the config has to be put right first")
    return [
        found,
        await _sandbox(config.limits if config else Limits()),
        _git(project),
        *_worktrees(project),
        *(_snapshots(project, config) if config else ()),
        *_hook(project),
        *_post_run_hook(project),
        *([*_vendors(project, config, vendor), *_roles(project, config)] if config else [unseen]),
    ]


def _config(project: Path) -> tuple[Config | None, Check]:
    try:
        config = load_config(project)
        Grants(config.allow)
    except UsageError as error:
        return None, Check("config", "problem", str(error))
    paths = user_folder() / "config.toml", project / "pyflow.toml"
    lines = [f"read {path}" if path.exists() else f"there is no {path}" for path in paths]
    return config, Check("config", "ok", "\n".join(lines))


async def _sandbox(limits: Limits) -> Check:
    try:
        child = launch()
        try:
            flow = Flow(child, limits, KeyInputs(), EFFECTS)
            loaded = await flow.load(_TRIVIAL, {}, seed="", wall=time.time(), unconfined=True)
        finally:
            child.kill()
    except (UsageError, OSError) as error:
        return Check("sandbox", "problem", f"no flow can run here: {error}")
    means = ", ".join(loaded.confinement)
    if is_confined(loaded.confinement):
        return Check("sandbox", "ok", f"a flow was confined by {means}")
    return Check(
        "sandbox",
        "problem",
        f"the kernel confined no flow, only {means} did. It takes seccomp on 64-bit x86 or Arm "
        "Linux, or Seatbelt on macOS. A flow that you trust can run with --unconfined",
    )


def _git(project: Path) -> Check:
    needed = "git {}.{} or later".format(*_GIT_FOR_MERGES)
    try:
        said = git(project, "--version")
        attempt(project, "rev-parse")
    except UntrustedRepository as error:
        return Check("git", "warning", str(error))
    except GitError as error:
        return Check("git", "warning", f"{error}. For worktrees, install {needed}")
    if not (version := re.search(r"(\d+)\.(\d+)", said)):
        return Check("git", "unobserved", f"it gave no version, but {said!r:.80}")
    if (int(version[1]), int(version[2])) < _GIT_FOR_MERGES:
        return Check("git", "warning", f"{said} cannot merge a worktree: install {needed}")
    return Check("git", "ok", said)


def _worktrees(project: Path) -> Iterator[Check]:
    home = places.worktrees_folder(project)
    existing = next(each for each in (home, *home.parents) if os.path.exists(each))
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        yield Check("worktrees", "warning", f"cannot write to {existing}: set PYFLOW_HOME")
    elif home.is_relative_to(project):
        harm = "where a tool that searches upward finds its files. Set PYFLOW_HOME outside it"
        yield Check("worktrees", "warning", f"they go in {home}, inside the project, {harm}")
    else:
        yield Check("worktrees", "ok", f"they go in {home}")
    with suppress(GitError):  # The check of git has said so.
        for folder, why in stranded_worktrees(project).items():
            yield Check("worktrees", "warning", f"{folder}: {why}")


def _snapshots(project: Path, config: Config) -> Iterator[Check]:
    size, most = snapshot_bytes(project), int(config.snapshot_store_mb * (1 << 20))
    taken = f"they take {megabytes(size)} of at most {megabytes(most)}"
    advice = "Free some with `pyflow gc --older-than 1d`, or raise snapshot_store_mb"
    if not config.snapshots:
        yield Check("snapshots", "absent", f"snapshots = false, so nothing can be undone; {taken}")
    elif size > most:
        yield Check("snapshots", "problem", f"{taken}, so no write can start. {advice}")
    elif size > most * _NEARLY_FULL:
        yield Check("snapshots", "warning", f"{taken}. {advice}")
    else:
        yield Check("snapshots", "ok", taken)


def _hook(project: Path) -> Iterator[Check]:
    # In a project at the user's home, the two places are one.
    places = list(dict.fromkeys(hook.places(project)))
    present = [place for place in places if hook.find([place])]
    if not present:
        yield Check("hook", "absent", f"every call is allowed: there is no {' or '.join(places)}")
        return
    script, *shadowed = present
    if defect := hook.defect(script):
        yield Check("hook", "problem", f"every call is refused, because {script} {defect}")
    else:
        yield Check("hook", "ok", f"{script} is asked before every call (it was not run here)")
    for other in shadowed:
        advice = "To apply both, call it from the project's"
        yield Check("hook", "warning", f"{other} is shadowed, and never runs here. {advice}")


def _post_run_hook(project: Path) -> Iterator[Check]:
    if script := hook.find(hook.places(project, post_run.NAME)):
        if defect := hook.defect(script):
            yield Check("post-run", "warning", f"no report is passed on, because {script} {defect}")
        else:
            yield Check("post-run", "ok", f"{script} gets each report (it was not run here)")


def _vendors(project: Path, config: Config, named: str | None) -> Iterator[Check]:
    in_use = named or config.vendor
    how = "named by --vendor" if named else "named in the config"
    if in_use is None:
        try:
            in_use, how = _registry.detect(config.vendors), "detected"
        except UsageError:
            advice = "Set up any one of those below, or name your own with `vendor` in pyflow.toml"
            yield Check("vendors", "problem", f"none is named, and none was detected. {advice}")
    for name in dict.fromkeys([*filter(None, [in_use]), *_registry.BUILT_IN, *config.vendors]):
        subject, use = f"vendor {name}", f"in use ({how}); " if name == in_use else ""
        try:
            settings = _registry.settings_of(name, config.vendors)
        except UsageError as error:
            yield Check(subject, "problem", f"{use}{error}")
            continue
        if (problem := _problem(project, settings)) is None:
            yield Check(subject, "ok", f"{use}set up, though no call was made to try it")
        else:
            optional = name != in_use and _is_absent(settings)
            yield Check(subject, "absent" if optional else "problem", f"{use}{problem}")


def _roles(project: Path, config: Config) -> Iterator[Check]:
    for name, role in config.roles.items():
        try:
            settings = role.vendor and _registry.settings_of(role.vendor, config.vendors)
            if settings and _problem(project, settings):
                raise UsageError(f"its vendor, {role.vendor}, cannot be used: see above")
        except UsageError as error:
            yield Check(f"role {name}", "problem", str(error))


def _is_absent(settings: VendorSettings) -> bool:
    return settings.name in _registry.BUILT_IN and settings.problem() is not None


def _problem(project: Path, settings: VendorSettings) -> str | None:
    """What the settings can tell, and then what takes knowing the project."""
    if problem := settings.problem():
        return problem
    programs = [("usage_command", settings.usage_command, os.environ.get("PATH"))]
    if isinstance(settings, AcpSettings):
        search = settings.env.get("PATH")
        programs.append(("command", settings.command, search))
        for name, server in settings.mcp_servers.items():
            programs.append((f"mcp_servers.{name}", server.command, search))
    for key, argv, search in programs:
        if argv:
            program = str(project / os.path.expanduser(argv[0])) if "/" in argv[0] else argv[0]
            if not shutil.which(program, path=search):
                return f"there is no program {program!r}; check {key} in [vendors.{settings.name}]"
    return None


async def check_contracts(project: Path, vendor: str | None = None) -> list[Check]:
    """Whether `vendor`, or else each agent that is installed or configured, fits its profile."""
    config, found = _config(project)
    if config is None:
        return [Check("config", "unobserved", found.detail)]
    names = [vendor] if vendor else dict.fromkeys([*_registry.BUILT_IN, *config.vendors])
    findings = await asyncio.gather(*(_contract(project, config, name, vendor) for name in names))
    nobody = Check("vendors", "unobserved", "no ACP agent is installed or configured")
    return [each for each in findings if each] or [nobody]


async def _contract(project: Path, config: Config, name: str, named: str | None) -> Check | None:
    from pyflow.vendors._acp.contract import check_contract

    subject = f"vendor {name}"
    try:
        settings = _registry.settings_of(name, config.vendors)
    except UsageError as error:
        return Check(subject, "unobserved", str(error))
    if not isinstance(settings, AcpSettings):
        return Check(subject, "unobserved", "only an ACP agent has a profile") if named else None
    if problem := _problem(project, settings):
        wanted = name in (named, config.vendor) or not _is_absent(settings)
        return Check(subject, "unobserved", problem) if wanted else None
    result = await check_contract(settings, Site(project=project))
    return Check(subject, result.verdict, "\n".join(result.lines))
