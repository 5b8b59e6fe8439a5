"""The workflow's one argument."""

from dataclasses import dataclass, field
from typing import Any, Self

from temporalio import workflow

from plan_compiler.engines.policy import DEFAULT_CONCURRENCY, Policies, Policy, require_seconds
from plan_compiler.engines.temporal.wire import pack_run
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.runtime.run import Run


@dataclass(frozen=True)
class PlanRequest:
    #: `Lock.to_json()`. As text, because Temporal sorts the keys of a mapping and a schema's order matters.
    lock: str
    inputs: dict[str, Any] = field(default_factory=dict)
    #: How long one try of a step may take, where its policy does not say.
    step_seconds: float = 3600
    #: How long a silent worker is waited for before its step goes to another.
    heartbeat_seconds: float = 30
    #: How many workers may be lost on one try of a step. With no `policy`, also the number of tries.
    tries: int = 3
    #: `Run.to_dict()`, to go on from.
    saved: dict[str, Any] | None = None
    policy: Policy | None = None
    policies: dict[str, Policy] | None = None
    max_concurrency: int = DEFAULT_CONCURRENCY
    #: The server's limit on a payload.
    max_payload_bytes: int = 2 * 1024 * 1024
    #: Internal: what one execution hands to the next.
    carried: dict[str, Any] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        # A workflow must be able to read whatever its history holds.
        if not workflow.in_workflow():
            self.check()

    @classmethod
    def continuing(cls, run: Run, **settings: Any) -> Self:
        """To go on from a run of any size, such as one that `retry` or `adopt` returned."""
        return cls(run.plan.lock().to_json(), carried={"run": pack_run(run)}, **settings)

    def check(self) -> None:
        if not isinstance(self.lock, str):
            raise ValueError(f"`lock` must be the text of `Lock.to_json()`, not a {type(self.lock).__name__}")
        require_seconds("step_seconds", self.step_seconds)
        require_seconds("heartbeat_seconds", self.heartbeat_seconds)
        for key in ("tries", "max_concurrency", "max_payload_bytes"):
            if type(value := getattr(self, key)) is not int or not 0 < value < 2**31:
                raise ValueError(f"`{key}` must be a whole number from 1 to {2**31 - 1:,}, not {value!r}")
        if not isinstance(self.policy, Policy | None):
            raise ValueError(f"`policy` must be a `Policy`, not {self.policy!r}")

    def policies_for(self, plan: CompiledPlan) -> Policies:
        # The server refuses a workflow more than 2,000 open activities, and answers need some too.
        at_once = min(self.max_concurrency, 1000)
        return Policies(plan, self.policy or Policy(tries=self.tries), self.policies, at_once)
