"""A trace builder retells a path through a program in the plan's own terms: stages, outcomes and values."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from attrs import define, evolve

from plan_compiler.base.conditions import Validated
from plan_compiler.base.json_values import ABSENT, LENGTH, Json, lookup, plain_copy
from plan_compiler.check.analysis.interleaving import (
    PathStep,
    needed_steps,
    origin_of,
    with_activations,
    with_origin_last,
)
from plan_compiler.check.analysis.ir import Barrier, Occasion, Successor
from plan_compiler.check.analysis.transition_system import TransitionSystem
from plan_compiler.check.analysis.value_classes import ITEM_COUNT, FieldClasses, item_count_field, path_of
from plan_compiler.diagnostics.faults import Cause, Doubt, Trace, TraceInput, TraceStep
from plan_compiler.plan.branches import Branch
from plan_compiler.plan.model import ForEach, Stage
from plan_compiler.registry import Registry
from plan_compiler.registry.shapes import Variant


@define
class _ListVisit:
    """A visit to a `for_each` that the run is in."""

    group: Stage
    each: ForEach
    #: The number of the entry that wrote the list.
    writer: int | None
    count: int = 0


class TraceBuilder:
    """The path leads up to `next_stage`, if there is one. With `is_trap`, the fault lies in the loop there."""

    def __init__(
        self,
        system: TransitionSystem,
        registry: Registry,
        path: Sequence[PathStep],
        next_stage: str | None = None,
        is_trap: bool = False,
    ) -> None:
        self._system, self._registry, self._next_stage = system, registry, next_stage
        self._flow = flow = system.program.flow
        self._steps, self._last = with_activations(flow, path, next_stage)
        self._entries: list[TraceInput | TraceStep] = []
        self._writers: dict[str, int] = {}
        self._lists: list[_ListVisit] = []
        self._lengths: dict[tuple[int, str], int] = {}
        # For each entry that opens an item, this has its group, its list's writer and field, and its position there.
        self._items: dict[int, tuple[str, int | None, str, int]] = {}
        self._visits: dict[Branch, Counter[str]] = {flow.main: Counter()}
        self._miscounted: str | None = None
        self._miscounts_items = False
        # The edges of these stages decide which lengths a list may be given.
        self._passed: set[str] = set()
        if is_trap and next_stage:
            self._passed.update(stage.id for name in flow.loop_of[next_stage] for stage in flow.held(name))
        self._shown: dict[str, dict[str, None]] = {}
        for tests in flow.tests.values():
            for test in tests:
                if not isinstance(test, Validated):
                    self._shown.setdefault(test.artifact, {})[test.field] = None
        for stage in map(flow.stages.__getitem__, flow.branches):
            if each := stage.for_each:
                self._shown.setdefault(each.artifact, {})[self._count_field(each)] = None
        # A gate's `unless` reads fields that no edge may test.
        exempting = {gate.unless.field for gate in registry.gates if gate.unless}
        for slot, classes in system.order.classes.items():
            for field in filter(exempting.__contains__, classes.fields):
                self._shown.setdefault(slot, {})[field] = None

    def trace(self, state: Collection[int], barrier: Barrier | None) -> Trace:
        """Return the trace of the path, which ends in that state and perhaps at a gate's barrier."""
        flow, order, state = self._flow, self._system.order, set(state)
        standing = [flag for flag in barrier.flags if order.bits[flag].start in state] if barrier else []
        standing.sort(key=lambda flag: ([*Cause].index(Cause(flag.fact.meaning)), order.bits[flag].start))
        origin = origin_of(order, self._steps, standing[0]) if standing and flow.branches else None
        is_use = bool(standing) and standing[0].fact.meaning is Cause.USED
        steps = needed_steps(flow, self._steps, self._last, origin if is_use else None)
        self._passed.update(s.arc.transition.stage.id for s in steps if s.arc.transition.outcome == "succeeded")
        sources: list[PathStep] = []
        for step in steps:
            self._tell(step)
            sources += [step] * (len(self._entries) - len(sources))
        if self._next_stage:
            self._count_visit(self._next_stage, is_exhausted=False)
        for visit in self._lists:
            self._settle_length(visit, visit.count, visit.each.max_items)
        self._compare_items()

        entries = [_with_plain_names(entry) for entry in self._entries]
        if places := [number for number, step in enumerate(sources) if step is origin and not is_use]:
            entries = [entries[n] for n in with_origin_last(flow, (step.activations for step in sources), places[0])]
        doubts = dict.fromkeys(Doubt(Cause(fact.meaning), fact.stage, fact.slot) for fact, _ in standing)
        return Trace(tuple(entries), self._miscounted, self._miscounts_items, tuple(doubts))

    def _tell(self, step: PathStep) -> None:
        (transition, successor), stage = step.arc, step.arc.transition.stage
        if transition.occasion is Occasion.RUN_STARTS:
            for slot in (entry.name for entry in self._flow.plan.inputs if entry.name in self._shown):
                self._add(slot, TraceInput(slot, *self._fields(slot, step.state, self._shown[slot])))
        if transition.occasion in (Occasion.STAGE, Occasion.GROUP_STARTS, Occasion.LIST_REFUSED):
            self._count_visit(stage.id, transition.outcome == "exhausted", successor)
        if transition.occasion is Occasion.GROUP_STARTS:
            self._visits |= {branch: Counter() for branch in self._flow.branches[stage.id]}
        if stage.for_each:
            self._follow_items(step, stage, stage.for_each)
        if transition.outcome:
            gated = (gate.field for gate in self._registry.gates if gate.kind == stage.kind and gate.field)
            is_written = transition.outcome == "succeeded" and stage.is_step
            fields = [*self._shown.get(stage.produces, ()), *gated] if is_written else []
            values = self._fields(stage.produces, step.state, fields)
            is_in_branch = self._flow.branch_of[stage.id].group is not None
            entry = TraceStep(stage.id, transition.outcome, *values, successor.edge, self._item(step), is_in_branch)
            self._add(stage.produces if is_written else "", entry)

    def _follow_items(self, step: PathStep, group: Stage, each: ForEach) -> None:
        match step.arc.transition.occasion:
            case Occasion.GROUP_STARTS:
                self._lists.append(_ListVisit(group, each, self._writers.get(each.artifact)))
            case Occasion.LIST_REFUSED:
                self._settle_length(_ListVisit(group, each, self._writers.get(each.artifact)), each.max_items + 1, None)
            case Occasion.ITEM_STARTS:
                visit = self._visit_to(group)
                self._items[len(self._entries)] = group.id, visit.writer, each.field, visit.count
                visit.count += 1
                self._visits[self._flow.branches[group.id][0]] = Counter()
                values = self._fields(each.as_, step.state, self._shown.get(each.as_, ()))
                self._add(each.as_, TraceInput(each.as_, *values, self._item(step)))
            case Occasion.ITEMS_SKIPPED:
                self._visit_to(group).count += 1
            case Occasion.GROUP_ENDS:
                self._lists.remove(visit := self._visit_to(group))
                self._settle_length(visit, visit.count, min(visit.count, each.max_items))
                self._check_quorum(step, group)

    def _count_field(self, each: ForEach) -> str:
        return item_count_field(self._flow, self._registry.kinds, each)

    def _visit_to(self, group: Stage) -> _ListVisit:
        return next(visit for visit in reversed(self._lists) if visit.group is group)

    def _add(self, slot: str, entry: TraceInput | TraceStep) -> None:
        self._writers[slot] = len(self._entries)
        self._entries.append(entry)

    def _item(self, step: PathStep) -> tuple[int, ...]:
        groups = (branch.group for branch, *_ in step.activations if branch.is_item)
        return tuple(self._visit_to(group).count - 1 for group in groups if group)

    def _note_item_count(self, group: str) -> None:
        if self._miscounted is None:
            self._miscounted, self._miscounts_items = group, True

    def _count_visit(self, name: str, is_exhausted: bool, successor: Successor | None = None) -> None:
        """Note the first stage whose real count of visits would turn the run elsewhere."""
        visits, exits = self._visits[self._flow.branch_of[name]], self._flow.exits[name]
        if exits.limit:
            # It takes one more than the limit once the `visits_exhausted` edge has had its use.
            due = exits.limit + bool(successor and exits.exhaustion and not successor.edge)
            if visits[name] != due if is_exhausted else visits[name] >= exits.limit:
                self._miscounted = self._miscounted or name
        visits[name] += 1

    def _check_quorum(self, end: PathStep, group: Stage) -> None:
        """Note a `for_each` with `at_least` whose outcome does not fit the number of its items that ended `done`."""
        if group.at_least:
            (body,), done = self._flow.branches[group.id], 0
            for step in self._steps[: next(number for number, step in enumerate(self._steps) if step is end)]:
                occasion, stage = step.arc.transition.occasion, step.arc.transition.stage
                if stage is group and occasion in (Occasion.GROUP_STARTS, Occasion.ITEM_STARTS):
                    done = 0 if occasion is Occasion.GROUP_STARTS else done + 1
                done -= occasion is Occasion.BRANCH_FAILS and stage.id == body.start
            if (done >= group.at_least) != (end.arc.transition.outcome == "succeeded"):
                self._note_item_count(group.id)

    def _settle_length(self, visit: _ListVisit, least: int, most: int | None) -> None:
        """Give the list a length that fits the run, or note that the run rests on one which it cannot have."""
        flow, slot, field = self._flow, visit.each.artifact, self._count_field(visit.each)
        if visit.writer is None or (picked := self._entries[visit.writer].fields.get(field)) is None:
            return
        shape = flow.slots.shape(slot, self._registry.kinds)
        lists = [variant for variant in (shape.branches_at(visit.each.field) if shape else ()) if variant.is_list]
        tests = (t for name in self._passed for e in flow.outgoing[name] for t in flow.tests.get(e.index, ()))
        own = (
            test for test in tests if not isinstance(test, Validated) and (test.artifact, test.field) == (slot, field)
        )
        classes, key = FieldClasses(own), (visit.writer, field)
        fitting = (
            length
            for length in ([self._lengths[key]] if key in self._lengths else [least, picked])
            if least <= length <= (length if most is None else most)
            and classes.of(length) == classes.of(picked)
            and any(_allows_length(variant, length) for variant in lists)
        )
        if (length := next(fitting, None)) is None:
            self._note_item_count(visit.group.id)
        else:
            entry, self._lengths[key] = self._entries[visit.writer], length
            self._entries[visit.writer] = evolve(entry, fields={**entry.fields, field: length})

    def _compare_items(self) -> None:
        """Note a run that sees one item in two ways, since items get their values afresh in each visit."""
        firsts: dict[tuple[int | None, str, int], int] = {}
        same_as: dict[int | None, int] = {}
        values: dict[tuple[int, str], Json] = {}
        for number, (group, writer, field, position) in self._items.items():
            first = same_as[number] = firsts.setdefault((same_as.get(writer, writer), field, position), number)
            entry = self._entries[number]
            for name, value in {**dict.fromkeys(entry.absent, ABSENT), **entry.fields}.items():
                if values.setdefault((first, name), value) != value:
                    self._note_item_count(group)

    def _fields(
        self, slot: str, state: Collection[int], fields: Iterable[str]
    ) -> tuple[dict[str, Json], tuple[str, ...]]:
        """Return the fields that are present, with their values, and those that are not."""
        shape = self._flow.slots.shape(slot, self._registry.kinds)
        if slot in self._system.order.classes:
            known = self._system.encoding.values_in(slot, state)
        else:
            known = {(): shape.example if shape else ABSENT}
        values = {field: known.get(path_of(field), lookup(known[()], field, lengths=True)) for field in fields}
        for field, value in values.items():
            # A sample of a list is empty, even where the schema asks for items.
            if shape and path_of(field) not in known and value is not ABSENT and shape.is_length(field):
                values[field] = next((n for variant in shape.branches_at(field) for n in variant.samples()), value)
        for field in list(values):
            # Where a `for_each` finds no list, the run is plainer if it shows what is there instead.
            parent, _, name = field.rpartition(".")
            holder = known.get(path_of(field)[:-1], ABSENT)
            if name in (LENGTH, ITEM_COUNT) and values[field] is ABSENT and holder is not ABSENT:
                values |= {} if isinstance(holder, list) else {parent: holder}
        present = {field: plain_copy(value) for field, value in values.items() if value is not ABSENT}
        return present, tuple(field for field in values if field not in present)


def _allows_length(variant: Variant, length: int) -> bool:
    if variant.values is not None:
        return any(isinstance(value, list) and len(value) == length for value in variant.values)
    return any(counted.allows(length) for counted in variant.length.branches)


def _with_plain_names(entry: TraceInput | TraceStep) -> TraceInput | TraceStep:
    """Return the entry with each count of items under the name `length`, which is the one that a reader knows."""
    fields = {name.replace(ITEM_COUNT, LENGTH): value for name, value in entry.fields.items()}
    absent = dict.fromkeys(name.replace(ITEM_COUNT, LENGTH) for name in entry.absent)
    return evolve(entry, fields=fields, absent=tuple(name for name in absent if name not in fields))
