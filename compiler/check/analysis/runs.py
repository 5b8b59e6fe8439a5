from plan_compiler.check.analysis.budget import Budget
from plan_compiler.check.analysis.exploration import Exploration
from plan_compiler.check.analysis.machine import Machine
from plan_compiler.check.analysis.needs import doubtful_needs
from plan_compiler.plan.flow import Flow
from plan_compiler.registry import Gate, Registry


class Runs:
    """All the runs of a plan whose names are sound: what the rules of this phase are given."""

    def __init__(self, flow: Flow, registry: Registry, budget: Budget) -> None:
        self.flow, self.registry = flow, registry
        self._budget = budget
        self.doubtful_needs = doubtful_needs(flow, self._budget)
        self.explored = Exploration(Machine(flow, registry, self._budget, self.doubtful_needs, None))
        traps = (self.explored.trapped(loop) for loop in flow.loops)
        self.traps = [trap for trap in traps if trap]

    def following(self, gate: Gate) -> Exploration:
        return Exploration(Machine(self.flow, self.registry, self._budget, {}, gate))
