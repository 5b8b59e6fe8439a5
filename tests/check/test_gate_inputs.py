"""A guarded stage acts only on what was cleared, a pass is about one thing, and `unless` spares what is trusted."""

import tomllib

import pytest
from attrs import evolve
from groups import TODO, for_each, gated, router
from plans import FAILS, codes, compare, equals, errors, patched, plan, record, stage
from test_gates import EMPTIED, FAILED_MEND

from plan_compiler import ExecutionPlanRejected, Gate, Kind, Registry, compile
from plan_compiler.render.terminal import diagnostics_text

NUMBER = {"type": "number"}
TICKETS = record(tickets={"type": "array", "items": record(id=NUMBER)})
KINDS = {
    "account": Kind(record(number=NUMBER)),
    "refund": Kind(record(amount=NUMBER)),
    "approval": Kind(record(approved={"type": "boolean"}), llm_emitted=False),
    "payment": Kind(record(), llm_emitted=False),
    "export": Kind(TICKETS, llm_emitted=False),
}
SMALL = {"field": "amount", "op": "le", "value": 500}
GATE = Gate(before="payment", given="refund", kind="approval", field="approved", value=True, unless=SMALL)
INPUTS = [{"name": "r", "kind": "refund"}, {"name": "on_file", "kind": "account"}]
BOTH = {"takes": {"refund": "refund", "account": "account"}}
TICKET = {"kind": "export", "items": "tickets"}


def config(**keys):
    return Registry({name: evolve(kind, **keys.get(name, {})) for name, kind in KINDS.items()}, gates=[GATE])


def with_lines(found):
    return config(**tomllib.loads(found.config)["kinds"])


def ask(*needs):
    return stage("ask", "approval", needs=list(needs))


def pay(*needs, name="pay"):
    return stage(name, "payment", needs=list(needs))


def once_approved(*stages, inputs=INPUTS):
    """A chain that goes on from `ask` only if it has approved."""
    names, edges = [entry["id"] for entry in stages], []
    for name, following in zip(names, [*names[1:], "done"], strict=True):
        edges += (
            [(name, following, equals("approved", True)), (name, "failed")] if name == "ask" else [(name, following)]
        )
    return plan(list(stages), *edges, inputs=inputs)


def only_error(data, registry, code):
    (found,) = errors(data, registry)
    assert found.code == code
    return found


def fixed(data, registry, code):
    result = patched(data, only_error(data, registry, code), registry)
    assert codes(result, registry) == []
    return result


LETTER = stage("letter", "account")


def test_a_payment_is_not_also_given_an_account_that_a_model_read_after_the_approval():
    data = once_approved(ask("r", "on_file"), LETTER, pay("r", "letter"))
    assert fixed(data, config(), "wrong-input")["stages"][2]["needs"] == ["r"]
    # The lines have the approver take the account too, so this plan is still refused under them.
    registry = with_lines(only_error(data, config(), "wrong-input"))
    assert fixed(data, registry, "wrong-input")["stages"][2]["needs"] == ["r", "on_file"]


def test_the_lines_for_the_config_are_printed_for_a_person_and_kept_from_the_architect():
    with pytest.raises(ExecutionPlanRejected) as raised:
        compile(once_approved(ask("r", "on_file"), pay("r", "on_file")), registry=config())
    assert 'takes.account = "account"' in diagnostics_text(raised.value.diagnostics, "plan.json")
    assert "takes" not in raised.value.feedback()


def test_the_account_that_was_approved_cannot_be_overwritten_before_the_payment():
    registry, reread = config(approval=BOTH, payment=BOTH), LETTER | {"produces": "on_file", "overwrites": True}
    found = only_error(once_approved(ask("r", "on_file"), reread, pay("r", "on_file")), registry, "gate-bypassed")
    assert "`on_file` was written after a check had passed the two" in found.message
    assert codes(once_approved(reread, ask("r", "on_file"), pay("r", "on_file")), registry) == []


def test_an_approval_for_one_ticket_does_not_pay_another():
    takes = {"takes": {"refund": "refund", "ticket": TICKET | {"optional": True}}}
    registry, inputs = config(approval=takes, payment=takes), [INPUTS[0], {"name": "x", "kind": "export"}]
    stages = [
        for_each("each", "pick", "x", "tickets", "t", in_order=True),
        router("pick"),
        ask("r", "t"),
        pay("r", "t"),
    ]
    edges = [("each", "done"), ("pick", "ask", equals("id", 1, artifact="t")), ("pick", "pay")]
    edges += [("ask", "done", equals("approved", True)), ("ask", "failed"), ("pay", "failed")]
    first = ask("r") | {"id": "first", "produces": "first"}
    data = plan(
        [first, *stages], ("first", "each", equals("approved", True)), ("first", "failed"), *edges, inputs=inputs
    )
    assert "`t` was written after a check had passed the two" in only_error(data, registry, "gate-bypassed").message


