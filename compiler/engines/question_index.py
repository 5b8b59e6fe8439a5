"""A store's index of its runs' open questions and of people's answers, so that lists across runs replay nothing.

It is derived from a run's events, in the transaction that appends them. Its tables are part of the store's format.
"""

import json
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Final, TypeAlias

from plan_compiler.base.json_values import Json
from plan_compiler.engines.database import Sqlite
from plan_compiler.engines.questions import is_limit, roles_asked
from plan_compiler.engines.roles import same_name
from plan_compiler.runtime.events import (
    Cancelled,
    Failed,
    LimitRaised,
    Retried,
    Revised,
    RunEvent,
    Settled,
    Succeeded,
    Voted,
)
from plan_compiler.runtime.record import Question
from plan_compiler.runtime.state import RunState
from plan_compiler.runtime.watching import passes

# Later than any deadline. A dump of the database could not hold infinity.
_NEVER: Final = 1e300
PersonsWord: TypeAlias = Voted | Settled | LimitRaised | Succeeded | Failed

#: The role of a question that anybody may answer.
ANYBODY: Final = ""
INDEX_TABLES: Final = (
    # A question has a row for each role that may answer it. To escalate it is to ask it again.
    # `due` is its deadline, or `_NEVER`.
    """CREATE TABLE plan_questions (
        run TEXT NOT NULL, id TEXT NOT NULL, role TEXT NOT NULL, kind TEXT NOT NULL, held TEXT,
        asked_at REAL, deadline REAL, due REAL NOT NULL, preview TEXT NOT NULL, PRIMARY KEY (run, id, role))""",
    "CREATE INDEX plan_questions_by_deadline ON plan_questions (deadline) WHERE deadline IS NOT NULL",
    "CREATE INDEX plan_questions_by_urgency ON plan_questions (role, due, asked_at, run, id)",
    # In this table and the next, `person` is spelt as `same_name` gives it.
    """CREATE TABLE plan_answers (
        run TEXT NOT NULL, id TEXT NOT NULL, person TEXT NOT NULL, kind TEXT NOT NULL, held TEXT,
        at REAL, preview TEXT NOT NULL, said TEXT NOT NULL, PRIMARY KEY (run, id, person))""",
    "CREATE INDEX plan_answers_by_person ON plan_answers (person, at)",
    # The inbox's latest try to tell a person of a question: the link that it sent, or why it could not.
    """CREATE TABLE plan_notices (
        run TEXT NOT NULL, id TEXT NOT NULL, person TEXT NOT NULL, name TEXT NOT NULL, at REAL NOT NULL,
        link TEXT, failure TEXT, PRIMARY KEY (run, id, person))""",
)
_PREVIEWED_VALUES: Final = 4
_PREVIEWED_CHARACTERS: Final = 100


def update_index(database: Sqlite, run: str, state: RunState, events: Sequence[RunEvent]) -> None:
    """Take in the events that have just been appended to a run."""
    record = state.record
    if state.has_ended or any(isinstance(event, Cancelled | Retried | Revised) for event in events):
        database.execute("DELETE FROM plan_questions WHERE run = ?", run)
        touched = set() if state.has_ended else set(record.questions)
    else:
        steps = {event.step for event in events if hasattr(event, "step")}
        touched = {question.id for step in steps if step in record.steps for question in record.steps[step].questions}
        touched |= {event.question for event in events if hasattr(event, "question")}
    for name in touched:
        database.execute("DELETE FROM plan_questions WHERE run = ? AND id = ?", run, name)
        if question := record.questions.get(name):
            kind, held, preview = _described(state, question)
            due = _NEVER if question.deadline is None else question.deadline
            asked_at = question.escalated_at or question.asked_at
            for role in roles_asked(state, question) or [ANYBODY]:
                row = run, name, role, kind, held, asked_at, question.deadline, due, preview
                database.execute("INSERT INTO plan_questions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", *row)
    for question, by, event in _answers(state, events):
        kind, held, preview = _described(state, question)
        answer = (
            run,
            question.id,
            same_name(by),
            kind,
            held,
            event.at,
            preview,
            what_was_said(state, question.step, event),
        )
        database.execute("INSERT OR IGNORE INTO plan_answers VALUES (?, ?, ?, ?, ?, ?, ?, ?)", *answer)


def what_was_said(state: RunState, step_id: str, event: PersonsWord) -> str:
    """Say what an answer came to, in words to follow a name. One that passes no gate of its kind has `refused`."""
    match event:
        case Settled(has_acted=has_acted):
            return "recorded its result" if has_acted else "let it run"
        case LimitRaised():
            return "raised the limit"
        case Failed():
            return "stopped it"
    kind = state.stage_of(step_id).kind if state.was_offered(step_id) else ""
    passed = [passes(gate, event.artifact) for gate in state.plan.gates if gate.kind == kind]
    return "approved" if any(passed) else "refused" if passed else "answered"


def _answers(state: RunState, events: Sequence[RunEvent]) -> Iterator[tuple[Question, str, PersonsWord]]:
    record = state.record
    for event in events:
        if isinstance(event, Voted | Settled | LimitRaised) and event.by:
            yield record.asked[event.question], event.by, event
        elif isinstance(event, Succeeded | Failed) and event.by:
            asked = record.steps[event.step].questions
            yield from ((question, event.by, event) for question in asked if question.closed_by is event)


def _described(state: RunState, question: Question) -> tuple[str, str | None, str]:
    """Return a question's kind, why it is held, and as JSON the first few named values that it is about."""
    held = question.hold.reason.value if question.hold else None
    step_id = next(iter(question.steps), question.step)
    if not state.was_offered(step_id):
        return "", held, "[]"
    step, plan = state.offered_step(step_id), state.plan
    if is_limit(question):
        values = [("limit", question.value["max"]), ("needed", question.value["needed"])]
    elif plan.parameters(step.stage) is None:
        # The name of a slot is the architect's, and that of its kind is the team's.
        values = [(plan.flow.slots.kinds.get(slot, "item"), value) for slot, value in step.inputs.items()]
    else:
        values = list(plan.arguments(step.stage, step.inputs).items())
    scalars = (scalar for name, value in values for scalar in _scalars(name, value))
    return step.stage.kind, held, json.dumps(list(islice(scalars, _PREVIEWED_VALUES)))


def _scalars(name: str, value: Json) -> Iterator[tuple[str, Json]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else ((name, item) for item in value):
            yield from _scalars(key, item)
    elif value not in (None, ""):
        is_long = isinstance(value, str) and len(value) > _PREVIEWED_CHARACTERS
        yield name[:_PREVIEWED_CHARACTERS], value[:_PREVIEWED_CHARACTERS] + "..." if is_long else value
