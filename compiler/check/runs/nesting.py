"""For the rules that take a group for its stages, and give a stage its group's edges."""

from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import Stage


def held(flow: Flow, name: str) -> list[Stage]:
    """The stage and, for a group, all that is inside it."""
    if name not in flow.branches:
        return [flow.stages[name]]
    return [flow.stages[name], *(stage for branch in flow.branches[name] for stage in flow.within[branch])]


def enclosing(flow: Flow, name: str) -> list[str]:
    """The stage and each group around it, innermost first."""
    return [name, *(branch.group.id for branch in flow.branch_of[name].lineage if branch.group)]
