"""Turn a run and its engine's status into the records that the page shows, each step under the plan of its time."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Literal

from attrs import evolve

from plan_compiler.base.json_values import Json, lookup
from plan_compiler.base.words import counted, quote
from plan_compiler.engines.status import status_with
from plan_compiler.plan.flow import Flow
from plan_compiler.render.phrases import amount, cost_in_words
from plan_compiler.render.run_view import AuditView, Intervention, ItemView, RunView, StepView, Visit
from plan_compiler.runtime import events
from plan_compiler.runtime.audit import AuditRow, audit_rows
from plan_compiler.runtime.audit_wording import actors_in_words, gate_lines, headline, key_in_words
from plan_compiler.runtime.briefs import failure_in_brief
from plan_compiler.runtime.interpreter import Frame
from plan_compiler.runtime.items import Labels, item_outcomes, items_around
from plan_compiler.runtime.moves import Course, Move
from plan_compiler.runtime.run import Run, state_of
from plan_compiler.runtime.run_history import RunHistory
from plan_compiler.runtime.state import stage_in
from plan_compiler.workers.step_describer import Answering, StepDescriber


def describe_run(run: Run, status: Mapping[str, Json], answering: Answering | None = None) -> RunView:
    """Return what the page shows of a run."""
    return _Describer(RunHistory(state_of(run)), status, answering).view()


class _Describer:
    def __init__(self, history: RunHistory, status: Mapping[str, Json], answering: Answering | None) -> None:
        self._history, self._run, self._record = history, history.state, history.state.record
        self._steps, self._course = StepDescriber(history, status, answering), Course.of(history)
        self._audit = audit_rows(history, "", self._steps.running)
        self._gates = {row.step: gate_lines(row) for row in self._audit if row.type in ("action", "reused")}
        self._items = {
            item.id: ItemView(
                item.group,
                item.position,
                item.labels[-1],
                item.value,
                item.ending,
                item.why,
                item.is_refused,
                item.has_failure,
            )
            for item in item_outcomes(self._run, self._course)
        }
        self._labels, self._tested_fields = Labels(), cache(_tested_fields)

    def view(self) -> RunView:
        run, history, running = self._run, self._history, self._steps.running
        now = [Visit(s.stage.id, self._items_around(s.owner), step=self._step(s.id)) for s in run.open_steps.values()]
        status: Literal["running", "waiting", "unfinished", "done", "failed"] = run.status
        if status == "running" and not running:
            status = "waiting" if {visit.step.state for visit in now if visit.step} == {"waiting"} else "unfinished"
        spent = status_with(run, running)["spent"]
        return RunView(
            status,
            run.reason,
            run.saved.inputs,
            (*self._past(), *now),
            tuple(self._items.values()),
            self._record.ceiling,
            spent if spent or self._steps.has_tries else None,
            history.revisions[-1].number if self._record.revisions else None,
            tuple(map(_audit_view, self._audit)),
            lacks_plans=not all(map(history.has_plan, range(len(history.revisions)))),
        )

    def _past(self) -> Iterator[Visit | Intervention]:
        """Merge the run's moves with what operators did."""
        moves: defaultdict[int, list[Move]] = defaultdict(list)
        for move in self._course.moves:
            moves[move.position].append(move)
        yield from map(self._visit, moves[-1])
        dropped, reason = self._dropped(), None
        for position, event in enumerate(self._record.events):
            then = self._course.earlier.get(position)
            # One end is told once, even if a revision and a retry both follow it.
            if then and then.has_ended and not then.record.cancellation and reason != (reason := then.reason or ""):
                text, details = f"the run ends {quote(then.status)}", (failure_in_brief(reason),) if reason else ()
                yield Intervention("ended", text, None, details=details)
            if isinstance(event, events.TryStarted | events.StepResult):
                reason = None
            yield from dropped[position]
            if told := self._intervention(event, position):
                yield evolve(told, between=self._steps.between[position])
            if isinstance(event, events.Failed) and not moves[position]:
                yield from self._failure_without_a_move(event, position)
            yield from map(self._visit, moves[position])

    def _intervention(self, event: events.RunEvent, position: int) -> Intervention | None:
        by = f" by {name}" if (name := getattr(event, "by", None)) else ""
        match event:
            case events.Cancelled(reason, at):
                return Intervention("cancelled", f"the run is cancelled{by}: {reason}", at)
            case events.Retried(steps, at):
                effect = f", which takes back {counted(len(steps), 'failure')}" if steps else ""
                return Intervention("retried", f"the run is retried{by}{effect}", at)
            case events.Revised():
                text = f"the run is revised{by}, from revision {event.parent_revision} to {event.revision}"
                return Intervention("revised", text, event.at, details=tuple(self._changes(event, position)))
            # The ceiling that a run starts with is no change.
            case events.CeilingSet(ceiling, at) if position or at is not None:
                earlier = (
                    e.ceiling for e in self._record.events[position - 1 :: -1] if isinstance(e, events.CeilingSet)
                )
                was = next(earlier, None) if position else None
                change = f"{'' if was is None else f' from {amount(was)}'} to {amount(ceiling or 0)}"
                return Intervention(
                    "ceiling", f"the ceiling is {'removed' if ceiling is None else f'set{change}'}{by}", at
                )
            case events.Charged(cost, what, at):
                return Intervention("charged", f"the run is charged {cost_in_words(cost)} for {what}", at)
        return None

    def _changes(self, event: events.Revised, position: int) -> Iterator[str]:
        history, revision = self._history, self._history.revision_at(position)
        if event.lock:
            # The ceiling has a row of its own, and a default limit follows from another change.
            before = evolve(history.plan_of(revision - 1), ceiling=(after := history.plan_of(revision)).ceiling)
            yield from (change.text for change in before.diff(after) if not change.is_default_limit)
        else:
            prompts = (event.differences or {}).get("prompts", ())
            yield from (f"in stage {quote(stage)}, `prompt` changed" for stage in prompts)
            yield "the run has not kept the plan that it had before, so not all changes are known"

    def _visit(self, move: Move) -> Visit:
        event, flow, result = move.event, move.flow, move.result
        stage, fields = flow.stages[event.stage], {}
        if isinstance(result, events.Succeeded):
            artifact = self._history.artifact_of(result.step, result.artifact)
            fields = {name: lookup(artifact, name, lengths=True) for name in self._tested_fields(flow)[stage.produces]}
        undone_by: Literal["retry", "revision"] | None = None
        if result is None and move.undone_by:
            undone_by = "retry" if isinstance(move.undone_by, events.Retried) else "revision"
        elif result and self._record.steps[result.step].result is not result:
            undone_by = "retry"
        return Visit(
            stage.id,
            self._items_around(event.frame),
            event.outcome,
            event.edge,
            event.reason,
            self._step(result.step) if result and not move.is_detour else None,
            undone_by,
            event.reason and failure_in_brief(event.reason),
            fields,
            move.choice,
            flow.branch_of[stage.id] is not flow.main,
            move.is_detour,
        )

    def _failure_without_a_move(self, failure: events.Failed, position: int) -> Iterator[Visit]:
        """Tell a failure that a retry took back, where the format does not say what followed from it."""
        if step := self._history.step_in(failure.step, self._history.revision_at(position)):
            items, view, reason = self._items_around(step.owner), self._step(step.id), failure.reason
            yield Visit(step.stage.id, items, "failed", None, reason, view, "retry", failure_in_brief(reason))

    def _dropped(self) -> defaultdict[int, list[Visit]]:
        """Find the steps that each revision dropped, by its position. They only asked, but that may have had a cost."""
        history, found = self._history, defaultdict(list)
        for step_id, known in self._record.steps.items():
            if not self._run.was_offered(step_id):
                step = history.step_in(step_id, known.revision)
                visit = Visit(
                    stage_in(step_id), self._items_around(step.owner) if step else (), step=self._step(step_id)
                )
                found[history.revisions[history.last_offer(step_id, known.revision)].until].append(visit)
        return found

    def _items_around(self, frame: Frame) -> tuple[ItemView, ...]:
        return tuple(map(self._item, items_around(frame)))

    def _item(self, frame: Frame) -> ItemView:
        assert frame.visit
        value, item = frame.visit.items[frame.item[-1]], self._items.get(frame.prefix)
        if item and (item.value is value or item.value == value):
            return item
        # A revision has taken the item away.
        return ItemView(frame.visit.group.id, frame.item, self._labels.around(frame)[-1], value)

    def _step(self, step_id: str) -> StepView:
        return evolve(self._steps.view(step_id), gates=self._gates.get(step_id, ()))


def _tested_fields(flow: Flow) -> Mapping[str, list[str]]:
    fields = defaultdict(list)
    for slot, field in sorted(flow.tested_fields):
        fields[slot].append(field)
    return fields


def _audit_view(row: AuditRow) -> AuditView:
    return AuditView(
        headline=headline(row),
        is_refusal=row.type == "refusal",
        step=row.step,
        stage=stage_in(row.step),
        items=row.items,
        at=row.at,
        key=key_in_words(row),
        by=actors_in_words(row.by),
        why=row.why and failure_in_brief(row.why),
        gates=gate_lines(row),
        inputs=row.inputs,
        result=row.result,
    )
