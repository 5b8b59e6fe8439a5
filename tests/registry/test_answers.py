"""What a run admits: an answer that says nothing never reads as a pass, and what is admitted replays."""

import asyncio
import copy
import dataclasses
import json
import pickle
from datetime import date
from decimal import Decimal
from typing import Literal

import pytest
from models import Route
from plans import FAILS, NOTE, ROOT, chain, codes, compare, equals, plan, record, review_loop, stage
from pydantic import (
    AliasChoices,
    BaseModel,
    ConfigDict,
    Field,
    Json,
    RootModel,
    SecretStr,
    computed_field,
    field_serializer,
    field_validator,
    model_validator,
)
from temporalio.testing import ActivityEnvironment

from plan_compiler import Gate, InvalidArtifact, Kind, Lock, LockError, Registry, compile
from plan_compiler.base.conditions import ALWAYS
from plan_compiler.engines.temporal import step_activity
from plan_compiler.engines.temporal.payloads import pack_step

TEXT = {"type": "string"}
VERDICT = {"enum": ["pass", "fail"]}


def compiled(kind, test=None, gates=()):
    edges = [("a", "done", test), ("a", "failed")] if test else [("a", "done")]
    return compile(plan([stage("a", "k")], *edges), registry=Registry({"k": kind}, gates=gates))


def answered(built, answer):
    run = built.start()
    run.advance("a#1", answer)
    resumed = built.resume(json.loads(json.dumps(run.to_dict())))
    assert (resumed.status, resumed.artifacts) == (run.status, run.artifacts)
    return run


def stored(kind, answer):
    return answered(compiled(kind), answer).artifacts["a"]


def refusal(built, answer):
    with pytest.raises(InvalidArtifact) as caught:
        built.start().advance("a#1", answer)
    return str(caught.value)


def gated(kind, field):
    return compiled(kind, equals(field, "pass"), [Gate(kind="k", field=field, value="pass")])


class Review(BaseModel):
    verdict: Literal["pass", "fail"] = "pass"
    blockers: list[str] = []

    @model_validator(mode="after")
    def no_pass_with_blockers(self):
        if self.verdict == "pass" and self.blockers:
            raise ValueError("a pass has no blockers")
        return self


class Wrapped(BaseModel):
    note: str = ""
    review: Review = Review()


class Made(BaseModel):
    note: str = ""
    review: Review = Field(default_factory=Review)


SILENT = [{}, {"verdict": None}, {"Verdict": "fail"}, {"error": "rate limit"}, {"blockers": []}, Review()]


@pytest.mark.parametrize("answer", SILENT, ids=repr)
def test_a_deciding_field_never_comes_from_a_default(answer):
    by_gate, by_kind = gated(Review, "verdict"), compiled(Kind(Review, decides="verdict"), equals("verdict", "pass"))
    locked = Lock.from_json(gated(Review.model_json_schema(), "verdict").lock().to_json()).plan
    for built in (by_gate, by_kind, locked):
        assert '"verdict" is missing' in refusal(built, answer)
        assert answered(built, {"verdict": "pass"}).artifacts["a"] == {"verdict": "pass", "blockers": []}


@pytest.mark.parametrize("kind", [Wrapped, Made])
def test_nor_from_the_default_of_an_object_around_it(kind):
    built = gated(kind, "review.verdict")
    for answer in ({}, {"note": "n"}, {"review": None}, {"review": {}}, kind(), kind(review=Review())):
        assert "is missing" in refusal(built, answer)
    assert answered(built, kind(review=Review(verdict="pass"))).status == "done"


def test_with_no_default_it_stays_absent_and_the_format_requires_it():
    built = gated(record([], review=record([], verdict=VERDICT)), "review.verdict")
    assert answered(built, {}).status == "failed"
    assert "null" not in json.dumps(built.start().ready[0].response_format)


def test_a_format_offers_no_null_for_a_default():
    assert "null" not in json.dumps(compiled(Wrapped).start().ready[0].response_format)


