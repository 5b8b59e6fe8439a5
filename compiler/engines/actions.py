"""Keep a run's actions to their rules: describe each try to a ledger, and tell that ledger what came of it.

A kind with `once` or a daily limit is *shared*: other runs matter to it, so it needs the caller's ledger. Every other
action has a ledger in memory, which follows the run's events and so needs no storing.
"""

import math
from collections.abc import Iterator, Mapping
from functools import cache, cached_property

from attrs import evolve

from plan_compiler.base.errors import InvalidArtifact
from plan_compiler.base.json_values import Json
from plan_compiler.base.words import literal, quote
from plan_compiler.engines.action import Action, Amount, EntryState, PastAction, Ruling, Settlement, Verdict
from plan_compiler.engines.database import Sqlite
from plan_compiler.engines.ledger import Ledger
from plan_compiler.engines.objections import Objections
from plan_compiler.engines.policy import Policies
from plan_compiler.engines.requirements import broken_rules, is_addend
from plan_compiler.plan.bounds import as_written
from plan_compiler.registry import Kind, Limit, is_action
from plan_compiler.registry.admission import admit_fresh
from plan_compiler.registry.schema import Schema
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.runtime.events import (
    Asked,
    Failed,
    FailureCause,
    Hold,
    HoldReason,
    RunEvent,
    Settled,
    Succeeded,
    TryEnded,
    TryEnding,
    TryStarted,
)
from plan_compiler.runtime.interpreter import ReadyStep
from plan_compiler.runtime.keys import canonical_text, once_label, value_at, value_hash
from plan_compiler.runtime.record import Try
from plan_compiler.runtime.run_history import RunHistory
from plan_compiler.runtime.state import RunState
from plan_compiler.runtime.step import refusals_for


def is_shared(kind: Kind) -> bool:
    return bool(kind.once) or any(limit.per == "day" for limit in kind.limits)


def shared_kinds(plan: CompiledPlan) -> list[str]:
    return [name for name in dict.fromkeys(s.kind for s in plan.stages if s.is_step) if is_shared(plan.kinds[name])]


def state_after(ending: TryEnding) -> EntryState | None:
    """Return what a try with no artifact and no question has done, or None if nobody knows."""
    return EntryState.NOT_ACTED if ending in (TryEnding.DECLINED, TryEnding.SKIPPED) else None


