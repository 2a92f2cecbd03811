"""The Temporal server, in the few words that the fleet needs: chiefly start, look and cancel.

Temporal is never asked to retry: an activity runs at most once, and its id is never used again.
Each method tries once, and raises `Unreachable` for trouble that may pass.
"""

import json
import logging
import math
import re
from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Any, Literal, TypeVar

import anyio
from temporalio.api.enums.v1 import ActivityExecutionStatus as Status
from temporalio.api.enums.v1 import PendingActivityState, TaskQueueType, TimeoutType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import (
    DescribeActivityExecutionRequest,
    DescribeActivityExecutionResponse,
    DescribeNamespaceRequest,
    DescribeTaskQueueRequest,
)
from temporalio.client import Client
from temporalio.common import ActivityIDConflictPolicy, ActivityIDReusePolicy, RetryPolicy
from temporalio.exceptions import ActivityAlreadyStartedError
from temporalio.runtime import LogForwardingConfig, LoggingConfig, Runtime, TelemetryConfig
from temporalio.service import PayloadLimitsConfig, RetryConfig, RPCError, RPCStatusCode

from pyflow._base.text import headline
from pyflow.errors import AgentError
from pyflow.vendors._temporal.settings import FleetSettings
from pyflow.vendors._temporal.wire import BEATS

_T = TypeVar("_T")

FOR_EVER = timedelta(days=365)
LOG = logging.getLogger("pyflow.temporal")
"""Where Temporal's own warnings go. Left to itself it would print them, amid a run's report."""
LOG.addHandler(logging.NullHandler())

_CONNECT_SECONDS = 5
_LONG_POLLS = 200
"""By default a server allows a namespace 1,200 at once, and then refuses even a quick look."""
_RPC_TIMEOUT = timedelta(seconds=10)
_NOT_ALLOWED = (RPCStatusCode.UNAUTHENTICATED, RPCStatusCode.PERMISSION_DENIED)
_LASTING = (
    RPCStatusCode.INVALID_ARGUMENT,
    RPCStatusCode.FAILED_PRECONDITION,
    RPCStatusCode.UNIMPLEMENTED,
    RPCStatusCode.NOT_FOUND,
)

Stage = Literal["queued", "running", "done", "unclaimed", "cancelled", "lost", "broken"]
"""An activity is `unclaimed` if no worker took it in time, and `lost` if its worker fell silent."""


class Unreachable(AgentError):
    """The server is down, or too busy."""

    def __init__(self, message: str) -> None:
        super().__init__(message, kind="unavailable")


@dataclass(frozen=True, kw_only=True)
class ActivityState:
    """An activity as the server has it."""

    stage: Stage
    worker: str
    payload: Any
    """Its result, else its last heartbeat, else `None`."""
    problem: str
    ended_at: float | None
    cursor: tuple[str, bytes]

    @property
    def over(self) -> bool:
        return self.stage not in ("queued", "running")


