"""The proposal for a gate whose check passed, and was only not given the work."""

from collections.abc import Iterator

from plan_compiler.base.words import names, quote
from plan_compiler.check.names.namespace import Scope
from plan_compiler.diagnostics.faults import Cause, Fault, TraceStep
from plan_compiler.diagnostics.fix import Fix, add
from plan_compiler.registry import Gate


def give_the_check_its_work(fault: Fault, scope: Scope) -> Iterator[Fix]:
    """To the first check after the work, else the last; in `needs` if the slots are sure to be filled."""
    gate = fault.subject[0] if isinstance(fault.subject, tuple) else fault.subject
    assert isinstance(gate, Gate)
    flow, trace = scope.flow, fault.trace() if fault.trace else None
    doubts = trace.doubts if trace else ()
    if not trace or not doubts or any(doubt.cause not in (Cause.UNSEEN, Cause.REJECTED) for doubt in doubts):
        return
    steps = [flow.stages[s.stage] for s in trace.steps if isinstance(s, TraceStep) and s.outcome == "succeeded"]
    checks = [stage for stage in flow.plan.stages if stage.kind == gate.kind]
    never_listed = {
        slot for slot, kind in flow.slots.kinds.items() if kind == gate.after and slot in flow.slots.writers
    }
    never_listed -= {slot for check in checks for slot in check.needs + check.optional_needs}
    unseen = {doubt.slot for doubt in doubts}
    waiting: list[str] = []
    nearest: dict[str, str] = {}
    for stage in steps:
        if stage.kind == gate.kind:
            nearest |= dict.fromkeys(waiting, stage.id)
            waiting = []
        elif stage.produces in unseen:
            waiting.append(stage.produces)
    if waiting or not nearest:
        return
    last = next(stage.id for stage in reversed(steps) if stage.kind == gate.kind)
    for key, owners in (
        ("needs", nearest),
        ("optional_needs", nearest),
        ("needs", dict.fromkeys(nearest, last)),
        ("optional_needs", dict.fromkeys([*nearest, *sorted(never_listed)], last)),
    ):
        added: dict[str, list[str]] = {}
        for slot, name in owners.items():
            if slot not in flow.stages[name].needs + flow.stages[name].optional_needs:
                added.setdefault(name, []).append(slot)
        if added:
            told = (f"{names(slots)} to `{key}` of {quote(name)}" for name, slots in added.items())
            patch = [add(("stages", flow.index[n], key), [*getattr(flow.stages[n], key), *s]) for n, s in added.items()]
            yield Fix(f"add {', and '.join(told)}, so that the check is given that work", patch)
