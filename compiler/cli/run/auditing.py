"""`plan-run audit`: the actions of a project's runs, as text, CSV or JSON."""

import csv
import io
import json
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Final

from attrs import evolve

from plan_compiler.base.errors import RunError
from plan_compiler.base.json_values import Json, is_number
from plan_compiler.base.words import clipped, names, printable, quote
from plan_compiler.cli.output import write_output
from plan_compiler.cli.run.progress import tell
from plan_compiler.engines.action import EntryState
from plan_compiler.engines.ledger import Entry
from plan_compiler.engines.question_index import what_was_said
from plan_compiler.engines.questions import roles_asked
from plan_compiler.engines.stored_runs import as_it_stands
from plan_compiler.render.phrases import LATEST_DATE, moment
from plan_compiler.runtime.audit import Actor, AuditRow, answerers, audit_rows, spellings_of, steps_about
from plan_compiler.runtime.audit_wording import actors_in_words, gate_lines, gates_by_name, headline, key_in_words
from plan_compiler.runtime.briefs import failure_in_brief
from plan_compiler.runtime.events import Succeeded
from plan_compiler.runtime.keys import key_parts
from plan_compiler.runtime.run import state_of
from plan_compiler.runtime.run_history import RunHistory
from plan_compiler.workers.project_runs import ProjectRuns

_INCOMPLETE: Final = 2
_LONGEST_VALUE: Final = 400
_COLUMNS: Final = ("time", "run", "type", "outcome", "kind", "key", "item", "step", "revision", "by", "why")
# An input's fields are columns down to this depth, and anything deeper is JSON.
_DEEPEST_COLUMN: Final = 3
# A spreadsheet takes a cell that begins with one of these for a formula, some in their full-width forms too.
_FORMULA_SIGNS: Final = tuple("=+-@\uff1d\uff0b\uff0d\uff20")
_STATES: Final = {
    EntryState.AT_WORK: "at work",
    EntryState.MAY_HAVE_ACTED: "may have acted",
    EntryState.SUCCEEDED: "succeeded",
    EntryState.NOT_ACTED: "did not act",
    EntryState.FORGOTTEN: "may have acted",
}


def audit(runs: ProjectRuns, options: Namespace) -> int:
    """Print the rows. A run that cannot be read is named, and makes the status 2, since the list is then incomplete."""
    rows, ids, problems = list[AuditRow](), set[str](), list[str]()
    under_way: list[list[str]] = []
    for name in [options.name] if options.name is not None else [*runs.store.names(), *runs.gathering.stuck]:
        try:
            log = runs.log(name)
            stored = as_it_stands(log.state, is_live=log.is_live)
            rows += audit_rows(history := RunHistory(state_of(stored.run)), name, stored.status["running"])
            ids.add(history.state.saved.id)
            if options.key is not None and (lines := [*_under_way(history, name, options.key.strip())]):
                under_way.append(lines)
        except RunError as error:
            if options.name is not None:
                raise
            problems.append(f"run {quote(name)} is left out: {error}")
    entries = ledger.entries() if (ledger := runs.ledger) else []
    rows += [*_from_the_ledger([entry for entry in entries if options.name is None or entry.run in ids], rows)]
    rows = [row for row in rows if options.key is None or options.key.strip() in row.spellings]
    rows.sort(key=lambda row: row.at or 0)
    if options.format == "csv":
        write_output(_as_csv(rows), None)
    elif options.format == "json":
        print(json.dumps([_as_json(row) for row in rows]))
    elif rows or under_way:
        print("\n\n".join("\n".join(map(printable, lines)) for lines in (*map(_as_lines, rows), *under_way)))
    else:
        print("Nothing is recorded" + ("." if options.key is None else f" for the key {quote(options.key)}."))
    tell(map(printable, problems))
    return _INCOMPLETE if problems else 0


def _under_way(history: RunHistory, name: str, key: str) -> Iterator[str]:
    """Say what a key waits for in one run, and what has been said of it so far, if it has an open step."""
    state, record = history.state, history.state.record
    steps = [] if state.has_ended else steps_about(history, key)
    if not any(step.id in state.open_steps for step in steps):
        return
    yield f"The key {quote(key)} is still under way in run {quote(name)}"
    checks = {gate.kind for gate in state.plan.gates}
    for step in steps:
        opening, known = f"  {step.id}: {quote(step.stage.kind)}", record.steps.get(step.id)
        if question := record.waiting.get(step.id):
            whom = f" from the role {names(roles, 'or')}" if (roles := roles_asked(state, question)) else ""
            yield f"{opening} {'is held, and ' * bool(question.hold)}waits for an answer{whom}"
            for vote in question.votes:
                voter = actors_in_words([Actor("person", vote.by, vote.at)])
                yield f"    so far {what_was_said(state, step.id, vote)} by {voter}"
        elif step.id in state.open_steps:
            yield f"{opening} has no result yet"
        elif known and isinstance(result := known.result, Succeeded) and step.stage.kind in checks:
            who = actors_in_words(actor for actor, _ in answerers(history, result))
            is_refused = (said := what_was_said(state, step.id, result)) == "refused"
            # A refusal has a row of its own, which names only those who refused.
            yield f"{opening} was {said}" + ("" if is_refused else f" by {who}")


