"""A stage lists what its kind takes, and its worker gets that under the parameters' names."""

from support_team import PLAN, record, team

from plan_compiler import Kind, Registry, compile


def test_slots_are_bound_to_parameters():
    plan = compile(PLAN, registry=team(export={"takes": None}))
    fetch, each, draft, *_ = plan.stages
    assert plan.parameters(draft) == {"ticket": ("item",), "previous": (), "verdict": ()}
    assert plan.arguments(draft, {"item": {"id": 1}}) == {"ticket": {"id": 1}}
    assert plan.parameters(fetch) is plan.parameters(each) is None
    assert plan.arguments(fetch, {"any": 1}) == {"any": 1}


def test_many_is_flat_with_no_gaps_and_keeps_an_artifact_that_is_a_list():
    rows = {"type": "array", "items": record(cells={"type": "array"})}
    registry = Registry(
        {
            "table": record(rows=rows),
            "words": Kind({"type": "array"}, concurrent=True),
            "index": Kind({}, takes={"all": {"kind": "words", "many": True, "optional": True}}),
        }
    )
    stages = [
        {"id": "rows", "for_each": {"artifact": "table", "field": "rows", "as": "row", "start": "cells"}},
        {"id": "cells", "for_each": {"artifact": "row", "field": "cells", "as": "cell", "start": "split"}},
        {"id": "split", "produces": "found", "kind": "words", "needs": ["cell"]},
        {"id": "index", "produces": "index", "needs": ["known"], "optional_needs": ["found"]},
    ]
    ways = [("rows", "index"), ("cells", "done"), ("split", "done"), ("index", "done")]
    inputs = [{"name": "table", "kind": "table"}, {"name": "known", "kind": "words"}]
    edges = [{"from": source, "to": target} for source, target in ways]
    plan = compile({"goal": "Index", "inputs": inputs, "stages": stages, "edges": edges}, registry=registry)
    given = {"known": ["a"], "found": [[["b", "c"], None], None, [[]]]}
    assert plan.arguments(plan.stages[3], given) == {"all": [["a"], ["b", "c"], []]}
    assert plan.arguments(plan.stages[3], {}) == {"all": []}
