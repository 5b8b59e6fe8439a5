"""Put the rows of an audit into the words that the terminal, the CSV and a run's page share."""

from collections.abc import Iterable
from typing import Final

from plan_compiler.base.words import listing, quote
from plan_compiler.render.phrases import moment
from plan_compiler.runtime.audit import Actor, AuditRow, GateRecord
from plan_compiler.runtime.keys import canonical_text
from plan_compiler.runtime.stores import values_in_words

_OPENINGS: Final = {"limit": "had a limit", "refusal": "was", "reused": "was", "forgotten": "was"}
_HOLDS: Final = {"open": "is held", "limit raised": "was held until its limit was raised"}
_VERDICTS: Final = {
    "not binding": "did not bind, since nothing that it comes after had run",
    "not recorded": "no pass is recorded",
}


def key_in_words(row: AuditRow) -> str:
    parts = row.key if isinstance(row.key, list) else [] if row.key is None else [row.key]
    return ",".join(part if isinstance(part, str) else canonical_text(part) for part in parts)


def headline(row: AuditRow) -> str:
    subject = f"{quote(row.kind)}{f' for key {quote(key_in_words(row))}' if row.has_once_key else ''}"
    if row.type == "hold":
        return f"{subject} {_HOLDS.get(row.outcome) or f'was held, and {row.outcome}'}"
    if row.type == "action":
        return f"{subject} {'is at work' if row.outcome == 'at work' else row.outcome}"
    return " ".join([subject, _OPENINGS[row.type], row.outcome])


def actors_in_words(actors: Iterable[Actor], deciding: str | None = None) -> str:
    """With the field that has decided, also say in brief what else each person has typed."""
    told = []
    for actor in actors:
        when = "" if actor.at is None else f" at {moment(actor.at)}"
        who = f"{actor}{when}" if actor.times == 1 else f"{actor} ({actor.times:,} times{when and f', last{when}'})"
        answer = actor.answer if deciding and actor.type == "person" and isinstance(actor.answer, dict) else {}
        typed = {name: value for name, value in answer.items() if name != deciding and value not in (None, "", [], {})}
        told.append(f"{who} ({values_in_words(typed)})" if typed else who)
    return listing(told) if told else ""


def gate_in_brief(gate: GateRecord) -> str:
    """Say what a gate made of its subject."""
    if gate.verdict == "spared":
        return f"spared by `unless`: {gate.why}"
    if gate.verdict in _VERDICTS:
        return _VERDICTS[gate.verdict]
    return f"{gate.verdict} by {actors_in_words(gate.by, gate.field)}{f': {gate.why}' if gate.why else ''}"


def gates_by_name(row: AuditRow) -> dict[str, str]:
    """Return one text for each gate's name. A gate with several subjects names each."""
    gates: dict[str, list[GateRecord]] = {}
    for gate in row.gates:
        gates.setdefault(gate.name, []).append(gate)
    return {
        name: "; ".join(
            f"{f'{quote(g.subject)} ' if g.subject and len(same) > 1 else ''}{gate_in_brief(g)}" for g in same
        )
        for name, same in gates.items()
    }


def gate_lines(row: AuditRow) -> tuple[str, ...]:
    return tuple(f'gate "{name}": {verdict}' for name, verdict in gates_by_name(row).items())
