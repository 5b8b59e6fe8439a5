"""Every state that a run can be in, at each stage and along each edge."""

from plan_compiler.check.analysis.agenda import Agenda
from plan_compiler.check.analysis.diagrams import NO_STATES, States
from plan_compiler.check.analysis.machine import Machine
from plan_compiler.check.analysis.tracer import Tracer


class Exploration:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.tracer = Tracer(machine)
        flow, diagrams = machine.flow, machine.diagrams
        #: By stage. One that no run reaches has no entry.
        self.entering: dict[str, States] = {flow.plan.start: machine.initial}
        #: By the edge's index. One that no run takes has no entry.
        self.taking: dict[int, States] = {}
        #: By stage: the states in which it has succeeded and no edge is true.
        self.unhandled: dict[str, States] = {}
        agenda = Agenda(flow, diagrams.budget, [flow.plan.start])
        for name in agenda:
            entering = self.entering[name]
            for move in machine.moves[name]:
                for route, states in machine.branch(move, entering):
                    if route is None:
                        self.unhandled[name] = states
                        continue
                    self.taking[route.edge.index] = states
                    if (target := route.edge.target) in flow.stages:
                        before = self.entering.get(target, NO_STATES)
                        after = diagrams.union(before, diagrams.forget(states, route.forgotten))
                        if after != before:
                            self.entering[target] = after
                            agenda.add(target)

    def trapped(self, loop: tuple[str, ...]) -> dict[str, States]:
        """The states from which no successes and no exhaustion lead to an end, or out of the loop."""
        flow, diagrams = self.machine.flow, self.machine.diagrams
        escaping = {name: NO_STATES for name in loop if name in self.entering}
        agenda = Agenda(flow, diagrams.budget, escaping, backward=True)
        for name in agenda:
            if (found := self._escaping_from(name, escaping)) != escaping[name]:
                escaping[name] = found
                for source in flow.sources[name]:
                    if source in escaping and escaping[source] != self.entering[source]:
                        agenda.add(source)
        trapped = {name: diagrams.without(self.entering[name], states) for name, states in escaping.items()}
        return {name: states for name, states in trapped.items() if states}

    def _escaping_from(self, name: str, escaping: dict[str, States]) -> States:
        diagrams, found = self.machine.diagrams, NO_STATES
        for move in self.machine.moves[name]:
            if move.outcome == "failed":
                continue
            leaving = self.unhandled.get(name, NO_STATES) if move.outcome == "succeeded" else NO_STATES
            for edge, _, forgotten in move.routes:
                states = self.taking.get(edge.index, NO_STATES)
                if edge.target in escaping:
                    states = diagrams.matching(states, escaping[edge.target], forgotten)
                leaving = diagrams.union(leaving, states)
            found = diagrams.union(found, self.machine.before(move, self.entering[name], leaving))
        return found
