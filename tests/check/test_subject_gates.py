"""Gates with `given`: each rule has a plan that keeps it, and one that is a step away and breaks it."""

import pytest
import workloads
from attrs import evolve
from groups import for_each, parallel, router
from plans import FAILS, chain, codes, compare, equals, errors, plan, stage

from plan_compiler import Gate, Registry, RunError, compile

KINDS = {name: evolve(kind, llm_emitted=True, takes=None) for name, kind in workloads.large_registry().kinds.items()}
REGISTRY = Registry(KINDS, gates=workloads.money_gates())
REFUND, BATCH = [{"name": "r", "kind": "refund"}], [{"name": "b", "kind": "batch"}]


def ask(name, *needs, **keys):
    return stage(name, "approval", needs=list(needs), **keys)


def pay(name, *needs, kind="payment", **keys):
    return stage(name, kind, needs=list(needs), **keys)


def if_approved(name, target, otherwise="failed"):
    return (name, target, equals("approved", True)), (name, otherwise)


def invoices(name, start, item, **keys):
    return for_each(name, start, "b", "invoices", item, **keys)


def paid_at_once_up_to(limit, *before):
    stages = [*before, router("size"), ask("ask", "r"), pay("pay", "r")]
    edges = [("size", "pay", compare("amount", "le", limit, artifact="r")), ("size", "ask"), ("pay", "done")]
    edges += [(entry["id"], "size") for entry in before]
    return plan(stages, *edges, *if_approved("ask", "pay"), inputs=REFUND)


def message(data):
    (found,) = errors(data, REGISTRY)
    assert found.code == "gate-bypassed"
    return found.message


@pytest.mark.parametrize("limit", [0, 499, 500])
def test_a_threshold_may_be_as_tight_as_the_gates_or_tighter(limit):
    assert codes(paid_at_once_up_to(limit), REGISTRY) == []


@pytest.mark.parametrize("limit", [501, 5000])
def test_a_rejection_names_the_subject_and_the_value_that_gets_by(limit):
    assert "start stage `pay` on `r`, a `refund` with amount = 501, though no `approval`" in message(
        paid_at_once_up_to(limit)
    )


@pytest.mark.parametrize("needs", [[], ["r"]])
def test_an_input_is_spared_only_until_it_is_overwritten(needs):
    tidy = stage("tidy", "refund", produces="r", overwrites=True, needs=needs)
    assert "never exempt" in message(paid_at_once_up_to(500, tidy))
    later = paid_at_once_up_to(500)
    later["stages"].append(tidy)
    later["edges"] = [edge | {"to": "tidy"} if edge["to"] == "done" else edge for edge in later["edges"]]
    assert codes(later | {"edges": [*later["edges"], {"from": "tidy", "to": "done"}]}, REGISTRY) == []


def test_a_guarded_stage_must_need_a_subject():
    stages = [ask("ask", "r"), pay("pay", optional_needs=["r"])]
    assert "lists no slot" in message(plan(stages, *if_approved("ask", "pay"), ("pay", "done"), inputs=REFUND))


def test_asking_again_lifts_no_objection():
    stages = [ask("ask", "r", max_visits=2), pay("pay", "r")]
    data = plan(stages, *if_approved("ask", "pay", "ask"), ("pay", "done"), inputs=REFUND)
    assert "`ask` objected to it with approved = false" in message(data)


@pytest.mark.parametrize(("keys", "expected"), [({}, ["gate-bypassed"]), ({"produces": "ask", "overwrites": True}, [])])
def test_only_a_deputy_that_overwrites_makes_up_for_a_failed_check(keys, expected):
    stages = [ask("ask", "r"), ask("deputy", "r", **keys), pay("pay", "r")]
    edges = [*if_approved("ask", "pay"), ("ask", "deputy", FAILS), *if_approved("deputy", "pay"), ("pay", "done")]
    assert codes(plan(stages, *edges, inputs=REFUND), REGISTRY) == expected


@pytest.mark.parametrize("order", [("one", "two"), ("two", "one")])
def test_two_payments_at_once_are_seen_though_each_then_fails_the_run(order):
    stages = [ask("ask", "r"), parallel("both", *order), pay("one", "r"), pay("two", "r")]
    edges = [*if_approved("ask", "both", "done"), ("both", "failed"), ("one", "failed"), ("two", "failed")]
    assert "already have acted" in message(plan(stages, *edges, inputs=REFUND))


def test_a_failed_payment_may_be_tried_again():
    stages = [ask("ask", "r"), pay("pay", "r", max_visits=2)]
    data = plan(stages, *if_approved("ask", "pay"), ("pay", "done"), ("pay", "pay", FAILS), inputs=REFUND)
    assert codes(data, REGISTRY) == []


@pytest.mark.parametrize(("judged", "expected"), [("r", ["race"]), ("other", [])])
def test_only_a_check_of_the_same_subject_races_with_a_guarded_stage(judged, expected):
    stages = [ask("ask", "r"), parallel("both", "pay", "again"), pay("pay", "r"), ask("again", judged)]
    inputs = [*REFUND, {"name": "other", "kind": "refund"}]
    assert codes(plan(stages, *if_approved("ask", "both"), ("both", "done"), inputs=inputs), REGISTRY) == expected


