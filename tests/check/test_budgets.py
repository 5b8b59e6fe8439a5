import math
import random
from collections import Counter

import pytest
from attrs import evolve
from plans import BUNDLED, EXHAUSTED, FAILS, chain, codes, equals, errors, plan, record, review_loop, stage

from plan_compiler import ExecutionPlanRejected, Kind, Registry, RegistryError, compile

LIST = record(items={"type": "array", "maxItems": 2})
KINDS = {
    "cheap": Kind(record(again={"type": "boolean"}), cost=1, concurrent=True),
    "dear": Kind(record(again={"type": "boolean"}), cost=7, concurrent=True),
    "list": Kind(LIST, concurrent=True),
}
REGISTRY = Registry(KINDS)
AGAIN = equals("again", True)


def priced(cost, **ceilings):
    return Registry({name: evolve(kind, cost=cost) for name, kind in BUNDLED.kinds.items()}, **ceilings)


def each(name, artifact, field, start, **keys):
    return {"id": name, "for_each": {"artifact": artifact, "field": field, "as": f"{name}_item", "start": start} | keys}


def worst_run(compiled):
    """The most steps and the highest cost of any run, by giving every answer to every step."""
    steps = cost = 0
    tested = {edge.source for edge in compiled.edges if edge.condition.type == "artifact_field_equals"}
    pending = [()]
    while pending:
        answers, run, spent = pending.pop(), compiled.start(), 0
        for answer in answers:
            step = run.ready[0]
            spent += step.kind.cost
            run.advance(step.id, answer) if answer else run.fail(step.id, "no")
        steps, cost = max(steps, len(answers)), max(cost, spent)
        for step in run.ready[:1]:
            flags = [{"again": flag} for flag in {False, step.stage.id in tested}]
            lists = [{"items": [0] * size} for size in range(3)]
            pending += ((*answers, answer) for answer in [None, *(lists if step.stage.kind == "list" else flags)])
    return steps, cost


def random_plan(rng):
    stages, edges = [], []

    def branch(prefix, size):
        names = [f"{prefix}{number}" for number in range(size)]
        for name, following in zip(names, [*names[1:], "done"], strict=True):
            limit = {"max_visits": rng.randint(1, 3)} if rng.random() < 0.7 else {}
            shape, place = rng.random() if len(prefix) < 3 else 1, len(stages)
            if shape < 0.1:
                stages.insert(place, {"id": name, "parallel": [branch(name + "a", 1), branch(name + "b", 1)]} | limit)
            elif shape < 0.2:
                stages.insert(place, stage(name, "list", **limit))
                edges.append((name, name + "e"))
                stages.append(each(name + "e", name, "items", branch(name + "i", rng.randint(1, 2))))
                name, limit = name + "e", {}
            else:
                stages.append(stage(name, rng.choice(["cheap", "dear"]), **limit))
                if rng.random() < 0.6:
                    edges.append((name, rng.choice(names), AGAIN))
            edges.append((name, following))
            for condition, chance in ((FAILS, 0.2), (EXHAUSTED, 0.3 if limit else 0)):
                if rng.random() < chance:
                    edges.append((name, rng.choice([*names, "done"]), condition))
        return names[0]

    start = branch("s", rng.randint(2, 4))
    return plan(stages, *edges, start=start)


def test_no_run_passes_the_bounds(plans=50):
    rng, seen = random.Random(4), Counter()
    while seen["plans"] < plans:
        data = random_plan(rng)
        try:
            compiled = compile(data, registry=REGISTRY)
        except ExecutionPlanRejected:
            continue
        if compiled.max_steps <= 8:
            steps, cost = worst_run(compiled)
            assert steps <= compiled.max_steps and cost <= compiled.max_cost, data
            has_group = not all(entry.is_step for entry in compiled.stages)
            seen.update(plans=1, tight=steps == compiled.max_steps, loops=steps > len(data["stages"]), groups=has_group)
    assert seen["tight"] > seen["plans"] / 2 and min(seen.values()) > seen["plans"] / 10, seen


