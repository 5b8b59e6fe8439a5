"""Tell people through Apprise that questions wait for them.

One notice tells of all of a person's new questions. The store has what each person was told, so a restart repeats
nothing, but for a notice that was on its way. A notice has no text from a plan, an input or an answer.
"""

import logging
import os
import re
import time
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from typing import Final

import apprise
from attrs import define

from plan_compiler.base.words import counted, printable, quote
from plan_compiler.engines.roles import same_name
from plan_compiler.engines.store import STORE_VERSION
from plan_compiler.inbox.links import LINK_SECONDS, Links, Visitor, hash_of, link_to
from plan_compiler.inbox.lists import Lists, Reference, Row
from plan_compiler.inbox.live_config import IS_OURS
from plan_compiler.workers.project_runs import ProjectRuns

# A notice waits until no question has come for a moment, but not for ever.
_QUIET_SECONDS, _LONGEST_GATHERING_SECONDS = 2, 30
# The pause after a notice triples with each that the person has had in the last hour, and so with each failure.
_SHORTEST_PAUSE_SECONDS, _FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 1, 5, 900
_REVOKED: Final = "their links were revoked, so they get no notice until the next `plan-run invite` for them"
_HOUR: Final = 3600
_VARIABLE: Final = re.compile(r"\$\{([^{}]+)}")

_log = logging.getLogger("plan_compiler.inbox")


class NotSent(Exception):
    """Says why, without the person's URL, which may hold a password."""


@define
class Notifier:
    """Sends one person's notices, one at a time."""

    visitor: Visitor
    notify: str
    _failures: int = 0
    _failed_at: float = 0

    def due(self, project: ProjectRuns, now: float) -> list[Row]:
        """Return the questions to tell of now, if it is time."""
        if not (rows := Lists(project, self.visitor).untold(now)):
            return []
        asked = [row.at or 0 for row in rows]
        gathered = min(max(asked) + _QUIET_SECONDS, min(asked) + _LONGEST_GATHERING_SECONDS)
        query = "SELECT made_at FROM plan_links WHERE expires > ? AND made_at > ? AND name = ? AND made_by IS NULL"
        sent = [at for (at,) in project.store.database.execute(query, now, now - _HOUR, self.visitor.name)]
        last, count = (self._failed_at, self._failures) if self._failures else (max(sent, default=0), len(sent))
        # No wait takes more than half of a question's time or, after a failure, of what was left of that.
        halves = ((max(row.at, self._failed_at) + row.deadline) / 2 for row in rows if row.at and row.deadline)
        at = min([max(gathered, last + _pause(count)), *halves])
        return rows if now >= max(at, self._failed_at + _SHORTEST_PAUSE_SECONDS) else []

    def send(self, project: ProjectRuns, rows: Sequence[Row], address: str) -> None:
        """Send a notice with a new link, and record that or why it could not be sent."""
        links, name = Links(project), self.visitor.name
        # A revocation either ends this link or is seen here, since the link is made first.
        secret = links.issue(self.visitor, None)
        if same_name(name) in links.revoked():
            links.withdraw(secret)
            return
        try:
            _deliver(self.notify, *_words(name, project.folder.name, rows, link_to(address, secret)))
        except NotSent as error:
            links.withdraw(secret)
            self._failures, self._failed_at = self._failures + 1, time.time()
            _log.warning("could not tell %s, and will try again: %s", quote(name), failure := printable(str(error)))
            _record(project, name, rows, failure=failure)
        else:
            self._failures, self._failed_at = 0, 0
            _log.info("told %s of %s", quote(name), counted(len(rows), "question"))
            _record(project, name, rows, link=hash_of(secret))


def update_failures(project: ProjectRuns) -> None:
    """Keep the reasons why people are not told of open questions current. A closed question keeps its last ones.

    A revocation is such a reason. A failure goes if it will not be tried again, as when the person has left.
    """
    database, people, revoked = project.store.database, project.registry.people, Links(project).revoked()
    if not database.has_tables("store", STORE_VERSION):
        return
    failures: dict[str, dict[Reference, str]] = {name: {} for name in people if same_name(name) in revoked}
    query = f"""SELECT notice.name, run, id, failure FROM plan_notices AS notice JOIN plan_questions USING (run, id)
        JOIN plan_runs ON plan_runs.name = run WHERE failure IS NOT NULL AND {IS_OURS}"""
    for name, run, question, failure in database.execute(query, project.config.name):
        failures.setdefault(name, {})[Reference(run, question)] = failure
    for name, failed in failures.items():
        person, is_revoked = people.get(name), same_name(name) in revoked
        untold = Lists(project, Visitor(name, person.roles)).untold(time.time()) if person and person.notify else []
        if is_revoked and (new := [row for row in untold if failed.get(row.reference) != _REVOKED]):
            _record(project, name, new, failure=_REVOKED)
        current = {row.reference for row in untold if is_revoked or failed.get(row.reference) != _REVOKED}
        if stale := failed.keys() - current:
            with database.transaction():
                # Of a question that has closed just now, the failure stays.
                query = """UPDATE plan_notices AS notice SET failure = NULL WHERE run = ? AND id = ? AND name = ?
                    AND EXISTS (SELECT 1 FROM plan_questions WHERE run = notice.run AND id = notice.id)"""
                for each in stale:
                    database.execute(query, each.run, each.id, name)


def _record(
    project: ProjectRuns, name: str, rows: Sequence[Row], *, link: str | None = None, failure: str | None = None
) -> None:
    """A failure leaves an earlier link in place, which shows that the person was told once."""
    query = """INSERT INTO plan_notices VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (run, id, person) DO UPDATE
        SET name = excluded.name, at = excluded.at, link = coalesce(excluded.link, link), failure = excluded.failure"""
    with (database := project.store.database).transaction():
        for each in (row.reference for row in rows):
            database.execute(query, each.run, each.id, same_name(name), name, time.time(), link, failure)


def _pause(count: int) -> float:
    return float(min(_FIRST_PAUSE_SECONDS * 3 ** min(count - 1, 10), _LONGEST_PAUSE_SECONDS))


def _words(name: str, project: str, rows: Sequence[Row], link: str) -> tuple[str, str]:
    waits = f"{counted(len(rows), 'new question')} {'is' if len(rows) == 1 else 'are'} waiting for you"
    lines = [f"{name}, {waits}:", ""]
    lines += (f"- {title}" + f" ({n:,})" * (n > 1) for title, n in Counter(row.title for row in rows).most_common(5))
    if deadline := rows[0].deadline:
        due = f"{datetime.fromtimestamp(deadline).astimezone():%a %d %b, %H:%M %Z}"
        lines += ("", f"{'It' if len(rows) == 1 else 'The first'} is due by {due}.")
    lasts = counted(LINK_SECONDS // (24 * _HOUR), "day")
    lines += ("", link, "", f"This link answers in your name, and works for {lasts}. Do not pass it on.")
    return f"{printable(project)}: {waits}", "\n".join(lines)


def _deliver(notify: str, title: str, body: str) -> None:
    if unset := [name for name in _VARIABLE.findall(notify) if not os.environ.get(name)]:
        raise NotSent(f"`plan-run serve` has no environment variable {quote(unset[0])}")
    service = apprise.Apprise.instantiate(_VARIABLE.sub(lambda found: os.environ[found[1]], notify))
    if service is None:
        raise NotSent("Apprise cannot use the `notify` URL")
    if not apprise.Apprise(service).notify(body, title, body_format=apprise.NotifyFormat.TEXT):
        raise NotSent(f"{service.service_name} could not be reached, or refused the notice")
