"""Whatever admission lets into a slot, the analysis takes to be possible. Else a run could do what was ruled out."""

import copy
import random

import pytest
from plans import BUNDLED, chain, equals, errors, plan, record, stage

from plan_compiler import InvalidArtifact, Kind, Registry, RegistryError, compile
from plan_compiler.base.conditions import FieldCompare, FieldEquals
from plan_compiler.base.json_values import LARGEST_EXACT_INTEGER, is_number, lookup
from plan_compiler.check.analysis.budget import Budget
from plan_compiler.check.analysis.value_classes import ArtifactClasses, path_of
from plan_compiler.registry.admission import admit_fresh, admit_stored
from plan_compiler.registry.demands import Demands
from plan_compiler.registry.validation import Refused
from plan_compiler.schemas import published

NAMES = ["a", "", "length"]
FIELDS = [*NAMES, *(f"{outer}.{inner}" for outer in NAMES for inner in NAMES)]
NUMBERS = [0, 1, 1.0, 1.5, -1, 2**53, 2**53 + 1, float(2**53), 2**64, 2**64 + 1, 1e20, 10**20 + 1, -(2**63) - 1, 5e-324]
SCALARS = [*NUMBERS, "x", "X", "", True, False, None]
TYPES = ["string", "integer", "number", "boolean", "object", "array", "null"]
DRAFTS = ["https://json-schema.org/draft/2020-12/schema", "http://json-schema.org/draft-07/schema#"]


def random_value(rng, depth):
    match rng.choice(["scalar", "object", "object", "list"]) if depth else "scalar":
        case "object":
            return {name: random_value(rng, depth - 1) for name in NAMES if rng.random() < 0.6}
        case "list":
            return [random_value(rng, depth - 1) for _ in range(rng.randrange(3))]
    return rng.choice(SCALARS)


def random_schema(rng, depth):
    def inner():
        return random_schema(rng, depth - 1)

    keywords = {
        "type": lambda: rng.sample(TYPES, rng.randint(2, 5)),
        "enum": lambda: [random_value(rng, depth) for _ in range(9)],
        "default": lambda: random_value(rng, depth),
        "required": lambda: rng.sample(NAMES, 1),
        "minItems": lambda: 1,
        "maxItems": lambda: 1,
        **dict.fromkeys(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], lambda: rng.choice(NUMBERS)),
    }
    if depth:
        keywords |= dict.fromkeys(["anyOf", "oneOf", "allOf"], lambda: [inner(), inner()])
        keywords |= {"additionalProperties": inner, "items": inner, "patternProperties": lambda: {"^a": inner()}}
    schema = {keyword: make() for keyword, make in keywords.items() if rng.random() < 0.15}
    return schema | ({"properties": {name: inner() for name in NAMES if rng.random() < 0.7}} if depth else {})


def asked_of(field):
    """Return tests that tell apart all the scalars which a plan can name."""
    numbers = [number for number in NUMBERS if isinstance(number, float) or abs(number) <= LARGEST_EXACT_INTEGER]
    compared = [FieldCompare("", field, op, number) for number in numbers for op in ("lt", "gt")]
    return [*compared, *(FieldEquals("", field, value) for value in SCALARS if not is_number(value))]


def test_each_admitted_value_is_in_classes_that_can_occur_together():
    admitted, seeds = 0, range(500)
    for seed in seeds:
        rng = random.Random(seed)
        try:
            schema = Kind(random_schema(rng, 2) | {"$schema": rng.choice(DRAFTS)}).schema
            value = admit_fresh(schema, random_value(rng, 2), Demands())
        except (RegistryError, Refused):
            continue
        admitted += 1
        fields = [field for field in FIELDS if schema.shape.declaring(field)]
        classes = ArtifactClasses(schema.shape, [test for field in fields for test in asked_of(field)], Budget())
        found = {field: lookup(value, field, lengths=schema.shape.is_length(field)) for field in fields}
        assert classes.values({path_of(field): classes.fields[field].of(found[field]) for field in fields}), seed
    assert admitted > len(seeds) / 8


@pytest.mark.parametrize("field", [".ok", "..ok", "inner..ok", "inner."])
def test_a_path_may_go_through_a_property_with_no_name(field):
    schema = {"type": "boolean"}
    for name in reversed(field.split(".")):
        schema = record(**{name: schema})
    stages = [stage("look", "thing"), stage("make"), stage("use", needs=["make"])]
    edges = ("look", "use", equals(field, True)), ("look", "make"), ("make", "use"), ("use", "done")
    (found,) = errors(plan(stages, *edges), Registry({**BUNDLED.kinds, "thing": Kind(schema)}))
    assert (found.code, found.trace[0].fields) == ("missing-input", {field: True})


def given_a_plan(registry=BUNDLED, **keys):
    taking = chain(stage("use", needs=["given"]), inputs=[{"name": "given", "kind": "execution_plan"}])
    given = plan([{"id": "all", "parallel": ["a", "b"]} | keys, stage("a"), stage("b")], ("all", "done"))
    return compile(taking, registry=registry).start({"given": given})


@pytest.mark.parametrize("least", [1.5, 0, "two", True, [1]])
def test_a_plan_is_not_admitted_with_an_at_least_that_its_schema_rules_out(least):
    with pytest.raises(InvalidArtifact, match="at_least"):
        given_a_plan(at_least=least)


def test_a_plan_is_admitted_with_a_whole_at_least_and_a_key_that_only_a_config_can_judge():
    assert given_a_plan(at_least=1, owner=7).artifacts["given"]["stages"][0].items() >= {("at_least", 1), ("owner", 7)}


def test_a_stage_key_that_a_kind_of_plan_declares_is_held_to_its_schema():
    schema = copy.deepcopy(published("execution_plan"))
    schema["$defs"]["stage"]["properties"]["owner"] = {"enum": ["ops"]}
    registry = Registry({**BUNDLED.kinds, "execution_plan": Kind(schema)})
    assert given_a_plan(registry, owner="ops").ready
    with pytest.raises(InvalidArtifact, match="owner"):
        given_a_plan(registry, owner=7)


def test_a_saved_plan_keeps_an_at_least_that_was_once_a_key_of_its_config():
    saved = plan([stage("a", at_least="senior")], ("a", "done"))
    assert admit_stored(BUNDLED.kinds["execution_plan"].schema, saved) == saved
