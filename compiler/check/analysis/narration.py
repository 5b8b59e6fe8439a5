"""From the moves of one run of a machine to a trace in the plan's own terms."""

from collections import Counter
from collections.abc import Iterable, Sequence

from attrs import define, evolve

from plan_compiler.base.json_values import ABSENT, LENGTH, Json, lookup, plain_copy
from plan_compiler.check.analysis.machine import Link, Machine
from plan_compiler.check.analysis.moves import Event, Move, Route
from plan_compiler.check.analysis.values import Classes
from plan_compiler.diagnostics.faults import Trace, TraceInput, TraceStep
from plan_compiler.plan.branches import Branch
from plan_compiler.plan.model import ForEach, Stage, Validated


@define
class _Items:
    """A visit to a `for_each` that the run is in."""

    group: Stage
    each: ForEach
    # The entry that wrote the list.
    writer: int | None
    count: int = 0


class Narration:
    def __init__(self, machine: Machine, start: list[int], moves: Sequence[tuple[Link, list[int]]]) -> None:
        self._machine, self._flow = machine, machine.flow
        self._entries: list[TraceInput | TraceStep] = []
        self._writers: dict[str, int] = {}
        self._lists: list[_Items] = []
        self._lengths: dict[tuple[int, str], int] = {}
        self._visits: dict[Branch, Counter[str]] = {self._flow.main: Counter()}
        self._miscounted: str | None = None
        self._miscounts_items = False
        self._tested: dict[str, dict[str, None]] = {}
        for tests in self._flow.tests.values():
            for test in tests:
                if not isinstance(test, Validated):
                    self._tested.setdefault(test.artifact, {})[test.field] = None
        for stage in map(self._flow.stages.__getitem__, self._flow.branches):
            if each := stage.for_each:
                self._tested.setdefault(each.artifact, {})[f"{each.field}.{LENGTH}"] = None
        self._tell_inputs(set(start))
        moves = self._without_fatal_failures(moves)
        self._passed = {move.stage.id for (move, _), _ in moves if move.outcome == "succeeded"}
        for link, result in moves:
            self._tell(*link, result)

    def trace(self, state: list[int], about_to_run: str | None = None) -> Trace:
        if about_to_run:
            self._count_visit(about_to_run, is_exhausted=False)
        for items in self._lists:
            self._settle_length(items, items.count, items.each.max_items)
        raised = set(state)
        flags = tuple(cell for cell, bits in self._machine.layout.variables.items() if bits.start in raised)
        return Trace(tuple(self._entries), self._miscounted, self._miscounts_items, flags)

    def _without_fatal_failures(self, moves: Sequence[tuple[Link, list[int]]]) -> list[tuple[Link, list[int]]]:
        """A branch whose failure would end the run has not started yet, in an order that goes on past it."""
        kept: list[tuple[Link, list[int]]] = []
        starts: dict[str, int] = {}
        for link, result in moves:
            move = link[0]
            branch = self._flow.branch_of[move.stage.id]
            if move.event is Event.BRANCH_FAILS and not branch.is_caught and not branch.is_item:
                del kept[starts[branch.start] :]
                continue
            if move.event is Event.BOOKKEEPING and move.stage.parallel:
                starts[move.routes[-1].target] = len(kept)
            kept.append((link, result))
        return kept

    def _tell_inputs(self, state: set[int]) -> None:
        diagrams = self._machine.diagrams
        for slot, (artifacts, unread) in self._machine.inputs.items():
            if slot in self._tested:
                mask = self._machine.variables.mask(slot)
                own = diagrams.state(variable for variable in state if mask >> variable & 1)
                result = diagrams.pick(diagrams.matching(artifacts, own, unread))
                self._add(slot, TraceInput(slot, *self._fields(slot, result, self._tested[slot])))

    def _tell(self, move: Move, route: Route, result: list[int]) -> None:
        stage, each = move.stage, move.stage.for_each
        if move.event in (Event.STAGE, Event.GROUP_STARTS, Event.LIST_REFUSED):
            self._count_visit(stage.id, move.outcome == "exhausted", route)
        if move.event is Event.GROUP_STARTS:
            self._visits |= {branch: Counter() for branch in self._flow.branches[stage.id]}
        if each:
            self._follow_items(move.event, stage, each, result)
        if move.outcome:
            gated = (gate.field for gate in self._machine.registry.gates if gate.kind == stage.kind and gate.field)
            is_written = move.outcome == "succeeded" and stage.is_step
            fields = [*self._tested.get(stage.produces, ()), *gated] if is_written else []
            values = self._fields(stage.produces, result, fields)
            is_in_branch = self._flow.branch_of[stage.id].group is not None
            step = TraceStep(stage.id, move.outcome, *values, route.edge, self._item(), is_in_branch)
            self._add(stage.produces if is_written else "", step)

    def _follow_items(self, event: Event, group: Stage, each: ForEach, result: list[int]) -> None:
        if event is Event.GROUP_STARTS:
            self._lists.append(_Items(group, each, self._writers.get(each.artifact)))
        elif event is Event.LIST_REFUSED:
            self._settle_length(_Items(group, each, self._writers.get(each.artifact)), each.max_items + 1, None)
        elif event is Event.ITEM_STARTS:
            self._lists[-1].count += 1
            self._visits[self._flow.branches[group.id][0]] = Counter()
            values = self._fields(each.as_, result, self._tested.get(each.as_, ()))
            self._add(each.as_, TraceInput(each.as_, *values, self._item()))
        elif event is Event.ITEMS_SKIPPED:
            self._lists[-1].count += 1
        elif event is Event.GROUP_ENDS:
            items = self._lists.pop()
            self._settle_length(items, items.count, min(items.count, each.max_items))

    def _add(self, slot: str, entry: TraceInput | TraceStep) -> None:
        self._writers[slot] = len(self._entries)
        self._entries.append(entry)

    def _item(self) -> tuple[int, ...]:
        return tuple(items.count - 1 for items in self._lists)

    def _count_visit(self, name: str, is_exhausted: bool, route: Route | None = None) -> None:
        """Notes the first stage whose real count of visits would turn the run elsewhere."""
        visits, exits = self._visits[self._flow.branch_of[name]], self._flow.exits[name]
        if exits.limit:
            # One more than the limit, once the `visits_exhausted` edge has had its use.
            due = exits.limit + bool(route and exits.exhaustion and not route.edge)
            if visits[name] != due if is_exhausted else visits[name] >= exits.limit:
                self._miscounted = self._miscounted or name
        visits[name] += 1

    def _settle_length(self, items: _Items, least: int, most: int | None) -> None:
        """Give the list a length that fits the run, or note that the run rests on one which it cannot have."""
        slot, field = items.each.artifact, f"{items.each.field}.{LENGTH}"
        if items.writer is None or (picked := self._entries[items.writer].fields.get(field)) is None:
            return
        shape = self._flow.slots.shape(slot, self._machine.registry.kinds)
        branches = shape.branches_at(field) if shape else []
        tests = (
            t for name in self._passed for e in self._flow.outgoing[name] for t in self._flow.tests.get(e.index, ())
        )
        classes = Classes(t for t in tests if not isinstance(t, Validated) and (t.artifact, t.field) == (slot, field))
        key = items.writer, field
        fitting = (
            length
            for length in ([self._lengths[key]] if key in self._lengths else [least, picked])
            if least <= length <= (length if most is None else most)
            and classes.of(length) == classes.of(picked)
            and any(branch.allows(length) for branch in branches)
        )
        if (length := next(fitting, None)) is not None:
            entry, self._lengths[key] = self._entries[items.writer], length
            self._entries[items.writer] = evolve(entry, fields={**entry.fields, field: length})
        elif self._miscounted is None:
            self._miscounted, self._miscounts_items = items.group.id, True

    def _fields(self, slot: str, result: list[int], fields: Iterable[str]) -> tuple[dict[str, Json], tuple[str, ...]]:
        """Those that are present, with their values, and those that are not."""
        machine = self._machine
        if slot in machine.layout.encodings:
            known = machine.variables.values_in(slot, set(result))
        else:
            shape = machine.flow.slots.shape(slot, machine.registry.kinds)
            known = {"": shape.example if shape else ABSENT}
        values = {field: known[field] if field in known else lookup(known[""], field) for field in fields}
        present = {field: plain_copy(value) for field, value in values.items() if value is not ABSENT}
        return present, tuple(field for field in values if field not in present)
