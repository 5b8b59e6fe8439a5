"""The quick ways to RFC 8785's bytes are held to the library."""

import hashlib
import json

import pytest
import rfc8785
from hypothesis import example, given, settings
from hypothesis import strategies as st
from plans import BUNDLED, chain, compare, equals, plan, record, stage

from plan_compiler import CompiledPlan, Gate, Lock, Registry, compile
from plan_compiler.plan.structure import structure
from plan_compiler.runtime.digest import canonical, fingerprint

TEXT = st.text('"\\/:,[]{}1.e\x00\x1f\x7f\n\u00e9\u2028\ue000\uffff\U00010000', max_size=4) | st.text(max_size=4)
NUMBERS = st.integers(1 - 2**53, 2**53 - 1) | st.floats(allow_nan=False, allow_infinity=False)
SCALARS = st.none() | st.booleans() | NUMBERS | TEXT
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=6)


def objects(optional=None, **required):
    return st.fixed_dictionaries(required, optional=optional)


NAME, LIMIT = TEXT.filter(bool), st.integers(1, 2**53 - 1)
CONDITIONS = st.recursive(
    objects(type=st.sampled_from(["always", "stage_failed", "visits_exhausted", "artifact_validated"]))
    | st.builds(equals, TEXT, SCALARS, artifact=TEXT)
    | st.builds(compare, TEXT, st.sampled_from(["lt", "ge"]), NUMBERS),
    lambda inner: (
        objects(type=st.just("not"), condition=inner)
        | objects(type=st.sampled_from(["all_of", "any_of"]), conditions=st.lists(inner, max_size=2))
    ),
    max_leaves=3,
)
SLOTS = st.lists(TEXT, max_size=2)
STEP_KEYS = {"prompt": TEXT, "needs": SLOTS, "optional_needs": SLOTS, "overwrites": st.booleans(), "mine": VALUES}
EACH = objects({"max_items": LIMIT, "in_order": st.booleans()}, artifact=TEXT, field=TEXT, start=TEXT, **{"as": TEXT})
STAGES = st.one_of(
    objects(STEP_KEYS | {"max_visits": LIMIT}, id=TEXT, produces=NAME, kind=TEXT),
    objects({"max_visits": LIMIT}, id=TEXT, router=st.just(True)),
    objects(id=TEXT, parallel=st.lists(TEXT, min_size=1, max_size=2)),
    objects(id=TEXT, for_each=EACH),
)
PLANS = objects(
    goal=TEXT,
    inputs=st.lists(objects(name=TEXT, kind=TEXT), max_size=2),
    stages=st.lists(STAGES, min_size=1, max_size=3),
    edges=st.lists(objects(to=TEXT, condition=CONDITIONS, **{"from": TEXT}), max_size=3),
)


@settings(max_examples=300)
@given(VALUES)
@example({"\U00010000": 1, "\ue000": 2})
@example([1.0, -0.0, 1e16, 1e21, 1e-7])
@example(1e-5)
def test_the_canonical_form_is_the_librarys(value):
    assert canonical(value).encode() == rfc8785.dumps(value)


def test_an_integer_that_no_double_holds_keeps_its_digits():
    assert canonical([2**53, 2**63 - 1, -(2**70)]) == (
        '[9007199254740992,{"$integer":"9223372036854775807"},-1.1805916207174113e+21]'
    )


@given(PLANS)
def test_any_plan_has_the_documented_digest_and_comes_back_from_its_lock(data):
    gates = Gate(after="z", never=True), Gate(kind="analysis", field="summary", value=1.0, sees_all=True)
    kind = BUNDLED.kinds["analysis"]
    read = structure(data, lambda entry: json.dumps({key: entry[key] for key in entry.keys() & {"mine"}}))
    compiled = CompiledPlan(read, {"analysis": kind}, gates, {})
    covered = {
        "plan": compiled.to_dict(),
        "kinds": {"analysis": {"schema": kind.schema.to_dict(), "llm_emitted": True}},
        "gates": sorted((gate.to_dict() for gate in gates), key=rfc8785.dumps),
    }
    assert compiled.digest == f"sha256:{hashlib.sha256(rfc8785.dumps(covered)).hexdigest()}"
    lock = compiled.lock()
    opened = Lock.from_dict(lock.to_dict())
    assert (opened, opened.plan.normalised) == (lock, read)


@pytest.mark.parametrize("number", [1.2345678901234567e20, 1e300, 2**53])
def test_a_large_number_is_read_back_as_it_was(number):
    registry = Registry({"measure": record(n={"type": "number"})})
    data = plan([stage("a", "measure")], ("a", "done", compare("n", "gt", number)), ("a", "failed"))
    assert Lock.from_json(compile(data, registry=registry).lock().to_json()).plan.edges[0].condition.value == number


@pytest.mark.parametrize("limit", [2**53, 1.2345678901234567e20, 1e300])
def test_a_large_limit_is_hashed_as_a_double_and_read_back_as_it_was(limit):
    compiled = compile(chain(stage("a", max_visits=limit)), registry=BUNDLED)
    kinds = {"analysis": {"schema": BUNDLED.kinds["analysis"].schema.to_dict(), "llm_emitted": True}}
    assert compiled.digest == fingerprint({"plan": compiled.to_dict(), "kinds": kinds, "gates": []})
    assert Lock.from_json(compiled.lock().to_json()).plan.stages[0].max_visits == limit
