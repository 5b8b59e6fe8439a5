"""Put questions before one person, and turn what they send into commands under their name."""

import hashlib
from collections.abc import Mapping
from typing import Final

from attrs import Factory, define, evolve

from plan_compiler.base.errors import InvalidArtifact, RunError
from plan_compiler.base.json_values import Json
from plan_compiler.engines.commands import Answer, Command, Fail, Release
from plan_compiler.engines.questions import is_limit, roles_asked
from plan_compiler.engines.store import StoredLog
from plan_compiler.engines.stored_runs import as_it_stands
from plan_compiler.inbox.forms import BadValue, Field, answer_from, fields_for, problems_by_field
from plan_compiler.inbox.links import Visitor
from plan_compiler.inbox.lists import Lists, Reference
from plan_compiler.runtime.run import state_of
from plan_compiler.runtime.state import RunState
from plan_compiler.workers.current_rules import RulesChanged
from plan_compiler.workers.project_runs import NoSuchRun, ProjectRuns
from plan_compiler.workers.question_view import Choice, QuestionView, QuestionViews, in_words
from plan_compiler.workers.run_notes import RunNote

#: The names of a card's controls, beside its fields, which are named by their positions.
CHOICE, SEEN, REASON = "choice", "seen", "reason"
_REASON_FIELD: Final = Field((), "Reason", "text", is_required=True)
_LIMIT_FIELD: Final = Field(("max",), "New limit", "number", is_required=True)


@define
class Card:
    """One question on a page, with its form."""

    reference: Reference
    view: QuestionView
    #: Changes with whatever an answer would be about, so that nobody answers what they have not seen.
    fingerprint: str = ""
    fields: Mapping[str, Field] = Factory(dict)
    #: The present maximum, if it is about a limit.
    limit: float | None = None
    #: What the visitor's own answer came to, if they have given one.
    said: str = ""
    may_see_run: bool = False
    #: What is in each control, and what is wrong with it.
    typed: dict[str, str] = Factory(dict)
    errors: dict[str, str] = Factory(dict)
    #: Why what was sent has not been recorded.
    refusal: str = ""

    @property
    def is_open(self) -> bool:
        return not (self.view.closed or self.said)

    @property
    def may_go_with_the_rest(self) -> bool:
        """Tell whether one button may answer it among others. What frees a held step needs a choice of its own."""
        return not self.view.why_held

    def fields_of(self, choice: Choice) -> Mapping[str, Field]:
        return {"answer": self.fields, "fail": {REASON: _REASON_FIELD}, "release": {}}[choice.command]


