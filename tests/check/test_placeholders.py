"""A placeholder in a prompt is never filled in."""

import pytest
from plans import BUNDLED, chain, diagnostics, patched, stage

from plan_compiler import Kind, Registry


def reporting(prompt, **keys):
    return chain(stage("step_1", produces="readings"), stage("report", prompt=prompt, **keys))


@pytest.mark.parametrize(
    "text",
    [
        "{{readings.summary}}",
        "{{ readings.findings[0] | upper }}",
        "${readings.summary}",
        "${{ steps.step_1.outputs.summary }}",
        "{step_1}",
        "{readings} and {{readings.summary}}",
    ],
)
def test_the_fix_adds_the_need(text):
    (found,) = diagnostics(data := reporting(f"Report on {text}."))
    assert (found.code, found.pointer) == ("template-value", "/stages/1/prompt")
    assert patched(data, found) == reporting(f"Report on {text}.", needs=["readings"])


def test_a_slot_that_may_be_empty_is_added_as_optional():
    data = chain(stage("first", prompt="Heed {{later}}."), stage("later"))
    (found,) = diagnostics(data)
    assert patched(data, found)["stages"][0]["optional_needs"] == ["later"]


def test_a_numbered_step_that_the_plan_lacks_has_no_fix():
    (found,) = diagnostics(reporting("Use {step_7}."))
    assert (found.code, found.fix) == ("template-value", None)


@pytest.mark.parametrize(
    "text", ["${HOME}", "Hello {{name}}", '{"readings": 1}', "{readings: 1}", "{report}", "{" * 9999]
)
def test_other_braces_are_left_alone(text):
    assert diagnostics(reporting(text)) == ()


def test_a_prompt_that_instructions_replace_is_left_alone():
    registry = Registry({"analysis": Kind(BUNDLED.kinds["analysis"].schema, instructions="Report.")})
    assert diagnostics(reporting("{{readings}}"), registry) == ()
