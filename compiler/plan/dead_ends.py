"""Find the stages after which no path leads to `done`, such as those of a rollback."""

from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import DONE, ENDS


def can_only_fail(flow: Flow, stage: str) -> bool:
    """Tell whether the stage's branch, or one around it, can then only end `failed`. Conditions are ignored."""
    return not all(_can_end_done(flow, name) for name in flow.enclosing(stage))


def _can_end_done(flow: Flow, stage: str) -> bool:
    reached = {stage}
    for name in (pending := [stage]):
        exits = flow.exits[name]
        edges = (*exits.success, exits.failure, exits.exhaustion)
        targets = {exits.otherwise, *(edge.target for edge in edges if edge)}
        if DONE in targets:
            return True
        pending += targets - reached - set(ENDS)
        reached |= targets
    return False
