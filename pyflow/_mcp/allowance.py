"""What the operator allows a client. Every call of every one of its runs passes through here.

The limits are those of one run, applied to all of the runs together, for as long as this process
lives. A client may ask for less for a run, and never for more.
"""

from collections.abc import Sequence
from pathlib import Path

from pyflow._api.calls import Cost
from pyflow._api.reports import RunView
from pyflow._api.runs import Grants, RunOptions, SharedLimits, exceeds
from pyflow._base.config import Limits, load_config
from pyflow._base.protocol import Access
from pyflow.errors import UsageError


class Allowance:
    """The server's access, grants and limits, from the `operator`'s options and the config."""

    def __init__(self, project: Path, operator: RunOptions, access: Access) -> None:
        config = load_config(project)
        self.project, self.operator, self.access = project, operator, access
        self.limits = (operator.limits or Limits())._over(config.limits)
        self.allow = list(dict.fromkeys([*config.allow, *operator.allow]))
        Grants(self.allow)  # A bad pattern is refused now, while the operator can see it.
        self.isolates = config.isolate
        self.shared = SharedLimits(self.limits)

    def options(
        self,
        *,
        access: Access | None = None,
        limits: Limits | None = None,
        allow: Sequence[str] | None = None,
        resuming: RunView | None = None,
    ) -> RunOptions:
        """Run options on the operator's terms or narrower ones, whatever an earlier attempt had."""
        if access is not None and exceeds(access, self.access):
            raise UsageError(
                f'access="{access}" is more than this server allows, which is "{self.access}". '
                f"Its operator can start it with --access {access}"
            )
        allow = self.allow if allow is None else allow
        if extra := [pattern for pattern in allow if pattern not in self.allow]:
            raise UsageError(
                f"{extra[0]!r:.200} is not one of this server's grants, which are {self.allow}. "
                "Its operator can add it with --allow"
            )
        return RunOptions(
            project=self.project,
            # A resumed run keeps its vendor, or the calls that it has paid for would not match.
            vendor=None if resuming else self.operator.vendor,
            model=None if resuming else self.operator.model,
            limits=self._narrowed(limits or Limits(), resuming),
            allow=allow,
            grants=allow,
            step=bool(self.operator.step),
            otel=self.operator.otel,
            unconfined=bool(self.operator.unconfined),
            shared=self.shared,
            max_access=access or self.access,
            # Taking a write back changes files too.
            rewind=False if resuming and (access or self.access) != "write" else None,
        )

    def _narrowed(self, asked: Limits, run: RunView | None) -> Limits:
        """A run's own limits are no more than is left, so that `budget()` tells it the truth."""
        limits = self.limits.model_dump()
        for name, value in asked.model_dump(exclude_unset=True, exclude_none=True).items():
            if limits[name] is not None and value > limits[name]:
                raise UsageError(f"{name} is more than this server's {limits[name]:g}")
            limits[name] = value
        cost, agents = (run.total_cost, run.total_agents) if run else (Cost(), 0)
        before = {"max_agents": agents, "max_cost": cost.usd, "max_tokens": cost.tokens}
        for name, left in self.shared.left().items():
            most = before.get(name, 0) + left
            limits[name] = min(most, limits[name]) if name in asked.model_fields_set else most
        return Limits(**limits)
