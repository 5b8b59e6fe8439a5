"""A run's record says what happened, survives being saved, and never goes back in time."""

import json
import pickle
import tracemalloc
from copy import deepcopy

import pytest
from attrs import evolve
from groups import KINDS, REGISTRY, TODO, finish, for_each, gated, parallel, todo
from plans import NOTE, ROOT, chain, plan, record, stage

from plan_compiler import Lock, Registry, Run, RunError, compile
from plan_compiler.engines.driver import Driver
from plan_compiler.engines.policy import Policies
from plan_compiler.runtime import step as step_module
from plan_compiler.runtime.events import TryEnded, TryEnding, TryStarted
from plan_compiler.runtime.run import state_of
from plan_compiler.runtime.run_history import RunHistory
from plan_compiler.runtime.saved_runs import NO_RESULT, SavedRun
from plan_compiler.runtime.state import RunState, take_over

PRICED = Registry({name: evolve(kind, cost=0.1) for name, kind in KINDS.items()}, max_cost=0.3)
AB = chain(stage("a"), stage("b", prompt="Old"))


def built(data, registry=PRICED):
    return compile(data, registry=registry)


def copy_of(run):
    return run.plan.resume(json.loads(json.dumps(run.to_dict())))


def start_try(run, step, at):
    state_of(run).add(TryStarted(step, at, 0.1))


def tries(run, step):
    return state_of(run).record.counted_tries(step)


def asked(run, step, at=1):
    start_try(run, step, at)
    Driver(state_of(run), Policies(run.plan)).end_try(step, {"question": {"about": step}}, at)
    return state_of(run).record.waiting[step].id


def taken_over(given, held):
    return Run(take_over(state_of(given), state_of(held).saved))


def test_tries_are_counted_and_paid_for_across_a_crash():
    run = built(AB).start()
    start_try(run, "a#1", 1)
    state_of(run).add(TryEnded("a#1", TryEnding.INVALID, 2, failure="invalid", feedback="Say more."))
    start_try(run, "a#1", 3)
    run = copy_of(run)
    assert (list(state_of(run).record.open_tries), run.spent) == (["a#1"], 0.2)
    start_try(run, "a#1", 9)
    assert [(each.began, each.ending) for each in tries(run, "a#1")] == [(1, "invalid"), (3, "lost"), (9, None)]
    assert run.spent == 0.3
    state_of(run).add(TryEnded("a#1", TryEnding.RETURNED, 10, 5))
    assert copy_of(run).spent == 5.2


def test_a_retry_gives_new_tries_and_keeps_what_the_old_ones_cost():
    run = built(AB).start()
    start_try(run, "a#1", 1)
    run.fail("a#1", "boom", at=2)
    again = copy_of(run.retry(at=3))
    assert (run.failures, again.failures, tries(again, "a#1"), again.spent) == ({"a#1": "boom"}, {}, [], 0.1)
    assert again.to_dict()["retried"] == [{"step": "a#1", "failure": "boom"}]


def test_a_cancelled_run_takes_no_handler_and_only_a_retry_lets_it_go_on():
    data = plan([parallel("g", "a", "b"), stage("a"), stage("b")], ("g", "done"))
    run = built(data).start()
    asked(run, "g#1/a#1")
    run.cancel("wrong account", at=5)
    run.advance("g#1/b#1", NOTE)
    for same in (copy_of(run), built(data | {"goal": "other"}).adopt(run)):
        assert (same.status, same.reason, same.questions) == ("failed", "cancelled: wrong account", {})
    with pytest.raises(RunError, match="has ended"):
        run.cancel("again")
    again = copy_of(run.retry())
    assert ([step.id for step in again.ready], asked(again, "g#1/a#1")) == (["g#1/a#1"], "g#1/a#1@2")


@pytest.mark.parametrize(
    ("revised", "is_kept"),
    [
        (chain(stage("a"), stage("b", prompt="Old"), stage("c")), True),
        (chain(stage("a"), stage("b", prompt="New")), False),
        (chain(stage("a"), stage("b", prompt="Old", needs=["a"])), False),
    ],
)
def test_a_question_keeps_its_id_only_while_its_step_is_the_same(revised, is_kept):
    run = built(AB).start()
    run.advance("a#1", NOTE)
    assert asked(run, "b#1") == "b#1"
    adopted = copy_of(built(revised).adopt(run))
    assert list(adopted.questions) == ["b#1"] * is_kept
    if not is_kept:
        assert (tries(adopted, "b#1"), asked(adopted, "b#1")) == ([], "b#1@2")


