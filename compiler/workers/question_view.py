"""A question as it is put to someone who is no engineer. The inbox and `plan-run` both show this.

No value is cut short, since what is left out would be approved unseen. Text is as it was stored: whoever shows it
escapes it. Labels, instructions and rules come from the config. What an architect worded is kept in fields of its own.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from fractions import Fraction
from functools import cached_property
from typing import Final, Literal

from attrs import evolve, frozen

from plan_compiler.base.conditions import ALWAYS, FieldTest, is_met
from plan_compiler.base.errors import RegistryError, RunError
from plan_compiler.base.json_values import ABSENT, Json, comparable
from plan_compiler.base.words import counted, listing
from plan_compiler.engines.action import EntryState
from plan_compiler.engines.actions import limit_name
from plan_compiler.engines.ledger import Entry, Ledger
from plan_compiler.engines.question_index import PersonsWord, what_was_said
from plan_compiler.engines.questions import is_limit, roles_asked
from plan_compiler.plan.bounds import as_written
from plan_compiler.plan.model import DONE, FAILED
from plan_compiler.registry import Gate, Requirement
from plan_compiler.registry.shapes import Shape
from plan_compiler.runtime.events import (
    Cancelled,
    Failed,
    FailureCause,
    HoldReason,
    LimitRaised,
    Settled,
    StepResult,
    Succeeded,
    Voted,
)
from plan_compiler.runtime.interpreter import ReadyStep
from plan_compiler.runtime.keys import value_at
from plan_compiler.runtime.record import Question
from plan_compiler.runtime.slot_demands import edge_tests_by_kind
from plan_compiler.runtime.state import RunState
from plan_compiler.runtime.watching import passes
from plan_compiler.workers.outlook import outlook_for

_MOST_BUTTONS: Final = 4
_PAIR: Final = ("Approve", "Refuse")
_COMPARED: Final = {None: "is", "lt": "is less than", "le": "is at most", "gt": "is more than", "ge": "is at least"}
_ACTED: Final = (EntryState.SUCCEEDED, EntryState.AT_WORK, EntryState.MAY_HAVE_ACTED)
_WORD_BREAK: Final = re.compile(r"[_.\s]+|(?<=[a-z])(?=[A-Z])")
_HELD: Final = {
    HoldReason.MAY_HAVE_ACTED: "{} may already have happened",
    HoldReason.EQUAL_SUBJECTS: "{} looks like a repeat",
    HoldReason.LIMIT: "{} has reached a limit",
}


@frozen
class Value:
    """A labelled value, which has either `text` or `parts`."""

    label: str
    text: str = ""
    parts: tuple["Value", ...] = ()
    #: The text stands for null, or for something empty.
    is_blank: bool = False
    #: The architect's name for the slot, where the config has none to tell it by.
    slot: str | None = None


@frozen
class Choice:
    """One thing that a person can say."""

    label: str
    command: Literal["answer", "release", "fail"]
    #: What it means or does.
    note: str = ""
    #: For an answer, the value of the question's `deciding` field.
    value: Json = None
    #: Whether it passes a gate, or None if no gate reads it alone.
    passes: bool | None = None


@frozen
class Consequence:
    """What an answer lets happen."""

    #: Such as "If you approve".
    condition: str
    effect: str
    #: The gate's title, or nothing if only the plan's edges decide.
    rule: str


@frozen
class Response:
    """What a person or a check has said."""

    #: A name, or the check's kind if no person answered.
    by: str
    #: Such as "approved".
    said: str
    at: float | None
    values: tuple[Value, ...] = ()
    #: For an earlier refusal, what was refused.
    inputs: tuple[Value, ...] = ()


@frozen(kw_only=True)
class QuestionView:
    id: str
    title: str
    #: The team's words. A kind's description is for architects, and is not shown.
    instructions: str = ""
    #: The architect's words. A kind with `instructions` shows none.
    architects_words: tuple[Value, ...] = ()
    #: For a hold, why the step does not run.
    why_held: str = ""
    #: What a handler has asked, and what went wrong before this step.
    notes: tuple[Value, ...] = ()
    inputs: tuple[Value, ...] = ()
    consequences: tuple[Consequence, ...] = ()
    #: Who may answer, and how many must.
    audience: str = ""
    deadline: float | None = None
    #: What happens if the deadline passes.
    at_deadline: str = ""
    responses: tuple[Response, ...] = ()
    refusals: tuple[Response, ...] = ()
    #: The dotted field that the choices fill, if there is one.
    deciding: str | None = None
    #: What goes above those choices, unless they speak for themselves.
    deciding_words: str = ""
    choices: tuple[Choice, ...] = ()
    #: For a limit, the maximum that would let all the held steps run.
    enough: float | None = None
    #: Why it takes no answer any more, or nothing while it does.
    closed: str = ""


def label_for(name: str) -> str:
    """Turn a name from the config, such as `ticket_id`, into a label."""
    words = [word if word.isupper() else word.lower() for word in _WORD_BREAK.split(name) if word]
    text = " ".join("ID" if word == "id" else word for word in words)
    return text[:1].upper() + text[1:] or name


def title_for(kind: str, held: str | None) -> str:
    return _HELD[HoldReason(held)].format(label_for(kind)) if held else label_for(kind) or "Question"


def field_label(name: str, shape: Shape) -> str:
    title = shape.annotation("title")
    is_of_the_field = isinstance(title, str) and title.strip() and not any(each.declared for each in shape.branches)
    return title if is_of_the_field else label_for(name)


def in_words(value: Json) -> str:
    """Return a value that has no parts as a person would write it.

    No number gets separators, since nothing tells an amount from an id, and a form takes none.
    """
    if isinstance(value, bool):
        return "Yes" if value else "No"
    if value is None or value in ("", [], {}):
        return "(empty)" if value == "" else "(none)"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False).removesuffix(".0")


def labelled(label: str, value: Json, shape: Shape | None = None) -> Value:
    """Return a value with a label on each part. A key that the schema does not declare is data, and stays as it is."""
    branch = next(iter(shape.branches_for(value)), None) if shape and isinstance(value, dict | list) else None
    if value and isinstance(value, list):
        items = (labelled(str(n + 1), item, branch.item(n) if branch else None) for n, item in enumerate(value))
        return Value(label, parts=tuple(items))
    if value and isinstance(value, dict):
        shapes = {key: branch.child(key) if branch else None for key in value}
        labels = [field_label(key, branch.child(key)) if branch and key in branch.declared else key for key in value]
        # One field must not pass for another.
        if len(set(map(str.casefold, labels))) < len(labels):
            labels = list(value)
        return Value(label, parts=tuple(map(labelled, labels, value.values(), shapes.values())))
    return Value(label, in_words(value), is_blank=value is None or value in ("", [], {}))


class QuestionViews:
    """The questions, open or closed, of a run that does not change meanwhile.

    `ledger` gives the project's ledger. It is called only for a question whose inputs give a `once` key.
    """

    def __init__(self, state: RunState, ledger: Callable[[], Ledger | None] = lambda: None) -> None:
        self._state, self._plan, self._ledger = state, state.plan, ledger

    def of(self, question_id: str) -> QuestionView:
        state, question = self._state, self._state.record.asked[question_id]
        step_id = next(iter(question.steps), question.step)
        if not state.was_offered(step_id):
            return QuestionView(id=question.id, title="Question", closed=self._closed(question))
        step = state.offered_step(step_id)
        view = QuestionView(
            id=question.id,
            title=title_for(step.stage.kind, question.hold.reason if question.hold else None),
            responses=tuple(self._responses(question, step)),
            closed=self._closed(question),
        )
        is_answered = isinstance(question.closed_by, Succeeded | Settled)
        if view.closed:
            # After any other end, a revision may have given the step other inputs than were asked about.
            return evolve(view, inputs=self._inputs(step) if is_answered else ())
        view = self._with_people(view, question, step)
        if is_limit(question):
            return self._limit(view, question, step)
        view = evolve(view, inputs=self._inputs(step), refusals=self._refusals_of(step))
        return self._hold(view, question) if question.hold else self._asked(view, question, step)

    def _with_people(self, view: QuestionView, question: Question, step: ReadyStep) -> QuestionView:
        kind, roles = self._plan.kinds[step.stage.kind], roles_asked(self._state, question)
        needed = 1 if question.hold else kind.people
        who = f"{needed} different people" if needed > 1 else "one person"
        audience = f"Needs {who} with the role {listing(roles, 'or')}." if roles else f"Needs {who}." * (needed > 1)
        if question.escalated_at is not None:
            audience += f" Its first deadline has passed, so it was escalated to {kind.escalate}."
        escalates = kind.escalate and question.escalated_at is None and not (question.hold and question.hold.role)
        then = f"At the deadline, the {f'role {kind.escalate} is asked too' if escalates else 'step fails'}."
        return evolve(view, audience=audience, deadline=question.deadline, at_deadline=then * bool(question.deadline))

    def _asked(self, view: QuestionView, question: Question, step: ReadyStep) -> QuestionView:
        kind, asked = self._plan.kinds[step.stage.kind], question.value
        worded = {"Goal": self._plan.goal, "Request": step.stage.prompt} if kind.instructions is None else {}
        # A person's worker only repeats the step. Any other handler has a question of its own.
        repeated: dict[str, Json] = {"prompt": kind.instructions or step.stage.prompt, "inputs": self._arguments(step)}
        repeated["last_failure"] = step.last_failure
        if isinstance(asked, dict):
            asked = {key: value for key, value in asked.items() if repeated.get(key, ABSENT) != value}
        notes = {"Question": asked, "What went wrong before": step.last_failure}
        deciding, choices = self._decision(step.stage.kind)
        return evolve(
            view,
            instructions=kind.instructions or "",
            architects_words=tuple(Value(label, text) for label, text in worded.items() if text),
            notes=tuple(labelled(label, value) for label, value in notes.items() if value not in (None, {})),
            consequences=(*self._consequences(step, choices),) or (*self._routes(step, deciding, choices),),
            deciding=deciding,
            deciding_words=self._deciding_words(step, deciding, choices) if deciding else "",
            choices=choices or (Choice("Send answer", "answer"), Choice("Decline", "fail", "The step fails.")),
        )

    def _hold(self, view: QuestionView, question: Question) -> QuestionView:
        assert question.hold
        if question.hold.reason is HoldReason.MAY_HAVE_ACTED:
            why = "An earlier try gave no result, so nobody knows whether it took effect. Check before you choose."
            release, answer = "It did not happen", "It did happen"
        else:
            why = "Another step of this run is about just the same values. Check that it is not being done twice."
            release, answer = "It is a separate one", "It is the same one"
        details = [Value("Why", question.value["why"])]
        for last in self._state.record.tries_of(question.step)[-1:]:
            details += [Value("Its last error", last.end.failure)] if last.end and last.end.failure else []
        choices = (
            Choice(release, "release", "Run it now."),
            Choice(answer, "answer", "Record its result, and do not run it again."),
            Choice("Do not run it", "fail", "The step fails."),
        )
        return evolve(view, why_held=why, notes=(Value("Details", parts=tuple(details)),), choices=choices)

    def _limit(self, view: QuestionView, question: Question, step: ReadyStep) -> QuestionView:
        assert question.hold
        name, arguments = step.stage.kind, self._arguments(step)
        held = [self._state.offered_step(each) for each in question.steps]
        why, enough = question.value["why"], as_written(question.value["needed"])
        for limit in self._plan.kinds[name].limits:
            if limit_name(name, limit, arguments) == question.hold.limit:
                amounts = {each.id: as_written(value_at(self._arguments(each), limit.sum)) for each in held}
                # The question's own figure has the amount of the step that asked.
                enough += sum(amount for each, amount in amounts.items() if each != question.step)
                each = f" for {_lower(limit.by)} {in_words(value_at(arguments, limit.by))}" if limit.by else ""
                why = (
                    f"The total {_lower(limit.sum)}{each} may be at most {in_words(question.value['max'])} "
                    f"{'in one run' if limit.per == 'run' else 'in 24 hours'}. That holds up "
                    f"{counted(len(held), 'step')}, which would bring it to {in_words(_plain(enough))}."
                )
        inputs = (
            Value(f"{label_for(each.stage.kind)} {n}", parts=self._inputs(each)) for n, each in enumerate(held, 1)
        )
        choices = (
            Choice("Raise the limit", "answer", "The new limit holds for this run only."),
            Choice("Keep the limit", "fail", "Every step that it holds fails."),
        )
        return evolve(view, why_held=why, inputs=tuple(inputs), choices=choices, enough=_plain(enough))

    def _gates(self, kind: str) -> list[Gate]:
        return [gate for gate in self._plan.gates if gate.kind == kind]

    def _decision(self, name: str) -> tuple[str | None, tuple[Choice, ...]]:
        """Return the one field that decides, and a choice for each of its values, if there are only a few."""
        kind, gates = self._plan.kinds[name], self._gates(name)
        fields = {gate.field for gate in gates} or {kind.decides} - {None} or self._tested_fields[name]
        field = next(iter(fields)) if len(fields) == 1 else None
        if field is None or any(
            each.values is None and set(each.types) - {"boolean", "null"} for each in kind.branches(field)
        ):
            return None, ()
        values = list({comparable(v): v for v in kind.listed_values(field) if v is not None}.values())
        if not 1 < len(values) <= _MOST_BUTTONS:
            return None, ()
        passed = [sum(passes(gate, _nested(field, value)) for gate in gates) for value in values]
        is_a_pair = bool(gates) and sorted(passed) == [0, len(gates)]
        words = [label_for(text) if text.isidentifier() else text for text in map(in_words, values)]
        labels = [_PAIR[not count] for count in passed] if is_a_pair else words
        if len(set(labels)) < len(labels):
            return None, ()
        choices = [
            Choice(label, "answer", value=value, passes=bool(count) if gates else None)
            for label, value, count in zip(labels, values, passed, strict=True)
        ]
        return field, tuple(sorted(choices, key=lambda choice: not choice.passes))

    def _deciding_words(self, step: ReadyStep, field: str, choices: Sequence[Choice]) -> str:
        shape = self._plan.kinds[step.stage.kind].schema.shape.declaring(field)[0]
        label, description = field_label(field, shape), shape.annotation("description")
        if not _is_a_pair(choices):
            return f"{label}: {description}" if isinstance(description, str) else label
        return f"To approve is to say no to: {label}" if choices[0].value is False else ""

    @cached_property
    def _tested_fields(self) -> defaultdict[str, set[str]]:
        tests = edge_tests_by_kind(self._plan.flow)
        return defaultdict(set, {kind: {test.field for test in found} for kind, found in tests.items()})

    def _consequences(self, step: ReadyStep, choices: Sequence[Choice]) -> Iterator[Consequence]:
        kind, is_a_pair = step.stage.kind, _is_a_pair(choices)
        for gate in self._gates(kind):
            if gate.before is not None and gate.before not in self._plan.kinds:
                continue
            test = f"{_lower(gate.field or '')} {_COMPARED[gate.op]} {in_words(gate.value)}"
            people = self._plan.kinds[kind].people
            if people > 1:
                condition = f"If {people} people approve" if is_a_pair else f"If {people} people say that {test}"
            else:
                condition = "If you approve" if is_a_pair else f"If {test}"
            same = [each for each in self._gates(kind) if is_a_pair or each.test("") == gate.test("")]
            yield Consequence(condition, self._effect(step, gate, same), gate.title)

    def _effect(self, step: ReadyStep, gate: Gate, passed: Sequence[Gate]) -> str:
        """Say what comes of an answer that passes these gates, for what one of them guards."""
        outlook = outlook_for(self._state, step, gate)
        what = f"the {_lower(gate.before)}" if gate.before else "the run"
        others = [other for other in outlook.gates if other not in passed]
        refusals = [_broken_rule(test, outlook.arguments) for test in outlook.broken]
        refusals += [f"the rule “{other.title}” forbids it" for other in others if other.never]
        if refusals:
            effect = f"{what} will still be refused: {'; '.join(refusals)}"
        elif others:
            needs = (f"the {_lower(other.kind or '')} (“{other.title}”)" for other in others)
            effect = f"{what} still needs {listing(needs)}"
        else:
            effect = f"{what} may {'go ahead' if gate.before else 'finish'}"
        if gate.before is None or outlook.label is None:
            return effect
        once = self._plan.kinds[gate.before].once
        key = listing(f"{_lower(path)} {in_words(value_at(outlook.arguments, path))}" for path in once)
        try:
            entry = self._earlier_action(gate.before, outlook.label)
        except (RegistryError, RunError):
            return f"{effect}. The ledger cannot be read, so it may already have happened for {key}"
        if entry is None:
            return effect
        at = datetime.fromtimestamp(entry.at).astimezone()
        when = f"for {key}, in run {entry.run_name or entry.run} at {at:%Y-%m-%d %H:%M %Z}"
        if entry.state is EntryState.SUCCEEDED:
            return f"{what} will not be repeated: it has already happened {when}"
        return f"{effect}. It may already have happened {when}"

    def _earlier_action(self, kind: str, label: str) -> Entry | None:
        entries = ledger.entries(label) if (ledger := self._ledger()) else []
        return next((e for e in entries if (e.kind, e.label) == (kind, label) and e.state in _ACTED), None)

    def _routes(self, step: ReadyStep, field: str | None, choices: Sequence[Choice]) -> Iterator[Consequence]:
        """Yield where the plan goes after each choice, if its edges test nothing else."""
        flow, whole = self._plan.flow, "this part of the run" if step.owner.visit else "the run"
        edges = [edge for edge in flow.outgoing[step.stage.id] if edge.outcome == "succeeded"]
        tests = [edge.condition for edge in edges if isinstance(edge.condition, FieldTest)]
        is_plain = all(edge.condition in (ALWAYS, *tests) for edge in edges)
        if not is_plain or any((test.artifact, test.field) != (step.stage.produces, field) for test in tests):
            return
        for choice in choices:
            met = [ALWAYS, *(test for test in tests if is_met(test, choice.value))]
            target = next((edge.target for edge in edges if edge.condition in met), None)
            if target in flow.stages and flow.stages[target].is_step:
                effect = f"the plan goes on to the {_lower(flow.stages[target].kind)}"
            elif target in (DONE, FAILED):
                effect = f"{whole} {'is done' if target == DONE else 'fails'}"
            else:
                continue
            yield Consequence(f"If you choose {choice.label}", effect, "")

    def _arguments(self, step: ReadyStep) -> Mapping[str, Json]:
        return self._plan.arguments(step.stage, step.inputs)

    def _inputs(self, step: ReadyStep) -> tuple[Value, ...]:
        plan, kind = self._plan, self._plan.kinds[step.stage.kind]
        if (slots := plan.parameters(step.stage)) is not None:
            return tuple(
                self._in_slots(label_for(name), value, slots[name]) for name, value in self._arguments(step).items()
            )
        origins = {slot: plan.flow.slots.origin(slot) for slot in step.inputs}
        labels = {slot: label_for(lists[-1] if lists else name or "") for slot, (name, lists) in origins.items()}
        is_named = kind.instructions is None or len(set(labels.values())) < len(labels)
        return tuple(
            evolve(self._in_slots(labels[slot], value, [slot]), slot=slot if is_named else None)
            for slot, value in step.inputs.items()
        )

    def _in_slots(self, label: str, value: Json, slots: Sequence[str]) -> Value:
        """Label what some slots hold: one artifact or item, or a list of them."""
        shape = self._plan.flow.slots.shape(slots[0], self._plan.kinds) if slots else None
        if value and isinstance(value, list) and not (shape and shape.branches_for(value)):
            return Value(label, parts=tuple(self._in_slots(str(n), item, slots) for n, item in enumerate(value, 1)))
        return labelled(label, value, shape)

    def _responses(self, question: Question, step: ReadyStep) -> Iterator[Response]:
        yield from (self._response(step, vote) for vote in question.votes)
        match end := question.closed_by:
            case Succeeded() if not question.votes:
                yield self._response(step, end)
            case Settled() | LimitRaised() | Failed(cause=FailureCause.PERSON):
                yield self._response(step, end)

    def _response(self, step: ReadyStep, event: PersonsWord) -> Response:
        name, values = step.stage.kind, tuple[Value, ...]()
        match event:
            case Failed(reason=reason):
                values = (Value("Reason", reason),)
            case LimitRaised(max=most):
                values = (Value("New limit", in_words(most)),)
            case Voted() | Succeeded() | Settled(has_acted=True):
                whole = labelled("Answer", event.artifact, self._plan.kinds[name].schema.shape)
                values = whole.parts or (whole,)
        return Response(event.by or label_for(name), what_was_said(self._state, step.id, event), event.at, values)

    def _refusals_of(self, step: ReadyStep) -> tuple[Response, ...]:
        refusals = self._refusals.get(self._state.keys.item(step.owner), ())
        return tuple(evolve(self._response(then, result), inputs=self._inputs(then)) for then, result in refusals)

    @cached_property
    def _refusals(self) -> Mapping[str, list[tuple[ReadyStep, StepResult]]]:
        """For each item, the answers that passed no gate of their kind, and the steps that a person has stopped."""
        state, found = self._state, defaultdict(list)
        for event in state.record.events:
            if isinstance(event, Succeeded | Failed) and state.was_offered(event.step):
                step = state.offered_step(event.step)
                is_stopped = isinstance(event, Failed) and event.cause is FailureCause.PERSON
                if is_stopped or what_was_said(state, step.id, event) == "refused":
                    found[state.keys.item(step.owner)].append((step, event))
        return found

    def _closed(self, question: Question) -> str:
        match question.closed_by:
            case Failed(cause=FailureCause.DEADLINE):
                return "Its deadline passed before it was decided."
            case Succeeded() | Settled() | LimitRaised() | Failed(cause=FailureCause.PERSON):
                return "This has been answered."
            case Cancelled():
                return "The run was cancelled, so this needs no answer."
        if self._state.has_ended:
            return "The run has ended, so this needs no answer."
        if question.steps:
            return ""
        if question.step in self._state.record.waiting:
            return "This was withdrawn, and a revised question has taken its place."
        return "This was withdrawn, so it needs no answer."


def _broken_rule(test: Requirement, arguments: Mapping[str, Json]) -> str:
    if test.other:
        wanted = f"the {_lower(test.other)}, {in_words(value_at(arguments, test.other))}"
    else:
        wanted = listing(map(in_words, test.one_of or [test.value]), "or")
    must = _COMPARED[test.op].replace("is", "must be", 1)
    return f"the {_lower(test.field)} {must} {wanted}, but is {in_words(value_at(arguments, test.field))}"


def _is_a_pair(choices: Sequence[Choice]) -> bool:
    return [(choice.label, choice.passes) for choice in choices] == [(_PAIR[0], True), (_PAIR[1], False)]


def _nested(path: str, value: Json) -> Json:
    """Return the object that has nothing but this value, at this dotted path."""
    for key in reversed(path.split(".")):
        value = {key: value}
    return value


def _lower(name: str) -> str:
    label = label_for(name)
    return label if label[:2].isupper() else label[:1].lower() + label[1:]


def _plain(number: float | Fraction) -> float:
    return int(number) if number == int(number) else float(number)
