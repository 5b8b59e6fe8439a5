"""The page of a run shows what happened, and nothing that did not."""

import json

import pytest
from browsers import PHONE
from plans import BUNDLED, FAILS, NOTE, ROOT, chain, plan, record, stage
from samples import migration_run, stored
from selenium.webdriver import Keys

from plan_compiler import Kind, Registry, compile
from plan_compiler.engines.driver import Driver
from plan_compiler.engines.policy import Policies
from plan_compiler.runtime.events import TryEnded, TryEnding, TryStarted
from plan_compiler.runtime.run import state_of

CURRENT = ".story [aria-current]"
DETAILS = f"{CURRENT} + .more [data-template]"
FIXTURES = ROOT / "tests/fixtures"
KINDS = Registry({**BUNDLED.kinds, "list": Kind(record(items={"type": "array"}))})


def start_try(run, step, at, cost=0):
    state_of(run).add(TryStarted(step, at, cost))


def end_try(run, step, at, ending=TryEnding.RETURNED, **keys):
    state_of(run).add(TryEnded(step, ending, at, **keys))


def ask(run, step, question, at):
    Driver(state_of(run), Policies(run.plan)).questions.ask(step, question, at)
    return state_of(run).record.waiting[step].id


def for_each(items, *edges, **keys):
    each = {"id": "each", "for_each": {"artifact": "todo", "field": "items", "as": "item", "start": "work"} | keys}
    stages = [stage("todo", "list"), each, stage("work", needs=["item", "todo"]), stage("after")]
    run = compile(plan(stages, ("todo", "each"), ("each", "after"), ("after", "done"), *edges), registry=KINDS).start()
    start_try(run, "todo#1", 1)
    run.advance("todo#1", {"items": items}, at=2)
    return run


def rows(tab):
    return tab.each("#run .story > li > button", "e.innerText.replace(/\\s+/g, ' ')")[1:]


def test_a_step_keeps_the_prompt_and_inputs_that_it_had(opened, project):
    def revision(**edit):
        return compile(chain(stage("study"), stage("edit", **edit), stage("last")))

    run = revision(prompt="Old.").start()
    run.advance("study#1", NOTE)
    run.advance("edit#1", NOTE)
    tab = opened(*stored(project, revision(prompt="New.", needs=["study"]).adopt(run)))
    assert rows(tab)[2:] == [
        'the run is revised, from revision 1 to 2 in stage `edit`, `prompt` changed from "Old." to "New." '
        'in stage `edit`, `needs` changed from [] to ["study"]',
        "`last` is ready to start",
    ]
    tab.click(".story button", "`edit` succeeds")
    assert tab.facts(DETAILS) | {"Artifact": ""} == {
        "Artifact": "",
        "Revision": "1",
        "Prompt": "Old.",
        "Inputs": "none",
        "Step": "edit#1",
    }


def test_a_try_before_a_revision_keeps_its_prompt_and_a_dropped_question_its_cost(opened, project):
    def revision(prompt, *others):
        return compile(
            plan(
                [{"id": "g", "parallel": ["a", *others]}, stage("a", prompt=prompt), *map(stage, others)], ("g", "done")
            )
        )

    run = revision("Old.", "ask").start()
    start_try(run, "g#1/ask#1", 10, cost=3)
    end_try(run, "g#1/ask#1", 11)
    ask(run, "g#1/ask#1", "May I?", 11)
    start_try(run, "g#1/a#1", 10)
    end_try(run, "g#1/a#1", 12, TryEnding.FAILED, failure="busy", retry_at=13)
    run = revision("New.").adopt(run, at=14)
    start_try(run, "g#1/a#1", 15)
    run.advance("g#1/a#1", NOTE, at=16)
    tab = opened(*stored(project, run))
    assert (rows(tab)[0].split(" worked")[0], "cost is 3." in tab.text(".standing")) == (
        "`ask` asked a question, and a revision dropped it",
        True,
    )
    tab.click(".story button", "`a` succeeds")
    assert (tab.facts(DETAILS)["Prompt"], "Old." in tab.facts(DETAILS)["Tries"]) == ("New.", True)


def test_failures_that_were_retried_count_as_tries(opened, project):
    run = compile(chain(stage("a"))).start()
    for reason in ("first", "second"):
        run.fail("a#1", reason)
        run = run.retry()
    run.advance("a#1", NOTE)
    tab = opened(*stored(project, run))
    assert (tab.texts("#n1 text")[-1], tab.texts("nav button")) == ("3 tries", ["Run", "Plan"])
    assert rows(tab)[:3] == [
        "`a` fails, until a retry takes that back first",
        "the run ends `failed` stage `a` failed: first",
        "the run is retried, which takes back 1 failure",
    ]


