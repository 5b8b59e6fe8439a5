"""Read LangGraph threads of versions 1 to 3 as entries of today's journal.

Version 1 kept the whole run in each checkpoint. In version 2 a checkpoint has one page: what had happened since the
page before. Artifacts are in JSON text there. The page has these keys:

    id, after    its id, and that of the page before; the first has `base`, the saved run, in place of `after`
    outcomes     the outcome of each step that ended or asked, which is empty for one that was given up
    interrupts   those of each handler that called `interrupt()`
    started      the ticket of each step that starts next
    next         the stage whose node comes next, or None once the run has ended

Version 3 has a journal, whose run has format 3 and has its id beside its head. A retry or a revision stored the whole
run again, with null for each event that it shared with the one before.
"""

import json
from typing import Any, cast
from uuid import NAMESPACE_OID, uuid4, uuid5

from attrs import Factory, define, evolve
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.serde.types import INTERRUPT, RESUME
from langgraph.graph import START
from langgraph.types import Interrupt

from plan_compiler.base.json_values import Json
from plan_compiler.engines.langgraph.journal import (
    HandlerState,
    JournalEntry,
    Origin,
    Reply,
    ThreadPruned,
    cursor_in,
    require_version,
)
from plan_compiler.engines.langgraph.step_graph import question_in, step_namespace
from plan_compiler.engines.langgraph.thread_store import ThreadStore
from plan_compiler.old_formats.early_runs import cut_off_try
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.runtime.events import Asked
from plan_compiler.runtime.saved_runs import SavedRun
from plan_compiler.runtime.state import stage_in


def from_version_3(entry: JournalEntry, before: list[dict[str, Json]]) -> JournalEntry:
    """Return a stored entry as one of today's, given the events of the entries before it."""
    if not (origin := cast(dict[str, Any], entry.origin)):
        return entry
    return evolve(
        entry,
        origin=Origin(head=origin["head"] | {"id": origin["run_id"]}, first_question=origin["first_question"]),
        events=[event or before[place] for place, event in enumerate(entry.events)],
    )


@define
class _OldThread:
    """What version 1 or 2 says of its run."""

    saved: dict[str, Any]
    has_ended: bool = False
    #: Each step that has started and has no result has one.
    tickets: dict[str, str] = Factory(dict)
    questions: dict[str, Json] = Factory(dict)
    interrupts: dict[str, list[Interrupt]] = Factory(dict)
    given_up: list[str] = Factory(list)
    #: A handler of version 1 has had these answers to its earlier `interrupt()` calls.
    delivered: list[Reply] = Factory(list)
    #: The number of questions of the whole thread, as far as they can still be seen.
    asked: int = 0

    @property
    def under_way(self) -> list[str]:
        return [step for step in self.tickets if step not in self.questions]

    def add_outcome(self, step: str, outcome: dict[str, Json]) -> None:
        self.questions.pop(step, None)
        self.interrupts.pop(step, None)
        if "question" in outcome:
            self.questions[step] = outcome["question"]
            return
        self.tickets.pop(step, None)
        result = {key: outcome[key] for key in ("artifact", "failure") if key in outcome}
        if result:
            self.saved["log"].append({"step": step} | result)
        else:
            self.given_up.append(step)

    def add_interrupts(self, step: str, interrupts: list[Interrupt]) -> None:
        self.interrupts[step] = interrupts
        self.questions[step] = question_in(interrupts[0]) if interrupts else None

    def add_page(self, page: dict[str, Any]) -> None:
        for step, outcome in json.loads(page["outcomes"]).items():
            self.add_outcome(step, outcome)
        for step, interrupts in page["interrupts"].items():
            self.add_interrupts(step, interrupts)
        for step, ticket in page["started"].items():
            self.tickets[step] = ticket
            self.questions.pop(step, None)
            self.interrupts.pop(step, None)


async def read_old_thread(store: ThreadStore, namespace: str, plan: CompiledPlan) -> JournalEntry | None:
    """Return the run of the namespace's latest checkpoint, if it has one. It may be of another plan."""
    if not (history := await store.history(namespace)):
        return None
    values, old = _values(history[0]), None
    if page := values.get("journal") or cursor_in(history[0]):
        old = _version_2(page, values, history)
        await _add_unpaged_outcomes(old, store, namespace)
    else:
        old = _version_1(values, history, plan)
    return _as_entry(old, plan, f"{store.thread} {history[0].checkpoint['id']}") if old else None


