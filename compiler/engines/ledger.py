"""The ledger says, before each try of an action, whether it may act, and remembers what came of it.

It has one entry for each key. `_rule` is the manual's table, from its second row on, and the first row that applies
decides. A ruling and the entry of the try that it lets go are one transaction, so of two tries only one can.

A run's actions that no other run can affect have a ledger of their own, in memory, which is built from its events.
The tables are a stored format: a change needs a new version and a migration.
"""

import json
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Final, NamedTuple, Self

from attrs import evolve, frozen

from plan_compiler.base.errors import RunError
from plan_compiler.base.json_values import Json
from plan_compiler.base.words import counted, literal, names, quote
from plan_compiler.engines.action import Action, Amount, EntryState, PastAction, Ruling, Verdict
from plan_compiler.engines.database import Database, DatabaseError, Sqlite, require_tables
from plan_compiler.runtime.events import Hold, HoldReason, storable
from plan_compiler.runtime.keys import numbered

LEDGER_VERSION: Final = 1
_DAY_SECONDS: Final = 86400
_TABLES: Final = (
    """CREATE TABLE plan_actions (
        key TEXT PRIMARY KEY, base TEXT NOT NULL, serial INTEGER NOT NULL, thing TEXT NOT NULL, label TEXT,
        kind TEXT NOT NULL, run TEXT NOT NULL, run_name TEXT NOT NULL, step TEXT NOT NULL, item TEXT NOT NULL,
        inputs TEXT NOT NULL, try_id TEXT NOT NULL, at DOUBLE PRECISION NOT NULL, state TEXT NOT NULL,
        if_not_acted TEXT NOT NULL, if_lost TEXT NOT NULL, token TEXT, result TEXT, amounts TEXT NOT NULL,
        has_other_key INTEGER NOT NULL, has_asked INTEGER NOT NULL)""",
    "CREATE INDEX plan_actions_by_base ON plan_actions (base, serial)",
    "CREATE INDEX plan_actions_by_thing ON plan_actions (thing, state)",
    "CREATE INDEX plan_actions_by_try ON plan_actions (try_id)",
    # A label has no index, since it may be longer than Postgres lets an entry of one be.
    "CREATE TABLE plan_subjects (subject TEXT NOT NULL, key TEXT NOT NULL, PRIMARY KEY (subject, key))",
    "CREATE INDEX plan_subjects_by_key ON plan_subjects (key)",
    """CREATE TABLE plan_amounts (
        try_id TEXT NOT NULL, sum TEXT NOT NULL, amount TEXT NOT NULL, at DOUBLE PRECISION NOT NULL,
        PRIMARY KEY (try_id, sum))""",
    "CREATE INDEX plan_amounts_by_age ON plan_amounts (sum, at)",
    "CREATE TABLE plan_sums (sum TEXT PRIMARY KEY, total TEXT NOT NULL)",
    "CREATE TABLE plan_forgotten (key TEXT PRIMARY KEY, why TEXT NOT NULL, who TEXT, at DOUBLE PRECISION NOT NULL)",
    "CREATE TABLE plan_entered (batch TEXT PRIMARY KEY)",
)
_COUNTED: Final = (EntryState.AT_WORK, EntryState.MAY_HAVE_ACTED, EntryState.SUCCEEDED)


class _Row(NamedTuple):
    """A row of `plan_actions`: the latest try under one key."""

    key: str
    base: str
    serial: int
    thing: str
    label: str | None
    kind: str
    run: str
    run_name: str
    step: str
    item: str
    inputs: str
    try_id: str
    at: float
    state: str
    #: Its state if this try turns out to have done nothing, and if the try gives no result. An earlier try may count.
    if_not_acted: str
    if_lost: str
    #: Held for as long as the try is at work.
    token: str | None
    result: str | None
    #: What it adds to each sum, as JSON.
    amounts: str
    has_other_key: int
    #: Whether it has asked a person to carry the action out.
    has_asked: int


@frozen
class Entry:
    """A `once` key, as `Ledger.entries` lists it."""

    #: What the worker had as `step.key`.
    key: str
    kind: str
    #: The key as people write it, such as `T-17`.
    label: str
    state: EntryState
    #: The id and the name of the run, and its step, that last tried.
    run: str
    run_name: str
    step: str
    at: float
    result: Json
    forgotten_at: float | None = None
    forgotten_by: str | None = None
    forgotten_why: str | None = None


