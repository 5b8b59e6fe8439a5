"""What a handler is given: one visit to a stage, with its inputs."""

from collections.abc import ItemsView, Iterator, ValuesView
from contextlib import contextmanager
from decimal import Decimal
from typing import Any

import attrs
from attrs import evolve, frozen

from plan_compiler.base.errors import InvalidArtifact
from plan_compiler.base.json_values import Json
from plan_compiler.base.words import clipped
from plan_compiler.plan.model import Stage
from plan_compiler.registry import Kind
from plan_compiler.registry.admission import admit_reply
from plan_compiler.registry.class_validators import require_class
from plan_compiler.registry.demands import Demands
from plan_compiler.registry.formats import response_format
from plan_compiler.registry.validation import Refused
from plan_compiler.runtime.events import is_amount
from plan_compiler.runtime.messages import messages_for


@frozen
class Step:
    """One visit to a stage."""

    #: The id is unique within the run, and the same after a resume and in any order of answers.
    id: str
    stage: Stage
    #: Copies of the filled slots that the stage needs, by parameter if its kind has `takes`.
    inputs: dict[str, Json]
    #: Why the latest stage to fail did, until it or another writer of its slot succeeds.
    last_failure: str | None
    kind: Kind = attrs.field(repr=False)
    demands: Demands = attrs.field(default=Demands(), repr=False)
    #: The step's position, from 0, in the list of each `for_each` around it, outermost first.
    item: tuple[int, ...] = ()
    #: An engine says which try this is, from 1, and what was wrong with the artifact of the one before.
    attempt: int = 1
    feedback: str | None = None
    #: The goal of the whole plan.
    goal: str = attrs.field(default="", repr=False)
    #: What a worker passes on as its idempotency key. A try that repeats an action has the key of the one before.
    key: str = attrs.field(default="", eq=False, repr=False)
    is_action: bool = attrs.field(default=False, repr=False)
    #: The amounts that this try has charged.
    charges: list[float] = attrs.field(factory=list, eq=False, repr=False)

    @property
    def response_format(self) -> dict[str, Any] | None:
        """Return a JSON Schema that providers accept for the answer, or None if a tool writes it or none fits."""
        return response_format(self.stage.kind, self.kind.schema, self.demands) if self.kind.llm_emitted else None

    @property
    def messages(self) -> list[dict[str, str]]:
        """Return chat messages with all that a model needs to do this step."""
        return messages_for(self)

    def charge(self, amount: float | Decimal) -> None:
        """Give this try's real cost, in place of its kind's `cost`. Several charges add up."""
        if not is_amount(float(amount) if isinstance(amount, Decimal) else amount):
            raise ValueError(f"a charge must be a finite number, 0 or more, not {clipped(repr(amount))}")
        self.charges.append(float(amount))

    def for_try(self, attempt: int, feedback: str | None) -> "Step":
        """Return the step for one try, so that its charges and what it does to its inputs reach no other."""
        return evolve(self, inputs=copy_inputs(self.inputs, self.item), attempt=attempt, feedback=feedback, charges=[])


def admit_answer(step: Step, answer: object) -> Json:
    """Return a step's answer as it enters its slot, or raise `InvalidArtifact`. This needs no run."""
    require_class(step.stage.kind, step.kind.schema, answer)
    with refusals_for(step.stage.produces, step.stage.kind):
        return admit_reply(step.kind.schema, answer, step.demands)


@contextmanager
def refusals_for(slot: str, kind: str) -> Iterator[None]:
    """Turn the refusal of a value into an `InvalidArtifact` that names its slot and its kind."""
    try:
        yield
    except Refused as refused:
        raise InvalidArtifact(slot, kind, refused.args) from refused.__cause__


def copy_json(value: Json) -> Json:
    """Copy the lists and objects of a trusted value. Strings are shared, so a large text is held only once."""
    if isinstance(value, dict):
        return {key: copy_json(item) for key, item in value.items()}
    if not isinstance(value, list):
        return value
    # Every item of a long list may read that list, so a flat one is copied without a call for each entry.
    return value.copy() if set(map(type, value)) <= {str, int, float, bool} else [copy_json(item) for item in value]


def copy_inputs(inputs: dict[str, Json], item: tuple[int, ...]) -> dict[str, Json]:
    """Copy a step's inputs. Every item of a list may need the whole list, so an item copies only what it reads."""
    return _CopiedOnRead(dict.items(inputs)) if item else {slot: copy_json(value) for slot, value in inputs.items()}


class _CopiedOnRead(dict[str, Json]):
    """A dict that replaces each value by a copy before it first hands it out."""

    def __init__(self, slots: Any = ()) -> None:
        super().__init__(slots)
        self._shared = dict(dict.items(self))

    def __getitem__(self, slot: str) -> Json:
        value = super().__getitem__(slot)
        if self._shared.pop(slot, None) is value:
            value = self[slot] = copy_json(value)
        return value

    def __iter__(self) -> Iterator[str]:
        # With this method overridden, `dict(inputs)`, `{**inputs}`, `|` and `copy` all go through `__getitem__`.
        return super().__iter__()

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def get(self, slot: str, default: Json = None) -> Json:
        return self[slot] if slot in self else default  # noqa: SIM401

    def setdefault(self, slot: str, default: Json = None) -> Json:
        return self[slot] if slot in self else super().setdefault(slot, default)

    def pop(self, slot: str, *default: Json) -> Json:
        self.get(slot)
        return super().pop(slot, *default)

    def popitem(self) -> tuple[str, Json]:
        self.get(next(reversed(self), ""))
        return super().popitem()

    def values(self) -> ValuesView[Json]:  # type: ignore[override]
        return ValuesView(self)

    def items(self) -> ItemsView[str, Json]:  # type: ignore[override]
        return ItemsView(self)
