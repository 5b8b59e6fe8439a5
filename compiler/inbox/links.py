"""Signed links, each of which lets one person into one project's inbox for a while.

A link works only if its signature fits the key, and the store has its hash. The key is in the user's state folder, and
the link itself is kept nowhere. So whoever has read the key, the store or both still cannot make one, or find one out.

The tables are a stored format: a change needs a new version and a migration.
"""

import hashlib
import hmac
import json
import os
import re
import secrets
import tempfile
import time
from contextlib import suppress
from typing import Final

from attrs import frozen
from itsdangerous import Signer, URLSafeSerializer

from plan_compiler.base.errors import RunError
from plan_compiler.base.words import names, quote
from plan_compiler.engines.database import Sqlite, require_tables
from plan_compiler.engines.roles import same_name
from plan_compiler.workers.places import make_database_file, make_state_folder, state_root
from plan_compiler.workers.project_runs import ProjectRuns

INBOX_VERSION: Final = 1
LINK_SECONDS: Final = 7 * 24 * 3600
_KEY_BYTES: Final = 32
# A revocation is a row of `plan_links` with this for its `key`. It has expired, and no secret has its hash.
_REVOKED: Final = "revoked"
_TABLES: Final = (
    # `made_by` is a login name, or null for a notice. `key` is the fingerprint of the key that signed the link.
    """CREATE TABLE plan_links (
        hash TEXT PRIMARY KEY, config TEXT NOT NULL, name TEXT NOT NULL, roles TEXT NOT NULL, key TEXT NOT NULL,
        made_by TEXT, made_at REAL NOT NULL, expires REAL NOT NULL)""",
    "CREATE INDEX plan_links_by_expiry ON plan_links (expires)",
    # The latest server of each config: the token that it holds while it lives, its own address and its key.
    "CREATE TABLE plan_servers (config TEXT PRIMARY KEY, token TEXT NOT NULL, url TEXT NOT NULL, key TEXT NOT NULL)",
)


@frozen
class Visitor:
    """A person of the config, with the roles that it gives them now."""

    name: str
    roles: tuple[str, ...]


@frozen
class LinkRecord:
    name: str
    made_by: str | None
    made_at: float
    expires: float
    is_revocation: bool