def _values(checkpoint: CheckpointTuple) -> dict[str, Any]:
    """A checkpoint's state includes what its node had written before the next checkpoint was made."""
    written = {channel: value for _, channel, value in checkpoint.pending_writes or ()}
    return checkpoint.checkpoint["channel_values"] | written


def _version_1(values: dict[str, Any], history: list[CheckpointTuple], plan: CompiledPlan) -> _OldThread | None:
    if values.get("status") == "running":
        old = _OldThread(values["run"])
    elif any(key.startswith("branch:to:") for key in values) and not _has_result(history[0]):
        # In its first stage only the inputs were saved, perhaps over an earlier run's result.
        old = _OldThread(plan.start(values.get("inputs")).to_dict())
    else:
        return _OldThread(values["run"], has_ended=True) if "run" in values else None
    # An input that was refused left a checkpoint of its own on top of the one that waits.
    waiting = next((found for found in history if START not in found.checkpoint["channel_values"]), history[0])
    interrupts = _values(waiting).get(INTERRUPT)
    if interrupts and not _has_result(waiting) and old.saved["digest"] == plan.digest:
        old.add_interrupts(plan.resume(old.saved).ready[0].id, list(interrupts))
        writes = waiting.pending_writes or ()
        earlier = next((value for _, channel, value in writes if channel == RESUME and isinstance(value, list)), [])
        old.delivered = [Reply(id="", question=None, answer=answer) for answer in earlier]
    old.asked = len(old.delivered) + sum(INTERRUPT in _values(found) for found in history)
    return old


def _has_result(checkpoint: CheckpointTuple) -> bool:
    return any(channel == "run" for _, channel, _ in checkpoint.pending_writes or ())


def _version_2(latest: dict[str, Any], values: dict[str, Any], history: list[CheckpointTuple]) -> _OldThread:
    require_version(latest, 2)
    pages = {page["id"]: page for page in (latest, *map(cursor_in, history)) if page}
    asked = sum("question" in outcome for page in pages.values() for outcome in json.loads(page["outcomes"]).values())
    if latest["next"] is None:
        return _OldThread(json.loads(values.get("run") or values[START]["run"]), has_ended=True, asked=asked)
    chain = [latest]
    while "after" in chain[-1]:
        if chain[-1]["after"] not in pages:
            raise ThreadPruned
        chain.append(pages[chain[-1]["after"]])
    old = _OldThread(json.loads(chain[-1]["base"]), asked=asked)
    for page in reversed(chain):
        old.add_page(page)
    return old


async def _add_unpaged_outcomes(old: _OldThread, store: ThreadStore, namespace: str) -> None:
    """A step's own graph stored its outcome first, and a crash could come before any page told of it."""
    for step in old.under_way:
        stored = await store.latest(step_namespace(namespace, stage_in(step), old.tickets[step]))
        if stored and (outcome := _values(stored).get("outcome")):
            old.add_outcome(step, json.loads(outcome))
            old.asked += step in old.questions


def _as_entry(old: _OldThread, plan: CompiledPlan, place: str) -> JournalEntry:
    saved, started = SavedRun.from_dict(old.saved), [*old.given_up, *old.under_way]
    for step in started:
        for event in () if saved.record.must_stay(step) else cut_off_try(step):
            saved.record.add(event)
    work = {stage.id for stage in plan.stages for gate in plan.gates if gate.after and gate.after == stage.kind}
    for step, question in old.questions.items():
        saved.record.add(Asked(step, step, question, is_work=stage_in(step) in work))
    # These versions have no times, so only the thread tells two runs on equal inputs apart.
    run_id, unwatched = uuid5(NAMESPACE_OID, place).hex, saved.unwatched.union(started, old.questions)
    saved = evolve(saved, id=run_id, unwatched=unwatched)
    handlers: dict[str, HandlerState | None] = {
        step: HandlerState(
            ticket=old.tickets.get(step, uuid4().hex),
            interrupts=old.interrupts.get(step),
            delivered=old.delivered,
            replies=[],
        )
        for step in old.tickets | old.questions
    }
    has_had_others = old.asked > min(len(old.questions), 1)
    origin = Origin(head=saved.head(), first_question="" if has_had_others else None)
    return JournalEntry(origin, saved.events_since(0), handlers, has_ended=old.has_ended)
