"""The three failures from live use, each beside its corrected plan."""

import json

import pytest
from plans import BUNDLED, ROOT, codes

from plan_compiler import ExecutionPlanRejected, compile

EXAMPLES = ROOT / "examples"


@pytest.mark.parametrize(
    ("name", "expected", "phrases"),
    [
        ("stopped-early", ["unreachable-stage"] * 2, ["report success after `analyse`", "chain them"]),
        ("undeclared-verdict", ["undeclared-field"], ["`review_report`", "never emitted"]),
        ("invented-kind", ["unknown-kind"], ["`produces` names the slot", "`kind` names the registered type"]),
        ("skipped-review", ["missing-input"], ["passed = true", "`announce` starts without `opinion`"]),
    ],
)
def test_is_rejected_with_what_a_model_needs(name, expected, phrases):
    with pytest.raises(ExecutionPlanRejected) as caught:
        compile(EXAMPLES / name / "plan.json", registry=BUNDLED)
    assert [found.code for found in caught.value.diagnostics] == expected
    assert [phrase for phrase in phrases if phrase not in caught.value.feedback()] == []
    assert compile(EXAMPLES / name / "corrected.json", strict=True).warnings == ()


@pytest.mark.parametrize("name", ["stopped-early", "undeclared-verdict"])
def test_fix_gives_the_corrected_plan(command, name):
    status, output, changes = command("--fix", EXAMPLES / name / "plan.json")
    assert (status, changes.count("fixed: ")) == (0, 1)
    assert json.loads(output) == json.loads((EXAMPLES / name / "corrected.json").read_text())


def test_kind_falls_back_to_produces():
    plan = {"goal": "g", "stages": [{"id": "a", "produces": "analysis"}], "edges": [{"from": "a", "to": "done"}]}
    assert codes(plan) == []
    assert compile(plan).stages[0].kind == "analysis"