class Actions:
    """The actions of a run, for as long as it is neither retried nor revised.

    With no `ledger`, a try of a shared kind must make its own claim, as `claims.py` does.
    """

    def __init__(self, state: RunState, policies: Policies, ledger: Ledger | None, run_name: str) -> None:
        self._state, self._policies, self._ledger, self._run_name = state, policies, ledger, run_name
        plan = state.plan
        self._kinds = {name for name in plan.kinds if is_action(name, plan.kinds, plan.gates)}
        self._shared = set(shared_kinds(plan))
        guarded = {gate.before for gate in plan.gates}
        self._ruled = {n for n, kind in plan.kinds.items() if n in guarded or kind.requires or kind.once or kind.limits}
        self._given = {gate.before for gate in plan.gates if gate.given}
        self._hashes: dict[int, tuple[Json, str]] = {}
        self._objections = Objections(state, self._hash_of)
        self._settlements: dict[str, Settled] = {}
        self._settlements_by_step: dict[str, list[Settled]] = {}
        self._read = 0
        # No class validates an artifact twice, so these schemas have none.
        self._plain_schema = cache(lambda kind: Schema(plan.kinds[kind].schema.to_dict()))
        self._shared_entries = ledger and _Entries(self, state, ledger, self._shared, len(state.record.events))

    def is_action(self, step_id: str) -> bool:
        return self._state.stage_of(step_id).kind in self._kinds

    def claims_for_itself(self, step_id: str) -> bool:
        return self._ledger is None and self._state.stage_of(step_id).kind in self._shared

    def is_idempotent(self, kind: str) -> bool:
        """Tell whether a repeat on equal inputs does no harm. A policy can say so only of a kind that has no rules."""
        stated = (self._policies.stated_tries(kind) or 0) > 1
        return self._state.plan.kinds[kind].idempotent or (stated and kind not in self._ruled)

    def may_be_repeated(self, step_id: str) -> bool:
        """Tell whether the step's handler may be called again after a try that gave no result."""
        kind = self._state.stage_of(step_id).kind
        return kind not in self._kinds or self.is_idempotent(kind) or self._policies.is_harmless(kind)

    def may_act_by_asking(self, step_id: str) -> bool:
        """Tell whether the step's question hands a ruled action to a person, who may carry it out and not say so."""
        kind = self._state.stage_of(step_id).kind
        is_check = any(gate.kind == kind for gate in self._state.plan.gates)
        return kind in self._shared or (kind in self._ruled and not is_check)

    def rule(self, step_id: str, now: float, *, starts: bool) -> Ruling | None:
        """Rule on a try of an action that would start next, or return None if that is for the try itself."""
        state = self._state
        step = state.offered_step(step_id)
        broken = broken_rules(step.stage.kind, state.kind_of(step_id), state.plan.arguments(step.stage, step.inputs))
        if reasons := [*broken, *self._objections.against(step)]:
            return Ruling(Verdict.REFUSE, "; ".join(reasons))
        if self.claims_for_itself(step_id):
            return None
        entries = self._shared_entries if step.stage.kind in self._shared else self._own_entries
        assert entries
        entries.catch_up()
        entries.enter_around(step_id)
        action = self.pending(step_id, len(state.record.events), now)
        return entries.ledger.claim(action) if starts else entries.ledger.consult(action)

    def pending(self, step_id: str, position: int, now: float) -> Action:
        """Describe the try that starts at this position, with all that people have said of those in its way."""
        self._read_settlements()
        record = self._state.record
        own = self._settlements_by_step.get(step_id, ())
        questions = record.steps[step_id].questions if step_id in record.steps else ()
        asked_about = [try_id for question in questions if question.hold for try_id in question.hold.tries]
        words = {
            t: self._settlements[t]
            for t in (*asked_about, *(t for e in own for t in e.tries))
            if t in self._settlements
        }
        return evolve(
            self.describe(step_id, position, now, len(record.revisions)),
            settlements=tuple(Settlement(try_id, e.has_acted, e.artifact) for try_id, e in words.items()),
            answered=tuple(try_id for e in own if e.has_acted for try_id in e.tries),
            waived=tuple(try_id for e in own if self.is_waiver(e) for try_id in e.tries),
        )

    def reuse(self, step_id: str, ruling: Ruling, now: float) -> Succeeded | Failed:
        """Return the result of a step that gets another's. That may have come under another schema."""
        self._read_settlements()
        step, word = self._state.step(step_id, copy=False), self._settlements.get(ruling.try_id)
        try:
            with refusals_for(step.stage.produces, step.stage.kind):
                artifact = admit_fresh(self._plain_schema(step.stage.kind), ruling.result, step.demands)
        except InvalidArtifact as invalid:
            reason = f"{ruling.why or 'it'} has acted already, but its result no longer fits: {invalid.problems[0]}"
            return Failed(step_id, reason, now, FailureCause.RULE)
        return Succeeded(step_id, artifact, now, word.by if word and word.has_acted else None, ruling.why or None)

    def read_ahead(self, most: int) -> bool:
        """Enter some events in the ledger in memory, as the next ruling would all at once. Tell if any are left."""
        return bool(self._kinds - self._shared) and self._own_entries.catch_up(most)

    def store(self) -> None:
        """Tell the caller's ledger of the run's new events."""
        if self._shared_entries and self._shared:
            self._shared_entries.catch_up()

    def abandon(self) -> None:
        """Leave each try whose end the caller's ledger has not been told, as the death of the process would."""
        if self._ledger:
            self._ledger.abandon_run(self._state.saved.id)

    @property
    def batch(self) -> str:
        """The name under which `past` is entered in a ledger, once for each plan that the run comes to."""
        return f"{self._state.saved.id} {len(self._state.record.revisions)} {self._state.plan.digest}"

    def past(self, now: float) -> Iterator[PastAction]:
        """Yield the run's shared actions so far, under the present keys and sums."""
        entries = _Entries(self, self._state, Ledger(Sqlite()), self._shared, keeps_apart=True)
        entries.catch_up()
        for try_id, state, result in entries.ledger.past_actions():
            action = entries.actions[try_id]
            yield PastAction(evolve(action, at=action.at or now), state, result)

    def is_waiver(self, settled: Settled) -> bool:
        """Tell whether it says that the held step is another action, and nothing of the tries that it was held for."""
        hold = self._state.record.asked[settled.question].hold
        return bool(hold and hold.reason is HoldReason.EQUAL_SUBJECTS and not settled.has_acted)

    def describe(self, step_id: str, position: int, at: float | None, revision: int) -> Action:
        """Describe a try by the present rules, and by the inputs that it had under that revision."""
        state, run = self._state, self._state.saved.id
        step, kind, name = state.offered_step(step_id), state.kind_of(step_id), state.stage_of(step_id).kind
        arguments = self._arguments(step, revision)
        label, item = once_label(kind, arguments), state.keys.item(step.owner)
        base = state.keys.base(step, label)
        subjects = () if kind.once else self._objections.subjects_of(step)
        return Action(
            try_id=state.keys.try_id(step_id, position, at),
            at=at or 0,
            run=run,
            run_name=self._run_name,
            step=step_id,
            kind=name,
            item=item,
            base=base,
            label=label,
            thing=f"{run} {name} {item}" if label is None and name in self._given else base,
            inputs=value_hash({key: self._hash_of(value) for key, value in arguments.items()}),
            subjects=tuple(f"{run} {name} {self._hash_of(value)}" for gate, value in subjects if not gate.repeatable),
            amounts=tuple(filter(None, (self._amount(name, limit, arguments) for limit in kind.limits))),
            is_idempotent=self.is_idempotent(name),
            has_other_key=self._once_then(name, revision) != kind.once,
            is_harmless=self._policies.is_harmless(name),
        )

    def concerns(self, step_id: str) -> list[str]:
        """Name the step's item, and then its subjects. But for sums, no other step bears on a ruling in memory."""
        step = self._state.offered_step(step_id)
        subjects = (self._hash_of(value) for gate, value in self._objections.subjects_of(step) if not gate.repeatable)
        return [self._state.keys.item(step.owner), *subjects]

    @cached_property
    def _own_entries(self) -> "_Entries":
        return _EntriesOnDemand(self, self._state, Ledger(Sqlite()), self._kinds - self._shared)

    @cached_property
    def history(self) -> RunHistory:
        return RunHistory(self._state)

    def _once_then(self, kind: str, revision: int) -> tuple[str, ...]:
        is_now = revision == len(self._state.record.revisions)
        then = (self._state.plan if is_now else self.history.plan_of(revision)).kinds.get(kind)
        return then.once if then else ()

    def _arguments(self, step: ReadyStep, revision: int) -> Mapping[str, Json]:
        plan = self._state.plan
        if revision == len(self._state.record.revisions):
            return plan.arguments(step.stage, step.inputs)
        inputs, earlier = self.history.inputs_of(step.id, revision), self.history.plan_of(revision)
        then = self.history.step_in(step.id, revision)
        if then and inputs.keys() != step.inputs.keys() and earlier.parameters(then.stage) is not None:
            return earlier.arguments(then.stage, inputs)
        return plan.arguments(step.stage, inputs)

    def _amount(self, kind: str, limit: Limit, arguments: Mapping[str, Json]) -> Amount | None:
        if not is_addend(amount := value_at(arguments, limit.sum)):
            return None
        by, is_daily = value_at(arguments, limit.by) if limit.by else None, limit.per == "day"
        what, name = _summed(kind, limit, arguments), limit_name(kind, limit, arguments)
        each = f" where {quote(limit.by)} is {literal(by)}" if limit.by else ""
        span = "the last 24 hours" if is_daily else "this run"
        return Amount(
            value_hash(what if is_daily else [*what, self._state.saved.id]),
            str(as_written(amount)),
            str(as_written(self._state.record.maxima.get(name, limit.max))),
            is_daily,
            Hold(HoldReason.LIMIT, limit=name, role=limit.role),
            f"the sum of {quote(limit.sum)} for {quote(kind)}{each} in {span}",
        )

    def _hash_of(self, value: Json) -> str:
        """Every item may be given one long list, so each value is hashed only once."""
        if id(value) not in self._hashes:
            self._hashes[id(value)] = value, value_hash(value)
        return self._hashes[id(value)][1]

    def _read_settlements(self) -> None:
        record = self._state.record
        for event in record.events[self._read :]:
            if isinstance(event, Settled):
                self._settlements_by_step.setdefault(record.asked[event.question].step, []).append(event)
                for try_id in () if self.is_waiver(event) else event.tries:
                    self._settlements.setdefault(try_id, event)
        self._read = len(record.events)


