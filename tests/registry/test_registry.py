"""Kind schemas as libraries write them, and configs as people do."""

import json
import pickle
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from models import MODELS
from plans import BUNDLED, ROOT, chain, codes, compare, equals, errors, plan, record, review_loop, stage, write_files
from tools import npm_file, program

from plan_compiler import ExecutionPlanCompiler, Gate, Kind, Registry, RegistryError, compile
from plan_compiler.schemas import validator_for

ZOD = """
const { z } = require(process.argv[1]);
const risk = z.object({ level: z.number().int().min(0).max(10), note: z.string().nullable().optional() });
const tree = z.object({
  label: z.enum(["leaf", "branch"]), get left() { return tree.nullable(); }, get children() { return z.array(tree); },
});
const kinds = {
  triage: z.object({ route: z.enum(["bug", "docs"]), urgent: z.boolean().default(false), risk: risk.nullish() }),
  decision: z.object({ result: z.discriminatedUnion("status", [
    z.object({ status: z.literal("approved"), by: z.string() }),
    z.object({ status: z.literal("refused"), reasons: z.array(z.string()) }),
  ]) }),
  tree,
};
const options = { target: process.argv[2], reused: "ref" };
console.log(JSON.stringify(Object.fromEntries(Object.entries(kinds).map(([k, v]) => [k, z.toJSONSchema(v, options)]))));
"""
KIND = '[kinds.review]\nschema = { type = "object", properties = { ok = { type = "boolean" } } }\n'
GATE = KIND + '[[gates]]\nkind = "review"\nfield = "ok"\nvalue = true\n'


@pytest.fixture(scope="module", params=["pydantic", "draft-2020-12", "draft-7"])
def generated(request):
    if request.param == "pydantic":
        return Registry(MODELS)
    words = [program("node", "Node.js"), "-e", ZOD, npm_file("zod"), request.param]
    return Registry(json.loads(subprocess.run(words, capture_output=True, check=True).stdout))


@pytest.mark.parametrize(
    ("kind", "conditions", "expected"),
    [
        ("triage", [equals("route", "bug"), equals("route", "docs")], []),
        ("triage", [equals("urgent", True), equals("urgent", False)], []),
        ("triage", [compare("risk.level", "ge", 7), compare("risk.level", "le", 6)], ["unhandled-outcome"]),
        ("triage", [equals("route", "feature")], ["impossible-value"]),
        ("triage", [compare("risk.level", "gt", 10)], ["impossible-value"]),
        ("triage", [equals("urgent", 1)], ["impossible-value"]),
        ("triage", [equals("risk.size", 1)], ["undeclared-field"]),
        ("decision", [equals("result.status", "approved"), equals("result.status", "refused")], []),
        ("decision", [equals("result.by", "me"), None], []),
        ("tree", [equals("left.left.left.label", "leaf"), None], []),
        ("tree", [equals("left.left.label", "root")], ["impossible-value"]),
    ],
)
def test_generated_schemas(generated, kind, conditions, expected):
    assert codes(plan([stage("a", kind)], *(("a", "done", test) for test in conditions)), generated) == expected


@pytest.mark.parametrize(("name", "expected"), [("integer", []), ("number", ["unhandled-outcome"])])
def test_bounds_cover_an_integer_but_not_a_number(name, expected):
    data = plan([stage("a", "k")], ("a", "done", compare("n", "ge", 7)), ("a", "failed", compare("n", "le", 6)))
    assert codes(data, Registry({"k": record(n={"type": name})})) == expected


def test_all_of_and_a_root_reference_are_followed():
    schema = {
        "$ref": "#/definitions/both",
        "definitions": {"both": {"allOf": [record(a={"enum": [1, 2]}), record(a={"enum": [2, 3]})]}},
    }
    (found,) = errors(plan([stage("s", "k")], ("s", "done", equals("a", 1))), Registry({"k": schema}))
    assert found.message.endswith("`a` is 2")


def test_pydantic_is_not_imported():
    code = "import sys, plan_compiler; sys.exit('pydantic' in sys.modules)"
    assert subprocess.run([sys.executable, "-P", "-c", code], check=False).returncode == 0


