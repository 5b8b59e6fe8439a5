"""These tests cover `at_least` as it is written, templates in conditions, and the details of tasks."""

import jsonschema
import pytest
from groups import REGISTRY, TODO, for_each, parallel, router
from plans import BUNDLED, chain, codes, compare, diagnostics, equals, errors, patched, plan, record, stage

from plan_compiler import Kind, Registry, compile
from plan_compiler.schemas import published

BOTH, EACH = parallel("all", "a", "b"), for_each("all", "a", max_items=3)


def grouped(group, *edges, after=()):
    stages = [group, *(stage(name) for name in group.get("parallel", "a")), *after]
    return plan(stages, *edges or [("all", "done")], inputs=TODO)


@pytest.mark.parametrize(("group", "count"), [(BOTH, 1), (BOTH, 2.0), (BOTH, None), (EACH, 3)])
def test_at_least_is_read(group, count):
    data = grouped(group | {"at_least": count})
    jsonschema.validate(data, published("execution_plan"))
    assert compile(data, registry=REGISTRY).stages[0].at_least == count


@pytest.mark.parametrize(
    ("group", "count"),
    [*((BOTH, count) for count in (0, 3, 1.5, True, "most")), (EACH, 4), (for_each("all", "a"), 101)],
)
def test_at_least_is_a_count_that_the_group_can_reach(group, count):
    (found,) = errors(grouped(group | {"at_least": count}), REGISTRY)
    assert (found.code, found.pointer) == ("invalid-shape", "/stages/0/at_least")


@pytest.mark.parametrize("lone", [stage("a", at_least=1), router("a", at_least=1)])
def test_only_a_group_has_at_least(lone):
    assert codes(chain(lone)) == ["invalid-shape"]
    assert not jsonschema.Draft202012Validator(published("execution_plan")).is_valid(chain(lone))


@pytest.mark.parametrize("wrong", [EACH | {"at_least": "2"}, for_each("all", "a", max_items=3, at_least=2)])
def test_at_least_in_the_wrong_form_is_fixed(wrong):
    data = grouped(wrong)
    assert patched(data, errors(data, REGISTRY)[0], REGISTRY) == grouped(EACH | {"at_least": 2})


def test_the_slot_of_a_branch_that_may_fail_becomes_optional():
    data = grouped(BOTH | {"at_least": 1}, ("all", "sum"), ("sum", "done"), after=[stage("sum", needs=["a"])])
    (found,) = errors(data, REGISTRY)
    assert patched(data, found, REGISTRY)["stages"][-1] == stage("sum", needs=[], optional_needs=["a"])


def test_no_fix_adds_a_branch_that_would_count_towards_at_least():
    data = grouped(BOTH | {"at_least": 2}, after=[stage("c")])
    data["stages"][1]["optional_needs"] = ["c"]
    (found,) = errors(data, REGISTRY)
    assert found.fix is None or "branches" not in found.fix.description


@pytest.mark.parametrize(("field", "phrase"), [("length", '"at_least": N on `all`'), ("score", "inside the branch")])
def test_a_test_of_a_per_item_slot_gets_one_error(field, phrase):
    data = grouped(EACH, ("all", "done", compare(field, "ge", 3, artifact="a")), ("all", "failed"))
    (found,) = errors(data, REGISTRY)
    assert (found.code, phrase in found.help) == ("per-item-slot", True)


def warnings_for(value, field={"type": "string"}):  # noqa: B006 (only read)
    data = plan([stage("a", "k")], ("a", "done", equals("x", value)), ("a", "failed"))
    return [found.code for found in diagnostics(data, Registry({"k": record(x=field)}))]


@pytest.mark.parametrize(
    "value", ["{{job.wanted}}", "v{{ version }}", "${job.wanted}", "${{ job.x }}", "{job.wanted}", "$.job", "$job.x"]
)
def test_a_template_in_a_value_is_warned_of_unless_the_kind_lists_it(value):
    assert warnings_for(value) == ["template-value"]
    assert warnings_for(value, {"enum": [value, "other"]}) == []


@pytest.mark.parametrize("value", ["{}", "$5.00", "US$", '{"a": {"b": 1}}', "job.wanted", "{1}"])
def test_other_text_is_no_template(value):
    assert warnings_for(value) == []


@pytest.mark.parametrize("key", ["task", "chunk"])
@pytest.mark.parametrize("stated", [None, "native"])
def test_the_details_of_a_task_do_not_choose_the_registry(key, stated):
    def work(name):
        return stage(name, "code_change", **{key: {}})

    racing = plan([BOTH, work("a"), work("b")], ("all", "done"), schema_version=1, start="all")
    assert set(codes(racing, BUNDLED, format=stated)) == {"race"}
    single, own = chain(work("a"), schema_version=1, start="a"), Kind(record(diff={"type": "string"}))
    assert compile(single, registry=Registry({"code_change": own}), format=stated).kinds == {"code_change": own}
    strict = Registry({"code_change": own}, stage_fields={"role": {}}, required_stage_fields=["role"])
    assert codes(single, strict, format=stated) == ["invalid-shape"]