def test_a_revision_may_drop_a_question_but_not_work_that_a_gate_counts():
    run = built(AB).start()
    asked(run, "a#1")
    assert built(chain(stage("b"))).adopt(run).spent == 0.1
    registry = gated(before="release")
    run = built(chain(stage("edit", "code_change")), registry).start()
    asked(run, "edit#1")
    assert run.to_dict()["retried"] == [{"step": "edit#1", "failure": NO_RESULT}]
    with pytest.raises(RunError, match="`edit#1` has been tried"):
        built(chain(stage("b")), registry).adopt(copy_of(run))


def test_each_step_keeps_the_prompt_the_inputs_and_the_revision_that_it_had():
    def version(prompt, **keys):
        return built(chain(stage("study"), stage("edit", prompt=prompt, **keys), stage("tell", prompt=prompt)))

    run = version("First").start()
    run.advance("study#1", NOTE)
    start_try(run, "edit#1", 1)
    run.fail("edit#1", "boom")
    run = version("Second", needs=["study"]).adopt(run, at=2).retry()
    start_try(run, "edit#1", 3)
    run.advance("edit#1", NOTE)
    history = RunHistory(state_of(copy_of(version("Third").adopt(run, at=4))))
    digests = [version("First").digest, run.plan.digest, version("Third").digest]
    assert [(r.number, r.digest, r.event and r.event.at) for r in history.revisions] == [
        *zip((1, 2, 3), digests, (None, 2, 4), strict=True)
    ]
    assert [history.plan_of(revision).digest for revision in range(3)] == digests
    assert [history.at_end_of(revision).status for revision in range(3)] == ["failed", "running", "running"]
    made = history.state.record.tries_of("edit#1")
    assert [(history.prompt_of("edit#1", t.revision), history.inputs_of("edit#1", t.revision)) for t in made] == [
        ("First", {}),
        ("Second", {"study": NOTE}),
    ]


def test_a_new_default_changes_neither_what_a_step_gave_nor_whose_run_it_is():
    data = chain(stage("a", "note"), stage("b", "note", needs=["a"]))
    run = built(data, Registry({"note": record([], text={"type": "string"})})).start()
    run.advance("a#1", {})
    run.advance("b#1", {"text": "b"})
    adopted = copy_of(built(data, Registry({"note": record([], text={"default": "none"})})).adopt(run))
    history = RunHistory(state_of(adopted))
    assert adopted.artifacts["a"] == {"text": "none"}
    assert (adopted.to_dict()["log"][0]["artifact"], history.inputs_of("b#1", 0)) == ({}, {"a": {}})
    assert taken_over(adopted, run).artifacts == adopted.artifacts


def test_a_run_is_rebuilt_from_its_head_and_its_events():
    folder = ROOT / "tests/fixtures/format-3/invoices"
    compiled, saved = Lock.read(folder / "lock.json").plan, json.loads((folder / "waiting.run.json").read_bytes())
    run = compiled.resume(saved)
    assert (run.spent, list(run.questions)) == (2.5, ["each#1[1]/approve#1@3"])
    state = state_of(run)
    assert list(state.record.open_tries) == ["each#1[0]/pay#1"]
    assert RunHistory(state).prompt_of("each#1[0]/approve#1", 0) == "Is it in order?"
    head, events = json.loads(json.dumps([state.saved.head(), state.saved.events_since(0)]))
    rebuilt = Run(RunState.load(compiled, SavedRun.of(head, events)))
    assert rebuilt.to_dict() == pickle.loads(pickle.dumps(run)).to_dict() == compiled.resume(saved).to_dict()
    assert (rebuilt.to_dict()["log"], rebuilt.to_dict()["retried"]) == (saved["log"], saved["retried"])


@pytest.mark.parametrize(
    "event",
    [
        7,
        {"event": "unheard_of"},
        {"event": ["try_started"]},
        {"event": "try_started"},
        {"event": "try_started", "step": 7},
        {"event": "try_started", "step": "a#1", "cost": "1"},
        {"event": "try_started", "step": "a#1", "cost": -1},
        {"event": "try_started", "step": "a#1", "cost": float("nan")},
        {"event": "try_started", "step": "nowhere#1"},
        {"event": "try_ended", "step": "a#1", "ending": "somehow"},
        {"event": "failed", "step": "a#1", "reason": "r"},
        {"event": "succeeded", "step": "a#1", "at": 1},
        {"event": "retried", "steps": ["a#1"]},
        {"event": "voted", "question": "a#1", "artifact": 1, "by": "mary"},
        {"event": "revised", "parent": "", "parent_revision": 1, "digest": "", "revision": 2},
    ],
)
def test_a_damaged_event_is_refused(event):
    with pytest.raises(RunError):
        built(AB).resume(built(AB).start().to_dict() | {"events": [event]})