def test_a_payment_is_not_handed_a_second_refund():
    inputs = [*INPUTS, {"name": "large", "kind": "refund"}]
    found = only_error(once_approved(ask("r"), pay("r", "large"), inputs=inputs), config(), "wrong-input")
    assert (found.pointer, found.fix) == ("/stages/1/needs/1", None)


def test_a_payment_may_be_given_its_approval():
    assert codes(once_approved(ask("r"), pay("r", "ask")), config()) == []


def test_one_approval_of_a_refund_and_two_copies_pays_none_of_them():
    copies = [stage(name, "refund", needs=["r"]) for name in "ab"]
    data = once_approved(*copies, ask("r", "a", "b"), *(pay(slot, name=f"pay_{slot}") for slot in "rab"))
    found = errors(data, config())
    assert [(one.code, one.stage) for one in found] == [("gate-bypassed", f"pay_{slot}") for slot in "rab"]
    assert "a pass is about one thing" in found[0].help
    assert codes(data, with_lines(found[0])) == []


def for_each_ticket(*listed):
    stages = [stage("x", "export"), for_each("each", "r", "x", "tickets", "t", in_order=True)]
    stages += [stage("r", "refund", needs=["t"]), ask("r"), pay("r", *listed)]
    edges = [("x", "each"), ("each", "done"), ("r", "pay", compare("amount", "le", 500)), ("r", "ask")]
    return plan(stages, *edges, ("ask", "pay", equals("approved", True)), ("ask", "done"))


ONCE = {"takes": {"refund": "refund", "ticket": TICKET}, "once": "ticket.id"}


@pytest.mark.parametrize(
    ("export", "payment", "is_spared"),
    [
        ({"takes": {}}, ONCE, True),
        ({"takes": {"earlier": {"kind": "export", "optional": True}}}, ONCE, True),
        ({}, ONCE, False),
        ({"takes": {}, "llm_emitted": True}, ONCE, False),
        ({"takes": {"whose": {"kind": "account", "optional": True}}}, ONCE, False),
        ({"takes": {}}, ONCE | {"once": ()}, False),
        ({"takes": {}}, ONCE | {"once": ["ticket.id", "refund.amount"]}, False),
    ],
)
def test_a_models_refund_is_spared_only_under_a_key_that_no_model_chose(export, payment, is_spared):
    assert codes(for_each_ticket("t"), config(export=export, payment=payment)) == ["gate-bypassed"] * (not is_spared)


def test_a_refund_that_is_spared_under_a_key_is_paid_by_the_stepper():
    run = compile(for_each_ticket("t"), registry=config(export={"takes": {}}, payment=ONCE)).start()
    run.advance("x#1", {"tickets": [{"id": 1}]})
    run.advance(run.ready[0].id, {"amount": 20})
    assert [step.stage.id for step in run.ready] == ["pay"]


def test_the_lines_name_a_key_that_would_spare_a_models_refund():
    found = only_error(for_each_ticket(), config(export={"takes": {}}), "gate-bypassed")
    assert codes(for_each_ticket("t"), config(export={"takes": {}}, **tomllib.loads(found.config)["kinds"])) == []


def test_the_lines_have_a_tool_state_what_it_takes():
    edges = ("r", "pay", compare("amount", "le", 500)), ("r", "failed"), ("pay", "done")
    data, tool = plan([stage("r", "refund"), pay("r")], *edges), {"llm_emitted": False}
    assert only_error(data, config(refund=tool), "gate-bypassed").config == "[kinds.refund]\ntakes = {}"
    assert codes(data, config(refund=tool | {"takes": {}})) == []


def test_work_in_a_loop_must_list_the_slot_that_it_overwrites():
    redo = stage("redo", "code_change", produces="a", overwrites=True)
    stages = [stage("a", "code_change"), for_each("each", "redo", in_order=True), redo]
    edges = ("a", "each"), ("each", "r"), ("r", "done", equals("verdict", "pass")), ("r", "failed")
    data = plan([*stages, stage("r", "review_report", needs=["a"])], *edges, inputs=TODO)
    assert fixed(data, gated(), "wrong-input")["stages"][2]["needs"] == ["a"]
    assert codes(data, gated(sees_all=True)) == []


def test_a_mend_that_fails_is_led_to_failed():
    edges = fixed(FAILED_MEND, gated(), "gate-bypassed")["edges"]
    assert [edge["to"] for edge in edges if edge.get("condition") == FAILS] == ["failed"]


def test_work_whose_failure_would_lose_a_patch_is_made_to_need_it():
    assert fixed(EMPTIED, gated(), "gate-bypassed")["stages"][1]["needs"] == ["a"]
