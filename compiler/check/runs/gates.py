"""Report each place at which a run can get past a gate, and say which doubt stood there."""

from collections.abc import Iterator, Sequence
from functools import cache, partial

from plan_compiler.base.codes import Code
from plan_compiler.base.conditions import FieldTest, is_met
from plan_compiler.base.json_values import ABSENT, Keys
from plan_compiler.base.limits import MOST_DETAILED
from plan_compiler.base.words import clipped, literal, one_of, quote
from plan_compiler.check.analysis.bypasses import Bypass, bypasses
from plan_compiler.check.analysis.reachability import Runs
from plan_compiler.check.config_lines import lines_to_trust, takes_lines
from plan_compiler.check.runs.thresholds import at_thresholds
from plan_compiler.diagnostics.faults import Cause, Doubt, Fault, Refusal, Trace, TraceInput, TraceStep
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import Edge, Stage
from plan_compiler.plan.subjects import Subjects
from plan_compiler.plan.wording import gate_in_words, in_words, with_article
from plan_compiler.registry import Gate


def bypassed_gates(runs: Runs) -> Iterator[Fault]:
    flow, is_rejected = runs.flow, False
    ran = {flow.stages[name].kind for name in runs.reach.entering} if runs.registry.gates else set()
    for gate in runs.registry.gates:
        work = ran | {entry.kind for entry in flow.plan.inputs} if gate.before else ran
        if (gate.before and gate.before not in ran) or (gate.after and gate.after not in work):
            continue
        try:
            found = bypasses(flow, runs.registry, runs.budget, gate, runs.unproven_needs)
        except Refusal:
            # A fault that has been found says more than that the budget ran out.
            if is_rejected:
                return
            raise
        is_rejected |= bool(found)
        if gate.given:
            subjects = Subjects(flow, gate, runs.registry.kinds)
            faults = (_of_a_subject(runs, subjects, one, n < MOST_DETAILED) for n, one in enumerate(found))
            yield from at_thresholds(faults, flow, gate, subjects.exemption)
        else:
            yield from at_thresholds((_of_work(flow, gate, one) for one in found), flow, gate)


def _of_work(flow: Flow, gate: Gate, bypass: Bypass) -> Fault:
    unmet = f"without {gate_in_words(gate)}, or despite one that did not pass"
    if gate.never:
        unmet = f"though {with_article(gate.after or '')} stage has run"
    keys: Keys
    if isinstance(where := bypass.where, Edge):
        keys, stage = ("edges", where.index, "to"), where.source
        passing, event = f"end `done` after {quote(stage)}", "the run reports success"
    else:
        keys, stage = ("stages", flow.index[where], "id"), where
        passing, event = f"start stage {quote(stage)}", f"{quote(stage)} starts"
    return Fault(
        Code.GATE_BYPASSED,
        keys,
        f"a run can {passing} {unmet}",
        _how_to_check_work(gate) + _how_to_settle(gate, bypass.doubt),
        stage,
        "guarded by a gate",
        subject=(gate, where) if isinstance(where, Edge) else gate,
        trace=bypass.counterexample,
        ending=partial(_work_in_doubt, event, gate, flow),
    )


def _how_to_check_work(gate: Gate) -> str:
    guarded = f"any {quote(gate.before)} stage" if gate.before else "`done`"
    if gate.kind is None:
        return (
            f"the config bars {guarded} once {with_article(gate.after or '')} stage has run: lead that run to `failed`"
        )
    given = f", list each {quote(gate.after)} slot in its `needs`" if gate.after and not gate.sees_all else ""
    own = " (in a `for_each`, within each item)" if gate.per_item and not (gate.after or gate.sees_all) else ""
    return (
        f"the config demands {gate_in_words(gate)} before {guarded}: run such a stage on the way{own}{given}, and go "
        f"on only along an edge that tests {in_words(gate.test(''), '')}. Each {quote(gate.kind)} that "
        "ran must have passed, so lead the other outcomes back for another try, or to `failed`"
    )


def _how_to_settle(gate: Gate, doubt: Doubt) -> str:
    if doubt.cause is Cause.EMPTIED:
        return f". A stage that fails empties its slot unless it needs it, so add {quote(doubt.slot)} to its `needs`"
    if doubt.cause is not Cause.OBJECTION or gate.after is None:
        return ""
    rewrite = "" if gate.sees_all else " in overwriting a slot that the check was given"
    return (
        f". An objection stands until that check answers again (in a `for_each`, for the same list), or "
        f"{with_article(gate.after)} stage succeeds{rewrite}"
    )