def loop(write, check, *more):
    stages = [stage("write", "dear", max_visits=write), stage("check", "cheap", max_visits=check), *more]
    return stages, ("write", "check"), ("check", "write", AGAIN), ("check", "done")


ORDINARY = {
    "a review loop": plan(*loop(3, None)),
    "a limit that is never reached": plan(*loop(2, 5)),
    "the lower limit comes second": plan(
        [stage("write", "dear", max_visits=5), stage("check", "cheap", max_visits=2)], *loop(0, 0)[1:]
    ),
    "an escalation": plan(*loop(2, 4, stage("ask", "cheap")), ("write", "ask", EXHAUSTED), ("ask", "failed")),
    "a choice inside a loop": plan(
        [
            stage(name, kind, max_visits=2)
            for name, kind in zip("abcd", ["cheap", "dear", "cheap", "cheap"], strict=True)
        ],
        *[("a", "b", AGAIN), ("a", "c"), ("b", "d"), ("c", "d"), ("d", "a", AGAIN), ("d", "done")],
    ),
    "a loop for each item": plan(
        [stage("list", "list"), each("each", "list", "items", "write"), *loop(2, 3)[0]],
        *[("list", "each"), ("each", "done"), *loop(0, 0)[1:]],
    ),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_the_bounds_of_an_ordinary_plan_are_reached(name):
    compiled = compile(ORDINARY[name], registry=REGISTRY)
    assert (compiled.max_steps, compiled.max_cost) == worst_run(compiled)


@pytest.mark.parametrize(("cost", "ceiling"), [(0.1, 0.3), (1.1, 3.3), (1e-20, 3e-20), (0, 0), (2, 6)])
def test_a_plan_at_its_ceilings_compiles_and_one_more_stage_does_not(cost, ceiling):
    three, four = (chain(*map(stage, names)) for names in ("abc", "abcd"))
    compiled = compile(three, registry=priced(cost, max_cost=ceiling, max_steps=3))
    assert (compiled.max_cost, compiled) == (ceiling, compile(three, registry=BUNDLED))
    assert codes(four, priced(cost, max_steps=3)) == ["over-budget"]
    assert codes(four, priced(cost, max_cost=ceiling)) == (["over-budget"] if cost else [])


def test_the_error_names_the_limits_that_multiply():
    data = review_loop(max_visits=3)
    data["stages"][:0] = [stage("list", "code_change"), each("each", "list", "files", "write", in_order=True)]
    data["edges"] += [{"from": "list", "to": "each"}, {"from": "each", "to": "done"}]
    steps, cost = errors(data, priced(2.5, max_steps=600, max_cost=800))
    assert {steps.message, cost.message} == {
        f"a run may {excess}; what multiplies into that is 100 items of `each` (`max_items`, as by default) and "
        "3 visits to `write` (`max_visits`)"
        for excess in (
            "take 601 steps, over the config's `max_steps` of 600",
            "cost 1,502.5, over the config's `max_cost` of 800",
        )
    }
    assert steps.pointer == "/stages/1/for_each"


def test_huge_limits_do_not_overflow():
    groups = [{"id": f"g{n}", "parallel": [f"g{n + 1}"], "max_visits": 1e300} for n in range(20)]
    stages, edges = [], []
    for group in groups:
        check = group["id"] + "c"
        stages += [group, stage(check, "cheap")]
        edges += [(group["id"], check), (check, group["id"], AGAIN), (check, "done")]
    data = plan([*stages, stage("g20", "dear")], *edges)
    assert compile(data, registry=REGISTRY).max_cost == math.inf
    found = errors(data, Registry(KINDS, max_steps=10, max_cost=1e308))
    assert [entry.code for entry in found] == ["over-budget"] * 2
    assert all("e+6000" in entry.message and "14 more" in entry.message for entry in found)


@pytest.mark.parametrize("amount", [-1, math.nan, math.inf, True, "5"])
def test_an_amount_is_a_finite_number_from_zero(amount):
    with pytest.raises(RegistryError, match="cost"):
        Kind(LIST, cost=amount)
    for key in ("max_steps", "max_cost"):
        with pytest.raises(RegistryError, match=key):
            Registry(KINDS, **{key: amount})