@pytest.mark.parametrize(
    ("config", "phrase"),
    [
        ("", "kinds"),
        ("[kinds", "does not parse"),
        ("kinds =\u00a0{}", "no-break space"),
        (KIND + "decide = 'ok'", "kinds.review.decide: unknown key"),
        (KIND + "decides = 'verdict'", "kinds.review: decides: the kind does not declare `verdict`"),
        ('[kinds.a]\nschema = "gone.json"', "gone.json: cannot be read"),
        ('[kinds.a]\nschema = { type = "objet" }', "kinds.a: schema: not a valid JSON Schema at /type"),
        ('[kinds.a]\nschema = { "$ref" = "other.json" }', "must point into the same schema"),
        ('[kinds.a]\nschema = { "$ref" = "#" }', "defined as itself"),
        ('[kinds.a.schema.properties.x]\n"$schema" = "http://json-schema.org/draft-07/schema#"', "another draft"),
        ('[kinds.a.schema]\n"$ref" = "#/parts/x"\nparts.x.examples = 5', "not a valid JSON Schema"),
        (GATE.replace("true", "1"), "gates[0]: value"),
        (GATE.replace('"ok"', '"fine"'), "gates[0]: field"),
        (GATE + 'after = "review"', "gates[0]: after"),
        (GATE + 'before = "nothing"', "gates[0]: before"),
        (KIND + '[warnings]\ndead-edge = "off"', "warnings.dead-edge"),
        (KIND + '[plan]\nrequired_stage_fields = ["role"]', "`role` is not under"),
    ],
)
def test_a_bad_config_names_its_file_and_key(command, project, config, phrase):
    write_files(project, {"c.toml": config, "p.json": "{}"})
    with pytest.raises(RegistryError, match=rf"^c\.toml: .*{re.escape(phrase)}"):
        Registry.load("c.toml")
    assert command("--config", "c.toml", "p.json")[:2] == (2, "")


def test_the_nearest_config_wins_and_none_past_the_repository(project):
    write_files(project.parent, {"artifacts.config.toml": "broken"})
    assert Registry.discover().source == BUNDLED.source
    write_files(project, {"artifacts.config.toml": KIND, "deep/artifacts.config.toml": GATE, "deep/er/p.json": ""})
    assert (len(Registry.discover().gates), len(Registry.discover(project / "deep/er/p.json").gates)) == (0, 1)


def test_an_edited_schema_is_read_again(project):
    files = {"artifacts.config.toml": '[kinds.analysis]\nschema = "a.json"', "a.json": '{"title": "a"}'}
    write_files(project, files)
    before = compile(chain(stage("a"))).digest
    assert Registry.discover() is Registry.discover()
    write_files(project, {"a.json": '{"title": "b"}'})
    assert compile(chain(stage("a"))).digest != before


def test_extra_stage_keys_and_warning_levels():
    registry = Registry.load(ROOT / "sample-config.toml")
    assert compile(chain(stage("a", role="coder", timeout_seconds=None)), registry=registry).stages[0].extra == {
        "role": "coder"
    }
    assert codes(chain(stage("a")), registry) == codes(chain(stage("a", role="boss")), registry) == ["invalid-shape"]
    assert codes(chain(stage("a", role="coder"))) == ["unknown-key"]
    unbounded = review_loop(max_visits=None)
    assert codes(unbounded, Registry(BUNDLED.kinds, warnings={"unbounded-loop": "error"})) == ["unbounded-loop"]
    assert codes(unbounded, Registry(BUNDLED.kinds, warnings={"unbounded-loop": "off"}), strict=True) == []


def test_gates_and_schemas_are_in_the_digest():
    gate = Gate(kind="review_report", field="verdict", value="pass")
    tool_written = dict(BUNDLED.kinds) | {"code_change": Kind(BUNDLED.kinds["code_change"].schema, llm_emitted=False)}
    huge = [dict(BUNDLED.kinds) | {"code_change": record(n={"maximum": 2**63 - less})} for less in (0, 1)]
    registries = [BUNDLED, Registry(BUNDLED.kinds, gates=[gate]), Registry(tool_written), *map(Registry, huge)]
    assert len({compile(review_loop(), registry=registry).digest for registry in registries}) == 5


def test_one_compiler_serves_many_threads():
    compiler = ExecutionPlanCompiler(pickle.loads(pickle.dumps(BUNDLED)))
    plans = [review_loop(max_visits=count) for count in range(1, 60)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(compiler.compile, plans)) == [compile(data) for data in plans]


def test_not_anything_is_no_value():
    level = {"anyOf": [{"anyOf": [{"not": {}}, {"enum": ["low"]}]}, {"type": "null"}]}
    data = plan([stage("a", "k")], ("a", "done", equals("level", "low")), ("a", "failed", equals("level", None)))
    assert codes(data, Registry({"k": record(level=level)})) == []


@pytest.mark.parametrize("value", [float("nan"), [1]])
def test_a_gates_value_is_a_json_scalar(value):
    with pytest.raises(RegistryError, match="value: it must be"):
        Registry({"k": record(x={})}, gates=[Gate(kind="k", field="x", value=value)])


def test_no_validator_follows_a_reference_out_of_its_schema(tmp_path):
    outside = tmp_path / "outside.json"
    outside.write_text("{}")
    with pytest.raises(ValueError, match="never fetched"):
        validator_for({"$ref": outside.as_uri()})