class _Entries:
    """A ledger's entries for some kinds of one run, which follow that run's events from a position on."""

    def __init__(
        self,
        actions: Actions,
        state: RunState,
        ledger: Ledger,
        kinds: set[str],
        start: int = 0,
        *,
        keeps_apart: bool = False,
    ) -> None:
        self._describer, self._state, self.ledger, self._kinds, self._read = actions, state, ledger, kinds, start
        # Before the run had `once`, several of its steps may have acted on one key.
        self._keeps_apart = keeps_apart
        #: The tries that have been described, by id.
        self.actions: dict[str, Action] = {}
        # A ledger that others share hears of a start only through its claim.
        self._is_replay = isinstance(ledger.database, Sqlite) and ledger.database.path is None

    def catch_up(self, most: float = math.inf) -> bool:
        """Follow the new events, or this many of them, and tell whether any are left."""
        state, end = self._state, self._read + most
        while self._read < min(len(state.record.events), end):
            event = state.record.events[self._read]
            step = state.record.asked[event.question].step if isinstance(event, Settled) else getattr(event, "step", "")
            if state.was_offered(step) and state.stage_of(step).kind in self._kinds:
                self._follow(event, step, self._read)
            self._read += 1
        return self._read < len(state.record.events)

    def enter_around(self, step: str) -> None:
        """Enter whatever has been put off that bears on this step."""

    def _follow(self, event: RunEvent, step: str, position: int) -> None:
        ledger, tries = self.ledger, self._state.record.steps[step].tries
        last = next((each for each in reversed(tries) if each.position <= position), None)
        match event:
            case TryStarted() if last and self._is_replay and last.ending is not TryEnding.SKIPPED:
                ledger.begin(self._action(step, last))
            case TryEnded(ending=ending) if last and ending is not TryEnding.RETURNED:
                ledger.end(self._action(step, last), state_after(ending))
            case Asked(hold=None) if last:
                may_act = self._describer.may_act_by_asking(step)
                ledger.end(self._action(step, last), EntryState.MAY_HAVE_ACTED if may_act else EntryState.NOT_ACTED)
            case Settled() if not self._describer.is_waiver(event):
                for try_id in event.tries:
                    ledger.settle(try_id, event.has_acted, event.artifact)
            case Succeeded(reused=None):
                ledger.end(
                    self._action(step, last or self._unseen(step, position, event.at)),
                    EntryState.SUCCEEDED,
                    event.artifact,
                )
            case Failed(cause=FailureCause.REPORTED) if self._is_replay and not (
                last and last.end and last.end.failure
            ):
                action = self._action(step, last or self._unseen(step, position, event.at))
                ledger.begin(action)
                ledger.end(action, None)

    def _unseen(self, step: str, position: int, at: float | None) -> Try:
        """Return a try for a result that came with none, from a loop of one's own or an old format."""
        revision = sum(each.until < position for each in self._describer.history.revisions[:-1])
        return Try(position, revision, at, 0)

    def _action(self, step: str, each: Try) -> Action:
        if (try_id := self._state.keys.try_id(step, each.position, each.began)) not in self.actions:
            self.actions[try_id] = self._describer.describe(step, each.position, each.began, each.revision)
        if (action := self.actions[try_id]).label is None or not self._keeps_apart:
            return action
        own = f"{action.base} {self._state.keys.base(self._state.offered_step(step), None)}"
        return evolve(action, base=own, thing=own, label=None)


