"""All that a picture or an explanation shows: a plan or a lock, a run of it, and the revision before."""

from collections.abc import Mapping
from typing import Final, Literal

from attrs import Factory, frozen

from plan_compiler.base.json_values import Json, Keys
from plan_compiler.diagnostics.diagnostic import Diagnostic
from plan_compiler.diagnostics.report import FORMAT_TITLES, Reach, Report, Task
from plan_compiler.plan.change import Change
from plan_compiler.plan.flow import Flow
from plan_compiler.registry import Gate, Kind
from plan_compiler.render.run_view import RunView

_V3_KEYS: Final = ("acceptance", "feature", "baseline")


@frozen
class ParentView:
    """The revision before, with what has changed since."""

    number: int
    flow: Flow
    #: None if the later plan has faults that keep it from being compared.
    changes: tuple[Change, ...] | None


@frozen
class PlanView:
    source: str
    #: The words that follow the source, as "in OpenPlanr" does.
    form: str
    status: Literal["accepted", "rejected", "locked"]
    flow: Flow | None
    kinds: Mapping[str, Kind]
    gates: tuple[Gate, ...]
    #: A title and a value: the config of a plan, or the digest of a lock.
    origin: tuple[str, str]
    ceilings: Mapping[str, float]
    diagnostics: tuple[Diagnostic, ...] = ()
    reach: Reach | None = None
    #: The tasks as written, by id. If there are any, they are drawn in place of the flow.
    tasks: Mapping[str, Task] | None = None
    run: RunView | None = None
    parent: ParentView | None = None
    #: The keys of a v3 plan that are about the whole feature, and belong to no chunk.
    details: Mapping[str, Json] = Factory(dict)
    #: The keys that the flow lacks because they could not be read, by their stage or edge, as in ("stages", 0).
    unread: Mapping[Keys, Mapping[str, Json]] = Factory(dict)

    @classmethod
    def of(cls, report: Report) -> "PlanView":
        registry = report.criteria.registry
        data = report.document.data if report.format == "v3" and isinstance(report.document.data, dict) else {}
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
            details={key: data[key] for key in _V3_KEYS if key in data},
        )

    @property
    def authored_changes(self) -> list[Change]:
        """List the changes since the parent, but for default limits. A lock cannot say which limits were stated."""
        stated = {s.id for s in self.flow.plan.stages if s.max_visits} if self.flow and self.status != "locked" else ()
        changes = (self.parent and self.parent.changes) or ()
        return [change for change in changes if not change.is_default_limit or change.stage in stated]

    @property
    def form_on_page(self) -> str:
        """Return `form`, but with the run's count of revisions, which a lock made without `continuing` lacks."""
        if self.status == "locked" and self.run and self.run.revision is not None:
            return f"the lock of this run's revision {self.run.revision}"
        return self.form

    @property
    def goal(self) -> str:
        return self.flow.plan.goal if self.flow else self.source