def test_an_engine_takes_no_run_that_lacks_a_result_a_retry_or_a_cancellation():
    failed = built(AB).start()
    failed.fail("a#1", "boom")
    retried = failed.retry()
    assert taken_over(retried, failed).to_dict() == retried.to_dict()
    failed_again, done, cancelled = copy_of(retried), finish(copy_of(retried)), copy_of(retried)
    failed_again.fail("a#1", "boom")
    cancelled.cancel("stop")
    for given, held in [(retried, failed_again), (retried, done), (retried, cancelled), (failed, retried)]:
        with pytest.raises(RunError, match="has gone on since"):
            taken_over(given, held)


def test_a_stale_export_drops_no_waiting_edit():
    registry = gated(before="release")
    held = built(chain(stage("edit", "code_change")), registry).start()
    stale = copy_of(held)
    asked(held, "edit#1")
    with pytest.raises(RunError, match="events that the given run lacks"):
        taken_over(built(chain(stage("b")), registry).adopt(stale), held)


def test_an_engine_takes_no_run_from_before_its_revision():
    run = built(AB).start()
    with pytest.raises(RunError, match="has gone on since"):
        taken_over(run, built(AB | {"goal": "other"}).adopt(run))


def test_an_engine_takes_no_run_with_other_inputs():
    compiled = built(chain(stage("a", needs=["todo"]), inputs=TODO))
    with pytest.raises(RunError, match="other inputs"):
        taken_over(compiled.start(todo(1)), compiled.start(todo(2)))


def test_charges_add_up_and_belong_to_one_try():
    (step,) = built(AB).start().ready
    step.charge(0.25)
    step.charge(1)
    assert (step.charges, step.for_try(2, None).charges) == ([0.25, 1], [])
    for amount in (-1, float("nan"), float("inf"), "1", True, None, 10**400):
        with pytest.raises(ValueError, match="a charge must be"):
            step.charge(amount)


EACH = plan(
    [for_each("each", "work", max_items=1000), stage("work", needs=["task", "todo"])], ("each", "done"), inputs=TODO
)


@pytest.mark.parametrize(
    "read",
    [
        lambda inputs: inputs["todo"],
        lambda inputs: inputs.get("todo"),
        lambda inputs: inputs.pop("todo"),
        lambda inputs: inputs.popitem()[1],
        lambda inputs: inputs.setdefault("todo"),
        lambda inputs: list(inputs.values())[1],
        lambda inputs: dict(inputs.items())["todo"],
        lambda inputs: dict(inputs)["todo"],
        lambda inputs: {**inputs}["todo"],
        lambda inputs: (inputs | {})["todo"],
        lambda inputs: ({} | inputs)["todo"],
        lambda inputs: inputs.copy()["todo"],
        lambda inputs: deepcopy(inputs)["todo"],
    ],
)
def test_nothing_that_an_item_does_to_its_inputs_reaches_the_run(read):
    run = built(EACH, REGISTRY).start(todo(2))
    inputs = run.ready[0].inputs
    assert json.loads(json.dumps(run.ready[0].inputs)) == inputs == {"task": {"size": "small"}} | todo(2)
    read(inputs)["tasks"][0]["size"] = "changed"
    assert run.artifacts["todo"] == run.ready[1].inputs["todo"] == todo(2)["todo"]


def test_an_item_copies_only_the_inputs_that_it_reads(monkeypatch):
    copied, copy_json = [], step_module.copy_json
    monkeypatch.setattr(step_module, "copy_json", lambda value: copied.append(value) or copy_json(value))
    run = finish(
        built(EACH, REGISTRY).start(todo(200)), lambda step: {"summary": step.for_try(1, None).inputs["task"]["size"]}
    )
    assert (run.status, len(copied)) == ("done", 2 * 200)


def test_large_artifacts_are_held_once():
    run = built(EACH, REGISTRY).start(todo(10))
    tracemalloc.start()
    try:
        finish(run, lambda step: {"summary": step.id.ljust(10**6)})
        kept = (
            run.artifacts,
            run.to_dict(),
            run.plan.resume(run.to_dict()),
            built(EACH | {"goal": "h"}, REGISTRY).adopt(run),
        )
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(kept[0]["work"]) == 10
    assert peak < 2 * 10 * 10**6
