"""A SQLite file, as the store and the ledger use it: one writer at a time, and tokens that end with their process."""

import secrets
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, Final, Protocol

from filelock import FileLock, lock_descriptor

from plan_compiler.base.errors import RunError

_PATIENCE_SECONDS: Final = 60


class DatabaseError(RunError):
    """The database cannot be read or written."""


class NotADatabase(DatabaseError):
    """The file holds something else, and is left as it is."""


class Database(Protocol):
    """What the ledger needs of SQLite or Postgres. Any thread may use one."""

    #: Names it in messages, without any password.
    place: str

    def transaction(self) -> AbstractContextManager[None]:
        """Keep all other writers out. One inside another is part of that."""

    def execute(self, sql: str, *values: object) -> list[Any]:
        """Run a statement with `?` for its values, and return its rows."""

    def hold(self) -> str:
        """Return a new token, which is held until it is dropped or this process dies."""

    def drop(self, token: str) -> None: ...

    def is_held(self, token: str) -> bool: ...

    def close(self) -> None: ...


def require_tables(database: Database, part: str, version: int, statements: Iterable[str]) -> None:
    """Create the tables of the store or the ledger, unless they are there. Call it inside a transaction."""
    database.execute("CREATE TABLE IF NOT EXISTS plan_versions (part TEXT PRIMARY KEY, version INTEGER NOT NULL)")
    if not has_tables(database, part, version):
        for statement in statements:
            database.execute(statement)
        database.execute("INSERT INTO plan_versions VALUES (?, ?)", part, version)


def has_tables(database: Database, part: str, version: int) -> bool:
    found = database.execute("SELECT version FROM plan_versions WHERE part = ?", part)
    if found and found[0][0] != version:
        raise DatabaseError(f"{database.place}: its {part} has format version {found[0][0]}; {version} can be read")
    return bool(found)


class Sqlite:
    """A database in a file, which is made at the first write, or with no path in memory.

    It keeps SQLite's rollback journal, so the one file is always whole: it can be copied, and a stale log is never
    applied to a file that has replaced it.
    """

    def __init__(self, path: Path | None = None) -> None:
        self.path, self.place = path, str(path or "memory")
        #: A ledger must never start again from nothing because its file has gone, so it does not follow the path.
        self.holds_a_ledger = False
        self._mutex = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._opened_as: object = None
        self._depth = 0
        self._tokens: dict[str, FileLock] = {}

    @property
    def is_replaced(self) -> bool:
        """Tell whether the file that was opened has since been removed, or another put in its place."""
        return self._connection is not None and self._identity() != self._opened_as

    def has_tables(self, part: str, version: int) -> bool:
        """Tell whether the store or the ledger is there. This makes no file."""
        if self.path and not (self._connection or self.path.exists()):
            return False
        with self.reading():
            is_ours = self.execute("SELECT 1 FROM sqlite_master WHERE name = 'plan_versions'")
            return bool(is_ours) and has_tables(self, part, version)

    def transaction(self) -> AbstractContextManager[None]:
        return self._transaction("BEGIN IMMEDIATE")

    def reading(self) -> AbstractContextManager[None]:
        """See one state of the database for several statements. This needs no right to write."""
        return self._transaction("BEGIN")

    def execute(self, sql: str, *values: object) -> list[Any]:
        with self._mutex:
            # After some errors, such as a full disk, SQLite ends the transaction by itself.
            if self._depth and not (self._connection and self._connection.in_transaction):
                raise DatabaseError(f"{self.place}: an earlier error has ended the transaction")
            try:
                return (self._connection or self._connect()).execute(sql, values).fetchall()
            except (sqlite3.Error, UnicodeError) as error:
                raise self._explained(error) from None

    def hold(self) -> str:
        token = secrets.token_hex(8)
        if self.path:
            try:
                # The system drops the lock when its process dies, and the library closes it in a forked child.
                self._tokens[token] = lock = FileLock(self._lock_file(token), mode=0o644, thread_local=False)
                lock.acquire(blocking=False)
            except OSError as error:
                raise DatabaseError(f"{self.place}: {error}") from None
        return token

    def drop(self, token: str) -> None:
        if lock := self._tokens.pop(token, None):
            lock.release(force=True)
            with suppress(OSError):
                Path(lock.lock_file).unlink()

    def is_held(self, token: str) -> bool:
        if self.path is None or token in self._tokens:
            return True
        try:
            # Reading is enough to try a lock, and is all that another login may be allowed.
            with self._lock_file(token).open("rb") as file:
                if not lock_descriptor(file.fileno(), blocking=False):
                    return True
        except OSError as error:
            # Whoever may not ask cannot know that the holder is dead.
            return not isinstance(error, FileNotFoundError)
        with suppress(OSError):
            self._lock_file(token).unlink()
        return False

    def close(self) -> None:
        with self._mutex:
            for token in list(self._tokens):
                self.drop(token)
            if self._connection:
                self._connection.close()
                self._connection = None

    def __del__(self) -> None:
        self.close()

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[None]:
        """One inside another is a savepoint, since the outer one may go on after it has failed."""
        with self._mutex:
            if not self._depth and self.is_replaced:
                raise DatabaseError(f"{self.place} was removed or replaced")
            is_inner = self._depth > 0
            self.execute("SAVEPOINT part" if is_inner else begin)
            self._depth += 1
            try:
                yield
                self.execute("RELEASE part" if is_inner else "COMMIT")
            except BaseException:
                with suppress(DatabaseError):
                    for statement in ("ROLLBACK TO part", "RELEASE part") if is_inner else ("ROLLBACK",):
                        self.execute(statement)
                raise
            finally:
                self._depth -= 1

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(
            self.path or ":memory:", _PATIENCE_SECONDS, isolation_level=None, check_same_thread=False
        )
        try:
            tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
            if tables and "plan_versions" not in tables:
                raise NotADatabase(f"{self.place} is the database of another program, and it is left as it is")
        except BaseException:
            connection.close()
            raise
        self._connection, self._opened_as = connection, self._identity()
        return connection

    def _explained(self, error: Exception) -> DatabaseError:
        if getattr(error, "sqlite_errorname", "") == "SQLITE_NOTADB":
            return NotADatabase(f"{self.place} is no database of runs, and it is left as it is")
        if self.path and self.path.is_dir():
            return DatabaseError(f"{self.place} is a folder, not a database")
        if self.path and not self.path.parent.is_dir():
            return DatabaseError(f"{self.place} cannot be written: there is no folder {self.path.parent}")
        return DatabaseError(f"{self.place}: {error}")

    def _lock_file(self, token: str) -> Path:
        if not (self.path and token.isalnum()):
            raise DatabaseError(f"{self.place} is damaged")
        return self.path.with_name(f".{self.path.name}.{token}")

    def _identity(self) -> object:
        with suppress(OSError):
            if self.path:
                found = self.path.stat()
                return found.st_dev, found.st_ino
        return None