class Desk:
    """One person's questions, for one request. Each run is replayed once."""

    def __init__(self, project: ProjectRuns, visitor: Visitor) -> None:
        self._project, self._visitor, self._lists = project, visitor, Lists(project, visitor)
        self._logs: dict[str, StoredLog | None] = {}
        self._views: dict[str, tuple[RunState, QuestionViews]] = {}

    def log(self, run: str) -> StoredLog | None:
        """Return a run of the project's config, if it has one of that name."""
        if run not in self._logs:
            try:
                log = self._project.log(run)
                self._logs[run] = log if RunNote.of(log).config in (None, self._project.config.name) else None
            except NoSuchRun:
                self._logs[run] = None
        return self._logs[run]

    def card(self, reference: Reference) -> Card | None:
        """Return a question, unless there is none of that name or it was never the person's to see."""
        if (log := self.log(reference.run)) is None or log.saved is None:
            return None
        if reference.run not in self._views:
            state = state_of(as_it_stands(log.state, is_live=log.is_live).run)
            self._views[reference.run] = state, QuestionViews(state, lambda: self._project.ledger)
        state, views = self._views[reference.run]
        if (question := state.record.asked.get(reference.id)) is None:
            return None
        said, step = self._lists.said(reference), next(iter(question.steps), question.step)
        # Of a step that a revision has dropped, the view tells nothing but that.
        roles = roles_asked(state, question) if state.was_offered(step) else []
        if roles and not said and set(roles).isdisjoint(self._visitor.roles):
            return None
        view = views.of(question.id)
        card = Card(reference, view, said=said)
        card.may_see_run = self._lists.has_part_in(reference.run)
        if card.is_open:
            about = state.saved.id, evolve(view, responses=(), audience="", deadline=None, at_deadline="")
            card.fingerprint = hashlib.sha256(ascii(about).encode()).hexdigest()
            if is_limit(question):
                card.fields, card.limit, card.typed = (
                    {"0": _LIMIT_FIELD},
                    question.value["max"],
                    {"0": str(view.enough)},
                )
            else:
                fields = fields_for(state.kind_of(step).schema.shape, view.deciding)
                card.fields = {str(position): field for position, field in enumerate(fields)}
        return card

    def submit(self, reference: Reference, typed: Mapping[str, str], default: str | None) -> Card | bool:
        """Record an answer and return True, or return the card with why not. With no answer meant, return False.

        `default` is the label of the choice to make if none is marked.
        """
        if (log := self.log(reference.run)) is None:
            return _gone(reference)
        # A long run is replayed before other writers are kept out. None can then change the question that is judged.
        _ = log.state
        with self._project.store.database.transaction():
            log.read()
            self._views.pop(reference.run, None)
            if (card := self.card(reference)) is None:
                return _gone(reference)
            edited = {name for name, text in typed.items() if text.strip() not in ("", card.typed.get(name))}
            edited -= {SEEN, CHOICE}
            if not (typed.get(CHOICE, default) or (edited and CHOICE not in typed)):
                return False
            card.typed = dict(typed)
            if command := self._command(card, default if card.may_go_with_the_rest else None, edited):
                try:
                    self._project.apply(log, command)
                    return True
                except InvalidArtifact as invalid:
                    _blame(card, invalid)
                except RulesChanged:
                    card.refusal = (
                        "This could not be recorded, since the rules have changed. Tell whoever runs the inbox."
                    )
                except RunError as error:
                    card.refusal = f"This could not be recorded: {error}."
            return card

    def _command(self, card: Card, default: str | None, edited: set[str]) -> Command | None:
        """Return the command that the card's controls make, or note on the card why they make none."""
        view, by, label = card.view, self._visitor.name, card.typed.get(CHOICE, default)
        choice = next((choice for choice in view.choices if choice.label == label), None)
        if not card.is_open:
            card.refusal = "Nothing was changed."
        elif card.typed.get(SEEN) != card.fingerprint:
            card.refusal = "This question has changed since you opened it. Read it again, and then answer."
            card.typed.pop(CHOICE, None)
        elif choice is None:
            card.refusal = "Choose an answer, or leave this one for later."
        elif unused := edited - card.fields_of(choice).keys():
            card.refusal = "Your answer has not been recorded, since it would drop what you typed."
            card.errors = dict.fromkeys(
                unused, f"“{choice.label}” does not use this. Clear it, or choose another answer."
            )
            card.typed.pop(CHOICE, None)
        else:
            card.typed[CHOICE] = choice.label
            values = _values(card, choice)
            if card.errors:
                card.refusal = "Your answer has not been recorded. Correct what is marked below."
            elif choice.command == "release":
                return Release(view.id, by)
            elif choice.command == "fail":
                return Fail(view.id, answer_from(values), by)
            else:
                decision = [(tuple(view.deciding.split(".")), choice.value)] if view.deciding else []
                return Answer(view.id, answer_from([*decision, *values]), by)
        return None


def _values(card: Card, choice: Choice) -> list[tuple[tuple[str, ...], Json]]:
    values = []
    for name, field in card.fields_of(choice).items():
        try:
            values.append((field.keys, value := field.read(card.typed.get(name, ""))))
            if field is _LIMIT_FIELD and value <= card.limit:
                raise BadValue(f"The limit is {in_words(card.limit)} now, so give more than that.")
        except BadValue as bad:
            card.errors[name] = str(bad)
    return values


def _blame(card: Card, invalid: InvalidArtifact) -> None:
    names, general = {field.keys: name for name, field in card.fields.items()}, []
    for field, problem in problems_by_field(list(card.fields.values()), invalid.problems):
        sentence = f"{problem[:1].upper()}{problem[1:]}."
        if field:
            card.errors.setdefault(names[field.keys], sentence)
        else:
            general.append(sentence)
    card.refusal = " ".join(["Your answer has not been recorded.", *(general or ["Correct what is marked below."])])


def _gone(reference: Reference) -> Card:
    view = QuestionView(id=reference.id, title="Question", closed="This is no longer there, or is not yours to answer.")
    return Card(reference, view, refusal="Nothing was changed.")
