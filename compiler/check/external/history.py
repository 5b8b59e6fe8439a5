"""Compare a plan with its history: the lock that it was stored as, and the run that it continues."""

from collections.abc import Iterator

from attrs import evolve

from plan_compiler.base.codes import Code
from plan_compiler.diagnostics.faults import Fault
from plan_compiler.registry import Registry
from plan_compiler.runtime.compiled import CompiledPlan, Lock
from plan_compiler.runtime.revision import FewerGates, HistoryChanged, checked_revision, require_the_same_rules
from plan_compiler.runtime.run import Run, state_of


def drift(lock: Lock, live: CompiledPlan) -> Iterator[Fault]:
    """Yield each difference from a lock."""
    advice = "undo the change, or lock the plan as a new revision with `--emit lock --parent`"
    for change in lock.plan.diff(live):
        message = f"since the lock, {change}"
        yield Fault(Code.LOCK_DRIFT, change.keys, message, advice, change.stage, "differs from the lock")


def history_faults(revised: CompiledPlan, run: Run, *, allow_fewer_gates: bool = False) -> Iterator[Fault]:
    """Yield the reason, if there is one, why the revised plan cannot adopt the run."""
    try:
        checked_revision(state_of(run), revised, allow_fewer_gates)
    except FewerGates as change:
        yield _lack(change)
    except HistoryChanged as change:
        index = next((place for place, stage in enumerate(revised.stages) if stage.id == change.stage), None)
        yield Fault(
            Code.HISTORY_CHANGED,
            ("stages",) if index is None else ("stages", index, "id"),
            f"the plan cannot go on from the run so far: {change}",
            "keep each stage that has run, with its id, slot, kind, group and needs, and the edges that the run took; "
            "change only what comes next, such as a prompt, a limit or a `stage_failed` edge",
            change.stage,
            "has run already",
        )


def config_faults(registry: Registry, run: Run) -> Iterator[Fault]:
    """Yield the reason, if there is one, why no plan that is compiled with this config could adopt the run."""
    try:
        require_the_same_rules(run.plan, _under(run.plan, registry))
    except FewerGates as change:
        yield _lack(change)


def _under(plan: CompiledPlan, registry: Registry) -> CompiledPlan:
    kinds = {name: registry.kinds.get(name, kind) for name, kind in plan.kinds.items()}
    return evolve(plan, kinds=kinds, gates=registry.gates, ceiling=registry.max_cost)


def _lack(change: FewerGates) -> Fault:
    return Fault(Code.HISTORY_CHANGED, None, change.lack, change.advice)
