"""`diff` and `explain`, from Python."""

import pytest
from groups import REGISTRY, TODO, for_each, parallel
from plans import chain, plan, review_loop, stage

from plan_compiler import Lock, compile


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
