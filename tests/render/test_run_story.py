"""A run's page and its audit tell each step by the plan that it ran under, and name who did what."""

import json
import random
import re
import time
from contextlib import suppress
from html import unescape

import pytest
from attrs import evolve
from plans import BUNDLED, FAILS, NOTE, ROOT, chain, equals, plan, record, stage
from runtime.test_items import KINDS, invoices, started

from plan_compiler import Gate, Kind, Lock, Policy, Registry, RunError, WaitForAnswer, compile
from plan_compiler.engines.commands import Answer, Charge, SetCeiling
from plan_compiler.engines.loop import Loop
from plan_compiler.engines.stored_runs import as_it_stands, read_run_file
from plan_compiler.runtime.audit import audit_rows
from plan_compiler.runtime.audit_wording import gate_lines
from plan_compiler.runtime.revision import HistoryChanged
from plan_compiler.runtime.run import state_of
from plan_compiler.runtime.run_history import RunHistory
from plan_compiler.workers.run_describer import describe_run
from plan_compiler.workers.run_page import HowToAnswer, run_page

FIXTURES = ROOT / "tests/fixtures"


def page_of(run, answering=None):
    return run_page(as_it_stands(state_of(run), is_live=False), "r", answering)


def rows_of(run):
    pane = re.search(r'<section class="pane" id="run".*?</section>', page_of(run), re.S)[0]
    rows = re.findall(r"<li[^>]*><button.*?</button>", pane)[1:]
    return [unescape(re.sub("<[^>]*>", "", row.replace("<small>", " | "))) for row in rows]


def audit_of(run):
    return audit_rows(RunHistory(state_of(run)), "r")


def work_through(loop, work):
    while step := loop.next():
        loop.perform(step, work)


def ask(step):
    raise WaitForAnswer("May I?")


def test_a_run_that_ended_and_was_revised_shows_that_end():
    run = compile(chain(stage("a"))).start()
    run.fail("a#1", "no luck")
    handled = plan([stage("a"), stage("b")], ("a", "done"), ("a", "b", FAILS), ("b", "done"))
    rows = rows_of(compile(handled).adopt(run, by="mary"))
    assert [row.split(" | ")[0] for row in rows] == [
        "`a` fails",
        "the run ends `failed`",
        "the run is revised by mary, from revision 1 to 2",
        "after `a`, the run now goes on to `b`",
        "`b` is ready to start",
    ]
    assert "stage `b` was added" in rows[2]


@pytest.mark.parametrize("seed", range(20))
def test_each_choice_is_told_by_the_threshold_of_its_time(seed):
    rng, threshold, results = random.Random(seed), 100, []
    amounts = [rng.randrange(700) for _ in range(6)]
    run = started(invoices(threshold), *amounts)
    choices = [(place, threshold) for place in range(6)]
    for _ in range(20):
        if run.ready and rng.random() < 0.7:
            step = rng.choice(run.ready)
            results.append(step.id)
            answer = NOTE if step.stage.id == "pay" else {"approved": rng.random() < 0.7}
            run.advance(step.id, answer) if rng.random() < 0.5 else run.fail(step.id, "no")
        elif run.status == "failed":
            with suppress(RunError):
                run = run.retry()
        else:
            with suppress(HistoryChanged):
                run = invoices(new := rng.choice([100, 300, 600])).adopt(run)
                choices += [(place, new) for place, a in enumerate(amounts) if (a > threshold) != (a > new)]
                threshold = new
    entries = [entry for entry in describe_run(run, {}).entries if getattr(entry, "outcome", None)]
    assert [visit.step.id for visit in entries if visit.step] == results
    routes = [visit for visit in entries if visit.stage == "route"]
    assert [(visit.position[0], int(re.search(r"> (\d+)", visit.choice)[1])) for visit in routes] == choices


def test_the_ceiling_s_changes_and_charges_are_told_and_the_cost_is_rounded():
    kinds = {name: evolve(kind, cost=1 / 3) for name, kind in BUNDLED.kinds.items()}
    loop = Loop(run := compile(chain(stage("a")), registry=Registry(kinds, max_cost=2)).start())
    loop.apply(SetCeiling(5, "fred"))
    loop.apply(Charge(1.0001, "drafting"))
    work_through(loop, lambda step: NOTE)
    assert rows_of(run)[:2] == ["the ceiling is set from 2 to 5 by fred", "the run is charged 1 for drafting"]
    assert "Its cost is 1.33, of at most 5." in page_of(run)