class Server:
    def __init__(self, settings: FleetSettings) -> None:
        self.settings = settings
        self.has_answered = False
        self._client: Client | None = None
        self._long_polls, self._most_long_polls = 0, _LONG_POLLS

    async def client(self) -> Client:
        # Calls that arrive together each connect, so that none waits out another's failure.
        if self._client is None:
            client = await self._connect()
            self._client, self.has_answered = self._client or client, True
        return self._client

    async def _connect(self) -> Client:
        settings = self.settings
        try:
            with anyio.fail_after(_CONNECT_SECONDS):
                client = await Client.connect(
                    settings.address,
                    namespace=settings.namespace,
                    api_key=settings.key,
                    tls=settings.tls,
                    runtime=_runtime(),
                    retry_config=RetryConfig(max_elapsed_time_millis=2000),
                    payload_limits=PayloadLimitsConfig(payloads_warn_size=0),
                )
        except TimeoutError:
            raise self._unreachable(f"no answer in {_CONNECT_SECONDS} s") from None
        except (RuntimeError, ValueError) as error:
            # The SDK gives a nest of Rust errors, in which the innermost message says it best.
            inner = re.findall(r'message: "([^"]+)"', str(error)) or [str(error)]
            raise self._unreachable(headline(inner[-1], 200)) from None
        asking = DescribeNamespaceRequest(namespace=settings.namespace)
        about = await self._ask(
            client.workflow_service.describe_namespace(asking, timeout=_RPC_TIMEOUT)
        )
        if not about.namespace_info.capabilities.standalone_activities:
            raise AgentError(
                f"the Temporal server at {settings.address} has no standalone activities in the "
                f"namespace {settings.namespace}. Use server 1.31 or later, with them enabled",
                kind="unavailable",
            )
        return client

    async def start(
        self, name: str, arg: Any, *, id: str, queue: str, within: float | None
    ) -> None:
        """See that the activity `id` exists. A worker has `within` seconds to take it."""
        starting = (await self.client()).start_activity(
            name,
            arg,
            id=id,
            task_queue=queue,
            schedule_to_start_timeout=min(timedelta(seconds=min(within or 1e9, 1e9)), FOR_EVER),
            start_to_close_timeout=FOR_EVER,
            heartbeat_timeout=timedelta(seconds=self.settings.heartbeat_timeout),
            retry_policy=RetryPolicy(maximum_attempts=1),
            id_reuse_policy=ActivityIDReusePolicy.REJECT_DUPLICATE,
            id_conflict_policy=ActivityIDConflictPolicy.USE_EXISTING,
            rpc_timeout=_RPC_TIMEOUT,
        )
        with suppress(ActivityAlreadyStartedError):
            await self._ask(starting)

    async def look(
        self, id: str, since: ActivityState | None = None, seconds: float = 20
    ) -> ActivityState | None:
        """The activity `id`, if there is one. This waits up to `seconds` for news `since`."""
        if since is None:
            return await self._describe(id)
        if self._long_polls < self._most_long_polls:
            self._long_polls += 1
            try:
                return await self._describe(id, since, seconds)
            finally:
                self._long_polls -= 1
        # There is news at most once a heartbeat, so this asks no more often than a long poll.
        beat = self.settings.heartbeat_timeout / BEATS
        for _ in range(math.ceil(seconds / beat)):
            await anyio.sleep(beat)
            if (seen := await self._describe(id)) is None or seen.cursor != since.cursor:
                return seen
        return since

    async def _describe(
        self, id: str, since: ActivityState | None = None, seconds: float = 0
    ) -> ActivityState | None:
        run_id, token = since.cursor if since else ("", b"")
        asking = DescribeActivityExecutionRequest(
            namespace=self.settings.namespace,
            activity_id=id,
            run_id=run_id,
            long_poll_token=token,
            include_outcome=True,
            include_heartbeat_details=True,
        )
        # The server ends a long poll a second before its deadline.
        timeout = timedelta(seconds=seconds + 1) if since else _RPC_TIMEOUT
        service = (await self.client()).workflow_service
        try:
            found = await service.describe_activity_execution(asking, timeout=timeout)
        except RPCError as error:
            if error.status == RPCStatusCode.NOT_FOUND:
                return None
            if since and error.status in (RPCStatusCode.DEADLINE_EXCEEDED, RPCStatusCode.CANCELLED):
                return since
            if error.status == RPCStatusCode.RESOURCE_EXHAUSTED:
                self._most_long_polls = min(self._most_long_polls, self._long_polls // 2)
            raise self._explained(error) from None
        return _state_of(found) if found.HasField("info") else since

    async def cancel(self, id: str) -> None:
        """Ask the activity to stop, if there is one that has not."""
        try:
            await (await self.client()).get_activity_handle(id).cancel(rpc_timeout=_RPC_TIMEOUT)
        except RPCError as error:
            if error.status not in _LASTING:
                raise self._explained(error) from None

    async def was_polled(self, queue: str) -> bool:
        """Whether a worker has asked for work from `queue` in the last few minutes."""
        asking = DescribeTaskQueueRequest(
            namespace=self.settings.namespace,
            task_queue=TaskQueue(name=queue),
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY,
        )
        service = (await self.client()).workflow_service
        about = await self._ask(service.describe_task_queue(asking, timeout=_RPC_TIMEOUT))
        return bool(about.pollers)

    async def _ask(self, asking: Awaitable[_T]) -> _T:
        try:
            return await asking
        except RPCError as error:
            raise self._explained(error) from None

    def _explained(self, error: RPCError) -> AgentError:
        settings, said = self.settings, headline(error.message, 300).rstrip(".")
        refused = f"the Temporal server at {settings.address} refused: {said}"
        if error.status in _NOT_ALLOWED:
            return AgentError(
                f"{refused}. Check api_key_env in [vendors.{settings.name}]", kind="auth"
            )
        if error.status in _LASTING:
            return AgentError(refused, kind="unavailable")
        if error.status == RPCStatusCode.RESOURCE_EXHAUSTED:
            return Unreachable(f"the Temporal server at {settings.address} is too busy ({said})")
        return self._unreachable(said)

    def _unreachable(self, why: str) -> Unreachable:
        return Unreachable(
            f"cannot reach the Temporal server at {self.settings.address} ({why}). Start it, or "
            f"correct address in [vendors.{self.settings.name}]"
        )


def _state_of(found: DescribeActivityExecutionResponse) -> ActivityState:
    info, outcome = found.info, found.outcome
    payloads = outcome.result.payloads or info.heartbeat_details.payloads
    return ActivityState(
        stage=_stage(found),
        worker=info.last_worker_identity,
        payload=json.loads(payloads[0].data or "null") if payloads else None,
        problem=outcome.failure.message,
        ended_at=info.close_time.seconds or None,
        cursor=(found.run_id, found.long_poll_token),
    )


def _stage(found: DescribeActivityExecutionResponse) -> Stage:
    match found.info.status:
        case Status.ACTIVITY_EXECUTION_STATUS_RUNNING | Status.ACTIVITY_EXECUTION_STATUS_PAUSED:
            waits = found.info.run_state == PendingActivityState.PENDING_ACTIVITY_STATE_SCHEDULED
            return "queued" if waits else "running"
        case Status.ACTIVITY_EXECUTION_STATUS_COMPLETED:
            return "done"
        case Status.ACTIVITY_EXECUTION_STATUS_CANCELED:
            return "cancelled"
        case Status.ACTIVITY_EXECUTION_STATUS_TIMED_OUT:
            which = found.outcome.failure.timeout_failure_info.timeout_type
            return "unclaimed" if which == TimeoutType.TIMEOUT_TYPE_SCHEDULE_TO_START else "lost"
    return "broken"


@cache
def _runtime() -> Runtime:
    logs = LoggingConfig(filter=LoggingConfig.default.filter, forwarding=LogForwardingConfig(LOG))
    return Runtime(telemetry=TelemetryConfig(logging=logs))
