"""What a person is told of a question, and what the store's index knows of it."""

import re

import pytest
from support_team import GATE, KINDS, team, team_plan

from plan_compiler import ExecutionPlanCompiler, WaitForAnswer
from plan_compiler.engines.ledger import Ledger
from plan_compiler.engines.local import Runner
from plan_compiler.engines.store import Store
from plan_compiler.workers.question_view import Consequence, QuestionViews, Value, label_for, labelled

ROLES = {"manager": ["Mary", "Omar"], "director": ["Dana"], "finance": ["Fay"]}


class Refunds:
    def __init__(
        self, folder, totals=(750,), plan=None, gates=(GATE,), pay=lambda: {"reference": "R"}, ledger=None, **changes
    ):
        def work(step):
            match step.stage.kind:
                case "export":
                    return {"tickets": [{"id": n, "total": t, "account": "A"} for n, t in enumerate(totals, 17)]}
                case "refund":
                    return {"amount": step.inputs["ticket"]["total"], "account": "A", "currency": "EUR"}
                case "approval" | "legal":
                    raise WaitForAnswer({"prompt": step.stage.prompt, "inputs": dict(step.inputs)})
            return pay() if step.stage.kind == "payment" else {"summary": "ok"}

        compiled = ExecutionPlanCompiler(team(gates, **changes)).compile(plan or team_plan())
        self.store = Store(folder / "runs.db")
        self.ledger = ledger or Ledger(folder / "runs.db")
        self.runner = Runner(compiled, work, file=folder / "runs.db", ledger=self.ledger, roles=ROLES)
        self.runner.run()

    @property
    def waiting(self):
        return list(self.runner.status()["waiting"])

    def view(self, question=None):
        (log := self.store.log()).read()
        return QuestionViews(log.state, lambda: self.ledger).of(question or self.waiting[0])

    def approve_all(self):
        for question in self.waiting:
            for name in ROLES["manager"]:
                self.runner.answer(question, {"approved": True}, by=name)
        self.runner.run()


def test_an_approval_has_the_teams_words_and_none_of_the_architects(tmp_path):
    view = Refunds(tmp_path).view()
    assert (view.title, view.instructions) == ("Approval", "Approve this refund if the ticket justifies it.")
    assert view.inputs == (
        Value("Refund", parts=(Value("Amount", "750"), Value("Account", "A"), Value("Currency", "EUR"))),
        Value("Ticket", parts=(Value("ID", "17"), Value("Total", "750"), Value("Account", "A"))),
    )
    assert view.consequences == (Consequence("If 2 people approve", "the payment may go ahead", GATE["name"]),)
    assert [(choice.label, choice.value) for choice in view.choices] == [("Approve", True), ("Refuse", False)]
    assert (view.architects_words, view.notes) == ((), ())


def test_the_architects_words_are_kept_apart(tmp_path):
    view = Refunds(tmp_path, approval={"instructions": None, "takes": None}).view()
    assert view.instructions == ""
    assert view.architects_words == (Value("Goal", "Refund the open tickets"), Value("Request", "Say yes."))
    assert [(value.label, value.slot) for value in view.inputs] == [("Refund", "offer"), ("Tickets", "item")]


def test_approve_is_the_value_that_passes_the_gate(tmp_path):
    plan = team_plan()
    plan["edges"][2]["condition"]["value"] = False
    view = Refunds(tmp_path, plan=plan, gates=[GATE | {"value": False}]).view()
    assert [(choice.label, choice.value) for choice in view.choices] == [("Approve", False), ("Refuse", True)]


def test_who_has_answered_and_how_it_closed(tmp_path):
    plan = team_plan(each={"at_least": 1}, sum={"needs": []})
    run = Refunds(tmp_path, totals=(750, 800), plan=plan, report={"takes": {}})
    first, second = run.waiting
    run.runner.answer(first, {"approved": True}, by="mary")
    assert [(each.by, each.said) for each in run.view(first).responses] == [("Mary", "approved")]
    run.runner.answer(first, {"approved": False}, by="Omar")
    assert [(each.by, each.said) for each in run.view(first).responses] == [("Mary", "approved"), ("Omar", "refused")]
    assert (run.view(first).closed, run.view(first).choices) == ("This has been answered.", ())
    assert run.store.database.execute("SELECT id, person FROM plan_answers") == [(first, "mary"), (first, "omar")]
    run.runner.cancel("enough")
    assert run.view(second).closed == "The run was cancelled, so this needs no answer."


def test_an_earlier_refusal_shows_in_its_own_item_only(tmp_path):
    plan = team_plan(draft={"max_visits": 2}, ask={"max_visits": 2})
    plan["edges"][3]["to"] = "draft"
    run = Refunds(tmp_path, totals=(750, 800), plan=plan)
    first, second = run.waiting
    run.runner.answer(first, {"approved": False}, by="Omar")
    run.runner.run()
    (again,) = set(run.waiting) - {second}
    (refusal,) = run.view(again).refusals
    assert (refusal.by, refusal.said, refusal.inputs[0].parts[0]) == ("Omar", "refused", Value("Amount", "750"))
    assert run.view(second).refusals == ()


