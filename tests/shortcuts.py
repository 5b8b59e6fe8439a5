"""Each setting forces one shortcut of the analysis on or off. None may change which faults a plan has."""

from contextlib import contextmanager
from functools import partial
from unittest.mock import patch

from plan_compiler.check.analysis.budget import Budget


def forced(name, value):
    return partial(patch, f"plan_compiler.check.analysis.{name}", value)


def wide(name, value):
    """Force a shortcut that only applies to wide groups, and so take every group for one."""

    @contextmanager
    def setting():
        with forced("pruning.FEW_WAITERS", -1)(), forced(name, value)():
            yield

    return setting


def every_need(flow, budget):
    return {name: list(dict.fromkeys(slots)) for name in flow.order if (slots := flow.stages[name].required_slots)}


def nothing(*arguments):
    return None


def too_dear(*arguments):
    raise Budget().exceeded()


SETTINGS = {
    "no stateless pass": forced("stateless.edges_taken", nothing),
    "no definite assignment": forced("definite_assignment.unproven_needs", every_need),
    "no pruning": forced("pruning.prunable", lambda flow: set()),
    "every group is wide": forced("pruning.FEW_WAITERS", -1),
    "no upper bound": wide("refinement.Refinement._relax", nothing),
    "no guesses": wide("refinement.Refinement._guesses", lambda *arguments: []),
    "no abstract interpretation": forced("bypasses.BypassSearch.rule_out", nothing),
    "plainest doubts first": forced("bypasses.FEW_DOUBTS", 0),
    "one doubt at a time": forced("bypasses.BypassSearch.follow_together", too_dear),
    "one arc at a time": forced("fixpoint.FEW_ARCS", 0),
    "all arcs at once": forced("fixpoint.FEW_ARCS", 1_000_000),
    "any run as a trace": forced("counterexample.CounterexampleSearch._deepen", too_dear),
}

#: This one may leave unused parts and endless loops unreported, but must accept no plan that breaks the promise.
ONLY_ABSTRACT = forced("reachability._exact", too_dear)
