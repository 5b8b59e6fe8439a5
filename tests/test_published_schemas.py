"""The published schemas, the types and the examples must not drift apart."""

import json
import tomllib
from typing import get_args

import attrs
import jsonschema
import pytest
from plans import ROOT, chain, stage

from plan_compiler import Registry, compile
from plan_compiler.base.conditions import Condition
from plan_compiler.plan import model as types
from plan_compiler.read.v3 import feature_reader as model
from plan_compiler.schemas import published

PLAN, V3 = published("execution_plan"), published("plan_v3")


def field_names(cls):
    return {field.name for field in attrs.fields(cls)}


@pytest.mark.parametrize("path", sorted((ROOT / "schemas").rglob("*.json")), ids=lambda path: path.name)
def test_is_draft_2020_12(path):
    schema = json.loads(path.read_text())
    assert jsonschema.validators.validator_for(schema, None) is jsonschema.Draft202012Validator
    jsonschema.Draft202012Validator.check_schema(schema)


def test_a_minimal_plan_passes_and_one_without_stages_does_not():
    jsonschema.validate(chain(stage("a")), PLAN)
    with pytest.raises(jsonschema.ValidationError, match="'stages' is a required property"):
        jsonschema.validate({"goal": "g", "edges": []}, PLAN)


def test_the_types_have_the_keys_of_the_schema():
    parts = PLAN["$defs"]
    assert field_names(types.Plan) == PLAN["properties"].keys() - {"$schema", "schema_version"}
    assert field_names(types.Input) == parts["input"]["properties"].keys()
    assert field_names(types.Stage) - {"_extra", "kind_is_stated"} == parts["stage"]["properties"].keys()
    assert field_names(types.Edge) - {"source", "target", "index"} == parts["edge"]["properties"].keys() - {
        "from",
        "to",
    }
    by_type = dict.fromkeys(parts["edge"]["properties"]["condition"]["properties"]["type"]["enum"], "bare")
    for rule in parts["keys_by_type"]["allOf"]:
        by_type |= dict.fromkeys(rule["if"]["properties"]["type"]["enum"], rule["then"]["$ref"].split("/")[-1])
    assert {cls.type: field_names(cls) | {"type"} for cls in get_args(Condition)} == {
        name: parts[part]["properties"].keys() for name, part in by_type.items()
    }


@pytest.mark.parametrize(
    "path",
    [
        *sorted(ROOT.glob("examples/*/corrected.json")),
        ROOT / "examples/review-loop.toml",
        ROOT / "prompts/sample_plan.json",
    ],
)
def test_examples_fit_the_schema_before_and_after_compiling(path):
    jsonschema.validate((tomllib if path.suffix == ".toml" else json).loads(path.read_text()), PLAN)
    compiled = compile(path)
    jsonschema.validate(compiled.to_dict(), PLAN)
    assert compile(compiled.to_dict(), registry=Registry.discover(path)) == compiled


@pytest.mark.parametrize("name", ["artifacts.config.toml", "sample-config.toml"])
def test_the_plan_format_is_a_registered_kind(name):
    kind = Registry.load(ROOT / name).kinds["execution_plan"]
    assert kind.llm_emitted
    grouped = {"goal": "g", "stages": [{"id": "all", "parallel": ["a"]}, {"id": "a", "produces": "a"}], "edges": []}
    assert kind.schema.admit(grouped) == (grouped, [])
    assert kind.schema.admit(grouped | {"stages": [{"id": "all"}]})[1]


@pytest.mark.parametrize(
    ("cls", "part"),
    [
        (model.FeaturePlan, None),
        (model.Feature, "feature"),
        (model.Baseline, "baseline"),
        (model.Chunk, "chunk"),
        (model.Check, "check"),
        (model.AcceptanceCheck, "acceptance_check"),
        (model.Assertion, "assertion"),
    ],
)
def test_the_v3_types_have_the_keys_of_their_schema(cls, part):
    schema = V3["$defs"][part] if part else V3
    assert field_names(cls) == schema["properties"].keys()
    assert {field.name for field in attrs.fields(cls) if field.default is attrs.NOTHING} == set(schema["required"])


def test_the_v3_example_fits_its_schema():
    jsonschema.validate(json.loads((ROOT / "examples/feature-v3.json").read_text()), V3)