class Ledger:
    """What has been done, for all the runs that share it. `place` is a SQLite file or a `postgresql://` URL."""

    def __init__(self, place: str | os.PathLike[str] | Sqlite) -> None:
        self.database = place if isinstance(place, Sqlite) else _database_at(place)
        if isinstance(self.database, Sqlite):
            self.database.holds_a_ledger = True
        self._has_tables = False
        # The token of each try that this object has let go, and whose end it has not been told.
        self._tokens: dict[str, str] = {}

    def close(self) -> None:
        self.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Ledger: {self.database.place}>"

    def entries(self, key: str | None = None) -> list[Entry]:
        """List the `once` keys, oldest first, or those that are `key` in full or as people write it."""
        if isinstance(self.database, Sqlite) and not self.database.has_tables("ledger", LEDGER_VERSION):
            return []
        spellings = () if key is None else (key, json.dumps(key), key, key)
        which = "" if key is None else "AND (label IN (?, ?) OR base = ? OR key = ?)"
        with self.transaction():
            rows = self._rows(f"label IS NOT NULL {which} ORDER BY at, key", *spellings)
            notes = {key: rest for key, *rest in self.database.execute("SELECT key, at, who, why FROM plan_forgotten")}
        return [
            Entry(
                *(row.key, row.kind, row.label or "", EntryState(row.state), row.run, row.run_name, row.step, row.at),
                json.loads(row.result or "null"),
                *notes.get(row.key, ()),
            )
            for row in rows
        ]

    def forget(self, key: str, why: str, *, by: str | None = None) -> Entry:
        """Free a key, so that its kind may act on it again. What was done stays in its sums, and in this list."""
        if not str(why).strip():
            raise RunError("say why the key is to be forgotten")
        with self.transaction():
            found = [entry for entry in self.entries(key) if entry.state in _COUNTED]
            if len(found) != 1:
                many = f"could be {names([entry.key for entry in found], 'or')}; give one of those"
                raise RunError(f"the key {quote(key)} {many if found else 'is not in the ledger, or is free already'}")
            if (entry := found[0]).state is EntryState.AT_WORK:
                raise RunError(f"the key {quote(key)} cannot be forgotten while step {quote(entry.step)} is at work")
            self._set_state(self._rows("key = ?", entry.key)[0], EntryState.FORGOTTEN)
            self.database.execute(
                "INSERT INTO plan_forgotten VALUES (?, ?, ?, ?)", entry.key, storable(why), by, time.time()
            )
            return next(each for each in self.entries(entry.key) if each.key == entry.key)

    def copy(self) -> "Ledger":
        """Return a ledger in memory that begins as this one stands. A try that is at work counts there as lost."""
        copy, database = Ledger(Sqlite()), self.database
        if isinstance(database, Sqlite) and not database.has_tables("ledger", LEDGER_VERSION):
            return copy
        with database.reading() if isinstance(database, Sqlite) else self.transaction(), copy.transaction():
            for table in (statement.split()[2] for statement in _TABLES if statement.startswith("CREATE TABLE")):
                for row in database.execute(f"SELECT * FROM {table}"):
                    copy.database.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", *row)
            for row in copy._rows("state = ?", EntryState.AT_WORK.value):
                copy._set_state(row, row.if_lost)
        return copy

    # Engines use the rest.

    @contextmanager
    def transaction(self) -> Iterator[None]:
        try:
            with self.database.transaction():
                if not self._has_tables:
                    require_tables(self.database, "ledger", LEDGER_VERSION, _TABLES)
                    self._has_tables = True
                yield
        except BaseException:
            self._has_tables = False
            raise

    def consult(self, action: Action) -> Ruling:
        """Take in what people have said of earlier tries, and rule on this one without starting it."""
        with self.transaction():
            for word in action.settlements:
                self.settle(word.try_id, word.has_acted, word.result)
                if word.has_acted and action.label is not None and not self._rows("try_id = ?", word.try_id):
                    # A later try has taken its entry, and may have done nothing.
                    self._upgrade(PastAction(evolve(action, try_id=word.try_id), EntryState.SUCCEEDED, word.result))
            return self._rule(action)

    def claim(self, action: Action) -> Ruling:
        """Rule on a try. After `GO` it is at work, until `end` is called for it or this process dies."""
        try:
            with self.transaction():
                if (ruling := self.consult(action)).verdict is Verdict.GO:
                    token = self._tokens[action.try_id] = self.database.hold()
                    self._write(action, EntryState.AT_WORK, token=token)
                return ruling
        except BaseException:
            self.abandon(action.try_id)
            raise

    def begin(self, action: Action) -> None:
        """Note a try that has started without a claim, as when a run's events are replayed."""
        with self.transaction():
            if not self._row_of(action) and not self._is_done(action):
                self._write(action, EntryState.AT_WORK)

    def end(self, action: Action, state: EntryState | None, result: Json = None) -> None:
        """Note what came of a try: `MAY_HAVE_ACTED` if it asked a person to act, and None if it gave nothing.

        A result is kept, however late it comes.
        """
        try:
            with self.transaction():
                row = self._row_of(action)
                if row and row.state == EntryState.AT_WORK and row.token == self._tokens.get(action.try_id):
                    after = {None: row.if_lost, EntryState.NOT_ACTED: row.if_not_acted}.get(state, state)
                    self._set_state(row, str(after), result, has_asked=state is EntryState.MAY_HAVE_ACTED)
                elif state is EntryState.SUCCEEDED and not (row and row.state in (state, EntryState.FORGOTTEN)):
                    self._upgrade(PastAction(action, state, result))
        finally:
            self.abandon(action.try_id)

    def abandon(self, try_id: str) -> None:
        """Leave a try as the death of the process would."""
        if token := self._tokens.pop(try_id, None):
            self.database.drop(token)

    def abandon_run(self, run: str) -> None:
        for try_id in [each for each in list(self._tokens) if each.startswith(f"{run} ")]:
            self.abandon(try_id)

    def settle(self, try_id: str, has_acted: bool, result: Json = None) -> None:
        """Take a person's word on a try. One who says that it acted outweighs one who has said that it did not."""
        with self.transaction():
            for row in self._rows("try_id = ?", try_id):
                if row.state == EntryState.MAY_HAVE_ACTED or (has_acted and row.state == EntryState.NOT_ACTED):
                    self._set_state(row, EntryState.SUCCEEDED if has_acted else EntryState.NOT_ACTED, result)

    def enter(self, batch: str, past: Iterable[PastAction]) -> None:
        """Enter a run's earlier actions under its present keys and sums, unless a batch of that name has been."""
        with self.transaction():
            if self.database.execute("SELECT 1 FROM plan_entered WHERE batch = ?", batch):
                return
            self.database.execute("INSERT INTO plan_entered VALUES (?)", batch)
            for each in past:
                row = self._row_of(each.action)
                if row is None or (each.state is EntryState.SUCCEEDED and row.state == EntryState.MAY_HAVE_ACTED):
                    self._upgrade(each)
                elif row.state != EntryState.NOT_ACTED:
                    self._count(row.try_id, _amounts_of(each.action), each.action.at)

    def past_actions(self) -> Iterator[tuple[str, EntryState, Json]]:
        """Yield the id, state and result of the latest try under each key that is in use."""
        with self.transaction():
            rows = self._rows("state != ? ORDER BY at, key", EntryState.NOT_ACTED.value)
        for row in rows:
            state = row.if_lost if row.state == EntryState.AT_WORK else row.state
            if state != EntryState.NOT_ACTED:
                yield row.try_id, EntryState(state), json.loads(row.result or "null")

    def _rule(self, action: Action) -> Ruling:
        unsure = self._unsure(action)
        if any(row.state == EntryState.AT_WORK for row in unsure):
            return Ruling(Verdict.WAIT)
        given = [row for try_id in action.answered for row in self._rows("try_id = ?", try_id)]
        for row in (*given, *self._latest(action)):
            is_own = (row.run, row.step) == (action.run, action.step)
            if row.state == EntryState.SUCCEEDED and (action.label is not None or is_own or row in given):
                if row.inputs == action.inputs:
                    source = "" if is_own else _step_of(row, action)
                    return Ruling(Verdict.REUSE, source, result=json.loads(row.result or "null"), try_id=row.try_id)
                if action.label is not None:
                    done = f"{_step_of(row, action)} has acted on {quote(action.label)} already, with other inputs"
                    return Ruling(Verdict.REFUSE, f"{quote(action.kind)} acts once on a key, and {done}")
        for row in unsure:
            if not _is_repeat(action, row):
                about = f" on {quote(action.label)}" if action.label else ""
                why = f"a try of {_step_of(row, action)} gave no result, and may have acted{about}"
                if row.has_asked:
                    why = f"{_step_of(row, action)} has asked a person to act{about}, who may have, or may yet"
                return Ruling(Verdict.HOLD, why, hold=Hold(HoldReason.MAY_HAVE_ACTED, (row.try_id,)))
        if rivals := self._on_equal_subjects(action):
            did = {EntryState.SUCCEEDED: "has acted", EntryState.AT_WORK: "is at work"}
            more = f", as may {counted(len(rivals) - 1, 'other step')}" if len(rivals) > 1 else ""
            why = f"{_step_of(rivals[0], action)} {did.get(EntryState(rivals[0].state), 'may have acted')}"
            hold = Hold(HoldReason.EQUAL_SUBJECTS, tuple(row.try_id for row in rivals))
            return Ruling(Verdict.HOLD, f"{why} on an equal subject{more}", hold=hold)
        key = self._key_for(action)[0]
        return next(
            filter(None, (self._over_limit(action, unsure, each) for each in action.amounts)),
            Ruling(Verdict.GO, key=key),
        )

    def _unsure(self, action: Action) -> list[_Row]:
        """Return the entries about the same thing that are at work or may have acted."""
        states = EntryState.AT_WORK.value, EntryState.MAY_HAVE_ACTED.value
        rows = self._rows("thing = ? AND state IN (?, ?) ORDER BY at, key", action.thing, *states)
        return [row for row in rows if row.state in states]

    def _latest(self, action: Action) -> list[_Row]:
        return self._rows("base = ? ORDER BY serial DESC LIMIT 1", action.base)

    def _row_of(self, action: Action) -> _Row | None:
        return next((row for row in self._rows("try_id = ?", action.try_id) if row.thing == action.thing), None)

    def _is_done(self, action: Action) -> bool:
        """Tell whether this step, or with `once` any, has succeeded under the action's key."""
        own = action.run, action.step
        latest = (row for row in self._latest(action) if row.state == EntryState.SUCCEEDED)
        return any(action.label is not None or (row.run, row.step) == own for row in latest)

    def _on_equal_subjects(self, action: Action) -> list[_Row]:
        query = "key IN (SELECT key FROM plan_subjects WHERE subject = ?) ORDER BY at, key"
        rows = {row.key: row for subject in action.subjects for row in self._rows(query, subject)}
        return [
            row
            for row in rows.values()
            if row.try_id not in action.waived
            and (row.state == EntryState.SUCCEEDED or (row.state in _COUNTED and row.item != action.item))
        ]

    def _over_limit(self, action: Action, unsure: list[_Row], amount: Amount) -> Ruling | None:
        if amount.is_daily:
            self._uncount("sum = ? AND at <= ?", amount.sum, action.at - _DAY_SECONDS)
        # A repeat of an action that may have acted is in the sum already.
        query = "SELECT 1 FROM plan_amounts WHERE try_id = ? AND sum = ?"
        if any(self.database.execute(query, row.try_id, amount.sum) for row in unsure):
            return None
        total, most = self._total(amount.sum), Fraction(amount.max)
        if (needed := total + Fraction(amount.amount)) <= most:
            return None
        why = f"{amount.words} would be {_number(needed)}, and the most is {_number(most)}"
        return Ruling(Verdict.HOLD, why, hold=amount.hold, max=_plain(most), needed=_plain(needed))

    def _key_for(self, action: Action) -> tuple[str, str, int]:
        """Return the key of a try, with its base and its serial number. A repeat has those of the try before."""
        for row in self._unsure(action):
            return row.key, row.base, row.serial
        serial = sum(row.serial + (row.state != EntryState.NOT_ACTED) for row in self._latest(action))
        return numbered(action.base, serial), action.base, serial

    def _upgrade(self, past: PastAction) -> None:
        """Enter what a try did. If the entry of its key says as much already, it still counts in the sums."""
        action, unsure = past.action, self._unsure(past.action)
        is_known = any(row.state == EntryState.AT_WORK or past.state is not EntryState.SUCCEEDED for row in unsure)
        if not (is_known or self._is_done(action)):
            self._write(action, past.state, result=past.result)
        elif not any((row.run, row.step) == (action.run, action.step) for row in self._latest(action)):
            self._count(action.try_id, _amounts_of(action), action.at)

    def _write(self, action: Action, state: EntryState, token: str | None = None, result: Json = None) -> None:
        (key, base, serial), unsure, amounts = self._key_for(action), self._unsure(action), _amounts_of(action)
        before = EntryState.MAY_HAVE_ACTED if unsure else EntryState.NOT_ACTED
        row = _Row(
            *(key, base, serial, action.thing, action.label, action.kind, action.run, action.run_name, action.step),
            *(action.item, action.inputs, action.try_id, action.at, state.value, before.value),
            (before if action.is_harmless else EntryState.MAY_HAVE_ACTED).value,
            token,
            json.dumps(result) if state is EntryState.SUCCEEDED else None,
            json.dumps(amounts),
            int(action.has_other_key),
            0,
        )
        for table in ("plan_actions", "plan_subjects"):
            self.database.execute(f"DELETE FROM {table} WHERE key = ?", key)
        self.database.execute(f"INSERT INTO plan_actions VALUES ({', '.join('?' * len(row))})", *row)
        for subject in dict.fromkeys(action.subjects):
            self.database.execute("INSERT INTO plan_subjects VALUES (?, ?)", subject, key)
        for earlier in unsure:
            if _is_repeat(action, earlier):
                self._uncount("try_id = ?", earlier.try_id)
        self._count(action.try_id, amounts, action.at)

    def _set_state(self, row: _Row, state: str, result: Json = None, *, has_asked: bool = False) -> None:
        text = json.dumps(result) if state == EntryState.SUCCEEDED else row.result
        update = "UPDATE plan_actions SET state = ?, token = NULL, result = ?, has_asked = ? WHERE key = ?"
        self.database.execute(update, str(state), text, int(has_asked), row.key)
        if state == EntryState.NOT_ACTED:
            self._uncount("try_id = ?", row.try_id)
        elif row.state == EntryState.NOT_ACTED:
            self._count(row.try_id, json.loads(row.amounts), row.at)

    def _rows(self, where: str, *values: object) -> list[_Row]:
        """Return entries as they are now: one whose process has died is no longer at work."""
        rows = [_Row(*row) for row in self.database.execute(f"SELECT * FROM plan_actions WHERE {where}", *values)]
        for place, row in enumerate(rows):
            if row.token and not self.database.is_held(row.token):
                self._set_state(row, row.if_lost)
                rows[place] = row._replace(state=row.if_lost, token=None)
        return rows

    # Each sum keeps a running total, so that an action costs the same however many came before it.

    def _total(self, name: str) -> Fraction:
        found = self.database.execute("SELECT total FROM plan_sums WHERE sum = ?", name)
        return Fraction(found[0][0]) if found else Fraction()

    def _add(self, name: str, amount: Fraction) -> None:
        upsert = "INSERT INTO plan_sums VALUES (?, ?) ON CONFLICT (sum) DO UPDATE SET total = excluded.total"
        self.database.execute(upsert, name, str(self._total(name) + amount))

    def _count(self, try_id: str, amounts: Mapping[str, str], at: float) -> None:
        for name, amount in amounts.items():
            if not self.database.execute("SELECT 1 FROM plan_amounts WHERE try_id = ? AND sum = ?", try_id, name):
                self.database.execute("INSERT INTO plan_amounts VALUES (?, ?, ?, ?)", try_id, name, amount, at)
                self._add(name, Fraction(amount))

    def _uncount(self, where: str, *values: object) -> None:
        if rows := self.database.execute(f"SELECT sum, amount FROM plan_amounts WHERE {where}", *values):
            self.database.execute(f"DELETE FROM plan_amounts WHERE {where}", *values)
            for name, amount in rows:
                self._add(name, -Fraction(amount))


