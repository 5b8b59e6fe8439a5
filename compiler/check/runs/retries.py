"""Warn of loops through a check that cannot make the work better. No condition is read."""

from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import Final

from plan_compiler.base.codes import Code
from plan_compiler.base.words import names, quote
from plan_compiler.check.analysis.reachability import Runs
from plan_compiler.diagnostics.faults import Fault
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import Edge, Stage

# Many checks can share a large router, and a warning is not worth quadratic time.
_MOST_EDGES_FOLLOWED: Final = 64


def unread_feedback(runs: Runs) -> Iterator[Fault]:
    flow, kinds = runs.flow, runs.registry.kinds

    @cache
    def given_in_loop(first: str) -> set[str]:
        stages = (stage for name in flow.loop_of[first] for stage in flow.held(name))
        return {slot for stage in stages for slot in stage.required_slots + stage.optional_needs}

    @cache
    def authors(name: str) -> dict[str, Stage]:
        """Return the models in the stage, by slot. A tool that is run again has no use for a critique."""
        return {s.produces: s for s in reversed(flow.held(name)) if s.is_step and kinds[s.kind].llm_emitted}

    def sent_back_to(check: Stage) -> Iterator[tuple[Stage, str]]:
        home = flow.slots.homes.get(check.produces)
        for name in flow.enclosing(check.id):
            if name not in flow.loop_of:
                continue
            if check.produces in given_in_loop(flow.loop_of[name][0]):
                return
            # Each item starts with its slots empty, so a new pass through the list could not be given the answer.
            starts_afresh = home is not None and not flow.branch_of[name].is_within(home)
            for edge in _edges_back(flow, name):
                if not (starts_afresh and edge.target == name):
                    written = authors(edge.target)
                    yield from ((written[s], s) for s in check.needs if s in written and written[s] is not check)

    for check in _checks(runs):
        for author, slot in islice(sent_back_to(check), 1):
            yield Fault(
                Code.UNREAD_FEEDBACK,
                ("stages", flow.index[author.id], "id"),
                f"{quote(check.id)} sends {quote(slot)} back to {quote(author.id)}, but no stage of that loop is "
                f"given {quote(check.produces)}, so the next try cannot know what was wrong",
                f"list {quote(check.produces)} under `optional_needs` of {quote(author.id)}: the first try has none",
                author.id,
                "tries again blind",
                subject=check.produces,
            )


def rerolled_checks(runs: Runs) -> Iterator[Fault]:
    flow, kinds = runs.flow, runs.registry.kinds

    @cache
    def written(name: str) -> set[str]:
        return {stage.produces for stage in flow.held(name)}

    def straight_back(check: Stage) -> Iterator[Edge]:
        for name in flow.enclosing(check.id):
            if name in flow.loop_of:
                # A group that holds the work too does it again before the check.
                edges = (edge for edge in _edges_back(flow, name) if edge.target == name)
                yield from (edge for edge in edges if written(name).isdisjoint(check.needs))

    for check in _checks(runs):
        for edge in islice(straight_back(check), 1) if kinds[check.kind].llm_emitted else ():
            yield Fault(
                Code.REROLLED_CHECK,
                ("edges", edge.index, "to"),
                f"{quote(check.id)} is asked again with {names(check.needs)} unchanged, so a run goes on as soon as "
                "one answer happens to agree",
                "lead this edge to the stage that wrote the work, or to `failed`",
                check.id,
                "nothing changes on the way",
                subject=edge,
            )


def _checks(runs: Runs) -> list[Stage]:
    """Return the stages that decide something and need something to judge."""
    flow, kinds = runs.flow, runs.registry.kinds
    stages = flow.plan.stages if flow.loops else ()
    return [stage for stage in stages if stage.needs and kinds[stage.kind].decides and stage.id in flow.position]


def _edges_back(flow: Flow, name: str) -> Iterator[Edge]:
    """Yield the success edges by which a stage leads to a step or a group of its own loop, routers passed through."""
    edges, passed = flow.exits[name].success[:_MOST_EDGES_FOLLOWED], set()
    for edge in islice(edges, _MOST_EDGES_FOLLOWED):
        if flow.in_same_loop(name, edge.target) and edge.target not in passed:
            if flow.stages[edge.target].router:
                passed.add(edge.target)
                edges += flow.exits[edge.target].success[:_MOST_EDGES_FOLLOWED]
            else:
                yield edge