def test_each_open_step_says_how_far_it_got(opened, project):
    run = for_each(list("abcde"))
    cut_off, under_way, asking, failing, _ = (step.id for step in run.ready)
    for step in (cut_off, under_way, asking, failing):
        start_try(run, step, 3, cost=1)
    end_try(run, cut_off, None, TryEnding.LOST)
    end_try(run, asking, 4)
    ask(run, asking, "May I?", 4)
    tab = opened(*stored(project, run, running=[under_way]))
    assert [row.split("`work` ")[1].split(" cost")[0].split(" worked")[0] for row in rows(tab)[1:]] == [
        "was started and cut off",
        "is running",
        "is waiting for an answer",
        "was started, and had no result when the run was saved",
        "is ready to start",
    ]
    run.fail(failing, "no", at=5)
    tab = opened(*stored(project, run))
    assert "asked a question, which had no answer when the run ended" in rows(tab)[-2]
    assert (rows(tab)[-1], tab.boxes(".waiting")) == ("e in item 4, `work` never started, since the run had ended", [])


def test_among_1000_items_the_failed_come_first_and_any_can_be_found(opened, project):
    items = [{"amount": number * 7, "number": f"INV-{number + 5000}"} for number in range(1000)]
    run = for_each(items, ("each", "after", FAILS), max_items=1000)
    for step in list(run.ready):
        if step.item in ((407,), (900,)):
            run.fail(step.id, f"the ledger {'is locked' if step.item == (407,) else 'has gone'}")
        else:
            run.advance(step.id, NOTE)
    tab = opened(*stored(project, run), size=PHONE)
    tab.click(".shortcuts button", "2 of 1,000 items failed")
    assert tab.texts("#items .item")[:3] == ["INV-5407, amount 2849", "INV-5900, amount 6300", "INV-5000, amount 0"]
    for query in ("inv-5407", "407", "item 407", "locked ledger"):
        tab.type("#search", Keys.ESCAPE, query)
        assert tab.texts("#matches button")[0].startswith("INV-5407, amount 2849 item 407 of")
    tab.type("#search", Keys.ESCAPE, "5123", Keys.ENTER)
    assert ("item 123 of `each`: done" in tab.text(CURRENT), tab.is_within(CURRENT, "#items")) == (True, True)
    tab.click(f"{DETAILS} .link")
    assert "in item 123, `work` succeeds" in tab.text(CURRENT)
    assert tab.rectangle(DETAILS)["height"] < 600
    tab.click(f"{DETAILS} .fold summary", "1,000 entries")
    assert (tab.texts(f"{DETAILS} .fold .written")[0], tab.rectangle(DETAILS)["height"] < 900) == ("INV-5000", True)


def test_a_handled_failure_of_a_group_has_its_reason(opened, project):
    tab = opened(*stored(project, for_each([1, 2, 3], ("each", "after", FAILS), max_items=2)))
    tab.click(".shortcuts button", "1 failure")
    assert "has 3 items, over the limit of 2" in tab.text(CURRENT)


def test_a_long_wait_leaves_room_for_the_tries(opened, project):
    run = compile(chain(stage("a"), stage("b"))).start()
    start_try(run, "a#1", 0, cost=0.1)
    end_try(run, "a#1", 10)
    ask(run, "a#1", "May I?", 10)
    run.advance("a#1", NOTE, at=86_410)
    start_try(run, "b#1", 86_410, cost=0.2)
    run.advance("b#1", NOTE, at=86_420)
    tab = opened(*stored(project, run))
    tab.click("nav button", "Timeline")
    assert tab.texts("#timeline li > button .faint") == [
        "succeeded, worked 10.0 s, waited 1 d 0 h, cost 0.1",
        "succeeded, worked 10.0 s, cost 0.2",
    ]
    assert "Cost 0.3," in tab.text("#timeline .standing")
    assert min(tab.each("#timeline li line", "e.getBBox().width")) > 50


@pytest.mark.parametrize(
    "saved", sorted(FIXTURES.glob("format-[12]/*/*.run.json")), ids=lambda path: f"{path.parent.name}-{path.stem}"
)
def test_an_old_run_claims_no_time_and_no_cost(emitted, saved):
    html = emitted("html", saved.with_name("lock.json"), "--run", saved).split("<body")[1].split("<script")[0]
    assert [
        claim
        for claim in ("Timeline", "Its cost", "recorded cost", " UTC", "was cut off", "never started")
        if claim in html
    ] == []
    assert ("An older release saved this step" in html) == bool(json.loads(saved.read_text())["log"])


def test_the_step_outlasts_a_change_of_tab_and_a_reload(opened, project):
    tab = opened(*stored(project, migration_run()))
    tab.click(".story button", 'verdict = "fail"')
    caption = tab.text("#caption")
    for name in ("Plan", "Run"):
        tab.click("nav button", name)
    assert tab.text("#caption") == caption
    tab.click("#next")
    caption = tab.text("#caption")
    tab.driver.refresh()
    assert tab.text("#caption") == caption


def test_the_last_step_keeps_the_focus(opened, project):
    tab = opened(*stored(project, migration_run(2)))
    tab.click("#previous")
    tab.type("#next", Keys.ENTER)
    assert tab.each(":focus", "[e.id, e.ariaDisabled]") == [["next", "true"]]