def _database_at(place: str | os.PathLike[str]) -> Database:
    if not isinstance(place, str | os.PathLike):
        raise TypeError(f"a ledger's place is a path or a URL, not a {type(place).__name__}")
    if (text := os.fspath(place)).startswith(("postgresql://", "postgres://")):
        try:
            from plan_compiler.engines.postgres import Postgres
        except ImportError:
            raise DatabaseError("a ledger on Postgres needs this package's `postgres` extra") from None
        return Postgres(text)
    if "://" in text or text.startswith("~") or text.strip() in ("", ":memory:"):
        told = literal(text.partition("://")[0] + "://..." if "://" in text else text)
        raise DatabaseError(f"{told} is no place for a ledger; give a file's path, with no `~`, or a postgresql:// URL")
    return Sqlite(Path(text).resolve())


def _amounts_of(action: Action) -> dict[str, str]:
    """Two limits with different maxima may share a sum."""
    return {each.sum: each.amount for each in action.amounts}


def _is_repeat(action: Action, earlier: _Row) -> bool:
    """Tell whether the try does no more than the earlier one has. A provider can see that only under the same key."""
    return action.is_idempotent and earlier.inputs == action.inputs and not earlier.has_other_key


def _step_of(row: _Row, action: Action) -> str:
    run = "" if row.run == action.run else f" of run {quote(row.run_name or row.run)}"
    return f"step {quote(row.step)}{run}"


def _plain(amount: Fraction) -> float:
    return amount.numerator if amount.denominator == 1 else float(amount)


def _number(amount: Fraction) -> str:
    return f"{_plain(amount):,}"
