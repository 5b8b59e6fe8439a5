"""`diff` and `explain`, from Python."""

import pytest
from attrs import evolve
from groups import REGISTRY, TODO, for_each, parallel
from plans import ROOT, chain, equals, plan, review_loop, stage

from plan_compiler import Kind, Lock, Registry, compile


def fanned(*starts, **each):
    stages = [for_each("each", "both", **each), parallel("both", *starts), *map(stage, starts)]
    return compile(plan(stages, ("each", "done"), inputs=TODO), registry=REGISTRY)


def test_a_diff_names_what_changed_in_a_group():
    changes = fanned("a", "b", max_items=2).diff(fanned("a", "c", max_items=3))
    assert [(change.stage, str(change)) for change in changes] == [
        ("each", "in stage `each`, `for_each/max_items` changed from 2 to 3"),
        ("both", 'in stage `both`, `parallel` changed from ["a", "b"] to ["a", "c"]'),
        ("c", "stage `c` was added"),
        (None, "stage `b` was removed"),
    ]


def test_a_plan_differs_from_its_lock_in_nothing_and_from_another_order_in_that():
    data = chain(stage("a"), stage("b"), start="a")
    old = compile(data, registry=REGISTRY)
    assert old.diff(Lock.from_json(old.lock().to_json()).plan) == ()
    (change,) = old.diff(compile(data | {"stages": data["stages"][::-1]}, registry=REGISTRY))
    assert "another order" in change.text
    with pytest.raises(TypeError, match="not a Lock"):
        old.diff(old.lock())


def test_explain_is_what_the_command_says_of_the_lock(command):
    for name, compiled in {"a.json": fanned("a", "b"), "b.json": compile(review_loop(), registry=REGISTRY)}.items():
        compiled.lock().write(name)
        assert "Stages:" in compiled.explain() and compiled.explain() in command("--explain", name)[1]


def test_a_diff_names_each_edge_that_is_tried_in_another_place():
    def sorting(*order):
        edges = [("a", "done", equals("summary", text)) for text in order]
        return compile(plan([stage("a")], *edges, ("a", "failed")), registry=REGISTRY)

    changes = sorting("x", "y", "z").diff(sorting("new", "x", "z", "y"))
    assert [(change.keys[1], change.text.rpartition(") ")[2]) for change in changes] == [
        (0, "was added"),
        (2, "is now tried earlier"),
        (3, "is now tried later"),
    ]


def test_a_diff_has_costs_and_the_ceiling_unless_the_lock_did_not_bind_them():
    def priced(cost, ceiling):
        return compile(chain(stage("a", "note")), registry=Registry({"note": Kind({}, cost=cost)}, max_cost=ceiling))

    assert list(map(str, priced(1, 5).diff(priced(2, 9)))) == [
        "in the config, `max_cost` changed from 5 to 9",
        "in kind `note`, `cost` changed from 1 to 2",
    ]
    old = Lock.read(ROOT / "tests/fixtures/lock-1.json").plan
    assert old.diff(evolve(old, ceiling=9, binds_settings=True)) == ()
