"""The rules that all engines share, on a clock of the tests' own."""

import json

import pytest
from plans import FAILS, NOTE, chain, plan, stage
from scenarios import built, each_item, priced, side_by_side

from plan_compiler import Policy, Run, RunError
from plan_compiler.engines.commands import Answer
from plan_compiler.engines.driver import Driver
from plan_compiler.engines.policy import Policies
from plan_compiler.runtime.run import state_of

OUTAGE = {"ending": "failed", "failure": "down", "retry_after": 0, "cost": 0}
RATE_LIMIT = OUTAGE | {"is_rate_limit": True}
INVALID = {"ending": "invalid", "failure": "wrong", "feedback": "Mend it."}
ONE_STEP = built(chain(stage("a")))


def driver_of(compiled, **settings):
    return Driver(state_of(compiled.start()), Policies(compiled, **settings))


def restarted(driver):
    run = Run(driver.state)
    return Driver(state_of(run.plan.resume(json.loads(json.dumps(run.to_dict())))), driver.policies)


def times_of_tries(driver, outcome):
    """Gives every try the same outcome, with a restart after each, and returns when each began."""
    now, times = 0, []
    while True:
        for step in driver.start_tries(now):
            times.append(now)
            driver.end_try(step.id, outcome, now)
        driver = restarted(driver)
        if driver.state.has_ended:
            return times
        now = max(now, driver.wake_at or now)


def with_items(count, **settings):
    driver = driver_of(each_item(), **settings)
    driver.end_try(driver.start_tries(0)[0].id, {"artifact": {"tasks": ["t"] * count}}, 0)
    return driver


def test_by_default_only_a_rate_limit_gets_more_than_three_tries_and_they_outlast_a_minute():
    assert [len(times_of_tries(driver_of(ONE_STEP), outcome)) for outcome in (OUTAGE, INVALID)] == [3, 3]
    times = times_of_tries(driver_of(ONE_STEP), RATE_LIMIT)
    assert len(times) == 8 and 120 < times[-1] < 180
    assert len(times_of_tries(driver_of(ONE_STEP, policy=Policy(tries=3)), RATE_LIMIT)) == 3


def test_a_rate_limit_leaves_the_tries_for_invalid_artifacts():
    driver, attempts = driver_of(ONE_STEP), []
    for now, outcome in enumerate([INVALID, *[RATE_LIMIT] * 4, INVALID, INVALID]):
        (step,) = driver.start_tries(now * 100)
        attempts.append((step.attempt, step.feedback))
        driver.end_try(step.id, outcome, now * 100)
    assert attempts == [(1, None), *((attempt, "Mend it.") for attempt in range(2, 8))]
    assert driver.status()["failed"] == {"a#1": "wrong"}


def test_steps_that_failed_together_are_not_tried_again_together():
    driver = with_items(8)
    for step in driver.start_tries(0):
        driver.end_try(step.id, OUTAGE, 0)
    times = []
    while (now := driver.wake_at) is not None:
        times += [now for _ in driver.start_tries(now)]
    assert len(set(times)) == 8 and 1 <= min(times) < max(times) - 0.1 < 1.5


def test_a_retry_after_holds_back_its_kind_alone_even_across_a_restart():
    compiled = side_by_side(
        ["limited"], ["quick", "next"], [stage("test", "test_report"), stage("more", "test_report")]
    )
    driver = driver_of(compiled)
    limited, quick, test = driver.start_tries(0)
    driver.end_try(limited.id, OUTAGE | {"retry_after": 30}, 1)
    driver.end_try(quick.id, {"artifact": NOTE}, 2)
    driver.end_try(test.id, {"artifact": {"passed": True}}, 2)
    driver = restarted(driver)
    assert [step.stage.id for step in driver.start_tries(2)] == ["more"]
    assert (driver.wake_at, driver.start_tries(30.9), driver.is_at_rest) == (31, [], False)
    assert [step.stage.id for step in driver.start_tries(32)] == ["limited", "next"]


@pytest.mark.parametrize(("counts", "calls"), [(True, 3), (False, 10)])
def test_a_crash_uses_a_try_and_an_operators_stop_does_not(counts, calls):
    driver, started = driver_of(ONE_STEP), []
    for now in range(10):
        started += driver.start_tries(now)
        driver = restarted(driver)
        for step in driver.under_way:
            driver.end_try(step, {"ending": "lost" if counts else "stopped"}, now)
    assert (len(started), driver.state.has_ended) == (calls, counts)
    assert driver.status()["interrupted"] == ([] if counts else ["a#1"])


@pytest.mark.parametrize(
    ("outcome", "settings", "tries"),
    [
        (INVALID, {}, 1),
        (RATE_LIMIT, {}, 1),
        (OUTAGE, {"policy": Policy(tries=5)}, 1),
        (OUTAGE, {"policies": {"payment": Policy(seconds=5)}}, 1),
        (OUTAGE | {"ending": "declined"}, {}, 3),
        (INVALID, {"policies": {"payment": Policy(tries=2)}}, 2),
    ],
)
def test_a_tool_is_tried_again_only_where_somebody_has_said_so(outcome, settings, tries):
    assert len(times_of_tries(driver_of(priced(chain(stage("pay", "payment"))), **settings), outcome)) == tries


def test_the_tries_under_way_count_against_the_ceiling_but_not_as_spent():
    stages = [{"id": "all", "parallel": ["a", "b"]}, stage("a", "draft"), stage("b", "draft")]
    driver = driver_of(priced(plan(stages, ("all", "done")), draft=0.1, max_cost=0.3))
    a, b = driver.start_tries(0)
    assert driver.status()["spent"] == 0
    driver.end_try(a.id, INVALID, 1)
    assert [step.id for step in driver.start_tries(1)] == [a.id]
    driver.end_try(b.id, INVALID, 2)
    assert driver.start_tries(2) == []
    assert driver.status()["spent"] == 0.2 and "`max_cost` of 0.3" in driver.status()["failed"][b.id]


def test_a_deadline_is_the_time_of_its_failure_whenever_it_is_noticed():
    compiled = built(plan([stage("ask"), stage("boss")], ("ask", "done"), ("ask", "boss", FAILS), ("boss", "done")))
    driver = driver_of(compiled, policy=Policy(wait_seconds=60))
    driver.end_try(driver.start_tries(0)[0].id, {"question": "May I?"}, 5)
    assert (driver.start_tries(64), driver.is_at_rest, driver.wake_at) == ([], True, 65)
    driver = Driver(restarted(driver).state, Policies(compiled))
    with pytest.raises(RunError, match="no answer came within its `wait_seconds` of 60"):
        driver.apply(Answer("ask#1", NOTE), 1000)
    assert driver.state.record.log[0].at == 65
    assert [step.id for step in driver.start_tries(1000)] == ["boss#1"]


def test_a_handler_that_is_called_again_with_its_answer_is_charged_once():
    driver = driver_of(priced(chain(stage("a", "draft")), draft=10, max_cost=10))
    driver.end_try(driver.start_tries(0)[0].id, {"question": None}, 0)
    driver.questions.call_again("a#1", 1, None)
    driver.end_try(driver.start_tries(1)[0].id, {"artifact": NOTE}, 1)
    assert (driver.status()["status"], driver.status()["spent"]) == ("done", 10)
