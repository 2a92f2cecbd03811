"""What run options come to, once the config files and the earlier attempts are known."""

import hashlib
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Struct

from pyflow._base.config import Config, Limits, load_config, validated
from pyflow._base.git import place_in_repository, top_around
from pyflow._base.protocol import Json, Program, as_data, encode
from pyflow._engine.effect import KeyInputs
from pyflow._engine.options import FlowSource, RunOptions
from pyflow._files.grants import Grants
from pyflow._journal.fold import Attempt
from pyflow._journal.redaction import names_a_secret
from pyflow._sandbox import program
from pyflow._scheduler.pool import VendorChoice
from pyflow._store import flows, places
from pyflow.errors import UsageError
from pyflow.vendors import Vendor, _registry

_PLAIN_FLAGS = (
    "model",
    "otel",
    "rewind",
    "step",
    "strict",
    "unconfined",
    "cache",
    "cache_read_only",
)


class ResolvedConfig(Struct, kw_only=True):
    """Everything that is settled before an attempt begins."""

    project: Path
    file: Config
    """What the config files say."""
    program: Program
    path: str | None
    args: dict[str, Json]
    flags: dict[str, Any]
    """What flags asked for, to be remembered by the next attempt."""
    limits: Limits
    grants: Grants
    key_inputs: KeyInputs
    vendors: VendorChoice
    cache_folder: Path

    @property
    def caches(self) -> bool:
        return bool(self.flags.get("cache", self.file.cache.enabled))

    @property
    def rewind(self) -> bool | None:
        """Whether to take a write back when that is in doubt. With None, the person is asked."""
        answer: bool | None = self.flags.get("rewind", None if self.file.rewind else False)
        return answer

    @property
    def traces(self) -> bool:
        return bool(self.flags.get("otel", self.file.otel))

    @property
    def artifacts(self) -> Path | None:
        return Path(self.flags["artifacts"]) if "artifacts" in self.flags else None


def resolve_config(options: RunOptions, project: Path, before: Attempt | None) -> ResolvedConfig:
    user = not options.hermetic
    config = load_config(project, user=user)
    flags = _flags(options, before)
    if outputs := _outputs(project):
        flags["outputs"] = sorted(outputs.union(flags.get("outputs", ())))
    if "artifacts" in flags:
        _check_writable(Path(flags["artifacts"]))
    source = options.flow or _remembered_flow(project, before)
    if before and (held := flows.held(source, before.program, project, user=user)):
        flow, path = held, before.path
    else:
        flow, path = load_program(source, project, user=user)
    vendors = {name: _registry.settings_of(name, config.vendors) for name in config.vendors}
    inputs, no_vendor = key_inputs_of(config, flags), None
    inputs.checkout = place_in_repository(project)
    if options.fake is None:
        if not inputs.vendor:
            try:
                inputs.detected = _detected_in(before) or _registry.detect(config.vendors)
            except UsageError as error:
                no_vendor = error
        if name := inputs.default_vendor:
            vendors[name] = _registry.settings_of(name, config.vendors)
            no_vendor = _registry.unusable(vendors[name])
    elif options.dry_run and not inputs.vendor:
        with suppress(UsageError):  # Its estimate is for the vendor that a real run would have.
            inputs.detected = _detected_in(before) if before else _registry.detect(config.vendors)
    return ResolvedConfig(
        project=project,
        file=config,
        program=flow,
        path=path,
        args=arguments(options, before),
        flags=flags,
        limits=validated(Limits, flags["limits"], "limits")._over(config.limits),
        grants=Grants(
            [*config.allow, *flags["allow"]] if options.grants is None else options.grants
        ),
        key_inputs=inputs,
        vendors=VendorChoice(config.vendors, vendors, inputs.default_vendor, no_vendor),
        cache_folder=places.cache_folder(project, config.cache, flags.get("cache_dir")),
    )


def own_places(project: Path, config: Config, flags: Mapping[str, Any]) -> list[Path]:
    """Where pyflow itself writes, besides a run's folder. Snapshots leave these out."""
    cache = places.cache_folder(project, config.cache, flags.get("cache_dir"))
    artifacts = [Path(flags["artifacts"])] if "artifacts" in flags else []
    return [cache, *artifacts, *(project / path for path in flags.get("outputs", ()))]


def _outputs(project: Path) -> set[str]:
    """The repository's files that this process's stdout and stderr go to."""
    files = (Path(os.path.realpath(f"/dev/fd/{number}")) for number in (1, 2))
    top = top_around(project) or project
    return {os.path.relpath(f, project) for f in files if top in f.parents and f.is_file()}


def _check_writable(folder: Path) -> None:
    """Refuse an artifacts folder now, and not when the work is done and paid for."""
    nearest = next(each for each in (folder, *folder.parents) if os.path.lexists(each))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise UsageError(f"cannot copy artifacts to {folder}: {nearest} is no folder to write in")