class Links:
    """The links of a project, under its config as it was read."""

    def __init__(self, project: ProjectRuns) -> None:
        self._project, self._database, self._config = project, project.store.database, project.config.name
        self._people, self._key = project.registry.people, _signing_key()
        self._fingerprint = hashlib.sha256(self._key).hexdigest()[:16]
        self._serializer = URLSafeSerializer(self._key, "link", signer_kwargs={"digest_method": hashlib.sha256})

    @property
    def _has_tables(self) -> bool:
        return self._database.has_tables("inbox", INBOX_VERSION)

    def visitor_named(self, name: str) -> Visitor:
        """Return the person with that name, in any spelling, or raise `RunError`."""
        for known, person in self._people.items():
            if same_name(known) == same_name(name):
                return Visitor(known, person.roles)
        advice = f"it has {names(self._people)}" if self._people else "add them there"
        raise RunError(f"{quote(name)} is not under [people] in the config; {advice}")

    def issue(self, visitor: Visitor, made_by: str | None, seconds: float = LINK_SECONDS) -> str:
        """Record a new link, and return its secret."""
        now = time.time()
        secret = self._serializer.dumps([visitor.name, int(now + seconds), secrets.token_urlsafe(16)])
        self._create_tables()
        self._insert(hash_of(secret), visitor, self._fingerprint, made_by, now, now + seconds)
        return secret

    def withdraw(self, secret: str) -> None:
        """Forget a link that could not be sent."""
        self._database.execute("DELETE FROM plan_links WHERE hash = ?", hash_of(secret))

    def visitor_with(self, secret: str) -> Visitor | None:
        """Return the person whom a link lets in now, if any. This changes nothing."""
        if not (secret.isascii() and self._serializer.loads_unsafe(secret)[0] and self._has_tables):
            return None
        query = "SELECT name, roles, key FROM plan_links WHERE hash = ? AND config = ? AND expires > ?"
        rows = self._database.execute(query, hash_of(secret), self._config, time.time())
        return self.visitor_named(rows[0][0]) if rows and self._stands(*rows[0]) else None

    def form_token(self, visitor: Visitor) -> str:
        """Return what this person's forms carry. It outlasts a link, so that a newer one spoils no open page."""
        return hmac.new(Signer(self._key, "form").derive_key(), visitor.name.encode(), "sha256").hexdigest()

    def revoke(self, name: str, by: str) -> int:
        """End each of a person's links, and return how many there were. Raise `RunError` if the name is unknown."""
        self._create_tables()
        with self._database.transaction():
            own = {link: owner for link, owner, _, _ in self._current() if same_name(owner) == same_name(name)}
            owner, now = next(iter(own.values()), None) or self.visitor_named(name).name, time.time()
            self._insert(secrets.token_hex(), Visitor(owner, ()), _REVOKED, by, now, now)
            return self._end(list(own))

    def revoked(self) -> set[str]:
        """Return the people, by `same_name`, whom nobody has invited since their links were revoked."""
        query = "SELECT name, key FROM plan_links WHERE config = ? AND made_by IS NOT NULL ORDER BY rowid"
        rows = self._database.execute(query, self._config) if self._has_tables else []
        latest = {same_name(name): key for name, key in rows}
        return {name for name, key in latest.items() if key == _REVOKED}

    def revoke_lapsed(self) -> None:
        """End the links that have stopped working, so that none comes back with the name or the role."""
        self._end([link for link, *rest in self._current() if not self._stands(*rest)])

    def records(self) -> list[LinkRecord]:
        query = "SELECT name, made_by, made_at, expires, key FROM plan_links WHERE config = ? ORDER BY made_at"
        rows = self._database.execute(query, self._config) if self._has_tables else []
        return [LinkRecord(name, by, at, expires, key == _REVOKED) for name, by, at, expires, key in rows]

    def require_no_other_server(self, token: str | None = None) -> None:
        if (other := self._server()) and other[0] != token and self._database.is_held(other[0]):
            raise RunError(f"another `plan-run serve` is serving this project, at {other[1]}")

    def register_server(self, holder: Sqlite, token: str | None, url: str) -> str:
        """Become or stay the config's only server, or raise `RunError`. Return the token, which `holder` holds."""
        if token and self._server() == (token, url, self._fingerprint):
            return token
        self._create_tables()
        with self._database.transaction():
            self.require_no_other_server(token)
            token = token or holder.hold()
            row = self._config, token, url, self._fingerprint
            self._database.execute("INSERT OR REPLACE INTO plan_servers VALUES (?, ?, ?, ?)", *row)
        return token

    def address(self, default: str) -> str:
        """Return where people reach the inbox, or raise `RunError` if that would refuse this user's links."""
        token, url, key = self._server() or (None, default, None)
        if token and key != self._fingerprint and self._database.is_held(token):
            raise RunError("the running inbox signs with another key; run this as the user who runs `plan-run serve`")
        return self._project.registry.project.url or url

    def _server(self) -> tuple[str, str, str] | None:
        query = "SELECT token, url, key FROM plan_servers WHERE config = ?"
        return next(iter(self._database.execute(query, self._config)), None) if self._has_tables else None

    def _stands(self, name: str, roles: str, key: str) -> bool:
        person = self._people.get(name)
        return person is not None and set(json.loads(roles)) <= set(person.roles) and key == self._fingerprint

    def _current(self) -> list[tuple[str, str, str, str]]:
        query = "SELECT hash, name, roles, key FROM plan_links WHERE expires > ? AND config = ?"
        return self._database.execute(query, time.time(), self._config) if self._has_tables else []

    def _insert(self, link: str, visitor: Visitor, key: str, made_by: str | None, at: float, expires: float) -> None:
        row = link, self._config, visitor.name, json.dumps(visitor.roles), key, made_by, at, expires
        self._database.execute("INSERT INTO plan_links VALUES (?, ?, ?, ?, ?, ?, ?, ?)", *row)

    def _end(self, links: list[str]) -> int:
        for link in links:
            self._database.execute("UPDATE plan_links SET expires = ? WHERE hash = ?", time.time(), link)
        return len(links)

    def _create_tables(self) -> None:
        if self._has_tables:
            return
        if stated := self._project.registry.project.store:
            make_database_file(stated, self._project.folder)
        else:
            make_state_folder(self._project.state_folder)
        with self._database.transaction():
            self._project.store.create()
            require_tables(self._database, "inbox", INBOX_VERSION, _TABLES)


def link_to(address: str, secret: str) -> str:
    """The secret is in the query, since servers put a request's path into their error logs."""
    return f"{address.rstrip('/')}/enter?key={secret}"


def without_links(text: str) -> str:
    """Return what a person has typed, less the secret of any link that they have pasted into it."""
    return re.sub(r"(?<=/enter\?key=)[\w.-]+", "[removed]", text)


def hash_of(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


def _signing_key() -> bytes:
    """Return this user's key, which is made at its first use and is for them alone to read."""
    path = state_root() / "inbox.key"
    if not path.exists():
        make_state_folder(path.parent)
        with tempfile.NamedTemporaryFile(dir=path.parent) as draft, suppress(FileExistsError):
            draft.write(secrets.token_bytes(_KEY_BYTES))
            draft.flush()
            os.fsync(draft.fileno())
            os.link(draft.name, path)
    if len(key := path.read_bytes()) < _KEY_BYTES:
        raise RunError(f"{path} is damaged; delete it, and everybody gets a new link")
    return key
