"""Routers and groups: what is refused, what the rejection shows, and the fix."""

import pytest
from groups import KINDS, REGISTRY, TODO, for_each, parallel, router
from plans import EXHAUSTED, FAILS, codes, compare, diagnostics, equals, errors, patched, plan, stage

from plan_compiler import Registry, RegistryError, compile

PASSES = equals("verdict", "pass")
BOTH = [parallel("all", "a", "b"), stage("a"), stage("b")]


def each(*stages, edges=(("each", "done"),), **keys):
    return plan([for_each("each", stages[0]["id"], **keys), *stages], *edges, inputs=TODO)


def nest(depth):
    groups = [parallel(f"g{n}", f"g{n + 1}") for n in range(depth)]
    return plan([*groups, stage(f"g{depth}")], ("g0", "done"))


@pytest.mark.parametrize(
    ("data", "code", "advice"),
    [
        (plan([parallel("all", "a", prompt="p"), stage("a")], ("all", "done")), "invalid-shape", "only `id` and"),
        (plan([parallel("all", "a", router=True), stage("a")], ("all", "done")), "invalid-shape", "remove `parallel`"),
        (plan([{"id": "all", "paralel": ["a"]}, stage("a")], ("all", "done")), "unknown-key", "`parallel`"),
        (plan([stage("a", depends_on=[])], ("a", "done")), "unknown-key", "For a dependency graph"),
        (plan([parallel("all", "a", "bb"), *BOTH[1:]], ("all", "done")), "unknown-stage", "first stage of the branch"),
        (plan([*BOTH, stage("c", needs=["all"])], ("all", "c"), ("c", "done")), "unknown-slot", "`a` and `b`"),
        (plan(BOTH, ("all", "a"), ("a", "done")), "shared-stage", "remove the edge from `all` to `a`"),
        (plan([parallel("all", "all")], ("all", "done")), "shared-stage", "never to a stage inside it"),
        (plan([*BOTH[:2], stage("b", "serial")], ("all", "done")), "race", "listing `a` in its `needs`"),
        (each(stage("do", produces="task", overwrites=True, kind=None)), "per-item-slot", "a slot of its own"),
        (each(router("r"), edges=[("each", "done"), ("r", "done", equals("sise", "small", artifact="task"))]),
         "undeclared-field", "did you mean `size`"),
        (each(router("r"), edges=[("each", "done"), ("r", "done", equals("size", "huge", artifact="task"))]),
         "impossible-value", '"small" or "large"'),
        (plan([router("r")], ("r", "done", compare("pair.length", "gt", 2, artifact="todo")), inputs=TODO),
         "impossible-value", ">= 2 and <= 2"),
        (each(stage("do", "work_list"), for_each("more", "b", "do", item="x"), stage("b"),
              edges=[("each", "more"), ("more", "done")]), "per-item-slot", "move `more` into that group's branch"),
        (nest(101), "limit-exceeded", "in one group"),
        (plan([router("r", max_visits=10**9)], ("r", "r"), ("r", "done", EXHAUSTED)), "limit-exceeded", "lower"),
    ],
)  # fmt: skip
def test_a_slip_gets_help_that_names_the_right_form(data, code, advice):
    (found,) = errors(data, REGISTRY)
    assert found.code == code
    assert advice in found.help


MERGE = [*BOTH, stage("merge", needs=["a", "b"])]
REVIEWED = [parallel("all", "a", "r"), stage("a"), stage("r", "review_report")]
GAPS = ("do", "done", FAILS), ("each", "sum"), ("sum", "done")


@pytest.mark.parametrize(
    ("data", "code"),
    [
        (plan(MERGE, ("a", "merge"), ("b", "merge"), ("merge", "done")), "shared-stage"),
        (plan(MERGE, ("a", "merge"), ("b", "merge"), ("all", "merge"), ("merge", "done")), "shared-stage"),
        (plan([*BOTH[:2], stage("b", needs=["a"])], ("a", "b"), ("all", "done")), "shared-stage"),
        (each(stage("do"), edges=[("do", "each"), ("each", "done")]), "shared-stage"),
        (each(stage("do", "serial")), "race"),
        (plan([parallel("all", "b"), stage("a"), stage("b", needs=["a"])], ("all", "done")), "unreachable-stage"),
        (plan(REVIEWED, ("all", "done", PASSES), ("all", "failed")), "unknown-slot"),
        (each(stage("do"), stage("sum", needs=["do"]), edges=GAPS), "missing-input"),
        (plan(BOTH), "unhandled-outcome"),
    ],
)
def test_the_fix_makes_the_plan_sound(data, code):
    found = errors(data, REGISTRY)[0]
    assert found.code == code
    assert codes(patched(data, found, REGISTRY), REGISTRY) == []


