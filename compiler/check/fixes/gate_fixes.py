"""Propose fixes for a plan that all but meets a gate."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Final

from attrs import evolve

from plan_compiler.base.conditions import FieldCompare, FieldTest, tests_in
from plan_compiler.base.json_values import COMPARISONS, Json, Keys, at, is_number
from plan_compiler.base.words import listing, names, quote
from plan_compiler.check.names.namespace import Scope, once_per_plan
from plan_compiler.diagnostics.faults import Cause, Doubt, Fault, TraceStep
from plan_compiler.diagnostics.fix import Fix, add, remove, replace
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.gate_wiring import Breach
from plan_compiler.plan.model import FAILED, Edge, Stage
from plan_compiler.plan.subjects import Subjects
from plan_compiler.plan.wording import in_words
from plan_compiler.registry import Gate

_NEGATIONS: Final = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt"}
_UPWARD: Final = ("gt", "ge")


def meet_the_gate(fault: Fault, scope: Scope) -> Iterator[Fix]:
    """Propose fixes for `gate-bypassed`, best first. They go by the run that shows the fault."""
    gate = fault.subject[0] if isinstance(fault.subject, tuple) else fault.subject
    assert isinstance(gate, Gate)
    if gate.never or not (trace := fault.trace() if fault.trace else None):
        return
    flow, steps = scope.flow, [step for step in trace.steps if isinstance(step, TraceStep)]
    succeeded = [flow.stages[step.stage] for step in steps if step.outcome == "succeeded"]
    causes = {doubt.cause for doubt in trace.doubts}
    yield from _tighten_thresholds(scope, gate, steps)
    if Cause.CRASH in causes:
        yield from _overwrite_the_failed_check(scope, gate, trace.doubts, succeeded)
    elif causes and causes <= {Cause.UNSEEN, Cause.REJECTED}:
        unseen = [doubt.slot for doubt in trace.doubts]
        if gate.given:
            subjects = Subjects(flow, gate, scope.registry.kinds)
            yield from _list_the_subject(flow, subjects, flow.stages[fault.stage or ""], unseen, succeeded)
            yield from _check_every_value(scope, gate, steps)
        else:
            yield from _list_the_work(flow, gate, unseen, succeeded)
    elif causes & {Cause.EMPTIED, Cause.OBJECTION}:
        yield from _after_failed_work(flow, gate, Cause.EMPTIED in causes, steps)


def list_what_was_cleared(fault: Fault, scope: Scope) -> Iterator[Fix]:
    """Propose fixes for a `wrong-input` that a gate raises."""
    if not (isinstance(fault.subject, tuple) and isinstance(fault.subject[0], Breach)):
        return
    (breach, slot, checked), stage = fault.subject, scope.flow.stages[fault.stage or ""]
    if breach is Breach.BLIND_OVERWRITE:
        key = "needs" if _is_filled_before(scope.flow, slot) else "optional_needs"
        patch = [add(("stages", scope.flow.index[stage.id], key), [*getattr(stage, key), slot])]
        yield Fix(f"add {quote(slot)} to `{key}` of {quote(stage.id)}", patch)
    elif breach is Breach.UNCLEARED:
        yield Fix(f"take {quote(slot)} from {quote(stage.id)}", _relisted(scope.flow, stage, {slot: None}))
    elif breach is Breach.OTHER_SLOT and len(checked) == 1:
        description = f"give {quote(stage.id)} {quote(checked[0])} in place of {quote(slot)}"
        yield Fix(description, _relisted(scope.flow, stage, {slot: checked[0]}))


def mark_the_deputy(fault: Fault, scope: Scope) -> Iterator[Fix]:
    """Propose `overwrites` for a check that declares the slot of the check whose failure leads to it."""
    flow, stage = scope.flow, scope.flow.stages.get(fault.stage or "")
    if stage is None or stage.overwrites or all(gate.kind != stage.kind for gate in scope.registry.gates):
        return
    first = flow.slots.declarers[stage.produces]
    if isinstance(first, Stage) and any(edge.target == stage.id for edge in flow.edges(first.id, "failed")):
        patch = [add(("stages", flow.index[stage.id], "overwrites"), True)]
        yield Fix(f"set `overwrites` on {quote(stage.id)}, which stands in for {quote(first.id)}", patch)


def _tighten_thresholds(scope: Scope, gate: Gate, steps: Sequence[TraceStep]) -> Iterator[Fix]:
    """Give the gate's own number to one loose test on the run, or else to all of those, or else to all in the plan."""
    loose = _loose_tests(scope, gate)
    passed, taken = {step.stage for step in steps}, {step.edge.index for step in steps if step.edge}
    near = [keys for keys, (source, _) in loose.items() if source in passed]
    # A test on an edge that the run takes is the likeliest cause, and next the latest one that it passes over.
    likeliest = sorted(near, key=lambda keys: keys[1] in taken)[::-1][:2]
    choices = [*((keys,) for keys in likeliest), tuple(near), tuple(loose)] if near else []
    for chosen in dict.fromkeys(choices):
        tests = {keys: loose[keys][1] for keys in chosen}
        told = [f"{in_words(tests[keys])} on the edge from {quote(loose[keys][0])}" for keys in chosen[:3]]
        patch = [replace((*keys, key), getattr(test, key)) for keys, test in tests.items() for key in ("op", "value")]
        rest = [f"so on in {len(chosen) - len(told):,} more"] if len(chosen) > len(told) else []
        yield Fix(f"use the gate's threshold: test {listing(told + rest)}", patch)


