"""On all three engines only the right people answer, and the record says who they were."""

import time

import pytest
from adapter import PATIENCE, Refused
from attrs import evolve
from plans import FAILS
from refunds import NO, OVER_500, YES, Bank, export, refunds

from plan_compiler import Policy

ROLES = {"manager": ["mary", "omar"], "director": ["dana"], "finance": ["fay"]}
ALWAYS = evolve(OVER_500, unless=None)
APPROVE, PAY = "each#1[0]/approve#1", "each#1[0]/pay#1"
TICKET = export((17, 900))


@pytest.fixture
def bank(tmp_path):
    return Bank(tmp_path / "bank")


def approved_by(role="manager", goal="g", **keys):
    edges = [("approve", "done"), ("approve", "done", FAILS), ("pay", "failed", FAILS)]
    return refunds(*edges, gates=[ALWAYS], approval={"role": role} | keys, goal=goal)


def names_in(running):
    return [(event["event"], event["by"]) for event in running.current().to_dict()["events"] if "by" in event]


def test_only_somebody_with_the_role_answers_or_fails_its_question(engine, bank):
    running = engine(approved_by(), bank, roles=ROLES)
    running.run(TICKET)
    for by in (None, "dana", "nobody"):
        with pytest.raises(Refused, match="only the role `manager`"):
            running.answer(APPROVE, YES, by=by)
        with pytest.raises(Refused, match="only the role `manager`"):
            running.fail(APPROVE, "No.", by=by)
    assert (running.answer(APPROVE, YES, by=" Mary")["status"], bank.paid) == ("done", [17])
    assert names_in(running) == [("succeeded", "mary")]


@pytest.mark.parametrize("keys", [{"role": "manager"}, {"role": None, "people": 2}])
def test_a_handler_cannot_answer_for_people(engine, bank, keys):
    running = engine(approved_by(**keys), lambda step: YES if step.stage.id == "approve" else bank(step), roles=ROLES)
    assert "its handler did" in running.run(TICKET)["failed"][APPROVE] and bank.paid == []


@pytest.mark.parametrize(
    ("keys", "roles"),
    [({}, None), ({"people": 2}, {"manager": ["mary", "Mary"]}), ({"escalate": "director"}, {"manager": ["mary"]})],
)
def test_a_plan_does_not_start_if_a_role_has_too_few_people(engine, keys, roles):
    seen = []
    with pytest.raises(Refused, match="the role"):
        engine(approved_by(**keys), seen.append, roles=roles).run(TICKET)
    assert seen == []


@pytest.mark.parametrize(("second", "paid"), [(YES, [17]), (NO, [])])
def test_two_different_people_must_pass_a_check(engine, bank, second, paid):
    running = engine(approved_by(people=2), bank, roles=ROLES)
    running.run(TICKET)
    assert list(running.answer(APPROVE, YES, by="mary")["waiting"]) == [APPROVE]
    with pytest.raises(Refused, match="already"):
        running.answer(APPROVE, YES, by="MARY")
    assert (running.answer(APPROVE, second, by="omar")["status"], bank.paid) == ("done", paid)
    assert names_in(running) == [("voted", "mary"), ("voted", "omar"), ("succeeded", "omar")]


def test_the_first_answer_that_does_not_pass_decides(engine, bank):
    running = engine(approved_by(people=2), bank, roles=ROLES)
    running.run(TICKET)
    assert (running.answer(APPROVE, NO, by="mary")["artifacts"]["approve"], bank.paid) == ([NO], [])


def test_a_vote_does_not_outlive_its_question(engine, bank):
    running = engine(approved_by(people=2), bank, roles=ROLES)
    running.run(TICKET)
    running.answer(APPROVE, YES, by="mary")
    running.cancel("Wait.", by="dana")
    (question,) = running.retry(by="fay")["waiting"]
    assert list(running.answer(question, YES, by="omar")["waiting"]) == [question] and bank.paid == []
    running.adopt(approved_by(people=2, goal="h"), by="dana")
    assert names_in(running)[1:] == [("cancelled", "dana"), ("retried", "fay"), ("voted", "omar"), ("revised", "dana")]


def asked_at(running):
    return next(event["at"] for event in running.current().to_dict()["events"] if event["event"] == "asked")


def test_at_the_deadline_another_role_is_asked_too(engine, bank):
    policies = {"approval": Policy(wait_seconds=4)}
    running = engine(approved_by(escalate="director"), bank, roles=ROLES, policies=policies)
    running.run(TICKET)
    with pytest.raises(Refused, match="only the role `manager`"):
        running.answer(APPROVE, YES, by="dana")
    time.sleep(asked_at(running) + 4.1 - time.time())
    assert (running.answer(APPROVE, YES, by="dana")["status"], bank.paid) == ("done", [17])


def test_after_as_long_again_the_step_fails(engine, bank):
    policies = {"approval": Policy(wait_seconds=0.3)}
    running = engine(approved_by(escalate="director"), bank, roles=ROLES, policies=policies)
    running.run(TICKET)
    deadline = time.monotonic() + PATIENCE
    while not (failed := running.status()["failed"]):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    failure = next(event for event in running.current().to_dict()["events"] if event["event"] == "failed")
    assert "`director`" in failed[APPROVE] and failure["at"] == pytest.approx(asked_at(running) + 0.6, abs=1e-3)


def test_a_hold_is_for_the_role_of_its_kind_and_a_limit_for_its_own(engine, tmp_path):
    limit = {"sum": "refund.amount", "max": 1000, "per": "run", "role": "finance"}
    compiled = refunds(("pay", "pay", FAILS), in_order=True, role="manager", limits=[limit])
    running = engine(compiled, work := Bank(tmp_path / "bank", TimeoutError(), before=True), roles=ROLES)
    (hold,) = running.run(export((17, 900), (18, 900)))["waiting"]
    with pytest.raises(Refused, match="only the role `manager`"):
        running.release(hold, by="fay")
    (question,) = running.release(hold, by="omar")["waiting"]
    with pytest.raises(Refused, match="only the role `finance`"):
        running.answer(question, {"max": 2000}, by="omar")
    assert (running.answer(question, {"max": 2000}, by="fay")["status"], work.paid) == ("done", [17, 18])
    assert names_in(running) == [("settled", "omar"), ("limit_raised", "fay")]