def test_an_input_is_a_fresh_answer_and_so_is_one_after_a_resume():
    registry = Registry({"k": Kind(Review, decides="verdict")})
    built = compile(chain(stage("a", "k"), inputs=[{"name": "given", "kind": "k"}]), registry=registry)
    with pytest.raises(InvalidArtifact, match="`given`"):
        built.start({"given": {}})
    with pytest.raises(InvalidArtifact, match="`a`"):
        built.resume(built.start({"given": {"verdict": "fail"}}).to_dict()).advance("a#1", {})


class Approve(BaseModel):
    tag: Literal["approve"] = "approve"


class Reject(BaseModel):
    tag: Literal["reject"] = "reject"
    reason: str


class Decision(BaseModel):
    result: Approve | Reject


@pytest.mark.parametrize("kind", [Decision, Decision.model_json_schema()], ids=["class", "schema"])
def test_a_default_never_picks_a_branch(kind):
    for result in ({"reason": "unsafe"}, {}, {"tag": None}, {"reason": None}, {"reason": 5}):
        assert "/result" in refusal(compiled(kind), {"result": result})
    assert stored(kind, {"result": {"tag": "reject", "reason": "r"}})["result"]["tag"] == "reject"
    assert stored(kind, Decision(result=Approve())) == {"result": {"tag": "approve"}}


def test_nor_does_it_in_a_union_with_no_tag():
    yes, no = record([], note=TEXT, ok={"default": True}), record([], note=TEXT, why=TEXT | {"default": ""})
    kind = record(result={"anyOf": [yes, no]})
    for result in ({}, {"note": "n"}):
        assert "only a default" in refusal(compiled(kind), {"result": result})
    assert stored(kind, {"result": {"note": "n", "why": "w"}}) == {"result": {"note": "n", "why": "w"}}


def test_an_object_needs_a_declared_key():
    kind = record([], title=TEXT, inner=record([], text=TEXT)) | {"title": "Note"}
    assert "none of its keys" in refusal(compiled(kind), {"error": "rate limit"})
    assert "/inner: none of its keys" in refusal(compiled(kind), {"inner": {"other": 1}})
    assert "a schema, not an answer" in refusal(compiled(kind), kind)
    assert stored(kind, {"title": "t", "more": 1}) == {"title": "t", "more": 1}
    assert stored(kind | {"patternProperties": {"^x-": TEXT}}, {"x-a": "b"}) == {"x-a": "b"}
    assert stored({"type": "object"}, {"any": 1}) == {"any": 1}


class Scored(BaseModel):
    model_config = ConfigDict(extra="forbid")
    plain_alias: int = Field(0, alias="plainAlias")
    split: int = Field(0, validation_alias="in", serialization_alias="out")
    only_out: int = Field(0, serialization_alias="onlyOut")
    choice: int = Field(0, validation_alias=AliasChoices("first", "second"))

    @computed_field
    def total(self) -> int:
        return self.split + self.choice

    @field_serializer("split")
    def out_of_five(self, value):
        return f"{value}/5"


class Scores(BaseModel):
    by_name: dict[str, list[Scored]]


def test_an_object_is_stored_in_the_shape_of_its_validation_schema():
    fours = {"plainAlias": 4, "in": 4, "only_out": 4, "first": 4}
    for kind in (Scores, Scores.model_json_schema()):
        data = {"by_name": {"x": [fours]}}
        assert stored(kind, Scores(**data)) == stored(kind, data) == data


@dataclasses.dataclass
class Point:
    x: int = Field(0, alias="X")


class Holder(BaseModel):
    score: int = Field(0, alias="rating")
    point: Point | None = None
    approvals: list[Approve] = []


def test_no_value_is_lost_to_an_alias_and_none_leaks_from_a_subclass():
    class Signed(Approve):
        password: str

    assert stored(Holder, {"point": {"X": 4}})["point"] == {"X": 4}
    assert "only by its alias" in refusal(compiled(Holder), {"score": 4, "approvals": []})
    assert stored(Holder, Holder(approvals=[Signed(password="p")]))["approvals"] == [{"tag": "approve"}]


