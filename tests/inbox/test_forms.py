"""A form made from a schema, and what is typed into it."""

import pytest
from support_team import record

from plan_compiler import Kind
from plan_compiler.inbox.forms import BadValue, answer_from, fields_for


def read(schema, *typed):
    fields = fields_for(Kind(schema).schema.shape)
    return answer_from((field.keys, field.read(text)) for field, text in zip(fields, typed, strict=True))


@pytest.mark.parametrize(
    ("schema", "typed", "value"),
    [
        ({"type": "string"}, " 007 ", "007"),
        ({"type": "integer"}, "12", 12),
        ({"type": ["string", "null"], "format": "date"}, "2026-12-31", "2026-12-31"),
        ({"type": "string", "format": "time"}, "14:30", "14:30:00"),
        ({"type": "string", "format": "date-time"}, "2026-12-31T14:30+01:00", "2026-12-31T14:30:00+01:00"),
        ({"type": "number"}, "-.5", -0.5),
        ({"type": "boolean"}, "1", False),
        ({"enum": ["low", 2, None]}, "1", 2),
        ({"type": ["string", "null"]}, "", None),
        ({"anyOf": [{"type": "number"}, {"type": "null"}]}, "3", 3),
        ({"type": "array", "items": {"type": "string"}}, "", []),
        ({"type": "array", "items": {"type": "number"}}, "1\r\n2.5", [1, 2.5]),
        ({"type": "array", "items": record(a="integer")}, '[{"a": 1}]', [{"a": 1}]),
        (record(inner="string"), "x", {"inner": "x"}),
    ],
)
def test_each_type_is_read_as_a_field(schema, typed, value):
    assert read(record(field=schema), typed) == {"field": value}


@pytest.mark.parametrize(
    ("schema", "typed"),
    [
        *(({"type": "number"}, text) for text in ("1,200", "1 200", "nan", "1e999", "9" * 5000, "")),
        *(({"type": "string", "format": name}, "2026-02-30") for name in ("date", "time", "date-time")),
        ({"type": "array", "items": {"type": "string", "format": "date"}}, "2026-12-31\n31/13/2026"),
        *(({"type": "boolean"}, text) for text in ("", "2", "-1", "true")),
        *(({"type": "object"}, text) for text in ("{", '{"a": 1, "a": 2}', "[" * 100_000)),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_is_no_value_of_the_type_is_refused(schema, typed):
    with pytest.raises(BadValue):
        read(record(field=schema), typed)


def test_an_answer_need_not_be_an_object():
    assert read({"type": "string"}, "Done") == "Done"


def test_what_is_optional_or_has_a_default_is_left_out():
    properties = {"cap": {"type": "number", "default": 5}, "address": record(city="string")}
    assert read({"type": "object", "properties": properties}, "", "") == {}


def test_the_branches_of_a_union_share_a_form():
    union = {"anyOf": [record(verdict={"const": "yes"}), record(verdict={"const": "no"}, why="string")]}
    assert (read(union, "0", ""), read(union, "1", "Late")) == ({"verdict": "yes"}, {"verdict": "no", "why": "Late"})


def test_a_recursive_schema_has_a_finite_form():
    schema = {"type": "object", "properties": {"note": {"type": "string"}, "next": {"$ref": "#"}}}
    assert [field.control for field in fields_for(Kind(schema).schema.shape)] == ["text"] * 4 + ["json"]