@once_per_plan
def _loose_tests(scope: Scope, gate: Gate) -> dict[Keys, tuple[str, FieldCompare]]:
    """Map the place of each comparison that is looser than the gate's to its edge's stage and its tightened form."""
    found, subjects = {}, Subjects(scope.flow, gate, scope.registry.kinds)
    for edge in scope.plan.edges:
        for keys, test in tests_in(edge.condition, ("edges", edge.index, "condition")):
            if isinstance(test, FieldCompare):
                for wanted in _gate_tests(scope.flow, gate, subjects, test.artifact):
                    if wanted.field == test.field and (tightened := _tightened(test, wanted)):
                        found[keys] = edge.source, tightened
    return found


def _gate_tests(flow: Flow, gate: Gate, subjects: Subjects, slot: str) -> Iterator[FieldTest]:
    if flow.slots.kinds.get(slot) == gate.kind:
        yield gate.test(slot)
    if slot in subjects.slots and (exemption := subjects.exemption(slot)):
        yield exemption


def _tightened(test: FieldCompare, wanted: FieldTest) -> FieldCompare | None:
    """Return the test with its cut moved to the gate's, or None if it is strict enough already.

    The test may pick the values that pass, as `score >= 7` does, or those that do not, as `score < 7` does.
    """
    limit: Json = wanted.value
    if not is_number(limit):
        return None
    if isinstance(wanted, FieldCompare):
        passing = wanted.op
    else:
        # A gate on equality is read as a bound, on the side of the test's cut where its value lies.
        passing = "ge" if COMPARISONS[test.op](limit, test.value) == (test.op in _UPWARD) else "le"
    op = passing if (test.op in _UPWARD) == (passing in _UPWARD) else _NEGATIONS[passing]
    is_looser = not COMPARISONS[passing](test.value, limit) and (op, limit) != (test.op, test.value)
    return evolve(test, op=op, value=limit) if is_looser else None


def _overwrite_the_failed_check(
    scope: Scope, gate: Gate, doubts: Iterable[Doubt], succeeded: Sequence[Stage]
) -> Iterator[Fix]:
    """Have the check that stood in for a failed one fill that one's slot, and point its readers at that slot."""
    flow = scope.flow
    failed = next(flow.stages[doubt.stage] for doubt in doubts if doubt.cause is Cause.CRASH)
    slot = failed.produces
    handlers = {edge.target for writer in flow.slots.writers[slot] for edge in flow.edges(writer, "failed")}
    for deputy in dict.fromkeys(succeeded):
        if deputy.kind != gate.kind or deputy.id not in handlers or deputy.produces == slot:
            continue
        index, old = flow.index[deputy.id], deputy.produces
        patch = [replace(scope.slot_keys(index), slot), add(("stages", index, "overwrites"), True)]
        patch += (step for stage in scope.plan.stages for step in _relisted(flow, stage, {old: slot}))
        for edge in scope.plan.edges:
            for keys, _ in tests_in(edge.condition, ("edges", edge.index, "condition")):
                if at(scope.data, keys).get("artifact") == old:
                    patch.append(replace((*keys, "artifact"), slot))
        description = f"have {quote(deputy.id)} overwrite {quote(slot)}, so that it stands in for {quote(failed.id)}"
        yield Fix(description, patch)


def _list_the_subject(
    flow: Flow, subjects: Subjects, guarded: Stage, unseen: list[str], succeeded: Sequence[Stage]
) -> Iterator[Fix]:
    """Give the subjects to the latest check of the run, unless that check is about a subject that is not acted on."""
    check = next((stage for stage in reversed(succeeded) if stage.kind == subjects.gate.kind), None)
    if check is None:
        return
    slots = [slot for slot in unseen if slot not in check.listed]
    others = [slot for slot in subjects.listed_by(check) if slot not in guarded.listed]
    if others and not slots:
        description = f"take {names(others)} from {quote(check.id)}, so that its pass is about {names(unseen)} alone"
        yield Fix(description, _relisted(flow, check, dict.fromkeys(others)))
    if others or not slots:
        return
    for key in ("needs", "optional_needs"):
        patch = [add(("stages", flow.index[check.id], key), [*getattr(check, key), *slots])]
        yield Fix(f"add {names(slots)} to `{key}` of {quote(check.id)}, so that the check is given its subject", patch)


