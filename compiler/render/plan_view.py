"""What a picture or an explanation is of, as plain records: a plan or a lock, a run of it, and the revision before."""

from collections.abc import Mapping
from typing import Literal

from attrs import frozen

from plan_compiler.base.json_values import ABSENT, Json
from plan_compiler.diagnostics.diagnostic import Diagnostic
from plan_compiler.diagnostics.report import FORMAT_TITLES, Reach, Report, Task
from plan_compiler.plan.change import Change
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import Edge, Outcome
from plan_compiler.registry import Gate, Kind


@frozen
class Visit:
    """One outcome of a stage in a real run. A router or a group has no step."""

    stage: str
    item: tuple[int, ...]
    outcome: Outcome
    edge: Edge | None
    step: str | None = None
    inputs: Mapping[str, Json] | None = None
    artifact: Json = ABSENT
    failure: str | None = None


@frozen
class OpenStep:
    id: str
    stage: str
    item: tuple[int, ...]
    inputs: Mapping[str, Json]
    #: It is "unanswered" if the run ended first.
    state: Literal["ready", "running", "waiting", "unanswered"]
    question: Json = None


@frozen
class History:
    status: Literal["running", "waiting", "done", "failed"]
    reason: str | None
    inputs: Mapping[str, Json]
    visits: tuple[Visit, ...]
    open_steps: tuple[OpenStep, ...]
    #: By step, the failures that a retry took back.
    retried: Mapping[str, list[str]]


@frozen
class Revision:
    """The one before, and what has changed since."""

    number: int
    flow: Flow
    #: None if the later plan has faults that keep it from being compared.
    changes: tuple[Change, ...] | None


@frozen
class PlanView:
    source: str
    #: In words, to follow the source: "in OpenPlanr".
    form: str
    status: Literal["accepted", "rejected", "locked"]
    flow: Flow | None
    kinds: Mapping[str, Kind]
    gates: tuple[Gate, ...]
    #: The config of a plan, or the digest of a lock.
    origin: tuple[str, str]
    ceilings: Mapping[str, float]
    diagnostics: tuple[Diagnostic, ...] = ()
    reach: Reach | None = None
    #: By id, as written. If there are any, they are drawn in place of the flow.
    tasks: Mapping[str, Task] | None = None
    history: History | None = None
    parent: Revision | None = None

    @classmethod
    def of(cls, report: Report) -> "PlanView":
        registry = report.criteria.registry
        ceilings = {"max_steps": registry.max_steps, "max_cost": registry.max_cost}
        return cls(
            source=report.source,
            form=f"in {FORMAT_TITLES[report.format]}",
            status="accepted" if report.ok else "rejected",
            flow=report.flow,
            kinds=registry.kinds,
            gates=registry.gates,
            origin=("config", report.config),
            ceilings={key: most for key, most in ceilings.items() if most is not None},
            diagnostics=report.diagnostics,
            reach=report.reach,
            tasks=report.tasks,
        )

    @property
    def goal(self) -> str:
        return self.flow.plan.goal if self.flow else self.source