def test_a_misspelt_key_does_not_lose_to_a_default():
    assert 'spelt "blockers"' in refusal(compiled(Review), {"verdict": "pass", "Blockers": ["leak"]})


class Sundry(BaseModel):
    day: date
    tags: set[str]
    pair: tuple[int, Route]
    token: SecretStr
    packed: Json[list[int]]
    price: Decimal
    names: RootModel[list[str]]
    word: str = Field(pattern=r"^[\w-]+\d$")


def test_a_class_leaves_a_sound_answer_as_it_is():
    answer = {"day": "2020-01-02", "tags": ["a", "b"], "pair": [1, "bug"], "token": "t", "packed": "[1]"}
    answer |= {"price": 1.5, "names": ["n"], "word": "café-٣"}
    assert stored(Sundry, answer) == stored(Sundry.model_json_schema(), answer) == answer
    assert r"^[\w-]+\d$" in refusal(compiled(Sundry), answer | {"word": "a b"})


@pytest.mark.parametrize("pattern", [r"^\w+$", r"^[\w.-]+$", r"^[a-z\w]{4}\W?$", r"^\D\w*$"])
def test_a_word_may_be_in_any_script(pattern):
    kind = record(word=TEXT | {"pattern": pattern})
    assert stored(kind, {"word": "café"}) == {"word": "café"}
    assert "does not match" in refusal(compiled(kind), {"word": "ca fé"})


class Doubled(BaseModel):
    n: int = Field(le=10)

    @field_validator("n")
    @classmethod
    def double(cls, value):
        return {7: None}[value + 1] if value == 0 else value * 2


def test_validators_run_once_and_their_result_must_fit_the_schema():
    assert stored(Doubled, {"n": 2}) == stored(Doubled, Doubled(n=2)) == {"n": 4}
    assert "/n: 12 is not" in refusal(compiled(Doubled), {"n": 6})
    assert "KeyError" in refusal(compiled(Doubled), {"n": 0})
    assert "no blockers" in refusal(compiled(Review), Review.model_construct(verdict="pass", blockers=["b"]))


def test_a_registry_or_a_pickle_brings_the_classes_back(tmp_path):
    kind, bad = Kind(Review, decides="verdict"), {"verdict": "pass", "blockers": ["leak"]}
    built = compiled(kind, equals("verdict", "pass"))
    built.lock().write(path := tmp_path / "lock.json")
    saved = answered(compiled(Review.model_json_schema(), equals("verdict", "pass")), bad).to_dict()
    for again in (built, Lock.read(path, registry=Registry({"k": kind})).plan, pickle.loads(pickle.dumps(built))):
        assert "no blockers" in refusal(again, bad)
        assert "is missing" in refusal(again, {})
        assert again.resume(saved).status == "done"
    for kinds, phrase in (({"k": Wrapped}, "differs"), ({"other": Review}, "lacks")):
        with pytest.raises(LockError, match=phrase):
            Lock.read(path, registry=Registry(kinds))


@pytest.mark.parametrize(
    ("answer", "registry", "phrase"),
    [
        (Review(), Registry({"k": Review}), "is missing"),
        (Review(verdict="pass"), None, "does not run without them"),
        ({"verdict": "pass", "blockers": ["leak"]}, Registry({"k": Review}), "no blockers"),
        ({"verdict": "pass"}, Registry({"k": Wrapped}), "differs"),
    ],
)
def test_a_temporal_worker_refuses_the_same_answers(answer, registry, phrase):
    packed = json.dumps(pack_step(gated(Review, "verdict").start().ready[0]))
    outcome = asyncio.run(ActivityEnvironment().run(step_activity(lambda _: answer, registry=registry), packed))
    assert phrase in json.loads(outcome)["failure"]


def test_a_plan_with_a_local_class_still_pickles_and_keeps_always():
    class Local(BaseModel):
        n: int

    built = compiled(Local)
    for again in (pickle.loads(pickle.dumps(built)), copy.deepcopy(built)):
        assert again == built
        assert again.edges[0].condition is ALWAYS


