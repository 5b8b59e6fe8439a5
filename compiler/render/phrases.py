"""Put the parts of a plan into the words that pictures, the page and `--explain` share."""

import json
import math
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Final

from plan_compiler.base.conditions import ALWAYS, field_tests_in
from plan_compiler.base.words import clipped, counted, literal, names, printable, quote
from plan_compiler.plan.bounds import max_cost, max_steps
from plan_compiler.plan.branches import Branch
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import DONE, Edge, Stage
from plan_compiler.plan.subjects import Subjects
from plan_compiler.plan.wording import gate_in_words, in_words
from plan_compiler.registry import Gate, Kind

#: The words for each state of a step that has no result.
STEP_STATES: Final = {
    "ready": "ready",
    "running": "running",
    "started": "started",
    "paused": "between tries",
    "interrupted": "cut off",
    "waiting": "waiting",
    "unstarted": "never started",
    "unanswered": "left without a result",
    "dropped": "dropped",
}
# A date cannot be written for a time past the year 9999.
LATEST_DATE: Final = 2.5e11


def when(edge: Edge, flow: Flow) -> str:
    """Say when the edge is taken. A stage's plain next step needs no words."""
    stage = flow.stages.get(edge.source)
    follows_another = flow.first_edge[edge.source, edge.outcome] is not edge
    if edge.condition is ALWAYS:
        return "otherwise" if follows_another else ""
    clause = in_words(edge.condition, stage.produces if stage else None)
    return f"else if {clause}" if follows_another else f"if {clause}"


def turns(flow: Flow) -> dict[int, str]:
    """Number the edges that a stage chooses among in the order that they are tried, and map each index to that."""
    choices = (flow.edges(name) for name, edges in flow.outgoing.items() if len(edges) > 1)
    return {edge.index: f"{turn}. " for edges in choices if len(edges) > 1 for turn, edge in enumerate(edges, 1)}


def long_values(edge: Edge) -> Iterator[str]:
    """Yield in full each value of the edge's condition that `when` cuts short."""
    for test in field_tests_in(edge.condition):
        if (whole := printable(json.dumps(test.value, ensure_ascii=False))) != literal(test.value):
            yield whole


def role(stage: Stage) -> list[str]:
    """Say what a router or a group does, in short lines."""
    quorum = [f"at least {stage.at_least:,} must end done"] if stage.at_least else []
    if each := stage.for_each:
        pace = "one after another" if each.in_order else "all at once"
        return [f"for each {clipped(each.as_)} in {clipped(f'{each.artifact}.{each.field}')}", pace, *quorum]
    if stage.router:
        return ["router"]
    return [f"{counted(len(stage.parallel), 'branch', 'branches')} in parallel", *quorum]


def success_rule(group: Stage) -> str:
    """Say when a group succeeds."""
    if group.at_least is None:
        return f"{'every item' if group.for_each else 'every branch'} ends `done`"
    parts = "items" if group.for_each else "branches"
    verb = "ends" if group.at_least == 1 else "end"
    return f"at least {group.at_least:,} of its {parts} {verb} `done`; one that fails stops no other"


def gate_rule(gate: Gate) -> str:
    """Say what a gate demands, and before what."""
    clauses = [
        f"{gate_in_words(gate)}, before {quote(gate.before or 'done')}",
        "its checks see all the work" if gate.sees_all else "",
        "in a `for_each`, each item counts by itself" if gate.per_item else "",
    ]
    return "; ".join(filter(None, clauses))


def gate_label(gate: Gate) -> str:
    """Name a gate in the box of what it guards, where its title would say too much."""
    after = f" after {gate.after}" if gate.after else ""
    return f"gate: {gate.name or ('never' if gate.never else in_words(gate.test(gate.kind or ''))) + after}"


def guarded_by(gate: Gate, flow: Flow) -> list[str]:
    """Return the stages, or the end `done`, that a gate guards. It guards none in a plan without its `after` kind."""
    if gate.after and gate.after not in flow.slots.kinds.values():
        return []
    return stages_of(gate.before, flow) if gate.before else [DONE]


def stages_of(kind: str | None, flow: Flow) -> list[str]:
    return [name for name, stage in flow.stages.items() if stage.is_step and stage.kind == kind]


def gate_subjects(gate: Gate, flow: Flow, kinds: Mapping[str, Kind]) -> Iterator[str]:
    """Say, for each slot that a gate with `given` is about, which stages check it and which act on it."""
    subjects = Subjects(flow, gate, kinds)
    listers: dict[tuple[str, str | None], list[str]] = {}
    for stage in flow.plan.stages if gate.given else ():
        for slot in subjects.listed_by(stage):
            listers.setdefault((slot, stage.kind), []).append(stage.id)
    for slot in subjects.slots:
        if guarded := listers.get((slot, gate.before)):
            checks = names(listers[slot, gate.kind]) if (slot, gate.kind) in listers else "no stage"
            line = f"{quote(slot)} is checked by {checks}, and acted on by {names(guarded)}"
            if gate.unless and not subjects.exemption(slot):
                line += "; `unless` does not apply, since a model could have written it"
            yield line


def awaited(branch: Branch, flow: Flow) -> dict[str, str]:
    """Map the first stage of each sibling that a branch waits for to the slot that it reads from there."""
    siblings = flow.siblings[branch.group.id].awaited[branch] if branch.group else {}
    return {sibling.start: slot for sibling, (_, slot) in siblings.items()}


def waits(branch: Branch, flow: Flow) -> list[str]:
    return [
        f"waits for the branch from {quote(start)}, to read {quote(slot)}"
        for start, slot in awaited(branch, flow).items()
    ]


def kind_origin(stage: Stage) -> str:
    if stage.kind_is_stated:
        return "from `kind`"
    return "from the slot that it overwrites" if stage.overwrites else "fallback to `produces`"


def visit_limit(stage: Stage, flow: Flow) -> str:
    limit = flow.limits.get(stage.id)
    return f"at most {counted(limit, 'visit')}{'' if stage.max_visits else ' (the default)'}" if limit else ""


def bounds(flow: Flow, kinds: Mapping[str, Kind], ceilings: Mapping[str, float]) -> list[str]:
    """Say how many stages a run can execute and, if any step has a cost, how much it can cost."""

    def key(name: str) -> str:
        return f"({name}; the config allows {amount(ceilings[name])})" if name in ceilings else f"({name})"

    lines = [f"A run executes at most {counted(max_steps(flow, kinds), 'stage')} {key('max_steps')}."]
    if (cost := max_cost(flow, kinds)) or "max_cost" in ceilings:
        lines.append(f"A run costs at most {amount(cost)} {key('max_cost')}.")
    return lines


def amount(number: float) -> str:
    return f"{number:,}".removesuffix(".0")


def cost_in_words(cost: float) -> str:
    """Round to hundredths, but keep three digits of a small cost."""
    decimals = max(2, 2 - math.floor(math.log10(cost))) if cost > 0 else 2
    return f"{cost:,.{decimals}f}".rstrip("0").removesuffix(".")


def moment(at: float) -> str:
    return f"{datetime.fromtimestamp(min(at, LATEST_DATE), UTC):%Y-%m-%d %H:%M:%S} UTC"
