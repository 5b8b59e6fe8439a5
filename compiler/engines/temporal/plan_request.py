"""The workflow's one argument."""

from dataclasses import KW_ONLY, dataclass, field
from functools import lru_cache
from typing import Any, Final, Self, TypedDict, cast

from temporalio import workflow

from plan_compiler.engines.policy import DEFAULT_CONCURRENCY, DEFAULT_POLICY, Policies, Policy, require_seconds
from plan_compiler.engines.roles import Roles
from plan_compiler.engines.temporal.payloads import compressed, pack_run
from plan_compiler.runtime.compiled import CompiledPlan, Lock
from plan_compiler.runtime.run import Run, state_of

#: In the id of a workflow that continues another, this follows the id of the first.
AFTER: Final = ".after-"
# The server refuses a workflow more than 2,000 open activities, and answers need some too.
_MOST_AT_ONCE: Final = 1000


class Carried(TypedDict, total=False):
    """What an execution is handed by the one before it, or by a client that continues a run."""

    #: The run's text is here, if it fits in the request.
    run: str
    #: Otherwise the client sends this many pages as signals.
    pages: int
    #: With neither, the text is fetched from this workflow id and run id.
    source: list[str]
    #: The limit on a payload, or None if the workers have external storage.
    limit: int | None
    #: Queries get this status until the run is restored.
    status: dict[str, Any]
    #: The signals that came too late for the execution before.
    is_stopping: bool
    cancel_reason: str | None
    cancelled_by: str | None
    #: The `Run.to_dict()` that a client of an earlier release asked to go on from.
    saved: dict[str, Any]
    #: An old run has no record, so this gives `until`, `attempt` and `feedback` for each step between two tries.
    pauses: dict[str, dict[str, Any]]


@dataclass(frozen=True)
class PlanRequest:
    #: `Lock.to_json()`. It is text because Temporal sorts the keys of a mapping, and a schema's order matters.
    lock: str
    inputs: dict[str, Any] = field(default_factory=dict)
    #: One try of a step may take this long, where its policy does not say.
    step_seconds: float = 3600
    #: A silent worker is waited for this long before its try counts as lost.
    heartbeat_seconds: float = 30
    _: KW_ONLY
    policy: Policy | None = None
    policies: dict[str, Policy] | None = None
    #: The names of the people who have each role.
    roles: dict[str, list[str]] | None = None
    max_concurrency: int = DEFAULT_CONCURRENCY
    #: The server's limit on a payload.
    max_payload_bytes: int = 2 * 1024 * 1024
    #: Internal. It is a `Carried`, which is not named here because converters would drop or refuse keys.
    carried: dict[str, Any] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        # A workflow must be able to read whatever its history holds.
        if not workflow.in_workflow():
            self.check()

    @classmethod
    def continuing(cls, run: Run, **settings: Any) -> Self:
        """Return a request that goes on from a run. For the run of an earlier workflow, use `continue_run`."""
        return cls(run.plan.lock().to_json(), carried={"run": compressed(pack_run(state_of(run).saved))}, **settings)

    def check(self) -> None:
        """Raise `ValueError` for a setting that makes no sense."""
        if not isinstance(self.lock, str):
            raise ValueError(f"`lock` must be the text of `Lock.to_json()`, not a {type(self.lock).__name__}")
        require_seconds("step_seconds", self.step_seconds)
        require_seconds("heartbeat_seconds", self.heartbeat_seconds)
        for key in ("max_concurrency", "max_payload_bytes"):
            if type(value := getattr(self, key)) is not int or not 0 < value < 2**31:
                raise ValueError(f"`{key}` must be a whole number from 1 to {2**31 - 1:,}, not {value!r}")
        if not isinstance(self.policy, Policy | None):
            raise ValueError(f"`policy` must be a `Policy`, not {self.policy!r}")
        Roles(self.roles)

    def policies_for(self, plan: CompiledPlan) -> Policies:
        at_once = min(self.max_concurrency, _MOST_AT_ONCE)
        return Policies(plan, self.policy or DEFAULT_POLICY, self.policies, at_once, self.roles)


@lru_cache(maxsize=32)
def plan_in(lock: str) -> CompiledPlan:
    """Return a lock's plan. A worker reads the same lock for each execution and each replay, so the plans are kept."""
    return Lock.from_json(lock).plan


def run_name(workflow_id: str) -> str:
    """Return what people call a run: the id of its first workflow."""
    return workflow_id.partition(AFTER)[0]


def carried_by(request: PlanRequest) -> Carried:
    return cast(Carried, request.carried or {})
