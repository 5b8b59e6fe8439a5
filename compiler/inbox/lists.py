"""What waits for a person and what they have answered, across runs. A page of either reads only its own rows."""

import json
from typing import Final
from urllib.parse import quote, unquote

from attrs import frozen

from plan_compiler.engines.question_index import ANYBODY
from plan_compiler.engines.roles import same_name
from plan_compiler.inbox.links import Visitor
from plan_compiler.inbox.live_config import IS_OURS
from plan_compiler.workers.project_runs import ProjectRuns
from plan_compiler.workers.question_view import Value, in_words, label_for, title_for

_UNANSWERED: Final = f"""FROM plan_questions AS asked JOIN plan_runs ON name = run WHERE role = ? AND {IS_OURS}
    AND NOT EXISTS (SELECT 1 FROM plan_answers WHERE run = asked.run AND id = asked.id AND person = ?)"""
_UNTOLD: Final = """AND NOT EXISTS (SELECT 1 FROM plan_notices JOIN plan_links ON hash = link
    WHERE run = asked.run AND id = asked.id AND person = ? AND expires > ?)"""


@frozen(order=True)
class Reference:
    """Names one question of one run. As text it is a part of an address."""

    run: str
    id: str

    @classmethod
    def parse(cls, text: str) -> "Reference":
        run, _, question = text.partition("/")
        return cls(unquote(run), question)

    def __str__(self) -> str:
        return f"{quote(self.run, safe='')}/{self.id}"


@frozen
class Row:
    reference: Reference
    _kind: str
    _held: str | None
    _preview: str
    #: When it was asked or, in a list of answers, answered.
    at: float | None
    deadline: float | None = None
    #: In a list of answers, what the person said.
    said: str = ""

    @property
    def title(self) -> str:
        return title_for(self._kind, self._held)

    @property
    def preview(self) -> list[Value]:
        return [Value(label_for(name), in_words(value)) for name, value in json.loads(self._preview)]


class Lists:
    def __init__(self, project: ProjectRuns, visitor: Visitor) -> None:
        self._database, self._config = project.store.database, project.config.name
        self._person, self._roles = same_name(visitor.name), (ANYBODY, *visitor.roles)

    def waiting(self, most: int) -> list[Row]:
        """Return the first questions that the person may answer: by deadline, and then the oldest."""
        return self._open("", (), most)

    def untold(self, now: float) -> list[Row]:
        """Return the waiting questions of which no notice has told the person, with a link that still works."""
        return self._open(_UNTOLD, (self._person, now), -1)

    def answered(self, most: int) -> list[Row]:
        """Return the person's latest answers."""
        query = f"""SELECT run, id, kind, held, preview, at, NULL, said FROM plan_answers JOIN plan_runs ON name = run
            WHERE person = ? AND {IS_OURS} ORDER BY at DESC LIMIT ?"""
        rows = self._database.execute(query, self._person, self._config, most)
        return [Row(Reference(run, question), *rest) for run, question, *rest in rows]

    def said(self, reference: Reference) -> str:
        """Return what the person's answer came to, such as "approved", or nothing if they have given none."""
        query = "SELECT said FROM plan_answers WHERE run = ? AND id = ? AND person = ?"
        return next((said for (said,) in self._database.execute(query, reference.run, reference.id, self._person)), "")

    def has_part_in(self, run: str) -> bool:
        """Tell whether the run has a question for one of the person's roles, or an answer of theirs."""
        answers = self._database.execute("SELECT 1 FROM plan_answers WHERE run = ? AND person = ?", run, self._person)
        roles = self._database.execute("SELECT DISTINCT role FROM plan_questions WHERE run = ?", run)
        return bool(answers) or any(role in self._roles for (role,) in roles)

    def _open(self, test: str, values: tuple[object, ...], most: int) -> list[Row]:
        # One query for each role reads the index in order, and can stop early.
        query = f"""SELECT due, coalesce(asked_at, 0), run, id, kind, held, preview, asked_at, deadline
            {_UNANSWERED} {test} ORDER BY due, asked_at, run, id LIMIT ?"""
        rows = {
            row
            for role in self._roles
            for row in self._database.execute(query, role, self._config, self._person, *values, most)
        }
        first = sorted(rows, key=lambda row: row[:4])[: None if most < 0 else most]
        return [Row(Reference(run, question), *rest) for _, _, run, question, *rest in first]
