"""What it means to run a plan: passes through its branches, each from stage to stage by the flow's table of exits."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple, TypeAlias

from attrs import Factory, define, frozen

from plan_compiler.base.json_values import ABSENT, Json, lookup
from plan_compiler.base.words import counted, literal, quote
from plan_compiler.plan.branches import Branch
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import DONE, ENDS, FAILED, Edge, ForEach, Outcome, Stage
from plan_compiler.registry import Kind
from plan_compiler.runtime.stores import Gathered, SlotStore

Failures: TypeAlias = dict[str | tuple[str], str]
# By slot: the reason of its latest failure, or None if it has been filled.
FailureUpdates: TypeAlias = Mapping[str, str | None]


class TraceEvent(NamedTuple):
    """One outcome of a stage, routers and groups included."""

    stage: str
    item: tuple[int, ...]
    outcome: Outcome
    edge: Edge | None
    #: The id of the step, if it was one.
    step: str | None = None


@define(eq=False)
class Frame:
    """One pass through the main flow, or through a branch for one item."""

    branch: Branch
    store: SlotStore
    visit: GroupVisit | None = None
    # What the ids of its steps begin with.
    prefix: str = ""
    item: tuple[int, ...] = ()
    # The reason of each failure that is not yet made good, oldest first: by its stage's slot, or its group's id.
    failures: Failures = Factory(dict)
    visits: Counter[str] = Factory(Counter)
    # The group that it is waiting in.
    inside: GroupVisit | None = None
    # For slots whose failure stands in a flow around it: what it, or a pass that it waited for, has made of them.
    news: FailureUpdates = Factory(dict)
    end: str | None = None
    reason: str = ""

    @property
    def last_failure(self) -> str | None:
        return next(reversed(self.failures.values()), None)


@define(eq=False)
class GroupVisit:
    id: str
    group: Stage
    outer: Frame
    items: list[Json]
    #: By item or by branch, as listed; None for one that has not started.
    passes: list[Frame | None]
    running: int = 0
    # For each branch, how many siblings it still waits for.
    awaited: dict[Branch, int] = Factory(dict)


@frozen(eq=False)
class ReadyStep:
    """A step that can start, with all that it gets. None of it depends on the order of other steps."""

    id: str
    stage: Stage
    inputs: dict[str, Json]
    last_failure: str | None
    owner: Frame


class Interpreter:
    """`on_due` is told of each step as it becomes ready."""

    def __init__(
        self, flow: Flow, kinds: Mapping[str, Kind], inputs: Mapping[str, Json], on_due: Callable[[ReadyStep], None]
    ) -> None:
        self._flow, self._on_due = flow, on_due
        self.main = Frame(flow.main, SlotStore(flow, kinds, (dict(inputs),)))
        self.trail: list[TraceEvent] = []
        # A queue and not the call stack, since any number of stages and items may pass without a step.
        self._queue: deque[Callable[[], None]] = deque([partial(self._enter, self.main, flow.plan.start)])
        self._settle()

    def succeed(self, step: ReadyStep, artifact: Json) -> None:
        """Once the run has ended, only the slot changes."""
        slot, owner = step.stage.produces, step.owner
        owner.store.put(slot, artifact)
        if self.main.end:
            self.trail.append(TraceEvent(step.stage.id, owner.item, "succeeded", None, step.id))
            return
        owner.failures.pop(slot, None)
        _spread_news(owner, slot, None)
        self._go_on(owner, step.stage, step.id)
        self._settle()

    def fail(self, step: ReadyStep, reason: str) -> None:
        stage, owner = step.stage, step.owner
        if stage.failure_empties_slot:
            owner.store.put(stage.produces, ABSENT)
        if self.main.end:
            self.trail.append(TraceEvent(stage.id, owner.item, "failed", None, step.id))
            return
        _spread_news(owner, stage.produces, reason)
        self._recover(owner, stage, reason, step.id)
        self._settle()

    def slots(self) -> dict[str, Json]:
        """The filled slots of the main flow, with the items' so far."""
        return self.main.store.innermost | self._unfinished(self.main)

    def _settle(self) -> None:
        while self._queue and not self.main.end:
            self._queue.popleft()()

    def _enter(self, owner: Frame, name: str) -> None:
        stage, exits = self._flow.stages[name], self._flow.exits[name]
        count = owner.visits[name] = owner.visits[name] + 1
        if exits.limit and count > exits.limit:
            edge = exits.exhaustion if count == exits.limit + 1 else None
            self.trail.append(TraceEvent(name, owner.item, "exhausted", edge))
            reason = f"stage {quote(name)} has used up its {counted(exits.limit, 'visit')}"
            self._follow(owner, edge.target if edge else FAILED, lambda: reason)
        elif stage.is_step:
            given = ((slot, owner.store.get(slot)) for slot in stage.needs + stage.optional_needs)
            inputs = {slot: value for slot, value in given if value is not ABSENT}
            self._on_due(ReadyStep(f"{owner.prefix}{name}#{count}", stage, inputs, owner.last_failure, owner))
        elif stage.for_each:
            self._open_list(owner, stage, stage.for_each, f"{owner.prefix}{name}#{count}")
        elif stage.parallel:
            self._open_branches(owner, stage, f"{owner.prefix}{name}#{count}")
        else:
            self._go_on(owner, stage)

    def _go_on(self, owner: Frame, stage: Stage, step: str | None = None) -> None:
        exits = self._flow.exits[stage.id]
        edge = next((edge for edge in exits.success if owner.store.holds(edge.condition)), None)
        self.trail.append(TraceEvent(stage.id, owner.item, "succeeded", edge, step))

        def reason() -> str:
            event = "its edge leads to `failed`" if edge else "none of its edges is true"
            return f"stage {quote(stage.id)} succeeded, but {event}{owner.store.tested_values(exits.success)}"

        self._follow(owner, edge.target if edge else exits.otherwise, reason)

    def _recover(self, owner: Frame, stage: Stage, reason: str, step: str | None = None) -> None:
        key = stage.produces or (stage.id,)
        owner.failures.pop(key, None)
        owner.failures[key] = reason
        edge = self._flow.exits[stage.id].failure
        self.trail.append(TraceEvent(stage.id, owner.item, "failed", edge, step))
        self._follow(owner, edge.target if edge else FAILED, lambda: f"stage {quote(stage.id)} failed: {reason}")

    def _follow(self, owner: Frame, target: str, reason: Callable[[], str]) -> None:
        if target not in ENDS:
            self._queue.append(partial(self._enter, owner, target))
            return
        owner.end, owner.reason = target, reason() if target == FAILED else ""
        if (visit := owner.visit) is None:
            return
        if target == FAILED and not owner.branch.is_caught:
            self._recover(visit.outer, visit.group, _why(owner))
        else:
            self._queue.append(partial(self._after_pass, visit, owner))

    def _open_list(self, owner: Frame, group: Stage, each: ForEach, visit_id: str) -> None:
        (body,) = self._flow.branches[group.id]
        items = lookup(owner.store.get(each.artifact), each.field)
        items, field = [] if items is ABSENT or items is None else items, quote(f"{each.artifact}.{each.field}")
        for slot in self._flow.slots.per_item[body]:
            owner.store.innermost.pop(slot, None)
        if not isinstance(items, list):
            self._recover(owner, group, f"{field} is {literal(items)}, which is not a list")
        elif len(items) > each.max_items:
            advice = "raise `max_items`, or have the list written shorter"
            self._recover(
                owner, group, f"{field} has {len(items):,} items, over the limit of {each.max_items:,}; {advice}"
            )
        else:
            visit = owner.inside = GroupVisit(visit_id, group, owner, items, [None] * len(items))
            for place in range(min(len(items), 1) if each.in_order else len(items)):
                self._start(visit, place, body, {})
            if not items:
                self._close(visit)

    def _open_branches(self, owner: Frame, group: Stage, visit_id: str) -> None:
        siblings = self._flow.siblings[group.id]
        awaited = {branch: len(others) for branch, others in siblings.awaited.items()}
        visit = owner.inside = GroupVisit(visit_id, group, owner, [], [None] * len(awaited), awaited=awaited)
        for place, branch in enumerate(siblings.branches):
            if not awaited[branch]:
                self._start(visit, place, branch, {})

    def _start(self, visit: GroupVisit, place: int, branch: Branch, news: FailureUpdates) -> None:
        outer = visit.outer
        failures = _with_news(outer.failures, news)
        if each := visit.group.for_each:
            store = outer.store.for_item(each.as_, visit.items[place])
            inner = Frame(branch, store, visit, f"{visit.id}[{place}]/", (*outer.item, place), failures, news=news)
        else:
            inner = Frame(branch, outer.store, visit, f"{visit.id}/", outer.item, failures, news=news)
        visit.passes[place] = inner
        visit.running += 1
        self._queue.append(partial(self._enter, inner, branch.start))

    def _after_pass(self, visit: GroupVisit, ended: Frame) -> None:
        visit.running -= 1
        if ended.end == DONE and (each := visit.group.for_each):
            if each.in_order and (place := ended.item[-1] + 1) < len(visit.items):
                self._start(visit, place, ended.branch, ended.news)
        elif ended.end == DONE:
            siblings = self._flow.siblings[visit.group.id]
            for waiter in siblings.waiters[ended.branch]:
                visit.awaited[waiter] -= 1
                if not visit.awaited[waiter]:
                    before = (visit.passes[siblings.places[other]] for other in siblings.awaited[waiter])
                    news = {slot: reason for other in before if other for slot, reason in other.news.items()}
                    self._start(visit, siblings.places[waiter], waiter, news)
        if not visit.running:
            self._close(visit)

    def _close(self, visit: GroupVisit) -> None:
        outer, passes = visit.outer, [inner for inner in visit.passes if inner]
        outer.store.innermost |= self._unfinished(outer)
        outer.inside = None
        news = {slot: reason for inner in passes for slot, reason in inner.news.items()}
        outer.failures = _with_news(outer.failures, news)
        if causes := [_why(inner) for inner in passes if inner.end == FAILED]:
            self._recover(outer, visit.group, "; ".join(causes))
        else:
            outer.failures.pop((visit.group.id,), None)
            self._go_on(outer, visit.group)

    def _unfinished(self, owner: Frame) -> dict[str, Json]:
        """The per-item slots of the groups that it is waiting in."""
        if (visit := owner.inside) is None:
            return {}
        if not visit.group.for_each:
            return {slot: v for inner in visit.passes if inner for slot, v in self._unfinished(inner).items()}
        items = [inner.store.innermost | self._unfinished(inner) if inner else {} for inner in visit.passes]
        slots = self._flow.slots.per_item[self._flow.branches[visit.group.id][0]]
        return {slot: Gathered(item.get(slot, ABSENT) for item in items) for slot in slots}


def _spread_news(inner: Frame, slot: str, reason: str | None) -> None:
    """The flows around it learn of this only when their group ends, whatever the order."""
    chain = [inner]
    while visit := chain[-1].visit:
        if slot in visit.outer.failures:
            for passed in chain:
                passed.news = {**passed.news, slot: reason}
        chain.append(visit.outer)


def _with_news(failures: Failures, news: FailureUpdates) -> Failures:
    kept = {key: reason for key, reason in failures.items() if key not in news}
    return kept | {slot: reason for slot, reason in news.items() if reason is not None}


def _why(failed: Frame) -> str:
    place = f"item {failed.item[-1]}" if failed.branch.is_item else f"branch {quote(failed.branch.start)}"
    return f"in {place}, {failed.reason}"
