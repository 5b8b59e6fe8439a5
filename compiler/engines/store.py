"""Keep many runs in one SQLite file, which any number of processes share.

A run is its events, under its name and their positions. A writer reads what others have appended, decides, and appends
at the position that it expects, all in one transaction. So an answer is judged against the latest run, and counts once.
A run's summary and its open questions are derived from its events in that transaction, so that lists replay nothing.

The tables are a stored format: a change needs a new version and a migration.
"""

from __future__ import annotations

import json
import os
import secrets
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Final

from attrs import evolve, frozen

from plan_compiler.base.errors import RunError, RunInUse
from plan_compiler.base.json_values import Json
from plan_compiler.base.words import names, quote
from plan_compiler.engines.database import DatabaseError, NotADatabase, Sqlite, require_tables
from plan_compiler.engines.question_index import INDEX_TABLES, update_index
from plan_compiler.engines.run_log import RunLog
from plan_compiler.engines.status import StatusWord, failed_items, status_at_rest
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.runtime.events import Failed, LimitRaised, Settled, Succeeded, event_from_dict, event_to_dict
from plan_compiler.runtime.saved_runs import SavedRun
from plan_compiler.runtime.state import RunState, plan_of

STORE_VERSION: Final = 1
#: The name of a run that was given none.
DEFAULT_NAME: Final = "run"
_POLL_SECONDS: Final = 0.05
# A run that has had its turn leaves this long for one that waits. It waits no longer, since that one may be suspended.
_YIELD_SECONDS: Final = 10 * _POLL_SECONDS
_FREEING: Final = (Succeeded, Failed, Settled, LimitRaised)
_TABLES: Final = (
    # A run is due if an answer or a deadline has freed it, until it is at rest or any runner but a server's takes it.
    """CREATE TABLE plan_runs (
        name TEXT PRIMARY KEY, summary TEXT NOT NULL, changed_at REAL NOT NULL, config TEXT,
        runner TEXT, turn TEXT, is_due INTEGER NOT NULL)""",
    "CREATE INDEX plan_runs_due ON plan_runs (changed_at) WHERE is_due",
    "CREATE INDEX plan_runs_by_turn ON plan_runs (turn) WHERE turn IS NOT NULL",
    "CREATE TABLE plan_heads (run TEXT PRIMARY KEY, head TEXT NOT NULL, lock TEXT)",
    """CREATE TABLE plan_events (
        run TEXT NOT NULL, position INTEGER NOT NULL, event TEXT NOT NULL, PRIMARY KEY (run, position))""",
    *INDEX_TABLES,
)


@frozen(kw_only=True)
class Summary:
    """How a run stood when it last changed."""

    name: str
    goal: str
    status: StatusWord
    reason: str | None
    #: The numbers of finished steps, of failed ones among them, and of open questions.
    finished: int
    failed: int
    waiting: int
    spent: float
    changed_at: float
    #: The earliest deadline of an open question.
    deadline: float | None
    #: Some process is at work on it.
    is_live: bool
    #: The number of items that ended `failed`. They are counted once the run has ended.
    failed_items: int = 0


class Store:
    """The runs in one file, which is made when the first of them starts."""

    def __init__(self, file: str | os.PathLike[str] | Sqlite) -> None:
        self.database = file if isinstance(file, Sqlite) else Sqlite(Path(file).resolve())

    def log(self, name: str | None = None) -> StoredLog:
        """Return the run of that name, which need not have started. With no name, a file's only run is meant."""
        return StoredLog(self.database, name)

    def names(self) -> list[str]:
        return _names(self.database)

    def create(self) -> None:
        """Make the file and its tables, unless they are there."""
        with self.database.transaction():
            require_tables(self.database, "store", STORE_VERSION, _TABLES)

    def unsent_notices(self, name: str) -> dict[str, str]:
        """Return each person whom the inbox could not tell of an open question of the run, with the reason."""
        if not self.database.has_tables("store", STORE_VERSION):
            return {}
        query = """SELECT name, failure FROM plan_notices JOIN plan_questions USING (run, id)
            WHERE run = ? AND failure IS NOT NULL ORDER BY at"""
        return dict(self.database.execute(query, name))

    def summaries(self) -> list[Summary]:
        """Return how each run stands, by name. This replays none."""
        if not self.database.has_tables("store", STORE_VERSION):
            return []
        deadline = "SELECT min(deadline) FROM plan_questions WHERE run = name"
        rows = self.database.execute(
            f"SELECT name, summary, changed_at, ({deadline}), runner FROM plan_runs ORDER BY name"
        )
        return [
            Summary(
                name=name,
                changed_at=at,
                deadline=due,
                is_live=bool(runner and self.database.is_held(runner)),
                **json.loads(text),
            )
            for name, text, at, due, runner in rows
        ]


