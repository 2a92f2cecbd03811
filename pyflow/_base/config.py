"""Where the project is, and what its config and the user's say."""

import getpass
import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from pyflow._base.text import read_input, suggest
from pyflow.errors import UsageError

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_SPAN = re.compile(r"(\d+(?:\.\d+)?) ?(ms|[smhdw]) ?")


def parse_duration(text: str) -> float:
    """The seconds in `90`, `30m` or `1h30m`."""
    rest = text.strip().lower()
    if 0 < len(rest) <= 40:
        if re.fullmatch(r"\d+(\.\d+)?", rest):
            return float(rest)
        if not _SPAN.sub("", rest):
            return sum(float(amount) * _SECONDS[unit] for amount, unit in _SPAN.findall(rest))
    raise ValueError(f"{text[:40]!r} is not a duration; write it like 90s, 30m, 1h30m or 14d")


def _as_seconds(value: object) -> object:
    return parse_duration(value) if isinstance(value, str) else value


class Table(BaseModel):
    """A table of settings, in which an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


class Limits(Table):
    """What a run may use. A field that is not given falls back to the config, then the default."""

    parallel: int = Field(default=32, ge=1)
    max_agents: int = Field(default=100, ge=0)
    max_cost: float | None = Field(default=None, ge=0)
    max_tokens: int | None = Field(default=None, ge=0)
    deadline: Annotated[float | None, BeforeValidator(_as_seconds)] = Field(default=None, ge=0)
    spawn_rate: float = Field(default=10, gt=0)
    max_depth: int = Field(default=3, ge=0)
    step_cpu_seconds: float = Field(default=30, gt=0)
    memory_mb: int = Field(default=2048, ge=64)

    def _over(self, base: Self) -> Self:
        return base.model_copy(update=self.model_dump(exclude_unset=True))


class Role(Table):
    """Named defaults for `agent(role=...)`."""

    vendor: str | None = None
    model: str | None = None
    effort: str | None = None
    system: str | None = None
    allow: list[str] | None = None
    web: bool | None = None
    mcp: list[str] | None = None
    max_cost: float | None = Field(default=None, ge=0)


def _within_the_project(pattern: str) -> str:
    if not (parts := Path(pattern).parts) or os.path.isabs(pattern) or ".." in parts:
        raise ValueError(f"{pattern!r} is not a path within the project")
    if any("**" in part and part != "**" for part in parts):
        raise ValueError(f"in {pattern!r}, ** has to stand alone between slashes")
    return pattern


class Worktrees(Table):
    """What each new worktree gets, and whether its merge runs the pre-commit hook."""

    setup: list[Annotated[list[str], Field(min_length=1)]] = []
    copy_: list[Annotated[str, AfterValidator(_within_the_project)]] = Field(
        default=[], alias="copy"
    )
    hooks: bool = True


class CacheSettings(Table):
    """Where answers are kept for later runs, and how many of them."""

    enabled: bool = False
    dir: str = Field(default=".pyflow/cache", pattern=r"^[^\x00]+$")
    max_age: Annotated[float, BeforeValidator(_as_seconds)] = Field(default=30 * 86400, gt=0)
    max_mb: float = Field(default=1024, gt=0)


class Config(Table):
    """`pyflow.toml` laid over the user's `config.toml`."""

    vendor: str | None = None
    model: str | None = None
    allow: list[str] = []
    rewind: bool = True
    isolate: bool = False
    otel: bool = False
    snapshots: bool = True
    snapshot_file_mb: float = Field(default=10, gt=0)
    snapshot_store_mb: float = Field(default=4096, gt=0)
    limits: Limits = Field(default_factory=Limits)
    cache: CacheSettings = Field(default_factory=CacheSettings)
    roles: dict[str, Role] = {}
    worktrees: Worktrees = Field(default_factory=Worktrees)
    # Each kind of vendor knows its own keys, so `pyflow.vendors` validates these tables.
    vendors: dict[str, dict[str, Any]] = {}


def user_folder() -> Path:
    """`PYFLOW_HOME`, by default `~/.pyflow`."""
    return Path(os.environ.get("PYFLOW_HOME", "").strip() or "~/.pyflow").expanduser().absolute()


def user_name() -> str:
    try:
        return getpass.getuser()
    except (OSError, KeyError):
        return "unknown"


def find_project(start: Path | None = None) -> Path:
    """The nearest folder upward with `pyflow.toml` or `.git`, else `start` itself."""
    here = (start or Path.cwd()).resolve()
    for folder in (here, *here.parents):
        if (folder / "pyflow.toml").is_file() or (folder / ".git").exists():
            return folder
    return here


def load_config(project: Path, *, user: bool = True) -> Config:
    """The project's config; `user=False` leaves the user's own out."""
    merged: dict[str, Any] = {}
    paths = [user_folder() / "config.toml"] if user else []
    for path in [*paths, project / "pyflow.toml"]:
        if path.exists() or path.is_symlink():
            try:
                table = tomllib.loads(read_input(path, limit=1 << 20))
            except (ValueError, RecursionError) as error:
                raise UsageError(f"{path} is not valid TOML: {error}") from None
            validated(Config, table, str(path))
            merged = _overlaid(merged, table)
    return Config.model_validate(merged)


def _overlaid(base: Mapping[str, Any], top: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in top.items():
        below = merged.get(key)
        # A vendor given another type has nothing in common with the one it replaces.
        alike = (
            isinstance(below, dict)
            and isinstance(value, dict)
            and value.get("type", below.get("type")) == below.get("type")
        )
        merged[key] = _overlaid(below or {}, value) if alike else value
    return merged


_T = TypeVar("_T", bound=BaseModel)


def validated(model: type[_T], table: Mapping[str, Any], where: str) -> _T:
    """`table` as a `model`, or a `UsageError` that names `where` and each bad key."""
    try:
        return model.model_validate(table)
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            key = ".".join(map(str, problem["loc"]))
            if problem["type"] == "extra_forbidden":
                problems.append(_unknown(key, str(problem["loc"][-1]), model))
            else:
                message = problem["msg"].removeprefix("Value error, ")
                problems.append(f"{key}: {message}" if key else message)
        raise UsageError(f"{where}: {'; '.join(problems)}") from None


def _unknown(path: str, key: str, model: type[BaseModel]) -> str:
    known = [field.alias or name for name, field in model.model_fields.items()]
    if not issubclass(model, Table):
        return f"there is no argument {key!r:.80}{suggest(key, known)}"
    if key in Limits.model_fields:
        return f"unknown key {path} (it belongs under [limits])"
    if key in Config.model_fields:
        return f"unknown key {path} (it belongs above the first [table])"
    known += [*Role.model_fields, *CacheSettings.model_fields, *Limits.model_fields]
    return f"unknown key {path}{'' if key in known else suggest(key, known)}"