def test_no_fix_drops_an_order_that_the_author_wired():
    (found,) = errors(plan(BOTH, ("a", "b"), ("all", "done")), REGISTRY)
    assert (found.code, found.fix) == ("shared-stage", None)


def test_a_trace_gives_the_items():
    stages = [router("pick"), stage("study"), stage("do", needs=["study"])]
    edges = (
        ("each", "done"),
        ("pick", "study", equals("size", "large", artifact="task")),
        ("pick", "do"),
        ("study", "do"),
    )
    (found,) = errors(each(*stages, edges=edges), REGISTRY)
    assert found.to_dict()["trace"] == [
        {"input": "todo", "fields": {"tasks.length": 1}},
        {"input": "task", "fields": {"size": "small"}, "item": [0]},
        {"stage": "pick", "outcome": "succeeded", "fields": {}, "item": [0]},
    ]
    assert found.run[2] == "3. in item 0, `pick` succeeds, and its branch goes to `do`"


@pytest.mark.parametrize(("field", "length", "rests_on_a_count"), [("tasks", 101, False), ("pair", 2, True)])
def test_too_many_items_is_a_way_to_fail(field, length, rests_on_a_count):
    edges = ("do", "done", FAILS), ("each", "done"), ("each", "undo", FAILS), ("undo", "failed")
    (found,) = errors(each(stage("do"), stage("undo", needs=["task"]), edges=edges, field=field), REGISTRY)
    assert (found.code, found.trace[0].fields) == ("missing-input", {f"{field}.length": length})
    assert ("item count" in found.help) == rests_on_a_count


def test_a_sibling_that_is_sure_to_fail_hides_no_fault():
    stages = [stage("r", "review_report"), parallel("all", "stop", "pick"), stage("stop"), router("pick")]
    stages += [stage("study"), stage("do", needs=["study"])]
    passed = equals("verdict", "pass", artifact="r")
    edges = ("r", "all"), ("all", "done"), ("stop", "done", passed), ("stop", "failed")
    (found,) = errors(plan(stages, *edges, ("pick", "study", passed), ("pick", "do"), ("study", "do")), REGISTRY)
    assert (found.code, [step.stage for step in found.trace]) == ("missing-input", ["r", "pick"])


def test_groups_nest_as_deep_as_the_limit():
    run = compile(nest(100), registry=REGISTRY).start()
    run.fail(run.ready[0].id, "broke")
    assert (run.status, run.reason.count("in branch")) == ("failed", 100)


def test_a_tolerated_failure_draws_no_warning_and_a_router_needs_no_stage_key():
    registry = Registry(KINDS, stage_fields={"role": {"type": "string"}}, required_stage_fields=["role"])
    data = plan(
        [router("r"), parallel("all", "a"), stage("a", role="x")], ("r", "all"), ("all", "done"), ("a", "done", FAILS)
    )
    assert diagnostics(data, registry) == ()
    data["stages"][0]["role"] = "x"
    assert codes(data, registry) == ["invalid-shape"]


def test_spelling_out_the_defaults_keeps_the_digest():
    spelt = each(stage("do", router=None), max_items=100, in_order=False)
    compiled = compile(each(stage("do")), registry=REGISTRY)
    assert compile(spelt, registry=REGISTRY) == compiled == compile(compiled.to_dict(), registry=REGISTRY)
    assert compile(each(stage("do"), in_order=True), registry=REGISTRY) != compiled


@pytest.mark.parametrize("key", ["router", "parallel", "for_each"])
def test_a_config_cannot_declare_a_key_of_groups(key):
    with pytest.raises(RegistryError, match=f"stage_fields.{key}: .*rename"):
        Registry(KINDS, stage_fields={key: {"type": "string"}})