class StoredLog(RunLog):
    """One run of a store."""

    poll_seconds = _POLL_SECONDS

    def __init__(self, database: Sqlite, name: str | None) -> None:
        super().__init__()
        if name is not None and not (isinstance(name, str) and name.strip() and name.isprintable()):
            raise ValueError(f"a run's `name` must be one line of text, not {name!r}")
        self.database, self._given_name, self.name = database, name, name or DEFAULT_NAME
        self.place = database.place if name is None else f"{database.place} under the name {quote(name)}"
        #: Whatever the program that started the run wants to find again, such as the path of its config.
        self.config: str | None = None
        #: Its runner is a server's, so the run stays due if that is cut off.
        self.is_served = False
        self._token: str | None = None
        self._turn: str | None = None
        self._yields_until = 0.0
        self._lock: str | None = None
        # How many events the database has, and the text of the last. It is None until the run is known to be there.
        self._stored: tuple[int, str] | None = None
        self._is_live, self._is_claim_stored = False, True

    @property
    def state(self) -> RunState:
        """The run as it was last read, on the plan and with the ceiling that it was stored with."""
        if self.saved is None:
            raise RunError(f"no run has been started in {self.place}")
        if self._state:
            return self._state
        locks = [self._lock, *(revised.lock for revised in self.saved.record.revisions if revised.lock)]
        if locks[-1] is None:
            raise RunError(f"{self.place} is a run file of format 1, which does not hold its plan; give the plan too")
        return self.state_on(evolve(plan_of(locks[-1]), ceiling=self.saved.record.ceiling))

    @property
    def is_live(self) -> bool:
        return self._is_live

    def read(self, plan: CompiledPlan | None = None) -> None:
        self._follow_the_file()
        try:
            if self.database.has_tables("store", STORE_VERSION):
                with self.database.reading():
                    self._catch_up()
        except NotADatabase:
            from plan_compiler.old_formats.run_files import read_old_run_file

            self._forget()
            if old := read_old_run_file(self._old_file(), plan):
                self.saved, self._lock = old.saved, old.lock

    @contextmanager
    def transaction(self, plan: CompiledPlan) -> Iterator[None]:
        self._follow_the_file()
        if self._stored is None:
            self._upgrade_the_file(plan)
        failure: BaseException | None = None
        try:
            with self.database.transaction():
                if self._stored is None:
                    require_tables(self.database, "store", STORE_VERSION, _TABLES)
                self._catch_up()
                try:
                    yield
                except BaseException as error:
                    failure = error
                stored = self._append()
            self._stored = stored
        except BaseException:
            if self._token is None:
                self._forget()
            raise
        if failure:
            raise failure

    def claim(self) -> None:
        if self._is_live:
            raise RunInUse(f"{self.place} is in use by another runner")
        self._token, self._is_live, self._turn = self.database.hold(), True, None
        self._is_claim_stored = False

    def sign_off(self) -> None:
        self.database.execute("UPDATE plan_runs SET runner = NULL, turn = NULL WHERE name = ?", self.name)
        self._is_claim_stored, self._turn = True, None

    def release(self) -> None:
        # The token in the run's row is dead from now on, so the row need not change.
        if self._token:
            self.database.drop(self._token)
            self._token, self._is_live = None, False

    def has_turn(self, now: float) -> bool:
        others = self.database.execute(
            "SELECT runner, turn FROM plan_runs WHERE turn IS NOT NULL AND name != ?", self.name
        )
        live = {turn for runner, turn in others if self.database.is_held(runner)}
        if self._turn == "at work" and "wanted" in live:
            self._yields_until = now + _YIELD_SECONDS
        elif "at work" in live:
            self._yields_until = 0
        return "at work" not in live and now >= self._yields_until

    def note_turn(self, *, is_at_work: bool, is_wanted: bool) -> None:
        turn = "at work" if is_at_work else "wanted" if is_wanted else None
        self._is_claim_stored &= turn == self._turn
        self._turn = turn

    def rescue(self, error: RunError) -> RunError:
        path = self.database.path
        assert path and self._state
        name = f"{path.stem}.rescued-{secrets.token_hex(4)}{path.suffix}"
        for folder in (path.parent, Path(tempfile.gettempdir())):
            with suppress(DatabaseError, OSError):
                folder.mkdir(parents=True, exist_ok=True)
                # A run holds its inputs and answers, which may not be for whoever else can read that folder.
                (folder / name).touch(0o600, exist_ok=False)
                self.copy_to(Sqlite(folder / name))
                return DatabaseError(f"{error}, so no more steps were started; the run is now in {folder / name}")
        return error

    def copy_to(self, database: Sqlite, name: str | None = None) -> None:
        """Write the run, as it was last read, into a store that has none of its name."""
        copy = StoredLog(database, name or self.name)
        with database.transaction():
            require_tables(database, "store", STORE_VERSION, _TABLES)
            if self.saved:
                copy.saved, copy._state, copy._lock, copy.config = self.saved, self._state, self._lock, self.config
                copy._append()

    def set_config(self, config: str) -> None:
        with self.database.transaction():
            self.database.execute("UPDATE plan_runs SET config = ? WHERE name = ?", config, self.name)
        self.config = config

    def delete(self) -> None:
        """Remove the run, unless a runner is at work on it. The ledger keeps what it has done."""
        with self.database.transaction():
            runners = self.database.execute("SELECT runner FROM plan_runs WHERE name = ?", self.name)
            if any(runner and self.database.is_held(runner) for (runner,) in runners):
                raise RunInUse(f"{self.place} is in use by another runner")
            self.database.execute("DELETE FROM plan_runs WHERE name = ?", self.name)
            for table in ("plan_heads", "plan_events", "plan_questions", "plan_answers", "plan_notices"):
                self.database.execute(f"DELETE FROM {table} WHERE run = ?", self.name)
        self._forget()

    def _forget(self) -> None:
        self.saved = self._state = self._lock = self._stored = None
        self._is_live, self._is_claim_stored = False, True

    def _follow_the_file(self) -> None:
        """Without the claim the file is right, whatever has become of it. With it, the run in memory is."""
        if self._token is None and (self.database.is_replaced or self._stored is None):
            if self.database.is_replaced and not self.database.holds_a_ledger:
                self.database.close()
            self._forget()

    def _old_file(self) -> Path:
        from plan_compiler.old_formats.run_files import is_old_run_file

        if not (self.database.path and is_old_run_file(self.database.path)):
            raise NotADatabase(f"{self.database.place}: this is not a run file, and it is left as it is")
        return self.database.path

    def _upgrade_the_file(self, plan: CompiledPlan) -> None:
        """Turn a run file of an earlier release into a store that holds its run."""
        with suppress(NotADatabase):
            self.database.has_tables("store", STORE_VERSION)
            return
        from plan_compiler.old_formats.run_files import out_of_use, replacement_for

        with out_of_use(path := self._old_file()):
            self.read(plan)
            if self._stored is None:
                if self.saved and (self._lock or self.saved.digest == plan.digest):
                    self._lock = self._lock or plan.lock().to_json()
                    self.put(self.state)
                with replacement_for(path) as draft:
                    self.copy_to(database := Sqlite(draft))
                    database.close()
        self._forget()

    def _catch_up(self) -> None:
        if self._given_name is None and self._stored is None:
            present = _names(self.database)
            if len(present) > 1 and DEFAULT_NAME not in present:
                raise RunError(f"{self.place} holds the runs {names(present)}; say which is meant with `name`")
            self.name = present[0] if len(present) == 1 else DEFAULT_NAME
        row = self.database.execute("SELECT runner, config FROM plan_runs WHERE name = ?", self.name)
        count, last = self._stored or (0, "")
        query = "SELECT position, event FROM plan_events WHERE run = ? AND position >= ? ORDER BY position"
        found = self.database.execute(query, self.name, first := max(count - 1, 0))
        if found and found[-1][0] != first + len(found) - 1:
            raise DatabaseError(f"{self.place} is damaged, and is left as it is: the run lacks an event")
        texts = [text for _, text in found]
        if self._stored and not (row and (not count or texts[:1] == [last]) and self._is_still_mine(row[0][0], texts)):
            if self._token:
                raise DatabaseError(f"{self.database.place} was removed or replaced")
            self._forget()
            return self._catch_up()
        if row:
            runner, self.config = row[0]
            self._is_live = bool(runner and self.database.is_held(runner))
            self._take_in(texts[1:] if count else texts)
        return None

    def _is_still_mine(self, runner: str | None, texts: Sequence[str]) -> bool:
        """Tell whether the claim stands, and nobody has appended where this runner has events that it could not."""
        assert self.saved and self._stored
        is_forked = len(self.saved.record.events) > self._stored[0] and len(texts) > bool(self._stored[0])
        return not is_forked and (self._token is None or runner == self._token or not self._is_claim_stored)

    def _take_in(self, texts: Sequence[str]) -> None:
        try:
            events = [json.loads(text) for text in texts]
            if self.saved is None:
                ((head, self._lock),) = self.database.execute(
                    "SELECT head, lock FROM plan_heads WHERE run = ?", self.name
                )
                self.saved = SavedRun.of(json.loads(head), events)
            else:
                for event in map(event_from_dict, events):
                    (self._state or self.saved.record).add(event)
        except (ValueError, RecursionError) as error:
            raise DatabaseError(f"{self.place} is damaged, and is left as it is: {error}") from None
        if texts or self._stored is None:
            self._stored = (self._stored or (0, ""))[0] + len(texts), texts[-1] if texts else ""

    def _append(self) -> tuple[int, str] | None:
        """Store what is new, and return what `_stored` is once that has been committed."""
        if self.saved is None:
            return None
        database, state, (count, last) = self.database, self._state, self._stored or (0, "")
        new = self.saved.record.events[count:]
        if self._stored is None:
            self._lock = self._lock or (state.plan.lock().to_json() if state else None)
            database.execute("INSERT INTO plan_heads VALUES (?, ?, ?)", self.name, _text(self.saved.head()), self._lock)
            database.execute(
                "INSERT INTO plan_runs VALUES (?, ?, ?, ?, NULL, NULL, 0)",
                self.name,
                _summary(state),
                time.time(),
                self.config,
            )
        for position, event in enumerate(new, count):
            last = _text(event_to_dict(event))
            database.execute("INSERT INTO plan_events VALUES (?, ?, ?)", self.name, position, last)
        if new and state:
            database.execute(
                "UPDATE plan_runs SET summary = ?, changed_at = ? WHERE name = ?",
                _summary(state),
                time.time(),
                self.name,
            )
            update_index(database, self.name, state, new)
            if status_at_rest(state) != "running":
                database.execute("UPDATE plan_runs SET is_due = 0 WHERE name = ?", self.name)
            elif self._stored and not self._is_live and any(isinstance(event, _FREEING) for event in new):
                database.execute("UPDATE plan_runs SET is_due = 1 WHERE name = ?", self.name)
        if self._token and not self._is_claim_stored:
            claim = self._token, self._turn, self.is_served, self.name
            database.execute("UPDATE plan_runs SET runner = ?, turn = ?, is_due = is_due AND ? WHERE name = ?", *claim)
            self._is_claim_stored = True
        return count + len(new), last


def _names(database: Sqlite) -> list[str]:
    is_there = database.has_tables("store", STORE_VERSION)
    return [name for (name,) in database.execute("SELECT name FROM plan_runs ORDER BY name")] if is_there else []


def _summary(state: RunState | None) -> str:
    """A run of format 1 may be stored without its plan, and then nothing is known of it."""
    summary: dict[str, Any] = {
        "goal": "",
        "status": "running",
        "reason": None,
        "finished": 0,
        "failed": 0,
        "waiting": 0,
        "spent": 0,
    }
    if state:
        record = state.record
        summary = {
            "goal": state.plan.goal,
            "status": status_at_rest(state),
            "reason": state.reason,
            "finished": len(record.log),
            "failed": len(record.failures),
            "waiting": 0 if state.has_ended else len(record.questions),
            "spent": float(record.spent),
            "failed_items": failed_items(state) if state.has_ended else 0,
        }
    return _text(summary)


def _text(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