def _work_in_doubt(event: str, gate: Gate, flow: Flow, trace: Trace) -> str:
    """Return the last line of a trace, which names the plainest of the doubts that the run ends with."""
    steps = [step for step in trace.steps if isinstance(step, TraceStep) and step.outcome != "exhausted"]
    works = [quote(step.stage) for step in steps if flow.stages[step.stage].kind == gate.after]
    inputs = [f"the input {quote(entry.name)}" for entry in flow.plan.inputs if entry.kind == gate.after]
    if gate.never:
        return f"so {event}, though {f'{works[-1]} has run' if works else f'{inputs[0]} counts as work'}"
    doubt, since = trace.doubts[0], f" since {works[-1]}" if works else f" on {inputs[0]}" if inputs else ""
    kind, stage, slot = quote(gate.kind or ""), quote(doubt.stage), quote(doubt.slot)
    if works and flow.branches:
        since = f" after each {quote(gate.after or '')} stage had ended; one in another branch or item does not count"
    if doubt.cause is Cause.CRASH:
        return f"so {event}, though the {kind} stage that writes {quote(flow.stages[doubt.stage].produces)} failed"
    causes = {
        Cause.OBJECTION: f"{stage} did not pass",
        Cause.UNCHECKED: f"no {kind} stage has run{since}",
        Cause.UNCHECKED_ITEM: f"no {kind} stage has run for this item",
        Cause.UNSEEN: f"no {kind} stage that lists {slot} has passed since it was written",
        Cause.REJECTED: f"{stage} rejected {slot}, and no {kind} stage has passed it since",
        Cause.EMPTIED: f"a failure emptied {slot} before a {kind} stage had passed it, and nothing has filled it again",
        Cause.LOST: f"its group dropped {slot} before a {kind} stage had passed it, and no item has redone it",
        Cause.LOST_FOR_GOOD: f"{slot} was dropped, with the list that it came from, before a {kind} stage passed it",
    }
    return f"so {event}, though {causes[doubt.cause]}"


def _of_a_subject(runs: Runs, subjects: Subjects, bypass: Bypass, shows_values: bool) -> Fault:
    """Return the fault of a gate with `given`. The value that gets by is in the trace, so that is found at once."""
    flow, gate = runs.flow, subjects.gate
    name, counterexample = str(bypass.where), cache(bypass.counterexample)
    trace = counterexample() if shows_values and (gate.unless or gate.op) else None
    doubt, steps = (trace.doubts[0], trace.steps) if trace else (bypass.doubt, ())
    return Fault(
        Code.GATE_BYPASSED,
        ("stages", flow.index[name], "id"),
        f"a run can start stage {quote(name)} {_subject_in_doubt(flow, gate, subjects, doubt, steps)}",
        f"the config demands {gate_in_words(gate)} before any {quote(gate.before or '')} stage: "
        f"{_how_to_check_subject(flow, gate, subjects, name, doubt)}",
        name,
        "guarded by a gate",
        subject=gate,
        config=_config_to_clear(runs, subjects, flow.stages[name], doubt)
        if shows_values and doubt.cause is Cause.UNSEEN
        else "",
        trace=counterexample,
        ending=lambda run: (
            f"so {quote(name)} starts {_subject_in_doubt(flow, gate, subjects, run.doubts[0], run.steps)}"
        ),
    )


def _subject_in_doubt(
    flow: Flow, gate: Gate, subjects: Subjects, doubt: Doubt, steps: Sequence[TraceInput | TraceStep]
) -> str:
    """Return a clause that names the subject and what stands against it, with the values that the steps show."""
    kind, given, slot = quote(gate.kind or ""), with_article(gate.given or ""), doubt.slot
    noun = f"one of the {quote(gate.items)} of {given}" if gate.items else given
    if doubt.cause is Cause.NO_SUBJECT:
        return f"though its `needs` lists no slot that holds {noun}, so the gate cannot tell what it acts on"
    on = f"on {noun}" if slot == gate.given and not gate.items else f"on {quote(slot)}, {noun}"
    if doubt.cause is Cause.USED:
        return f"{on}, though {with_article(gate.before or '')} stage may already have acted on it"
    if doubt.cause is Cause.CRASH:
        return (
            f"{on}, though the {kind} stage that writes {quote(flow.stages[doubt.stage].produces)} failed to check it"
        )
    if doubt.cause is Cause.CHANGED:
        return (
            f"{on}, though {quote(flow.stages[doubt.stage].written_slot)} was written after a check had passed the two"
        )
    if doubt.cause is Cause.OBJECTION:
        answers = (s for s in reversed(steps) if isinstance(s, TraceStep) and s.outcome == "succeeded")
        checks = (s for s in answers if flow.stages[s.stage].kind == gate.kind and slot in flow.stages[s.stage].listed)
        it = "an item" if slot in flow.slots.homes else "it"
        if check := next((step for step in checks if not _passes(gate.test(""), step)), None):
            return f"{on}, though {quote(check.stage)} objected to {it} with {_value(gate.field or '', check)}"
        return f"{on}, though {with_article(gate.kind or '')} stage has objected to {it}"
    is_written = any(isinstance(step, TraceStep) and _written_by(flow, step) == slot for step in steps)
    if gate.unless and not (subjects.exemption_once_written(slot) if is_written else subjects.exemption(slot)):
        on += f"{',' if gate.items else ''} that a model could have written and so is never exempt"
    elif gate.unless and (exemption := gate.exemption("")):
        writes = (s for s in reversed(steps) if _written_by(flow, s) == slot and not _passes(exemption, s))
        on += (
            f"{',' if gate.items else ''} with {_value(gate.unless.field, written)}"
            if (written := next(writes, None))
            else ""
        )
    alone = " alone" if _check_of_several(subjects, slot) else ""
    return f"{on}, though no {kind} stage that lists it{alone} has passed since it was written"


