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
from plan_compiler.inbox.links import LINK_SECONDS, Links, Visitor, hash_of, link_to
from plan_compiler.inbox.lists import Lists, Row
from plan_compiler.workers.project_runs import ProjectRuns

# A notice waits until no question has come for a moment, but not for ever.
_QUIET_SECONDS, _LONGEST_GATHERING_SECONDS = 2, 30
# The pause after a notice triples with each that the person has had in the last hour, and so with each failure.
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 5, 900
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
    _retry_at: float = 0

    def due(self, project: ProjectRuns, now: float) -> list[Row]:
        """Return the questions to tell of now, if it is time."""
        rows = Lists(project, self.visitor).untold(now) if now >= self._retry_at else []
        if not rows:
            return []
        asked = [row.at or 0 for row in rows]
        query = "SELECT made_at FROM plan_links WHERE expires > ? AND made_at > ? AND name = ? AND made_by IS NULL"
        sent = [at for (at,) in project.store.database.execute(query, now, now - _HOUR, self.visitor.name)]
        rested = max(sent) + _pause(len(sent)) if sent else 0
        # Whatever the pause, a person has at least half of a question's time.
        latest = min(((row.at + row.deadline) / 2 for row in rows if row.at and row.deadline), default=rested)
        gathered = min(max(asked) + _QUIET_SECONDS, min(asked) + _LONGEST_GATHERING_SECONDS)
        return rows if now >= max(gathered, min(rested, latest)) else []

    def send(self, project: ProjectRuns, rows: Sequence[Row], address: str) -> None:
        """Send a notice with a new link, and record that or why it could not be sent."""
        links, name = Links(project), self.visitor.name
        secret, failure = links.issue(self.visitor, None), None
        try:
            _deliver(self.notify, *_words(name, project.folder.name, rows, link_to(address, secret)))
            self._failures = 0
            _log.info("told %s of %s", quote(name), counted(len(rows), "question"))
        except NotSent as error:
            links.withdraw(secret)
            failure, self._failures = printable(str(error)), self._failures + 1
            self._retry_at = time.time() + _pause(self._failures)
            _log.warning("could not tell %s, and will try again: %s", quote(name), failure)
        database, outcome = project.store.database, (time.time(), None if failure else hash_of(secret), failure)
        with database.transaction():
            for row in rows:
                notice = row.reference.run, row.reference.id, same_name(name), name, *outcome
                database.execute("INSERT OR REPLACE INTO plan_notices VALUES (?, ?, ?, ?, ?, ?, ?)", *notice)


def forget_failures(project: ProjectRuns) -> None:
    """Drop each failure that will not be tried again, as when the person has left or has answered anyway."""
    database, people = project.store.database, project.registry.people
    for (name,) in database.execute("SELECT DISTINCT name FROM plan_notices WHERE failure IS NOT NULL"):
        person = people.get(name)
        untold = Lists(project, Visitor(name, person.roles)).untold(time.time()) if person and person.notify else []
        failed = database.execute("SELECT run, id FROM plan_notices WHERE failure IS NOT NULL AND name = ?", name)
        if stale := set(failed) - {(row.reference.run, row.reference.id) for row in untold}:
            with database.transaction():
                query = "DELETE FROM plan_notices WHERE run = ? AND id = ? AND name = ? AND failure IS NOT NULL"
                for run, question in stale:
                    database.execute(query, run, question, name)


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