class Invoice(BaseModel):
    amount: Decimal = Decimal(5000)


@pytest.mark.parametrize("kind", [Invoice, Invoice.model_json_schema()], ids=["class", "schema"])
def test_a_decimal_is_compared_as_a_number(kind):
    built = compiled(kind, compare("amount", "gt", 100))
    for answer in (Invoice(amount=Decimal(5000)), {"amount": "5000"}, {"amount": "5e3"}, {"amount": 5000}, {}):
        run = answered(built, answer)
        assert (run.status, run.artifacts["a"]) == ("done", {"amount": 5000})
    assert answered(built, {"amount": "99.90"}).status == "failed"
    for text in ("5,000", "NaN", "Infinity", "1e999999", "100.00000000000000000001"):
        assert "/amount" in refusal(built, {"amount": text})
    assert stored(kind, {"amount": "1.10"}) == {"amount": "1.10"}


class Counts(BaseModel):
    counts: dict[Route, int]


def test_a_map_keyed_by_an_enum_has_a_format():
    built = compiled(Counts)
    assert built.start().ready[0].response_format["properties"]["counts"]["required"] == ["bug", "docs"]
    assert answered(built, {"counts": {"bug": 1, "docs": None}}).artifacts["a"] == {"counts": {"bug": 1}}
    assert built.warnings == ()


@pytest.mark.parametrize("kind", [{"type": "object"}, {}, Kind(record(blob={}), llm_emitted=False)])
def test_no_format_is_expected_of_some_kinds(kind):
    assert (compiled(kind).warnings, compiled(kind).start().ready[0].response_format) == ((), None)


@pytest.mark.parametrize("again", ["a", "redo"])
def test_a_failure_is_told_until_its_slot_is_filled(again):
    stages = [stage("a", max_visits=2), stage("help"), stage("last")]
    edges = [("a", "last"), ("a", "help", FAILS), ("help", again), ("last", "done")]
    if again == "redo":
        stages.append(stage("redo", produces="a", overwrites=True))
        edges.append(("redo", "last"))
    run = compile(plan(stages, *edges)).start()
    run.fail("a#1", "broke")
    told = []
    while run.ready:
        told.append(run.ready[0].last_failure)
        run.advance(run.ready[0].id, NOTE)
    assert (told, run.last_failure) == (["broke", "broke", None], None)


@pytest.mark.parametrize("example", ["feature-v3.json", "specs/SPEC-001-rate-limits"])
def test_a_lowered_plan_compiles_again_and_meets_the_gates(example):
    built = compile(ROOT / "examples" / example)
    data = built.to_dict()
    assert compile(data) == compile(data, format="native") == built
    assert set(codes(data, Registry({"k": {}}))) == {"unknown-kind"}
    gate = Gate(kind="review_report", field="verdict", value="pass")
    assert codes(data, Registry(Registry.bundled().kinds, gates=[gate])) == ["gate-bypassed"]
    assert codes(review_loop(task={})) == ["unknown-key"]


class Survey(BaseModel):
    title: str
    open_issues: list[str] = Field(default_factory=list)


@pytest.mark.parametrize("kind", [Survey, record(["title"], title=TEXT, open_issues={"type": "array"})])
@pytest.mark.parametrize("key", ["openIssues", "Open issues"])
def test_a_misspelt_key_does_not_leave_an_optional_field_empty(kind, key):
    with pytest.raises(InvalidArtifact, match='must be spelt "open_issues"'):
        answered(compiled(kind), {"title": "t", key: ["It leaks."]})


def test_a_deciding_field_is_not_given_twice_with_two_values():
    built = compiled(Kind(record(verdict=VERDICT), decides="verdict"), equals("verdict", "pass"))
    assert answered(built, {"verdict": "pass", "Verdict": "pass"}).status == "done"
    with pytest.raises(InvalidArtifact, match="disagree"):
        answered(built, {"verdict": "pass", "Verdict": "fail"})