def test_a_damaged_status_is_refused(command, project):
    status, _, errors = command("--emit", "html", *stored(project, migration_run(2), interrupted=7))
    assert (status, "`interrupted` is a list" in errors) == (2, True)


def test_a_cancellation_ends_the_wait_for_an_answer(emitted, project):
    run = compile(chain(stage("a"))).start()
    ask(run, "a#1", "May I?", 10)
    run.cancel("not today", at=15)
    run = run.retry(at=100)
    run.advance("a#1", NOTE, at=200)
    html = emitted("html", *stored(project, run))
    assert ("A question got no answer after 5.0 s" in html, "the run is cancelled: not today" in html) == (True, True)


def escalating(prompt):
    each = {"id": "each", "for_each": {"artifact": "todo", "field": "items", "as": "item", "start": "work"}}
    stages = [stage("todo", "list"), each | {"at_least": 1}, stage("work"), stage("boss", prompt=prompt)]
    edges = [("todo", "each"), ("each", "done"), ("work", "done"), ("work", "boss", FAILS), ("boss", "done")]
    return compile(plan(stages, *edges), registry=KINDS)


def escalated():
    """Item 0 asks its third question, after a cancellation, and a retry and a revision with no times. Item 1 fails."""
    run = escalating("Old.").start()
    run.advance("todo#1", {"items": ["a", "b"]}, at=1)
    for step in list(run.ready):
        run.fail(step.id, "no answer came", at=2)
    asking, failing = (step.id for step in run.ready)

    def tried_and_asked(at):
        start_try(run, asking, at, cost=1)
        end_try(run, asking, at + 1)
        return ask(run, asking, "May I?", at + 1)

    tried_and_asked(10)
    run.cancel("freeze", at=15)
    run = run.retry()
    tried_and_asked(20)
    run = escalating("New.").adopt(run)
    question = tried_and_asked(30)
    start_try(run, failing, 40, cost=2)
    run.fail(failing, "refused", at=42)
    return run, question


def test_an_open_question_shows_its_id_and_its_tries_count(opened, project):
    run, question = escalated()
    tab = opened(*stored(project, run))
    assert tab.facts(DETAILS)["Question id"] == question == "each#1[0]/boss#1@3"
    assert tab.texts(".node.waiting text")[-2:] == ["4 tries for 2 items, 1 failed", "waiting"]
    tab.type("#search", "boss#1@3", Keys.ENTER)
    assert tab.facts(DETAILS)["Question id"] == question


def test_an_item_names_and_crosses_the_stages_that_failed_and_has_its_totals(opened, project):
    tab = opened(*stored(project, escalated()[0]))
    crossed = ".cross", "document.querySelector(`#${e.dataset.box} text`).textContent"
    tab.click("nav button", "Items")
    assert (tab.each(*crossed), tab.text(f"{CURRENT} .faint")) == (["work", "boss"], "worked 2.0 s, cost 2")
    tab.click("#items button", "at `boss`; earlier")
    assert tab.each(*crossed) == ["work"]
    assert tab.texts(f"{CURRENT} small") == [
        "at `boss`; earlier, stage `work` failed: no answer came",
        "worked 3.0 s, earlier waits took at most 13.0 s, cost 3",
    ]
    assert tab.each(".crossed > path", "getComputedStyle(e).stroke") == tab.each(".cross", "getComputedStyle(e).stroke")
    tab.click("nav button", "Timeline")
    tab.click("#timeline button", "cost 2")
    assert tab.each(*crossed) == ["boss"]


def test_a_retry_and_a_revision_with_no_time_keep_their_places_on_the_timeline(opened, project):
    tab = opened(*stored(project, escalated()[0]))
    assert "A question was withdrawn after at most 9.0 s" in tab.facts(DETAILS)["Tries"]
    tab.click("nav button", "Timeline")
    assert tab.each("#timeline li > button", "e.innerText.trim()")[-4:] == [
        "the run is cancelled: freeze",
        "the run is retried (time not recorded)",
        "the run is revised, from revision 1 to 2 (time not recorded)",
        "b `boss` failed, worked 2.0 s, cost 2",
    ]


def test_a_wait_that_nothing_timed_follows_lasted_at_least_until_the_last_time(emitted, project):
    run = for_each(["a", "b"])
    asking, other = (step.id for step in run.ready)
    ask(run, asking, "May I?", 10)
    run.advance(other, NOTE, at=17)
    run.cancel("freeze")
    assert "waited at least 7.0 s" in emitted("html", *stored(project, run))


def test_the_lock_of_a_revised_run_has_the_number_that_the_run_gives_it(emitted, project):
    html = emitted("html", *stored(project, escalated()[0]))
    assert (html.count("the lock of this run's revision 2"), "lock of revision 1" in html) == (2, False)


def test_the_parent_of_a_twice_revised_run_is_given_no_wrong_number(emitted, project):
    run = escalated()[0]
    run.plan.lock().write(project / "parent.lock.json")
    html = emitted("html", *stored(project, escalating("Newer.").adopt(run)), "--parent", "parent.lock.json")
    assert ("1 change since the parent lock." in html, "this run's revision 3" in html) == (True, True)
