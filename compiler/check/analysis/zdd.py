"""Sets of states are zero-suppressed decision diagrams (ZDDs), and predicates on them are binary ones (BDDs).

A variable here is one bit, and a state is the set of variables that are true in it. In a ZDD, a variable that a path
skips is false, so a slot that is still empty, or already forgotten, costs nothing. In a BDD, a skipped variable may
be either. Higher variables stand nearer the root. Nodes are shared, so two diagrams are equal exactly if their numbers
are. See https://en.wikipedia.org/wiki/Zero-suppressed_decision_diagram.

No library does this job, because the compiler runs inside other people's servers: it needs no native code, it counts
each step against the budget, and no operation recurses, since a diagram can be as deep as the plan is long.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import reduce
from typing import Any, Final, TypeAlias

from plan_compiler.check.analysis.budget import Budget

States: TypeAlias = int
Predicate: TypeAlias = int
# The number that `Zdd.variable_set` gave to a set of variables.
VariableSet: TypeAlias = int

NO_STATES: Final = 0
BLANK_STATE: Final = 1
FALSE: Final = 0
TRUE: Final = 1
NO_VARIABLES: Final = 0

_Pair: TypeAlias = tuple[int, int]
# An operation on two nodes gives its result, or a variable and the operands for its low and high sides.
_Step: TypeAlias = int | tuple[int, _Pair, _Pair]
_NOTHING: Final = (0, 0)
# In place of a variable, this asks for the union of both sides.
_MERGE: Final = -1


class Zdd:
    """The nodes of all the diagrams of one program, and each operation's result."""

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self._nodes: list[tuple[int, int, int]] = [(-1, 0, 0), (-1, 1, 0)]
        self._numbers: dict[tuple[int, int, int], int] = {}
        self._results: defaultdict[Hashable, dict[_Pair, int]] = defaultdict(dict)
        # Each is kept as its lowest variable and the bits from there, which keeps sets of late variables small.
        self._sets: list[_Pair] = [_NOTHING]
        self._set_numbers: dict[_Pair, VariableSet] = {}

    def variable_set(self, mask: int) -> VariableSet:
        if not mask:
            return NO_VARIABLES
        lowest = (mask & -mask).bit_length() - 1
        key = lowest, mask >> lowest
        number = self._set_numbers.setdefault(key, len(self._sets))
        if number == len(self._sets):
            self._sets.append(key)
        return number

    def state(self, variables: Iterable[int]) -> States:
        node = BLANK_STATE
        for variable in sorted(variables):
            node = self._node(variable, NO_STATES, node)
        return node

    def pick(self, states: States) -> list[int]:
        """Return one of the states, with its highest variables false where they can be."""
        variables = []
        while states > BLANK_STATE:
            self.budget.spend(1)
            variable, low, high = self._nodes[states]
            if not low:
                variables.append(variable)
            states = low or high
        return variables

    def union(self, a: States, b: States) -> States:
        return a or b if not a or not b or a == b else self._apply("union", self._union, a, b)

    def without(self, a: States, b: States) -> States:
        return NO_STATES if a == b else a if not a or not b else self._apply("without", self._without, a, b)

    def join(self, a: States, b: States) -> States:
        """Return each state of `a` combined with each of `b`. The two share no variable."""
        return a * b if a <= BLANK_STATE or b <= BLANK_STATE else self._apply("join", self._join, a, b)

    def join_all(self, factors: Iterable[States]) -> States:
        # They are joined from the lowest up, so that each one goes on top of what is already there.
        return reduce(self.join, sorted(factors, key=self._nodes.__getitem__), BLANK_STATE)

    def select(self, states: States, predicate: Predicate) -> States:
        if predicate <= TRUE or not states:
            return states * bool(predicate)
        return self._apply("select", self._select, states, predicate)

    def meets(self, states: States, predicate: Predicate) -> bool:
        """Return whether any of the states meets the predicate. It stops at the first, and builds no diagram."""
        waiting, seen = [(states, predicate)], set[_Pair]()
        while waiting:
            pair = waiting.pop()
            if all(pair) and pair not in seen:
                if pair[1] == TRUE:
                    return True
                seen.add(pair)
                self.budget.spend(1)
                step = self._select(*pair)
                assert isinstance(step, tuple)
                waiting += step[1:]
        return False

    def forget(self, states: States, variables: VariableSet) -> States:
        """Return the states with those variables made false, which quantifies them existentially."""
        if not variables or states <= BLANK_STATE:
            return states
        return self._apply("forget", self._forget, states, variables)

    def matching(self, states: States, targets: States, forgetting: VariableSet = NO_VARIABLES) -> States:
        """Return the states that are among `targets` once those variables are forgotten."""
        if not states or not targets or states == targets:
            return states and targets
        lowest, bits = self._sets[forgetting]

        def step(a: int, b: int) -> _Step:
            if not a or not b or a == b:
                return a and b
            variable, low, high = self._nodes[a]
            if variable > self._nodes[b][0] and variable >= lowest and bits >> (variable - lowest) & 1:
                return variable, (low, b), (high, b)
            return self._split(a, b)

        return self._apply(("matching", forgetting), step, states, targets)

    def between(self, bits: Sequence[int], least: int, most: int, wanted: bool) -> Predicate:
        """Return the predicate that these bits, low one first, hold a number in the range; or its negation."""
        size = 1 << len(bits)
        if least <= 0 and most >= size - 1:
            return int(wanted)
        if most < 0 or least >= size or most < least:
            return int(not wanted)
        half = size // 2
        low = self.between(bits[:-1], least, most, wanted)
        high = self.between(bits[:-1], least - half, most - half, wanted)
        return low if low == high else self._node(bits[-1], low, high)

    def any_true(self, variables: Iterable[int], wanted: bool) -> Predicate:
        """Return the predicate that at least one of these variables is true; or its negation."""
        node = int(not wanted)
        for variable in sorted(set(variables)):
            node = self._node(variable, node, int(wanted))
        return node

    def combine(self, predicates: Iterable[Predicate], deciding: Predicate) -> Predicate:
        """Return the conjunction of the predicates if FALSE decides, and their disjunction if TRUE does."""

        def step(a: int, b: int) -> _Step:
            if deciding in (a, b):
                return deciding
            if a <= TRUE or b <= TRUE or a == b:
                return max(a, b)
            (a_top, a_low, a_high), (b_top, b_low, b_high) = self._nodes[a], self._nodes[b]
            if a_top < b_top:
                a_low = a_high = a
            elif b_top < a_top:
                b_low = b_high = b
            return max(a_top, b_top), (a_low, b_low), (a_high, b_high)

        result = 1 - deciding
        for predicate in sorted(predicates, key=self._nodes.__getitem__):
            is_first = result == 1 - deciding
            result = predicate if is_first else self._apply(("combine", deciding), step, result, predicate, True)
        return result

    def _union(self, a: int, b: int) -> _Step:
        return a or b if not a or not b or a == b else self._split(a, b)

    def _without(self, a: int, b: int) -> _Step:
        if a == b:
            return NO_STATES
        return a if not a or not b else self._split(a, b)

    def _join(self, a: int, b: int) -> _Step:
        if a <= BLANK_STATE or b <= BLANK_STATE:
            return a * b
        if self._nodes[a][0] < self._nodes[b][0]:
            a, b = b, a
        variable, low, high = self._nodes[a]
        return variable, (low, b), (high, b)

    def _select(self, states: int, predicate: int) -> _Step:
        if not states or predicate <= TRUE:
            return states if predicate else NO_STATES
        variable, low, high = self._nodes[states]
        if variable > self._nodes[predicate][0]:
            return variable, (low, predicate), (high, predicate)
        return self._split(states, predicate)

    def _forget(self, states: int, variables: int) -> _Step:
        lowest, bits = self._sets[variables]
        variable, low, high = self._nodes[states]
        if variable < lowest:
            return states
        return _MERGE if bits >> (variable - lowest) & 1 else variable, (low, variables), (high, variables)

    def _split(self, a: int, b: int) -> _Step:
        (a_top, a_low, a_high), (b_top, b_low, b_high) = self._nodes[a], self._nodes[b]
        if a_top > b_top:
            return a_top, (a_low, b), (a_high, NO_STATES)
        if b_top > a_top:
            return b_top, (a, b_low), (NO_STATES, b_high)
        return a_top, (a_low, b_low), (a_high, b_high)

    def _node(self, variable: int, low: int, high: int) -> int:
        node = variable, low, high
        number = self._numbers.setdefault(node, len(self._nodes))
        if number == len(self._nodes):
            self._nodes.append(node)
        return number

    def _apply(
        self, name: Hashable, step: Callable[[int, int], _Step], a: int, b: int, is_predicate: bool = False
    ) -> int:
        known, budget = self._results[name], self.budget
        if (found := known.get((a, b))) is not None:
            return found
        nodes, numbers = self._nodes, self._numbers
        results: list[int] = []
        # A pair is operands that are still to be worked on, and a triple waits for both of its sides.
        tasks: list[tuple[Any, ...]] = [(a, b)]
        while tasks:
            task = tasks.pop()
            if len(task) == 2:
                outcome = known.get(task)
                result = step(*task) if outcome is None else outcome
                if type(result) is tuple:
                    budget.left -= 1
                    if budget.left < 0:
                        raise budget.exceeded()
                    tasks += (task, result[0], None), result[2], result[1]
                    continue
            else:
                pair, variable, _ = task
                high, low = results.pop(), results.pop()
                if variable == _MERGE:
                    result = self.union(low, high)
                elif high == (low if is_predicate else NO_STATES):
                    result = low
                elif (result := numbers.setdefault(node := (variable, low, high), len(nodes))) == len(nodes):
                    nodes.append(node)
                known[pair] = result
            results.append(result)  # type: ignore[arg-type]
        return results[0]