def key_inputs_of(config: Config, flags: Mapping[str, Any]) -> KeyInputs:
    vendor = flags.get("vendor", config.vendor)
    # The config's model was chosen for the config's vendor.
    model = flags.get("model", config.model if config.vendor in (vendor, None) else None)
    models = {name: table["model"] for name, table in config.vendors.items() if "model" in table}
    envs = {name: env for name, table in config.vendors.items() if (env := _env_digest(table))}
    return KeyInputs(vendor=vendor, model=model, roles=config.roles, models=models, envs=envs)


def _env_digest(table: Mapping[str, Any]) -> str | None:
    """A digest of a vendor's `env` less its secrets, which change who pays and not the answer."""
    env = table["env"] if isinstance(table.get("env"), Mapping) else {}
    kept = sorted((name, str(env[name])) for name in env if not names_a_secret(name))
    return hashlib.sha256(encode(kept)).hexdigest()[:16] if kept else None


def _detected_in(attempt: Attempt | None) -> str | None:
    return attempt.key_inputs.get("detected") if attempt else None


def _flags(options: RunOptions, before: Attempt | None) -> dict[str, Any]:
    """The earlier attempt's flags, with those given now laid over them."""
    flags: dict[str, Any] = {"limits": {}, "allow": [], **(before.options if before else {})}
    if before and before.finished:  # An answer holds until the run gets through.
        flags.pop("stale", None)
        flags.pop("rewind", None)
    if options.redo_stale and options.keep_stale:
        raise UsageError("--redo-stale and --keep-stale are two answers to one question: give one")
    if options.redo_stale or options.keep_stale:
        flags["stale"] = "redo" if options.redo_stale else "keep"
    if not isinstance(options.vendor, str | Vendor | None):
        raise UsageError("vendor= takes a name, or an object with the methods of vendors.Vendor")
    if isinstance(options.allow, str):
        raise UsageError(f"allow= takes a list of patterns: write allow=[{options.allow!r}]")
    # Naming the vendor that was detected last time changes nothing, so it must change no key.
    if isinstance(options.vendor, str) and options.vendor != _detected_in(before):
        if flags.get("vendor", options.vendor) != options.vendor:
            flags.pop("model", None)
        flags["vendor"] = options.vendor
    if options.cache_dir is not None:
        flags["cache_dir"] = os.path.abspath(options.cache_dir)
    if options.cache_dir is not None or options.cache_read_only:
        flags["cache"] = True
    for name in _PLAIN_FLAGS:
        if (value := getattr(options, name)) is not None:
            flags[name] = value
    if options.artifacts is not None:
        flags["artifacts"] = os.path.abspath(options.artifacts)
    if options.limits is not None:
        flags["limits"] = {**flags["limits"], **options.limits.model_dump(exclude_unset=True)}
    # A run that leans on its program's fakes or shared limits can be resumed by that program alone.
    flags["hosted"] = any(x is not None for x in (options.fake, options.commands, options.shared))
    flags["allow"] = list(dict.fromkeys([*flags["allow"], *options.allow]))
    return flags


def arguments(options: RunOptions, before: Attempt | None) -> dict[str, Json]:
    given = (before.args if before else {}) if options.args is None else options.args
    if not isinstance(given, Mapping):
        twice = ": is it JSON that was encoded twice?" if isinstance(given, str) else ""
        raise UsageError(f"the arguments must be an object, not {type(given).__name__}{twice}")
    try:
        named = {**given, **options.typed_args}.items()
        return {str(name): as_data(value, f"the argument {name!r}") for name, value in named}
    except ValueError as error:
        raise UsageError(str(error)) from None


def load_program(
    flow: FlowSource, project: Path, *, user: bool = True
) -> tuple[Program, str | None]:
    """The flow's sources, and its path: from the project, if it lies inside."""
    if callable(flow):
        return program.from_function(flow), None
    path = flows.find_flow(project, flow, user=user)
    return read_program(path, project), shown_path(path, project)


def read_program(path: Path, project: Path) -> Program:
    """The flow at `path`, with file names that do not depend on where the project lies."""
    flow = program.from_file(path)
    for module in flow["modules"].values():
        module["file"] = shown_path(Path(module["file"]), project)
    return flow


def shown_path(path: Path, project: Path) -> str:
    path = path.parent.resolve() / path.name
    return str(path.relative_to(project) if path.is_relative_to(project) else path)


def _remembered_flow(project: Path, before: Attempt | None) -> Path | str:
    if before is None or before.path is None:
        raise UsageError(
            "this run has no flow file to resume from. If its flow is a function, "
            "call pyflow.run with it and the same run_dir"
        )
    if flows.is_shipped(before.path, project):
        return Path(before.path).stem
    if not (project / before.path).is_file():
        raise UsageError(
            f"this run's flow, {before.path}, is gone. "
            "If it has moved, resume with `pyflow run NEW_PATH --run-dir RUN_DIR`"
        )
    return project / before.path