def test_a_limit_says_what_would_be_enough_for_all_that_it_holds(tmp_path):
    run = Refunds(tmp_path, totals=(6000, 5000, 4500.5))
    run.approve_all()
    view = run.view()
    assert view.why_held == (
        "The total refund amount may be at most 10000 in one run. That holds up 2 steps, "
        "which would bring it to 15500.5."
    )
    assert [value.label for value in view.inputs] == ["Payment 1", "Payment 2"]
    run.runner.answer(view.id, {"max": view.enough}, by="Fay")
    assert run.runner.run()["status"] == "done"


def test_a_held_step_has_three_choices(tmp_path):
    run = Refunds(tmp_path, pay=lambda: 1 / 0)
    run.approve_all()
    run.runner.retry()
    run.runner.run()
    view = run.view()
    assert view.title == "Payment may already have happened"
    assert [choice.command for choice in view.choices] == ["release", "answer", "fail"]


def test_a_run_is_due_from_the_answer_that_frees_it_until_it_is_taken(tmp_path):
    run = Refunds(tmp_path)
    (question,) = run.waiting
    due = []
    for name in ROLES["manager"]:
        run.runner.answer(question, {"approved": True}, by=name)
        due += run.store.database.execute("SELECT is_due FROM plan_runs")[0]
    run.runner.run()
    assert [*due, *run.store.database.execute("SELECT is_due FROM plan_runs")[0]] == [0, 1, 0]


@pytest.mark.parametrize(("name", "label"), [("ticket_id", "Ticket ID"), ("unitPrice", "Unit price"), ("_", "_")])
def test_labels(name, label):
    assert label_for(name) == label


def test_a_stray_key_cannot_pass_for_a_declared_field():
    shape = team().kinds["refund"].schema.shape
    value = labelled("Refund", {"Amount": 5, "amount": 5000}, shape)
    assert [part.label for part in value.parts] == ["Amount", "amount"]


def test_with_no_gate_the_plans_edges_say_what_follows(tmp_path):
    view = Refunds(tmp_path, gates=(), approval={"people": 1}).view()
    assert (view.deciding_words, [choice.label for choice in view.choices]) == ("Approved", ["Yes", "No"])
    assert view.consequences == (
        Consequence("If you choose Yes", "the plan goes on to the payment", ""),
        Consequence("If you choose No", "this part of the run fails", ""),
    )


def effect_of(run, question=None):
    (consequence,) = run.view(question).consequences
    return consequence.effect


def test_a_yes_names_the_other_gate_for_as_long_as_that_binds(tmp_path):
    legal = GATE | {"name": "Over 5,000", "kind": "legal", "unless": GATE["unless"] | {"value": 5000}}
    plan = team_plan()
    plan["stages"].append({"id": "sign", "produces": "signed", "kind": "legal", "needs": ["offer", "item"]})
    plan["edges"] += [plan["edges"][2] | {"from": "sign"}, {"from": "sign", "to": "failed"}]
    plan["edges"][2]["to"] = "sign"
    run = Refunds(tmp_path, totals=(750, 6200), plan=plan, gates=[GATE, legal], legal=KINDS["approval"])
    effects = [effect_of(run, question) for question in run.waiting]
    assert effects == ["the payment may go ahead", "the payment still needs the legal (“Over 5,000”)"]
    run.approve_all()
    assert [effect_of(run, question) for question in run.waiting] == ["the payment may go ahead"] * 2


def test_a_yes_names_the_rule_that_will_refuse_these_inputs(tmp_path):
    requires = [
        {"field": "refund.amount", "op": "lt", "other": "ticket.total"},
        {"field": "refund.account", "value": "B"},
    ]
    assert effect_of(Refunds(tmp_path, payment={"requires": requires})) == (
        "the payment will still be refused: the refund amount must be less than the ticket total, 750, but is 750; "
        "the refund account must be B, but is A"
    )


def test_a_rule_on_what_the_question_lacks_is_not_called_broken(tmp_path):
    run = Refunds(tmp_path, plan=team_plan(ask={"needs": ["offer"]}), approval={"takes": {"refund": "refund"}})
    assert effect_of(run) == "the payment may go ahead"


@pytest.mark.parametrize(
    ("pay", "words"),
    [
        (lambda: {"reference": "R"}, "will not be repeated: it has already happened"),
        (lambda: 1 / 0, "may go ahead. It may already have happened"),
    ],
)
def test_a_question_tells_of_an_earlier_action_on_its_key(tmp_path, pay, words):
    (first := Refunds(tmp_path, pay=pay)).approve_all()
    (tmp_path / "next").mkdir()
    run = Refunds(tmp_path / "next", totals=(750, 800), ledger=first.ledger)
    paid, unpaid = run.waiting
    assert re.fullmatch(rf"the payment {words} for ticket ID 17, in run \S+ at \d{{4}}-.*", effect_of(run, paid))
    assert effect_of(run, unpaid) == "the payment may go ahead"
    first.ledger.forget("17", "It came back.")
    assert effect_of(run, paid) == "the payment may go ahead"


@pytest.mark.parametrize(
    ("value", "text"), [(6200.0, "6200"), (10836.3, "10836.3"), (100234, "100234"), ("7.0", "7.0")]
)
def test_a_number_is_written_one_way_and_an_id_stays(value, text):
    assert labelled("Value", value).text == text
