"""A lock cannot hold a pydantic class, so it must not run as if the class had no validators."""

import pickle
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Annotated

import pytest
from models import MODELS
from plans import BUNDLED, NOTE, chain, stage
from pydantic import AfterValidator, BaseModel, HttpUrl, PrivateAttr, field_serializer, field_validator, model_validator

from plan_compiler import InvalidArtifact, Lock, LockError, Registry, compile
from plan_compiler.check.external.history import drift


def positive(amount):
    if amount <= 0:
        raise ValueError("it must be above 0")
    return amount


class Refund(BaseModel):
    amount: int
    _check = field_validator("amount")(positive)


class Nested(BaseModel):
    metadata: list[Refund | None]


class WithAnnotation(BaseModel):
    type: dict[str, Annotated[int, AfterValidator(positive)]]


class WithModelValidator(BaseModel):
    amount: int

    @model_validator(mode="after")
    def check(self):
        return self


class WithPostInit(BaseModel):
    amount: int

    def model_post_init(self, _):
        positive(self.amount)


@dataclass
class Line:
    amount: int

    def __post_init__(self):
        positive(self.amount)


class WithDataclass(BaseModel):
    line: Line


class Plain(BaseModel):
    link: HttpUrl
    path: Path
    amount: Decimal
    _notes: list = PrivateAttr(default_factory=list)

    @field_serializer("amount")
    def rounded(self, amount):
        return round(amount)


def locked(model):
    return compile(chain(stage("a", "k")), registry=Registry({"k": model})).lock().to_json()


@pytest.mark.parametrize("model", [Refund, Nested, WithAnnotation, WithModelValidator, WithPostInit, WithDataclass])
def test_a_lock_with_validators_does_not_start_without_its_classes(model):
    plan = Lock.from_json(locked(model)).plan
    schema_only = Lock.from_json(locked(model), registry=Registry({"k": model.model_json_schema()})).plan
    for same in (plan, schema_only, pickle.loads(pickle.dumps(plan)), Lock.from_json(plan.lock().to_json()).plan):
        with pytest.raises(LockError, match=r"`k` had validators.*registry="):
            same.start()
    assert Lock.from_json(locked(model), registry=Registry({"k": model})).plan.start().status == "running"


@pytest.mark.parametrize("model", [Plain, *MODELS.values()])
def test_a_class_with_no_code_of_its_own_is_not_needed(model):
    assert Lock.from_json(locked(model)).plan.start().status == "running"


def test_a_saved_run_opens_without_the_classes_and_takes_an_answer_only_with_them():
    run = Lock.from_json(locked(Refund), registry=Registry({"k": Refund})).plan.start()
    with pytest.raises(InvalidArtifact, match="above 0"):
        run.advance("a#1", {"amount": -1})
    with pytest.raises(LockError, match="had validators"):
        Lock.from_json(locked(Refund)).plan.resume(run.to_dict()).advance("a#1", {"amount": -1})


def test_lost_validators_are_drift():
    live = compile(chain(stage("a", "k")), registry=Registry({"k": Refund.model_json_schema()}))
    (fault,) = drift(Lock.from_json(locked(Refund)), live)
    assert fault.message == "since the lock, kind `k` has lost its validators"


def test_a_class_that_was_passed_only_as_an_input_needs_no_place_in_the_registry():
    def opened(model, registry=BUNDLED):
        data = chain(stage("a", needs=["given"]), inputs=[{"name": "given", "kind": model.__name__}])
        text = compile(data, registry=BUNDLED, inputs={"given": model}).lock().to_json()
        return Lock.from_json(text, registry=registry).plan

    run = opened(MODELS["triage"]).start({"given": {"route": "bug"}})
    run.advance("a#1", NOTE)
    assert run.status == "done"
    assert opened(Refund).start({"given": Refund(amount=1)}).artifacts == {"given": {"amount": 1}}
    with pytest.raises(LockError, match="had validators"):
        opened(Refund).start({"given": {"amount": -1}})
    with pytest.raises(InvalidArtifact, match="above 0"):
        opened(Refund, Registry({**BUNDLED.kinds, "Refund": Refund})).start({"given": {"amount": -1}})
