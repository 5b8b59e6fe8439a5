"""The read phase: text as people and models really send it."""

import json
import pickle
import tomllib
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from plans import BUNDLED, ROOT, chain, codes, diagnostics, equals, errors, plan, review_loop, stage

from plan_compiler import ExecutionPlanRejected, compile

TEXT = json.dumps(review_loop(prompt='Grüße {} "quoted"'), indent=2, ensure_ascii=False)
DIGEST = compile(TEXT).digest
TOML = (ROOT / "examples/review-loop.toml").read_text()
SAVINGS = {
    "utf-8": lambda text: text.encode(),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 big-endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
}


@pytest.mark.parametrize("save", SAVINGS.values(), ids=SAVINGS)
def test_json_toml_and_config_read_the_same_however_saved(project, save):
    config = '[kinds.analysis]\ndescription = "Grüße"\nschema = { type = "object" }\n'
    for name, text in {
        "p.json": TEXT,
        "p.toml": TOML,
        "c.toml": config,
        "bad.json": TEXT.replace("pass", "ok"),
    }.items():
        (project / name).write_bytes(save(text))
    assert compile(project / "p.json").digest == DIGEST
    assert compile(project / "p.toml") == compile(tomllib.loads(TOML))
    assert type(BUNDLED).load("c.toml").kinds["analysis"].description == "Grüße"
    (saved,), (clean,) = errors(project / "bad.json"), errors(TEXT.replace("pass", "ok"))
    assert (saved.line, saved.column) == (clean.line, clean.column)


@pytest.mark.parametrize("wrapper", ["```json\n%s\n```", "Here is the plan {as asked}:\n%s\nGood luck!", "\ufeff%s"])
def test_one_object_in_a_reply_is_the_plan(wrapper):
    assert compile(wrapper % TEXT).digest == DIGEST


def test_no_cut_off_reply_compiles():
    assert {code for end in range(len(TEXT)) for code in codes(TEXT[:end])} == {"invalid-syntax"}


