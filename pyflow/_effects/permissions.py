"""What an agent call may do.

The call's own options win over its role's. A role file can only take tools away, and commands and
the web also need a grant of the run's.
"""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from pyflow._base.protocol import Access
from pyflow._files.grants import CommandPattern, Grants, refusals
from pyflow._journal.record import Record
from pyflow.errors import NotAllowed, UsageError

# As role files name them.
_EDIT_TOOLS = ("Edit", "MultiEdit", "Write", "NotebookEdit")
_WEB_TOOLS = ("WebFetch", "WebSearch")


class Permissions(Struct, frozen=True):
    """The fields are those of a vendor's `Request`."""

    access: Access
    allow: tuple[str, ...] = ()
    web: bool | None = None
    mcp: tuple[str, ...] | None = None

    @classmethod
    def asked(
        cls,
        access: Access,
        allow: Sequence[str] | None,
        web: bool | None,
        mcp: Sequence[str] | None,
    ) -> "Permissions":
        """Validated and sorted, so that options with the same meaning make the same key."""
        for pattern in allow or ():
            _check_pattern(pattern)
        if access == "none":
            return cls(access)
        return cls(
            access,
            tuple(sorted({*allow})) if allow and access == "read" else (),
            web,
            None if mcp is None else tuple(sorted({*mcp})),
        )

    @classmethod
    def of(cls, record: Record) -> "Permissions":
        allow, web, mcp = map(record.request.get, ("allow", "web", "mcp"))
        return cls(record.access, tuple(allow or ()), web, None if mcp is None else tuple(mcp))

    def identity(self) -> dict[str, object]:
        mcp = None if self.mcp is None else list(self.mcp)
        return {"allow": list(self.allow) or None, "web": self.web, "mcp": mcp}

    def narrowed(self, tools: Sequence[str] | None, disallowed: Sequence[str]) -> "Permissions":
        """These permissions, less what a role file's lists of tools leave out."""
        if self.access == "none" or tools == []:
            return Permissions("none")
        if tools is None and not disallowed:
            return self
        denied = {name.partition("(")[0] for name in disallowed}

        def has(*names: str) -> bool:
            return tools is None or not {*names}.isdisjoint(tools)

        def has_server(name: str) -> bool:
            prefix = f"mcp__{name}__"
            named = tools is None or any(f"{each}__".startswith(prefix) for each in tools)
            return named and not any(fnmatchcase(prefix, f"{_server(each)}__") for each in denied)

        runs = partial(_is_covered, ["Bash"] if tools is None else tools)
        writes = has(*_EDIT_TOOLS) and denied.isdisjoint(_EDIT_TOOLS)
        access = self.access if writes else "read"
        no_web = False if access == "write" else None
        narrow = replace(
            self,
            access=access,
            allow=() if "Bash" in denied else tuple(filter(runs, self.allow)),
            web=self.web if has(*_WEB_TOOLS) and denied.isdisjoint(_WEB_TOOLS) else no_web,
        )
        if self.mcp is None and tools is None and not any(x.startswith("mcp__") for x in denied):
            return narrow
        return replace(narrow, mcp=tuple(filter(has_server, self.mcp or ())))

    def missing(self, grants: Grants) -> Iterator[NotAllowed]:
        """An error for each grant that the run would need, and does not hold."""
        checks = [partial(grants.check_allow, pattern) for pattern in self.allow]
        return refusals([*checks, grants.check_web] if self.web else checks)


def _check_pattern(pattern: str) -> None:
    if pattern.strip() == "web":
        raise ValueError("allow= takes commands. For the web, write web=True")
    if pattern.startswith(("read:", "env:")):
        raise ValueError(f"allow= takes commands, such as 'pytest *', and not {pattern!r:.80}")
    try:
        CommandPattern(pattern)
    except UsageError as error:
        raise ValueError(f"in allow=, {error}") from None


def _server(tool: str) -> str:
    """`mcp__docs` for `mcp__docs__search`."""
    return "__".join(tool.split("__")[:2])


def _is_covered(tools: Sequence[str], pattern: str) -> bool:
    """Whether `Bash`, or a form such as `Bash(git diff:*)`, runs all that `pattern` does."""
    for tool in tools:
        name, _, form = tool.removesuffix(")").partition("(")
        try:
            held = CommandPattern(form.replace(":*", " *") or "*") if name == "Bash" else None
        except UsageError:
            continue
        if held and held.covers(CommandPattern(pattern)):
            return True
    return False