def _from_the_ledger(entries: Sequence[Entry], rows: Sequence[AuditRow]) -> Iterator[AuditRow]:
    """Yield rows for forgotten keys, and for the actions of runs that were deleted or are kept elsewhere."""
    told = {(row.run_id, row.step) for row in rows}
    for entry in entries:
        parts = key_parts(entry.label)
        row = AuditRow(
            type="action",
            outcome="succeeded" if entry.result is not None else _STATES[entry.state],
            at=entry.at,
            run=entry.run_name or entry.run,
            run_id=entry.run,
            step=entry.step,
            kind=entry.kind,
            key=parts[0] if len(parts) == 1 else parts,
            has_once_key=True,
            result=entry.result,
            why="the store does not have its run, so only the ledger tells of it",
            spellings=frozenset({entry.label, entry.key, f"{entry.kind}:{entry.label}", *spellings_of(parts)}),
        )
        if (entry.run, entry.step) not in told:
            yield row
        if (at := entry.forgotten_at) is not None:
            by = (Actor("person", entry.forgotten_by, at),)
            yield evolve(row, type="forgotten", outcome="forgotten", at=at, why=entry.forgotten_why, by=by, result=None)


def _as_lines(row: AuditRow) -> Iterator[str]:
    yield f"{'(no time)' if row.at is None else moment(row.at)}  {headline(row)}"
    revision = "" if row.revision is None else f", revision {row.revision}"
    yield f"  step: {row.step} of run {quote(row.run)}{revision}"
    by = None if row.type == "refusal" and row.gates else actors_in_words(row.by)
    facts = {"item": " / ".join(row.items), "why": row.why and failure_in_brief(row.why), "by": by}
    yield from (f"  {title}: {text}" for title, text in facts.items() if text)
    yield from (f"  {line}" for line in gate_lines(row))
    values = {f"input {name}": value for name, value in row.inputs.items()} | {"result": row.result}
    for title, value in values.items():
        if value is not None:
            yield f"  {title}: {clipped(json.dumps(value, ensure_ascii=False), _LONGEST_VALUE)}"


def _as_json(row: AuditRow) -> dict[str, Json]:
    def actors(by: Sequence[Actor]) -> list[Json]:
        return [
            {"type": a.type, "name": a.name, "time": _time(a.at), "step": a.step, "times": a.times}
            | ({} if a.answer is None else {"answer": a.answer})
            for a in by
        ]

    gates = [
        {"name": gate.name, "subject": gate.subject, "verdict": gate.verdict, "by": actors(gate.by), "why": gate.why}
        for gate in row.gates
    ]
    return _common(row) | {"by": actors(row.by), "gates": gates, "inputs": dict(row.inputs), "result": row.result}


def _common(row: AuditRow) -> dict[str, Json]:
    values = row.run, row.type, row.outcome, row.kind, row.key, " / ".join(row.items) or None, row.step, row.revision
    return dict(zip(_COLUMNS, (_time(row.at), *values, actors_in_words(row.by), row.why), strict=True))


def _time(at: float | None) -> str | None:
    return None if at is None else f"{datetime.fromtimestamp(min(at, LATEST_DATE), UTC):%Y-%m-%dT%H:%M:%SZ}"


def _as_csv(rows: Sequence[AuditRow]) -> str:
    table = [
        _common(row)
        | ({"key": key_in_words(row)} if isinstance(row.key, list) else {})
        | {f"gate: {name}": verdict for name, verdict in gates_by_name(row).items()}
        | _answer_columns(row)
        | dict(_columns("inputs", row.inputs, _DEEPEST_COLUMN))
        | dict(_columns("result", row.result, _DEEPEST_COLUMN - 1))
        for row in rows
    ]
    others = dict.fromkeys(column for row in table for column in row if column not in _COLUMNS)
    columns = [*_COLUMNS, *sorted(others, key=lambda column: column[0])]
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row.get(column)) for column in columns] for row in table)
    return text.getvalue()


def _answer_columns(row: AuditRow) -> dict[str, list[Json]]:
    columns: dict[str, list[Json]] = {}
    for gate in row.gates:
        for actor in gate.by:
            columns.setdefault(f"gate answers: {gate.name}", []).append({"by": str(actor), "answer": actor.answer})
    return columns


def _columns(name: str, value: Json, depth: int) -> Iterator[tuple[str, Json]]:
    if isinstance(value, Mapping) and depth:
        for key, inner in value.items():
            # A key with a dot must not take the column of a nested field.
            yield from _columns(f"{name}.{json.dumps(key) if '.' in key else key}", inner, depth - 1)
    elif value is not None:
        yield name, value


def _cell(value: Json) -> Json:
    """Return a number as it is, and anything else as one line of text that no spreadsheet computes."""
    if value is None or is_number(value):
        return value
    text = printable(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
    return f"'{text}" if text.lstrip().startswith(_FORMULA_SIGNS) else text