def test_a_free_run_states_its_cost_too():
    run = compile(chain(stage("a"))).start()
    assert "No cost is recorded." in page_of(run)
    work_through(Loop(run), lambda step: NOTE)
    assert "Its cost is 0." in page_of(run)


def test_an_escalated_question_says_who_may_answer_and_where(monkeypatch):
    kinds = {"approval": Kind(record(), llm_emitted=False, role="manager", escalate="director")}
    run = compile(chain(stage("ok", "approval")), registry=Registry(kinds)).start()
    roles = {"manager": ["mary"], "director": ["dan"]}
    work_through(Loop(run, roles=roles, policy=Policy(wait_seconds=100)), ask)
    later = time.time() + 150
    monkeypatch.setattr(time, "time", lambda: later)
    html = page_of(run, lambda question: HowToAnswer(link=f'/q?id={question}&"'))
    text = re.sub("<[^>]*>", "", html)
    assert ("escalated to the role `director`" in text, "the role `manager` or `director`" in text) == (True, True)
    assert 'href="/q?id=ok#1&amp;&quot;" rel="noreferrer"' in html


def test_an_open_question_waits_for_somebody_though_a_vote_has_lapsed():
    kinds = {"approval": evolve(KINDS["approval"], llm_emitted=False, role="manager", people=2)}
    gate = Gate(kind="approval", field="approved", value=True)
    written = plan([stage("ok", "approval")], ("ok", "done", equals("approved", True)), ("ok", "failed"))
    run = compile(written, registry=Registry(kinds, gates=[gate])).start()
    work_through(loop := Loop(run, roles={"manager": ["mary", "omar"]}), ask)
    loop.apply(Answer("ok#1", {"approved": True}, "mary"))
    Loop(run, roles={"manager": ["omar", "ann"]}).apply(Answer("ok#1", {"approved": True}, "omar"))
    assert "at least 1 more person with the role" in page_of(run)


def reviewing(count):
    """Each item is reviewed, and then one release rests on all the reviews."""
    each = {"id": "each", "for_each": {"artifact": "todo", "field": "items", "as": "item", "start": "check"}}
    stages = [each, stage("check", "approval", needs=["item"]), stage("ship", "payment")]
    edges = [("each", "ship"), ("check", "done", equals("approved", True)), ("check", "failed"), ("ship", "done")]
    gate = Gate(kind="approval", field="approved", value=True, before="payment", name="Checked")
    stages.insert(0, stage("first", "approval"))
    edges += [("first", "each", equals("approved", True)), ("first", "failed")]
    written = plan(stages, *edges, inputs=[{"name": "todo", "kind": "invoices"}])
    return started(compile(written, registry=Registry(KINDS, gates=[gate])), *range(count))


@pytest.mark.parametrize(("worker", "told"), [("model m:1", "the model `m:1`"), (None, "a program")])
def test_a_check_that_no_person_answered_says_what_did(worker, told):
    run = reviewing(20)
    work_through(
        Loop(run, policies={"approval": Policy(worker=worker)}),
        lambda step: NOTE if step.is_action else {"approved": True},
    )
    (row,) = audit_of(run)
    assert gate_lines(row)[0].startswith(f'gate "Checked": passed by {told} (21 times, last at ')


def test_an_action_with_no_once_has_the_key_that_its_worker_had_and_is_found_by_its_item():
    run, keys = started(invoices(), 5, 6), []
    work_through(Loop(run), lambda step: keys.append(step.key) or NOTE)
    assert [(row.key, "I-1" in row.spellings) for row in audit_of(run)] == [(keys[0], False), (keys[1], True)]


def test_a_run_that_was_revised_in_format_3_shows_what_is_known():
    folder = FIXTURES / "format-3/invoices"
    runs = [read_run_file(path).run for path in (FIXTURES / "run-file-2").glob("*.jsonl")]
    runs += [Lock.read(folder / "lock.json").plan.resume(json.loads(p.read_text())) for p in folder.glob("*.run.json")]
    revised = [run for run in runs if state_of(run).record.revisions]
    assert len(revised) == 3
    for run in runs:
        told = [visit.step.id for visit in describe_run(run, {}).visits if visit.step and visit.outcome]
        assert told == [result.step for result in state_of(run).record.log]
        assert ("so not all changes are known" in page_of(run)) == (run in revised)