def approved_and_paid(name):
    stages = [invoices(name, f"{name}_ask", f"{name}_i"), ask(f"{name}_ask", f"{name}_i")]
    stages += [pay(f"{name}_pay", f"{name}_i", kind="transfer")]
    return stages, if_approved(f"{name}_ask", f"{name}_pay", "done")


def test_one_items_refusal_does_not_bar_the_others():
    stages, edges = approved_and_paid("each")
    assert codes(plan(stages, *edges, ("each", "done"), inputs=BATCH), REGISTRY) == []


def test_a_list_cannot_be_paid_by_two_loops():
    (first, first_edges), (second, second_edges) = approved_and_paid("one"), approved_and_paid("two")
    data = plan(first + second, *first_edges, *second_edges, ("one", "two"), ("two", "done"), inputs=BATCH)
    assert "`two_pay`" in message(data)


@pytest.mark.parametrize("order", [("one", "two"), ("two", "one")])
def test_an_objection_in_a_loop_beside_another_stands_against_it(order):
    stages = [parallel("both", *order), invoices("one", "a", "i"), ask("a", "i"), invoices("two", "c", "k")]
    stages += [ask("c", "k"), pay("pay", "k", kind="transfer")]
    data = plan(stages, ("both", "pay"), ("pay", "done"), *if_approved("c", "done"), inputs=BATCH)
    takes = {"invoices": {"kind": "batch", "items": "invoices", "many": True}}
    kinds = REGISTRY.kinds | {"transfer": evolve(REGISTRY.kinds["transfer"], takes=takes)}
    (found,) = errors(data, Registry(kinds, gates=REGISTRY.gates))
    assert "objected" in found.message


def test_the_help_for_a_second_loop_does_not_offer_to_lift_the_rule():
    (first, first_edges), (second, second_edges) = approved_and_paid("one"), approved_and_paid("two")
    data = plan(first + second, *first_edges, *second_edges, ("one", "two"), ("two", "done"), inputs=BATCH)
    (found,) = errors(data, REGISTRY)
    assert "in that one loop" in found.help
    assert "repeatable" not in found.help


def test_drafts_of_a_loop_are_sent_back_into_it():
    stages = [invoices("each", "write", "i") | {"at_least": 1}, stage("write", "draft")]
    stages += [stage("judge", "judgement", needs=["write"]), stage("publish", "publication", needs=["write"])]
    edges = [("write", "judge"), ("judge", "done", compare("score", "ge", 8)), ("judge", "failed")]
    found = errors(plan(stages, ("each", "publish"), ("publish", "done"), *edges, inputs=BATCH), REGISTRY)
    assert [(one.code, one.fix) for one in found] == [("wrong-input", None)]
    assert "move `publish` into the branch of `each`" in found[0].help


def test_a_revision_cannot_move_a_payment_to_an_equal_item_of_another_list():
    (stages, edges), inputs = approved_and_paid("each"), [*BATCH, {"name": "other", "kind": "batch"}]
    data = plan(stages, *edges, ("each", "done"), inputs=inputs)
    run = compile(data, registry=REGISTRY).start(
        {name: {"invoices": [{"amount": 2000}] * 2} for name in ("b", "other")}
    )
    run.advance(run.ready[0].id, {"approved": False})
    stages[0]["for_each"]["artifact"] = "other"
    with pytest.raises(RunError, match="must keep that list"):
        compile(data, registry=REGISTRY).adopt(run)


def test_with_before_an_input_is_work_done_at_the_start():
    gate = Gate(after="code_change", before="deployment", kind="review_report", field="verdict", value="pass")
    registry, inputs = Registry(REGISTRY.kinds, gates=[gate]), [{"name": "patch", "kind": "code_change"}]
    (found,) = errors(chain(stage("ship", "deployment"), inputs=inputs), registry)
    assert "has run on the input `patch`" in found.run[-1]
    for listed, expected in ([], ["gate-bypassed"]), (["patch"], []):
        stages = [stage("review", "review_report", needs=listed), stage("ship", "deployment")]
        edges = [("review", "ship", equals("verdict", "pass")), ("review", "failed"), ("ship", "done")]
        assert codes(plan(stages, *edges, inputs=inputs), registry) == expected


def test_under_per_item_one_approval_does_not_pay_every_item():
    gate = Gate(before="transfer", kind="approval", field="approved", value=True, per_item=True)
    registry = Registry(REGISTRY.kinds, gates=[gate])
    stages = [ask("ask"), invoices("each", "pay", "i"), pay("pay", "i", kind="transfer")]
    (found,) = errors(plan(stages, *if_approved("ask", "each"), ("each", "done"), inputs=BATCH), registry)
    assert "has run for this item" in found.run[-1]
    stages, edges = approved_and_paid("each")
    assert codes(plan(stages, *edges, ("each", "done"), inputs=BATCH), registry) == []
