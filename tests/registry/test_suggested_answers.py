"""A person is offered an answer that passes and one that does not, whatever the gates test."""

import pytest
from plans import record

from plan_compiler import Gate, Kind
from plan_compiler.base.conditions import FieldCompare, FieldEquals
from plan_compiler.registry.admission import admit_fresh
from plan_compiler.registry.answers import suggested_answers
from plan_compiler.registry.demands import demands_on

TEXT, NUMBER, FLAG = {"type": "string"}, {"type": "number"}, {"type": "boolean"}
FIVE = {"enum": ["approve", "defer", "escalate", "hold", "reject"]}


def gate(field, value, op=None):
    return Gate(kind="k", field=field, value=value, op=op)


def offered(schema, *gates, edges=(), **keys):
    kind = Kind(schema, **keys)
    suggestions = suggested_answers("k", kind, gates, edges)
    for each in suggestions:
        admit_fresh(kind.schema, each.answer, demands_on("k", kind, gates, edges))
    return [(each.answer, each.passes) for each in suggestions]


@pytest.mark.parametrize(
    ("schema", "test", "passing", "failing"),
    [
        (NUMBER, (3, "le"), 0, 4),
        (NUMBER, (3, "gt"), 4, 0),
        ({"type": "number", "minimum": 0, "maximum": 1}, (0.8, "ge"), 1, 0),
        ({"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1}, (0.5, "gt"), 0.75, 0.5),
        ({"type": "integer", "multipleOf": 10}, (25, "ge"), 30, 0),
        (FLAG, (False,), False, True),
        ({"type": "boolean", "default": True}, (True,), True, False),
        (TEXT, ("yes",), "yes", "other"),
        ({"type": ["string", "null"]}, (None,), None, "other"),
    ],
)
def test_one_answer_passes_and_one_does_not(schema, test, passing, failing):
    assert offered(record(["v"], v=schema), gate("v", *test)) == [({"v": passing}, True), ({"v": failing}, False)]


def test_every_listed_value_is_offered_and_the_passing_one_first():
    found = offered(record(["v", "why"], v=FIVE, why=TEXT), gate("v", "hold"))
    assert found[0] == ({"v": "hold", "why": "..."}, True)
    assert sorted((answer["v"], passes) for answer, passes in found) == [(v, v == "hold") for v in FIVE["enum"]]


def test_a_long_list_of_values_keeps_those_that_are_tested():
    schema = record(["v"], v={"enum": list(range(300))})
    found = offered(schema, gate("v", 298, "le"), edges=[FieldEquals("a", "v", 200)])
    assert len(found) < 20 and ({"v": 200}, True) in found and ({"v": 299}, False) in found


def test_the_passing_answer_passes_every_gate_and_another_passes_none():
    found = offered(record(ok=FLAG, risk=NUMBER), gate("ok", True), gate("risk", 2, "gt"), gate("risk", 5, "ge"))
    assert [answer for answer, passes in found if passes] == [{"ok": True, "risk": 5}]
    assert ({"ok": False, "risk": 0}, False) in found


def test_gates_that_want_different_values_each_get_their_pass():
    found = offered(record(["v"], v=FIVE), gate("v", "approve"), gate("v", "reject"))
    assert [answer["v"] for answer, passes in found if passes] == ["approve", "reject"]


def test_a_length_and_a_field_of_an_optional_object_are_set():
    findings = record(["findings"], findings={"type": "array", "items": TEXT})
    assert offered(findings, gate("findings.length", 0)) == [({"findings": []}, True), ({"findings": ["other"]}, False)]
    nested = record(result=record(["ok", "n"], ok=FLAG, n=NUMBER))
    assert offered(nested, gate("result.ok", True)) == [({"result": {"ok": v, "n": 0}}, v) for v in (True, False)]


def test_each_branch_of_a_union_brings_its_own_fields():
    union = {"anyOf": [record(["v", "why"], v={"const": "no"}, why=TEXT), record(["v"], v={"const": "yes"})]}
    found = offered(union, gate("v", "yes"))
    assert [(answer["v"], passes) for answer, passes in found] == [("yes", True), ("no", False)]


def test_with_no_gate_each_way_of_an_edge_is_offered_and_none_is_called_a_pass():
    found = offered(record(["v"], v=NUMBER), edges=[FieldCompare("a", "v", "le", 3)])
    assert found == [({"v": 0}, None), ({"v": 4}, None)]
    assert [answer["v"] for answer, _ in offered(record(["v"], v=FIVE), decides="v")] == FIVE["enum"]
    assert offered(TEXT) == [("...", None)]


def test_text_that_cannot_be_made_up_does_not_hide_either_answer():
    kind = Kind(record(["ok", "ticket"], ok=FLAG, ticket={"type": "string", "pattern": "^T-[0-9]+$"}))
    found = suggested_answers("k", kind, [gate("ok", True)])
    assert [(each.answer["ok"], each.passes) for each in found] == [(True, True), (False, False)]
