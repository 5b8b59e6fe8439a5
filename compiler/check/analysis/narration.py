"""From the moves of one run of a machine to a trace in the plan's own terms."""

from collections import Counter
from collections.abc import Iterable

from attrs import define, evolve

from plan_compiler.base.conditions import Validated
from plan_compiler.base.json_values import ABSENT, LENGTH, Json, lookup, plain_copy
from plan_compiler.check.analysis.doubts import DOUBTS, plainest
from plan_compiler.check.analysis.machine import Machine
from plan_compiler.check.analysis.moves import Cell, Event, Move, Route, atoms, cells_of
from plan_compiler.check.analysis.orders import Made, Moves, placed, raiser_of, with_raiser_last
from plan_compiler.check.analysis.values import Classes
from plan_compiler.diagnostics.faults import Cause, Doubt, Trace, TraceInput, TraceStep
from plan_compiler.plan.branches import Branch
from plan_compiler.plan.model import ForEach, Stage


@define
class _Items:
    """A visit to a `for_each` that the run is in."""

    group: Stage
    each: ForEach
    # The entry that wrote the list.
    writer: int | None
    count: int = 0


class Narration:
    def __init__(
        self, machine: Machine, start: list[int], moves: Moves, next_stage: str | None = None, goes_on: bool = False
    ) -> None:
        self._machine, self._flow = machine, machine.flow
        self._entries: list[TraceInput | TraceStep] = []
        self._writers: dict[str, int] = {}
        self._lists: list[_Items] = []
        self._lengths: dict[tuple[int, str], int] = {}
        # The entries that open items: each with its group, its list's writer and field, and its position there.
        self._origins: dict[int, tuple[str, int | None, str, int]] = {}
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
        self._made, self._next_stage = placed(self._flow, moves, next_stage), next_stage
        self._passed = {made.link[0].stage.id for made in self._made if made.link[0].outcome == "succeeded"}
        if goes_on and next_stage:
            loop = self._flow.loop_of[next_stage]
            inside = (self._flow.within[branch] for name in loop for branch in self._flow.branches.get(name, ()))
            self._passed.update(loop, (stage.id for stages in inside for stage in stages))
        # The move behind each entry but an input's.
        self._causes: dict[int, Made] = {}
        for made in self._made:
            number = len(self._entries)
            self._tell(*made.link, made.result)
            if len(self._entries) > number:
                self._causes[number] = made

    def trace(self, state: list[int]) -> Trace:
        if self._next_stage:
            self._count_visit(self._next_stage, is_exhausted=False)
        for items in self._lists:
            self._settle_length(items, items.count, items.each.max_items)
        self._compare_passes()
        flags = self._flags(set(state), self._next_stage)
        doubts = tuple(Doubt(Cause(f[0].replace(" ", "_")), f[1], f[2]) for f in flags if f[0] in DOUBTS)
        return Trace(tuple(self._ordered(flags)), self._miscounted, self._miscounts_items, flags, doubts)

    def _flags(self, state: set[int], next_stage: str | None) -> tuple[Cell, ...]:
        """Those that are set, less the doubts of other items that do not bar this one."""
        doubts, variables = self._machine.doubts, self._machine.layout.variables
        branch = self._flow.branch_of[next_stage] if next_stage else self._flow.main
        barring = set(cells_of(atoms(doubts.barred(branch)))) if doubts else set()
        return tuple(c for c, bits in variables.items() if bits.start in state and (c[0] not in DOUBTS or c in barring))

    def _ordered(self, flags: tuple[Cell, ...]) -> list[TraceInput | TraceStep]:
        doubt = plainest(flags) if self._flow.branches else None
        raiser = doubt and raiser_of(self._machine, self._made, doubt)
        numbers = [number for number, move in self._causes.items() if move is raiser]
        if not numbers:
            return self._entries
        passes = (self._causes[n].passes if n in self._causes else () for n in range(len(self._entries)))
        return [self._entries[number] for number in with_raiser_last(self._flow, passes, numbers[0])]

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
            items = self._lists[-1]
            self._origins[len(self._entries)] = group.id, items.writer, each.field, items.count
            items.count += 1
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

    def _compare_passes(self) -> None:
        """Items get their values afresh in each pass, so note a run that sees one item in two ways."""
        firsts: dict[tuple[int | None, str, int], int] = {}
        same_as: dict[int | None, int] = {}
        values: dict[tuple[int, str], Json] = {}
        for number, (group, writer, field, position) in self._origins.items():
            first = same_as[number] = firsts.setdefault((same_as.get(writer, writer), field, position), number)
            entry = self._entries[number]
            for name, value in {**dict.fromkeys(entry.absent, ABSENT), **entry.fields}.items():
                if values.setdefault((first, name), value) != value and self._miscounted is None:
                    self._miscounted, self._miscounts_items = group, True

    def _fields(self, slot: str, result: list[int], fields: Iterable[str]) -> tuple[dict[str, Json], tuple[str, ...]]:
        """Those that are present, with their values, and those that are not."""
        machine = self._machine
        shape = machine.flow.slots.shape(slot, machine.registry.kinds)
        if slot in machine.layout.encodings:
            known = machine.variables.values_in(slot, set(result))
        else:
            known = {"": shape.example if shape else ABSENT}
        values = {field: known.get(field, lookup(known[""], field, lengths=True)) for field in fields}
        for field, value in values.items():
            # A sample of a list is empty, even where the schema asks for items.
            if shape and field not in known and value is not ABSENT and shape.is_length(field):
                values[field] = next((n for branch in shape.branches_at(field) for n in branch.samples()), value)
        present = {field: plain_copy(value) for field, value in values.items() if value is not ABSENT}
        return present, tuple(field for field in values if field not in present)