@pytest.mark.parametrize(
    ("text", "code", "phrase"),
    [
        (TEXT[:-20], "invalid-syntax", "cut off"),
        (TEXT + TEXT, "invalid-syntax", "second JSON object"),
        ("{plan: " + TEXT + "}", "invalid-syntax", "not valid JSON"),
        ("plan.json", "invalid-syntax", "no JSON object"),
        ('{"goal": "g",}', "invalid-syntax", "comma"),
        ('{"goal":\u00a0"g"}', "invalid-syntax", "no-break space"),
        ('{"goal": NaN}', "invalid-syntax", "NaN"),
        ('{"goal": 1e999}', "invalid-syntax", "infinite"),
        ('{"goal": 9007199254740993}', "invalid-syntax", "2^53"),
        ('{"goal": %s}' % ("9" * 5000), "invalid-syntax", "2^53"),
        ('{"goal": "\\ud800"}', "invalid-syntax", "surrogate"),
        ('{"goal": "\ud800"}', "invalid-syntax", "surrogate"),
        ('{"goal": "é"}'.encode("cp1252"), "invalid-syntax", "0xe9"),
        (TEXT.replace('"goal"', '"edges": [], "goal"'), "duplicate-key", "`edges`"),
        ('{"goal": %s}' % ("[" * 64 + "]" * 64), "limit-exceeded", "64 deep"),
        ('{"goal": %s}' % ("[" * 100_000), "limit-exceeded", "64 deep"),
        (" " * 2**24 + "{}", "limit-exceeded", "16 MiB"),
        ({"stages": [{}] * 20_001}, "limit-exceeded", "20,000"),
        ({"schema_version": 2, "nonsense": 1}, "unsupported-version", "version 1"),
        ([TEXT], "invalid-shape", "must be an object"),
        ({"goal": {1, 2}}, "invalid-syntax", "type set"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "text",
)
def test_bad_text_gives_one_error_that_names_the_cause(text, code, phrase):
    (found,) = errors(text)
    assert found.code == code
    assert phrase in found.message


def test_nesting_of_64_is_read():
    assert "limit-exceeded" not in codes('{"goal": %s}' % ("[" * 63 + "]" * 63))


def test_a_mapping_that_holds_itself_is_refused():
    data = {}
    data["goal"] = data
    assert codes(data) == ["limit-exceeded"]


@pytest.mark.parametrize(
    ("condition", "pointer", "phrase"),
    [
        ({"type": "artifact_field_equals", "field": "verdict"}, "", "`artifact_field_equals` condition is missing"),
        ({"type": "artifact_field_equal", "field": "verdict", "value": 1}, "/type", "cannot be"),
        ({"type": "not", "condition": {"type": "stage_failed"}}, "/condition/type", "cannot be"),
        ({"type": "artifact_field_equals", "feild": "verdict", "value": "pass"}, "/feild", "unknown key"),
        ({"type": "any_of", "conditions": []}, "/conditions", "is empty"),
        ("verdict == 'pass'", "", "must be an object"),
    ],
)
def test_one_mistake_in_a_condition_gives_one_error(condition, pointer, phrase):
    (found,) = errors(plan([stage("a", "review_report")], ("a", "done", condition)))
    assert found.pointer == "/edges/0/condition" + pointer
    assert phrase in found.message


@pytest.mark.parametrize(
    "keys", [{"max_visits": "3"}, {"max_visits": True}, {"overwrites": 1}, {"id": "a\n"}, {"needs": "a"}]
)
def test_nothing_is_coerced(keys):
    assert codes(plan([stage("a") | keys], ("a", "done"))) == ["invalid-shape"]


def test_faults_come_in_source_order():
    text = '{"edges": [{"from": "a", "to": "x"}], "goal": "g", "stages": [{"id": "a", "produces": "y"}]}'
    assert [(found.code, found.column) for found in errors(text)] == [("unknown-stage", 32), ("unknown-kind", 87)]


def test_a_place_in_toml(project):
    (project / "p.toml").write_text(TOML.replace('"pass"', '"good"'))
    (found,) = errors(project / "p.toml")
    assert TOML.splitlines()[found.line - 1][found.column - 1 :].startswith('"pass"')


def test_the_digest_ignores_spelling_and_follows_meaning():
    plain = chain(stage("a"), stage("b", "review_report"))
    plain["edges"][1]["condition"] = equals("verdict", "pass")
    spelt = json.loads(json.dumps(plain, sort_keys=True)) | {"inputs": None, "schema_version": 1, "$schema": "x"}
    spelt["stages"][0] = {"id": "a", "produces": {"name": "a", "kind": "analysis"}, "needs": None}
    spelt["edges"].insert(0, {"from": "start", "to": "a", "condition": {"type": "always"}})
    spelt["edges"][2]["condition"]["artifact"] = "b"
    assert compile(spelt).digest == compile(plain).digest
    others = [review_loop(), review_loop(max_visits=3), review_loop(prompt="p"), review_loop(optional_needs=[])]
    assert len({compile(other).digest for other in others}) == len(others)


def test_a_compiled_plan_is_its_own_copy():
    data = review_loop()
    compiled = compile(data)
    data["stages"][0]["optional_needs"].clear()
    assert compiled.stages[0].optional_needs == ("review",)
    with pytest.raises(AttributeError):
        compiled.stages[0].id = "other"
    assert pickle.loads(pickle.dumps(compiled)) == compiled


JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=5)
    | st.sampled_from(["start", "done", "write", "review", "", "a.b", "not"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["type", "id", "0", "name", "kind", "condition", "chunks"]), inner)
    ),
    max_leaves=6,
)


def judge_and_show(source):
    with suppress(ExecutionPlanRejected):
        compile(source, registry=BUNDLED).lock()
    shown = [found.to_dict() for found in diagnostics(source)]
    assert all(entry["message"].isprintable() and entry["help"] for entry in shown)


@settings(max_examples=400)
@given(st.sampled_from([TEXT, (ROOT / "examples/feature-v3.json").read_text()]), st.data())
def test_fuzz_any_value_in_any_place(text, data):
    document = json.loads(text)
    for _ in range(data.draw(st.integers(1, 3))):
        holder = document
        while True:
            key = data.draw(st.sampled_from([*holder, "extra"] if isinstance(holder, dict) else range(len(holder))))
            inner = holder.get(key) if isinstance(holder, dict) else holder[key]
            if not (inner and isinstance(inner, dict | list) and data.draw(st.integers(0, 4))):
                break
            holder = inner
        holder[key] = data.draw(JSON)
    judge_and_show(document)
    judge_and_show(json.dumps(document))


@settings(max_examples=400)
@given(
    st.sampled_from([("p.json", TEXT), ("p.toml", TOML)]),
    st.integers(0, 700),
    st.integers(0, 30),
    st.binary(max_size=6) | st.text("{}[]\",:=\\\n#'.0", max_size=4).map(str.encode),
)
def test_fuzz_any_bytes_in_any_place(tmp_path_factory, sample, start, length, inserted):
    path, content = tmp_path_factory.getbasetemp() / sample[0], sample[1].encode()
    path.write_bytes(content[:start] + inserted + content[start + length :])
    judge_and_show(path)


def test_toml_in_a_code_fence_is_named_as_such(tmp_path):
    (tmp_path / "p.toml").write_text('```toml\ngoal = "g"\n```\n')
    (found,) = errors(tmp_path / "p.toml")
    assert "code fence" in found.message