class _EntriesOnDemand(_Entries):
    """Entries that leave out finished items until a step concerns them, so that going on with a long run is quick.

    That is sound for a step that succeeded at its only try and counts in no sum: nothing changes its entry later, and
    only a step of its item, or on an equal subject, reads that. An item's events are still entered in their order.
    """

    def __init__(self, actions: Actions, state: RunState, ledger: Ledger, kinds: set[str]) -> None:
        super().__init__(actions, state, ledger, kinds)
        self._put_off: dict[str, list[tuple[RunEvent, str, int]]] = {}
        self._items_by_concern: dict[str, dict[str, None]] = {}

    def enter_around(self, step: str) -> None:
        for concern in self._describer.concerns(step) if self._put_off else ():
            for item in self._items_by_concern.pop(concern, ()):
                for put_off in self._put_off.pop(item, ()):
                    super()._follow(*put_off)

    def _follow(self, event: RunEvent, step: str, position: int) -> None:
        if self._may_put_off(step):
            concerns = self._describer.concerns(step)
            self._put_off.setdefault(concerns[0], []).append((event, step, position))
            for concern in concerns:
                self._items_by_concern.setdefault(concern, {})[concerns[0]] = None
        else:
            self.enter_around(step)
            super()._follow(event, step, position)

    def _may_put_off(self, step: str) -> bool:
        state, known = self._state, self._state.record.steps[step]
        is_plain = isinstance(known.result, Succeeded) and len(known.tries) == 1 and not known.questions
        return is_plain and bool(state.offered_step(step).owner.item) and not state.kind_of(step).limits


def limit_name(kind: str, limit: Limit, arguments: Mapping[str, Json]) -> str:
    """Return what a hold calls this limit on a step with these inputs.

    A maximum that was raised holds for that limit alone, and not for one that a revision puts in its place.
    """
    return value_hash([*_summed(kind, limit, arguments), limit.max, limit.role])


def _summed(kind: str, limit: Limit, arguments: Mapping[str, Json]) -> list[Json]:
    return [kind, limit.sum, limit.per, limit.by, canonical_text(value_at(arguments, limit.by) if limit.by else None)]
