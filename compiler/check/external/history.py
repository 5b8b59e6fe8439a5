"""A revised plan must be able to take over the run that it continues."""

from collections.abc import Iterator

from attrs import evolve

from plan_compiler.base.codes import Code
from plan_compiler.diagnostics.faults import Fault
from plan_compiler.registry import Registry
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.runtime.revision import FewerGates, HistoryChanged, require_the_same_gates
from plan_compiler.runtime.run import Run


def history_faults(revised: CompiledPlan, run: Run, *, allow_fewer_gates: bool = False) -> Iterator[Fault]:
    """Yield the reason, if there is one, why the revised plan cannot adopt the run."""
    try:
        revised.adopt(run, allow_fewer_gates=allow_fewer_gates)
    except FewerGates as change:
        yield _lack(change)
    except HistoryChanged as change:
        index = next((place for place, stage in enumerate(revised.stages) if stage.id == change.stage), None)
        yield Fault(
            Code.HISTORY_CHANGED,
            ("stages",) if index is None else ("stages", index, "id"),
            f"the plan cannot go on from the run so far: {change}",
            "keep each stage that has run, with its id, slot, kind and group, the edges that the run took, and the "
            "needs of each check; change only what comes next, such as a prompt, a limit or a `stage_failed` edge",
            change.stage,
            "has run already",
        )


def config_faults(registry: Registry, run: Run) -> Iterator[Fault]:
    """Yield the reason, if there is one, why no plan that is compiled with this config could adopt the run."""
    try:
        require_the_same_gates(run.plan, evolve(run.plan, gates=registry.gates, ceiling=registry.max_cost))
    except FewerGates as change:
        yield _lack(change)


def _lack(change: FewerGates) -> Fault:
    return Fault(Code.HISTORY_CHANGED, None, change.lack, change.advice)
