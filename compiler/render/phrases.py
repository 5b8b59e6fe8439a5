"""The parts of a plan in words, alike in pictures, on the page and in an explanation."""

import json
from collections.abc import Iterator, Mapping

from plan_compiler.base.conditions import ALWAYS, field_tests_in
from plan_compiler.base.words import clipped, counted, literal, printable, quote
from plan_compiler.plan.bounds import max_cost, max_steps
from plan_compiler.plan.branches import Branch
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import Edge, Stage
from plan_compiler.plan.wording import in_words
from plan_compiler.registry import Kind


def when(edge: Edge, flow: Flow) -> str:
    """When the edge is taken. Nothing for a stage's plain next step."""
    stage = flow.stages.get(edge.source)
    follows_another = flow.first_edge[edge.source, edge.outcome] is not edge
    if edge.condition is ALWAYS:
        return "otherwise" if follows_another else ""
    clause = in_words(edge.condition, stage.produces if stage else None)
    return f"else if {clause}" if follows_another else f"if {clause}"


def turns(flow: Flow) -> dict[int, str]:
    """By index, "1. " and so on for the edges that a stage chooses among, in the order that they are tried."""
    choices = (flow.edges(name) for name, edges in flow.outgoing.items() if len(edges) > 1)
    return {edge.index: f"{turn}. " for edges in choices if len(edges) > 1 for turn, edge in enumerate(edges, 1)}


def long_values(edge: Edge) -> Iterator[str]:
    """In full, each value of the edge's condition that `when` cuts short."""
    for test in field_tests_in(edge.condition):
        if (whole := printable(json.dumps(test.value, ensure_ascii=False))) != literal(test.value):
            yield whole


def role(stage: Stage) -> list[str]:
    """What a router or a group does, in short lines."""
    if each := stage.for_each:
        pace = "one after another" if each.in_order else "all at once"
        return [f"for each {clipped(each.as_)} in {clipped(f'{each.artifact}.{each.field}')}", pace]
    return ["router"] if stage.router else [f"{counted(len(stage.parallel), 'branch', 'branches')} in parallel"]


def awaited(branch: Branch, flow: Flow) -> dict[str, str]:
    """The first stage of each sibling that a branch waits for, with the slot that it reads from there."""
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
    """Cost is left out where no step has one."""

    def key(name: str) -> str:
        return f"({name}; the config allows {_amount(ceilings[name])})" if name in ceilings else f"({name})"

    lines = [f"A run executes at most {counted(max_steps(flow, kinds), 'stage')} {key('max_steps')}."]
    if (cost := max_cost(flow, kinds)) or "max_cost" in ceilings:
        lines.append(f"A run costs at most {_amount(cost)} {key('max_cost')}.")
    return lines


def _amount(number: float) -> str:
    return f"{number:,}".removesuffix(".0")
