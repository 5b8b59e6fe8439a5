"""A Postgres database for the ledger of workers on several machines. It needs the `postgres` extra.

A token is an advisory lock of the connection's session, which the server drops once it has lost the connection.
"""

import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Final

import psycopg
from psycopg.conninfo import conninfo_to_dict

from plan_compiler.engines.database import DatabaseError

# Any number will do, as long as every writer takes the same.
_WRITERS_LOCK: Final = 0x706C616E5F6C6467
# Both sides notice within about a minute that the other's machine has gone.
_CLIENT_SETTINGS: Final = {
    "connect_timeout": 10,
    "keepalives_idle": 30,
    "keepalives_interval": 10,
    "keepalives_count": 3,
    # No keepalive is sent while data is on its way.
    "tcp_user_timeout": 60_000,
}
_SERVER_SETTINGS: Final = {
    "tcp_keepalives_idle": 30,
    "tcp_keepalives_interval": 10,
    "tcp_keepalives_count": 3,
    "lock_timeout": "'60s'",
    "idle_in_transaction_session_timeout": "'60s'",
    # A claim that a crash of the server has lost would let its action be made again.
    "synchronous_commit": "on",
    # Each statement must see what the writer before has committed, whatever the server's default.
    "default_transaction_isolation": "'read committed'",
}


class Postgres:
    """One connection, which is made at first use, and again after it has been lost."""

    def __init__(self, url: str) -> None:
        try:
            self._settings: dict[str, Any] = _CLIENT_SETTINGS | conninfo_to_dict(url)
        except psycopg.Error:
            # The error would quote the URL, with its password.
            raise DatabaseError("the ledger's URL is not one that Postgres can read") from None
        self.place = f"the ledger at {self._settings.get('host', 'localhost')}/{self._settings.get('dbname', '')}"
        self._mutex = threading.RLock()
        self._connection: psycopg.Connection[Any] | None = None
        self._is_in_transaction = False
        self._tokens: set[str] = set()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._mutex:
            if self._is_in_transaction:
                yield
                return
            try:
                self.execute("BEGIN")
            except DatabaseError:
                # The server may have closed a connection that lay idle.
                self.execute("BEGIN")
            self._is_in_transaction = True
            try:
                self.execute("SELECT pg_advisory_xact_lock(?)", _WRITERS_LOCK)
                yield
                self.execute("COMMIT")
            except BaseException:
                with suppress(DatabaseError):
                    self.execute("ROLLBACK")
                raise
            finally:
                self._is_in_transaction = False

    def execute(self, sql: str, *values: object) -> list[Any]:
        with self._mutex:
            try:
                if self._connection is None or (self._connection.closed and not self._is_in_transaction):
                    self._connect()
                assert self._connection
                cursor = self._connection.execute(sql.replace("?", "%s").encode(), values)
                return cursor.fetchall() if cursor.description else []
            except (psycopg.Error, UnicodeError) as error:
                raise DatabaseError(f"{self.place}: {' '.join(str(error).split())}") from None

    def hold(self) -> str:
        token = str(secrets.randbits(63))
        with self._mutex:
            self.execute("SELECT pg_advisory_lock(?::bigint)", token)
            self._tokens.add(token)
        return token

    def drop(self, token: str) -> None:
        with self._mutex, suppress(DatabaseError):
            if token in self._tokens:
                self._tokens.remove(token)
                self.execute("SELECT pg_advisory_unlock(?::bigint)", token)

    def is_held(self, token: str) -> bool:
        # A session may take its own lock again, so it cannot ask the server about that.
        return token in self._tokens or not self.execute("SELECT pg_try_advisory_xact_lock(?::bigint)", token)[0][0]

    def close(self) -> None:
        with self._mutex:
            if self._connection:
                self._connection.close()
            self._connection = None
            self._tokens.clear()

    def _connect(self) -> None:
        self.close()
        connection = psycopg.connect(autocommit=True, **self._settings)
        try:
            connection.execute("; ".join(f"SET {key} = {value}" for key, value in _SERVER_SETTINGS.items()).encode())
        except psycopg.Error:
            connection.close()
            raise
        self._connection = connection