def _how_to_check_subject(flow: Flow, gate: Gate, subjects: Subjects, name: str, doubt: Doubt) -> str:
    check, slot, passes = with_article(gate.kind or ""), quote(doubt.slot), in_words(gate.test(""), "")
    if doubt.cause is Cause.NO_SUBJECT:
        if gate.items:
            return f"run {quote(name)} in a `for_each` over {quote(gate.items)}, and list the item in its `needs`"
        slots = one_of(subjects.slots) if subjects.slots else f"a slot of kind {quote(gate.given or '')}"
        return f"list what it acts on, {slots}, in the `needs` of {quote(name)}"
    loops = subjects.loops_over.get(subjects.list_of(doubt.slot) or "", [])
    may_come_again = len(loops) > 1 or any(n in flow.loop_of for loop in loops for n in flow.enclosing(loop.id))
    if doubt.cause in (Cause.USED, Cause.OBJECTION) and may_come_again:
        return (
            f"go on only if {passes}, and go through {quote(gate.items or '')} only once, checking and acting on each "
            "item in that one loop. What is refused or used in one pass bars all the items of a later one"
        )
    home = flow.slots.homes.get(doubt.slot)
    if doubt.cause is not Cause.USED and home and home.group and not flow.branch_of[name].is_within(home):
        return (
            f"outside {quote(home.group.id)}, {slot} stands for all its items, so each must have passed. To act on "
            f"only those that did, move {quote(name)} into the loop, behind an edge that tests {passes}"
        )
    if doubt.cause is Cause.USED:
        return (
            f"one pass is good for one use, so no run may reach a second {quote(gate.before or '')} stage with {slot} "
            "unchanged; only the config can allow that, with `repeatable = true` on the gate"
        )
    if doubt.cause is Cause.CRASH:
        failed = quote(flow.stages[doubt.stage].produces)
        return (
            f'lead that failure to `failed`, or to a deputy that lists {slot} and produces {failed} with "overwrites"'
        )
    if doubt.cause is Cause.OBJECTION:
        return (
            f"go on only along an edge that tests {passes}. An objection stands until {slot} is written again, so lead "
            "the other outcomes back to its writer, or to an end"
        )
    if doubt.cause is Cause.CHANGED:
        other = quote(flow.stages[doubt.stage].written_slot)
        return f"write {other} before {slot} is checked, or lead the run through the check again after it"
    if other_check := _check_of_several(subjects, doubt.slot):
        return (
            f"a pass is about one thing, and {quote(other_check.id)} is given several. Run {check} stage that lists "
            f"{slot} and no other subject, inside its loop if it has one, and go on only if {passes}"
        )
    skip = ""
    if exemption := subjects.exemption(doubt.slot):
        until = "" if subjects.exemption_once_written(doubt.slot) else f", and only until {slot} is overwritten"
        skip = f"; only an edge that tests {in_words(exemption)} may skip that{until}"
    elif gate.unless:
        skip = f", whatever its {quote(gate.unless.field)}: `unless` spares nothing that a model could have written"
    return f"on the way, run {check} stage with {slot} in its `needs`, and go on only if {passes}{skip}"


def _check_of_several(subjects: Subjects, slot: str) -> Stage | None:
    """Return a check that lists the subject, if none that does so can pass it."""
    checks = subjects.checks_of(slot)
    return None if any(slot in subjects.passed_by(check) for check in checks) else next(iter(checks), None)


def _config_to_clear(runs: Runs, subjects: Subjects, guarded: Stage, doubt: Doubt) -> str:
    """Return the lines of config by which a check would pass the subject, or `unless` would spare it."""
    flow, kinds, unless = runs.flow, runs.registry.kinds, subjects.gate.unless
    if check := _check_of_several(subjects, doubt.slot):
        lines = takes_lines(flow, kinds, check, check.listed) if kinds[check.kind].takes is None else ""
        return lines and f"{lines}\n# One pass then lets {with_article(guarded.kind)} stage act on each of them."
    is_relied_on = unless and (doubt.slot, unless.field) in flow.tested_fields
    return (
        lines_to_trust(flow, kinds, guarded, doubt.slot) if is_relied_on and not subjects.exemption(doubt.slot) else ""
    )


def _written_by(flow: Flow, entry: TraceInput | TraceStep) -> str | None:
    if isinstance(entry, TraceInput):
        return entry.input
    return flow.stages[entry.stage].produces if entry.outcome == "succeeded" else None


def _passes(test: FieldTest, entry: TraceInput | TraceStep) -> bool:
    return is_met(test, entry.fields.get(test.field, ABSENT))


def _value(field: str, entry: TraceInput | TraceStep) -> str:
    return f"{clipped(field)} = {literal(entry.fields[field])}" if field in entry.fields else f"no {quote(field)}"