def _check_every_value(scope: Scope, gate: Gate, steps: Sequence[TraceStep]) -> Iterator[Fix]:
    """Close all the ways round a check that `unless` does not allow, which takes one trial, or else the run's own."""
    shortcuts = _unspared_shortcuts(scope, gate)
    taken = [step.edge for step in steps if step.edge and step.edge.index in shortcuts][-1:]
    for chosen in dict.fromkeys([tuple(shortcuts), tuple(edge.index for edge in taken)]) if taken else ():
        # The last edge that is left has to take the values that the removed one took.
        lasts = dict.fromkeys(shortcuts[index][1] for index in chosen)
        patch = [remove(("edges", last, "condition")) for last in lasts if last in scope.flow.tests]
        patch += (remove(("edges", index)) for index in sorted(chosen, reverse=True))
        first = shortcuts[chosen[0]][0]
        others = f" and {len(chosen) - 1:,} like it" if chosen[1:] else ""
        edge = f"the edge from {quote(first.source)} to {quote(first.target)}{others}"
        yield Fix(f"remove {edge}, so that the subject is checked at any value", patch)


@once_per_plan
def _unspared_shortcuts(scope: Scope, gate: Gate) -> dict[int, tuple[Edge, int]]:
    """Find each edge to a guarded stage that a test of `unless` chooses, though its subject is never spared.

    With it comes the index of the last other edge of its stage.
    """
    flow, subjects, found = scope.flow, Subjects(scope.flow, gate, scope.registry.kinds), {}
    for edge in (edge for edge in scope.plan.edges if edge.outcome == "succeeded"):
        if (target := flow.stages.get(edge.target)) and target.kind == gate.before and gate.unless:
            unspared = {
                (slot, gate.unless.field) for slot in subjects.listed_by(target) if not subjects.exemption(slot)
            }
            others = [other for other in flow.edges(edge.source) if other.target != edge.target]
            if others and unspared & flow.fields_tested_by(edge.source) and flow.stages[edge.source].kind != gate.kind:
                found[edge.index] = edge, others[-1].index
    return found


def _after_failed_work(flow: Flow, gate: Gate, is_emptied: bool, steps: Sequence[TraceStep]) -> Iterator[Fix]:
    """Have the latest work that failed keep its slot, or else end its run."""
    failures = (
        step for step in reversed(steps) if step.outcome == "failed" and flow.stages[step.stage].kind == gate.after
    )
    if (step := next(failures, None)) is None:
        return
    work = flow.stages[step.stage]
    if is_emptied:
        patch = [
            *_relisted(flow, work, {work.produces: None}),
            add(("stages", flow.index[work.id], "needs"), [*work.needs, work.produces]),
        ]
        yield Fix(
            f"have {quote(work.id)} need {quote(work.produces)}, so that its failure leaves the work there", patch
        )
    if step.edge and step.edge.target != FAILED:
        description = f"lead the failure of {quote(work.id)} to `failed`, since it mends nothing"
        yield Fix(description, [replace(("edges", step.edge.index, "to"), FAILED)])


def _relisted(flow: Flow, stage: Stage, changes: Mapping[str, str | None]) -> list[dict[str, Json]]:
    """Return the patch that renames some of the slots that a stage lists, and drops those that map to None."""
    lists = {"needs": stage.needs, "optional_needs": stage.optional_needs}
    return [
        replace(
            ("stages", flow.index[stage.id], key), [*dict.fromkeys(filter(None, (changes.get(s, s) for s in listed)))]
        )
        for key, listed in lists.items()
        if not changes.keys().isdisjoint(listed)
    ]


def _is_filled_before(flow: Flow, slot: str) -> bool:
    """Return whether the slot is an input, or one whose first writer no run goes on without."""
    owner = flow.slots.declarers[slot]
    return not isinstance(owner, Stage) or not flow.edges(owner.id, "failed")


def _list_the_work(flow: Flow, gate: Gate, unseen: list[str], succeeded: Sequence[Stage]) -> Iterator[Fix]:
    """Give each slot to the first check after its work, or else to the last, in `needs` if that works."""
    checks = [stage for stage in flow.plan.stages if stage.kind == gate.kind]
    never_listed = {
        slot for slot, kind in flow.slots.kinds.items() if kind == gate.after and slot in flow.slots.writers
    }
    never_listed -= {slot for check in checks for slot in check.listed}
    waiting: list[str] = []
    nearest: dict[str, str] = {}
    for stage in succeeded:
        if stage.kind == gate.kind:
            nearest |= dict.fromkeys(waiting, stage.id)
            waiting = []
        elif stage.produces in unseen:
            waiting.append(stage.produces)
    if waiting or not nearest:
        return
    last = next(stage.id for stage in reversed(succeeded) if stage.kind == gate.kind)
    for key, owners in (
        ("needs", nearest),
        ("optional_needs", nearest),
        ("needs", dict.fromkeys(nearest, last)),
        ("optional_needs", dict.fromkeys([*nearest, *sorted(never_listed)], last)),
    ):
        added: dict[str, list[str]] = {}
        for slot, name in owners.items():
            if slot not in flow.stages[name].listed:
                added.setdefault(name, []).append(slot)
        if added:
            told = (f"{names(slots)} to `{key}` of {quote(name)}" for name, slots in added.items())
            patch = [add(("stages", flow.index[n], key), [*getattr(flow.stages[n], key), *s]) for n, s in added.items()]
            yield Fix(f"add {', and '.join(told)}, so that the check is given that work", patch)
