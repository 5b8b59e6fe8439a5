"""The page, as a person uses it: in Chromium with a light theme, and in Firefox with a dark one."""

import json
from itertools import pairwise

import drawing
import pytest
import workloads
from browsers import DESKTOP, PHONE
from plans import FAILS, NOTE, ROOT, chain, equals, plan, review_loop, stage, write_files
from samples import MARKUP, NASTY, REJECTED, SKIPPED, WAITING, migration_run, missing_from_nasty, stored
from selenium.webdriver import Keys
from selenium.webdriver.support.wait import WebDriverWait

from plan_compiler import compile

at_both_widths = pytest.mark.parametrize("size", [DESKTOP, PHONE], ids=["desktop", "phone"])
CURRENT, CARD = ".story [aria-current]", "#card article:not([hidden])"
DETAILS = f"{CURRENT} + .more"
STEP = f"{DETAILS} > [data-template]"
FEATURE = json.loads((ROOT / "examples/feature-v3.json").read_text())


def until(tab, condition):
    WebDriverWait(tab.driver, 20, poll_frequency=0.05).until(lambda _: condition())


@at_both_widths
def test_a_failing_run_steps_through_a_group_with_its_items(opened, size):
    tab = opened(REJECTED, size=size)
    assert tab.boxes(".lit") == ["announce", "end of modules", "modules", "port", "start", "survey"]
    for told, box in (
        ("`modules` succeeds", "end of modules"),
        ("in item 0, `port` fails", "port"),
        ("item 0 starts", "modules"),
    ):
        tab.click("#previous")
        assert (told in tab.text("#caption"), tab.boxes(".now")) == (True, [box])
        assert tab.is_within(".node.now", "#graph")
    assert tab.boxes(".lit") == ["modules", "start", "survey"]


def crossed(tab):
    return tab.each(".cross", "document.querySelector(`#${e.dataset.box} text`).textContent")


def test_a_stage_that_failed_has_a_cross_until_it_runs_again(opened, project):
    tab = opened(REJECTED)
    assert crossed(tab) == ["port"]
    tab.click(".story button", "item 0 starts")
    assert crossed(tab) == []
    run = compile(plan([stage("a", max_visits=2)], ("a", "a", FAILS), ("a", "done"))).start()
    run.fail("a#1", "no")
    run.advance("a#2", NOTE)
    tab = opened(*stored(project, run))
    assert crossed(tab) == []
    tab.click("#previous")
    assert crossed(tab) == ["a"]
    tab.click("nav button", "Plan")
    assert crossed(tab) == []


def test_a_group_is_a_box_around_its_branches_with_who_waits_for_whom(opened):
    tab = opened(WAITING)
    assert [tab.is_within(f"#n{number}", ".cluster") for number in range(1, 6)] == [True] * 4 + [False]
    assert (len(tab.texts(".edge.wait")), len(tab.texts(".edge.fork"))) == (2, 2)
    tab.click(".node", "waits for look and ask")
    assert tab.facts(CARD)["Waits for"] == "look, to read look\nask, to read ask"


@at_both_widths
def test_a_finished_run_shows_its_path_and_what_each_step_got_and_gave(opened, project, size):
    tab = opened(*stored(project, migration_run()), size=size)
    assert tab.text(".standing") == "The run ended `done` after 11 steps. No cost is recorded."
    assert (tab.text("#caption")[:5], len(tab.texts(".story .counted"))) == ("11/11", 11)
    assert "ran 3 times for 2 items" in tab.texts("#n3 text")
    assert (tab.boxes(":not(.lit)"), tab.boxes(".now")) == (["item failed"], ["announce"])
    tab.click(".story button", 'verdict = "fail"')
    assert "The timeout\nwas lost." in tab.facts(STEP)["Artifact"]
    tab.click(".story button", "in item 1, `port`")
    assert tab.facts(STEP)["Inputs"].split() == ["module", "auth.py"]
    # What item 0 did is not this item's path.
    assert tab.boxes(".lit") == ["modules", "port", "start", "survey"]


def test_a_run_under_way_shows_what_runs_and_what_waits(opened, project):
    run = migration_run(2)
    review, test = (step.id for step in run.ready)
    tab = opened(*stored(project, run, running=[test], waiting={review: {"ask": MARKUP}}))
    assert (tab.boxes(".running"), tab.boxes(".waiting")) == (["test"], ["review"])
    tab.click(".story button", "is waiting")
    assert MARKUP in tab.facts(STEP)["Question"]


def test_a_failed_run_says_why_and_a_retried_one_remembers(opened, project):
    run = migration_run(2)
    run.fail(run.ready[0].id, "the model timed out")
    tab = opened(*stored(project, run))
    assert (run.reason in tab.text(".standing"), tab.boxes(".unanswered")) == (True, ["test"])
    tab = opened(*stored(project, run.retry()))
    tab.click(".story button", "`review` is ready")
    assert tab.facts(STEP)["Retried after"] == "the model timed out"


def test_a_revision_shows_what_changed(opened, project):
    prompt = "word " * 40
    write_files(project, {"1.json": compile(chain(stage("a", prompt=prompt), stage("b"))).lock().to_json()})
    tab = opened(chain(stage("a", prompt=f"{prompt}end"), stage("c")), "--parent", "1.json")
    assert [tab.boxes(mark) for mark in (".changed", ".added", ".removed")] == [["a"], ["c"], ["b"]]
    assert (len(tab.texts(".edge.added")), len(tab.texts(".edge.removed"))) == (2, 2)
    assert tab.facts(DETAILS) == {"Before": prompt.strip(), "After": f"{prompt}end"}
    tab.click(".story button", "stage `b` was removed")
    assert tab.boxes(".now") == ["b"]


@pytest.mark.parametrize(
    ("before", "after", "marked"),
    [
        ("Keep <b>it</b> short.\r\n" * 9 + "Be kind.", "Keep <b>it</b> short.\r\n" * 9 + "Be <i>.", ["kind.", "<i>."]),
        ("全部のページを翻訳する", "全部のページを校正する", ["翻訳", "校正"]),
        ("این را ترجمه کن", "این را زود ترجمه کن", ["زود"]),
    ],
    ids=["markup", "japanese", "persian"],
)
def test_a_reworded_prompt_has_its_words_marked(opened, project, before, after, marked):
    write_files(project, {"1.json": compile(chain(stage("a", prompt=before))).lock().to_json()})
    tab = opened(chain(stage("a", prompt=after)), "--parent", "1.json")
    assert tab.text(CURRENT) == "in stage `a`, `prompt` changed"
    assert [text.strip() for text in tab.texts("del, ins")] == marked
    assert tab.texts(f"{DETAILS} .written") == [text.replace("\r", "") for text in (before, after)]


def test_a_removed_branch_stays_in_its_group(opened, project):
    def group(*starts):
        return plan([{"id": "g", "parallel": list(starts)}, *map(stage, starts)], ("g", "done"))

    write_files(project, {"1.json": compile(group("a", "b")).lock().to_json()})
    tab = opened(group("a", "c"), "--parent", "1.json")
    assert (tab.boxes(".removed"), tab.is_within(".node.removed", ".cluster")) == (["b"], True)
    assert [len(tab.texts(f".fork{mark}")) for mark in ("", ".added", ".removed")] == [3, 1, 1]


def test_a_value_written_from_right_to_left_keeps_its_place(opened, project):
    steps = plan([stage("a", "k")], ("a", "done", equals("text", "بله!")), ("a", "failed"))
    tab = opened(steps, folder="texts")
    tab.click("#n1")
    assert tab.each(f"{CARD} bdi", "[e.textContent, getComputedStyle(e).direction]") == [["بله!", "rtl"]]
    run = compile(chain(stage("a"))).start()
    run.advance("a#1", {"summary": "بله!"})
    tab = opened(*stored(project, run))
    key, text = (tab.rectangle(f"{DETAILS} .value {part}") for part in ("dt", ".written"))
    assert text["right"] - key["right"] < 60


def test_a_large_plan_stays_readable_and_can_be_searched(opened):
    large = drawing.one_handler(100)
    large["stages"][40]["prompt"] = "Rotate the Keys"
    tab = opened(large)
    assert tab.is_within("#n1", "#graph")
    tab.type("#search", "the keys")
    assert (tab.texts("#matches button"), tab.boxes(".found")) == (["s40"], ["s40"])
    tab.type("#search", Keys.ESCAPE, "s7", Keys.ENTER)
    assert (tab.boxes(".picked"), tab.is_within(".picked", "#graph")) == (["s7"], True)
    assert tab.rectangle(".picked text")["height"] >= 11
    tab.click("#e107t")
    assert (tab.texts(f"{CARD} h2"), tab.is_within(".picked", "#graph")) == (["rescue"], True)

    def place():
        box, view = tab.rectangle("#n51"), tab.rectangle("#graph")
        return (box["y"] + box["height"] / 2 - view["y"] - view["height"] / 2) / box["height"]

    tab.type("#search", "s50", Keys.ENTER)
    before, height = place(), tab.rectangle("#n51")["height"]
    for _ in range(2):
        tab.click("[aria-label='Zoom in']")
    assert tab.rectangle("#n51")["height"] > 1.5 * height
    assert place() == pytest.approx(before, abs=0.2)


def test_faults_past_the_twentieth_keep_their_run(opened):
    tab = opened(workloads.with_a_missing_input_in_each_stage(25))
    tab.click("#fault23 summary")
    assert (tab.boxes(".now"), len(tab.texts("#fault23 .story li"))) == (["s23"], 24)


def test_text_is_shown_as_it_was_written(opened):
    text = "می\u200cشود 日本\u3000語 10\xa0km 👩\u200d💻 `a` "
    long = "`x` " + "y" * 300
    edges = ("a", "done", equals("text", long)), ("a", "done", equals("text", long)), ("a", "failed")
    tab = opened(plan([stage("a", "k", prompt=f"{text}\n\t\u202e")], *edges, goal=text * 30), folder="texts")
    assert tab.text("h1").startswith(text)
    assert "from `a` to `done`" in tab.text(".fault summary")
    tab.click("h1 button")
    assert tab.text("#plan .written") == text * 30
    tab.click("#n1")
    assert tab.texts(f"{CARD} .written")[:2] == [f"{text}\n\t\\u202e", f'"{long}"']


def test_markup_stays_text(opened):
    tab = opened(NASTY, folder="texts")
    assert missing_from_nasty(tab.text("svg text")) == []
    tab.click("#n1")
    assert (tab.text("h1"), tab.facts(CARD)["Prompt"]) == (MARKUP, MARKUP)
    assert tab.run("return [document.images.length, document.scripts.length]") == [0, 1]


def test_on_a_phone_a_run_plays_beside_its_error_and_can_be_stopped(opened):
    tab = opened(workloads.with_one_fault(100) | {"goal": "A long goal. " * 50}, size=PHONE)
    assert tab.rectangle("header")["height"] < 70
    assert min(tab.rectangle(part)["height"] for part in ("#graph", "#faults")) > 220
    assert tab.is_within(".fault summary", "#faults")
    tab.click("#play")
    until(tab, lambda: int(tab.text("#caption").split("/")[0]) > 3)
    tab.click("#play", "Pause")
    stopped = tab.text("#caption")
    tab.run("return new Promise((done) => setTimeout(done, 500))")
    assert (tab.text("#caption"), tab.text("#play")) == (stopped, "Play")
    assert tab.is_within(".fault summary", "#faults")
    assert tab.is_within(".node.now", "#graph")


def test_edges_are_numbered_and_listed_with_the_inputs(opened):
    tab = opened(review_loop() | {"inputs": [{"name": "brief", "kind": "analysis"}]})
    assert sorted(text.strip() for text in tab.texts(".edge text")) == ['1. if verdict = "pass"', "2. otherwise"]
    tab.click("nav button", "Plan")
    assert tab.facts("#plan")["Inputs"] == "brief, of kind analysis"
    tab.click("#n1")
    assert tab.facts(CARD)["Comes from"] == "the start of the run\nreview otherwise"


MIXED = plan(
    [stage("a", "review_report"), stage("b", needs=["c"]), stage("c")],
    ("a", "b", equals("verdict", "pass")),
    ("b", "c"),
    ("c", "done"),
)


def test_a_warning_differs_from_an_error_in_colour_and_in_words(opened):
    tab = opened(MIXED)
    assert (tab.boxes(".warning"), tab.boxes(".error")) == (["a"], ["b"])
    assert tab.texts(".node:is(.warning, .error) text:last-of-type") == [
        "warning: implicit-failure",
        "error: missing-input",
    ]
    look = "[getComputedStyle(e).stroke, getComputedStyle(e).strokeDasharray]"
    (error,) = tab.each(".node.now > path", look)
    tab.click(".fault.warning summary")
    (warning,) = tab.each(".node.now > path", look)
    assert (error[0] != warning[0], error[1] != warning[1]) == (True, True)


def test_errors_come_first_and_an_opened_fault_comes_into_view(opened):
    tab = opened(MIXED, size=PHONE)
    assert tab.texts(".fault .badge") == ["error: missing-input", "warning: implicit-failure"]
    assert tab.is_within(".fault[open] .story", "#faults")
    tab.click(".fault.warning summary")
    assert [tab.is_within(f".fault[open] {part}", "#faults") for part in ("summary", ".story")] == [True, True]


def test_the_ink_follows_the_theme(opened):
    tab = opened(SKIPPED)
    red = tab.each("#n1 text", r"Number(getComputedStyle(e).fill.match(/\d+/)[0])")[0]
    assert (red > 128) == (tab.driver.name == "firefox")


def test_back_restores_the_fault_and_the_stage(opened):
    tab = opened(MIXED)

    def state():
        return tab.texts(".fault[open] .badge"), tab.boxes(".now"), tab.texts(f"{CARD} h2")

    first = state()
    tab.click(".fault.warning summary")
    second = state()
    tab.click("#n3")
    assert len({repr(first), repr(second), repr(state())}) == 3
    for earlier in (second, first):
        tab.driver.back()
        until(tab, lambda earlier=earlier: state() == earlier)


def test_a_reload_keeps_the_view_unless_the_page_was_written_anew(opened, emitted, project):
    tab = opened(MIXED)
    tab.click("nav button", "Plan")
    tab.driver.refresh()
    assert tab.each(".pane", "e.id") == ["plan"]
    write_files(project, {"page.html": emitted("html", REJECTED)})
    tab.driver.refresh()
    assert (tab.each(".pane", "e.id"), tab.boxes(".now")) == (["faults"], ["announce"])


def test_a_graph_too_wide_for_a_phone_opens_with_its_start_in_the_middle(opened):
    tab = opened(plan([{"id": "g", "parallel": list("abcde")}, *map(stage, "abcde")], ("g", "done")), size=PHONE)
    start = tab.rectangle("#n0")
    assert start["x"] + start["width"] / 2 == pytest.approx(PHONE[0] / 2, abs=5)


def test_never_done_lights_what_blocks_the_way(opened):
    tab = opened(plan([stage("a"), stage("b")], ("a", "b"), ("a", "failed", FAILS), ("b", "failed")))
    assert (tab.texts(".story li"), tab.boxes(".lit")) == (["`b` leads to `failed`"], ["b", "failed"])


def test_a_run_and_a_stage_by_keyboard(opened):
    tab = opened(SKIPPED)
    for key, now in ((Keys.ARROW_UP, "test"), (Keys.ARROW_DOWN, "announce")):
        tab.type(CURRENT, key)
        assert tab.boxes(".now") == [now]
    tab.run("document.getElementById('n3').focus()")
    tab.driver.switch_to.active_element.send_keys(Keys.ENTER)
    assert '"pass" or "fail"' in tab.facts(CARD)["Fields"]


def depending(**needs):
    return FEATURE | {"chunks": [c | {"deps": needs.get(c["id"], c.get("deps", []))} for c in FEATURE["chunks"]]}


def test_a_dependency_graph_is_drawn_as_written(opened):
    tab = opened(FEATURE)
    assert "plan.json v3" in tab.text("header")
    assert (tab.each(".edge", "e.id"), tab.rectangle("#n1")["y"]) == (["n1n3", "n2n3"], tab.rectangle("#n2")["y"])
    tab = opened(ROOT / "examples/specs/SPEC-001-rate-limits")
    assert ("OpenPlanr" in tab.text("header"), tab.boxes("")) == (True, ["T-001", "T-002"])


def test_a_dependency_error_shows_the_cycle_or_the_missing_task(opened):
    tab = opened(depending(bucket=["layer"]))
    assert (tab.boxes(".lit"), sorted(tab.each(".edge.lit", "e.id"))) == (["bucket", "layer"], ["n1n3", "n3n1"])
    tab.click(".node", "Limits in the settings")
    assert tab.facts(CARD)["Prompt"] == FEATURE["chunks"][1]["brief"]
    tab = opened(depending(layer=["bucket", "done"]))
    assert (tab.boxes(".lit"), tab.boxes(".unknown"), tab.boxes(".error")) == (["done", "layer"], ["done"], ["layer"])


def compared(opened, project, before, after):
    write_files(project, {"1.json": compile(before).lock().to_json()})
    return opened(after, "--parent", "1.json")


def test_a_new_loop_is_one_change_and_its_default_limits_are_told_apart(opened, project):
    stages = [stage("a"), stage("b"), stage("c", "review_report")]
    edges = ("a", "b"), ("b", "c"), ("c", "done", equals("verdict", "pass"))
    tab = compared(opened, project, plan(stages, *edges, ("c", "failed")), plan(stages, *edges, ("c", "a")))
    assert (tab.text(".standing"), tab.boxes(".changed")) == ("2 changes since revision 1.", [])
    tab.click(".story button", "default limit on visits has changed for 3 stages")
    assert (tab.boxes(".now"), "default limit of 10 visits" in tab.text(DETAILS)) == (["a", "b", "c"], True)


def test_a_removed_group_is_drawn_as_it_was_and_keeps_its_cards(opened, project):
    before = plan(
        [{"id": "g", "parallel": ["a"]}, stage("a", prompt="Look."), stage("z")],
        ("g", "z"),
        ("a", "done"),
        ("z", "done"),
    )
    tab = compared(opened, project, before, chain(stage("z")))
    assert (tab.boxes(".removed"), tab.is_within(".stage.removed", ".cluster")) == (["a", "end of g", "g"], True)
    assert (tab.text(CURRENT), tab.boxes(".now"), len(tab.texts(".edge.now"))) == (
        '`start` changed from "g" to "z"',
        ["start", "z"],
        2,
    )
    assert "the edge from `a` to `done` was removed" in tab.texts(".story button")
    tab.click(".stage.removed")
    assert tab.facts(CARD)["Prompt"] == "Look."


def test_a_fault_of_a_long_edge_shows_its_stage(opened):
    data = chain(*(stage(f"s{number}") for number in range(40)))
    data["edges"].append({"from": "s1", "to": "s39"})
    tab = opened(data, size=PHONE)
    assert (tab.boxes(".now"), tab.is_within(".node.now", "#graph")) == (["s1"], True)


def test_in_indented_json_the_excerpt_is_the_whole_value(opened, project):
    write_files(project, {"p.json": json.dumps(plan([stage("a")], ("a", "done"), ("a", "done")), indent=2)})
    assert opened("p.json").text("pre mark") == '{\n  "from": "a",\n  "to": "done"\n}'


def test_a_loop_and_a_deadlock_light_all_their_stages(opened):
    tab = opened(plan([stage("a"), stage("b"), stage("c")], ("a", "b"), ("b", "c"), ("c", "a")))
    tab.click("summary", "unbounded-loop")
    assert (tab.boxes(".lit"), len(tab.texts(".edge.lit"))) == (["a", "b", "c"], 3)
    branches = [stage("a", needs=["b"]), stage("b", needs=["a"]), stage("c")]
    tab = opened(plan([{"id": "g", "parallel": list("abc")}, *branches], ("g", "done")))
    assert (tab.boxes(".lit"), len(tab.texts(".wait.lit"))) == (["a", "b", "g"], 2)


def test_search_takes_words_in_any_order_and_back_returns_the_graph(opened):
    large = drawing.one_handler(60)
    large["stages"][50]["prompt"] = "Port this module"
    tab = opened(large)
    tab.type("#search", "module port", Keys.ARROW_DOWN)
    assert tab.texts(":focus") == ["s50"]
    tab.driver.switch_to.active_element.send_keys(Keys.ENTER)
    tab.run("document.getElementById('graph').scrollTo(0, 300)")
    tab.type("#search", "s50", Keys.ENTER)
    assert tab.is_within(".picked", "#graph")
    tab.driver.back()
    until(tab, lambda: tab.is_within("#n0", "#graph"))


def test_the_focus_follows_into_a_card_and_back(opened):
    tab = opened(review_loop())
    tab.run("document.getElementById('n1').focus()")
    for keys, name in (([Keys.ENTER], "write"), ([Keys.TAB, Keys.TAB, Keys.ENTER], "review")):
        for key in keys:
            tab.driver.switch_to.active_element.send_keys(key)
        assert (tab.each(":focus", "e.id"), tab.texts(f"{CARD} h2")) == (["card"], [name])
    tab.driver.switch_to.active_element.send_keys(Keys.ESCAPE)
    assert tab.run("return document.activeElement.id") == "n1"


def test_ci_commands_and_direction_marks_are_shown_as_written(opened, project):
    text, hebrew = "##[error]x", "\u200fשלג\u200e!"
    edges = ("a", "done", equals("text", text)), ("a", "done", equals("text", text)), ("a", "failed")
    tab = opened(plan([stage("a", "k", prompt=hebrew)], *edges, goal=text), folder="texts")
    tab.click("#n1")
    assert [text in tab.text(part) for part in ("h1", "svg text", CARD)] == [True] * 3
    assert (tab.text(f"{CARD} .written"), "##[" in (project / "page.html").read_text()) == (hebrew, False)


def test_a_v3_plan_shows_its_acceptance_and_words_a_cycle_along_the_arrows(opened):
    first, second, third = (chunk["id"] for chunk in FEATURE["chunks"])
    tab = opened(depending(**{first: [third], second: [first], third: [second]}))
    assert sorted(tab.each(".edge", "e.id")) == ["n1n2", "n2n3", "n3n1"]
    assert tab.text(".fault summary").endswith(f"{first} -> {second} -> {third} -> {first}")
    tab.click("nav button", "Plan")
    assert FEATURE["acceptance"][0]["desc"] in tab.facts("#plan")["Acceptance"]


def test_a_gate_on_values_is_on_the_stage_that_it_guards(opened):
    tab = opened(ROOT / "examples/invoices/corrected.json")
    assert tab.texts("#n4 text")[2:] == ["gate: approval.approved = true", "unless invoice.amount <= 1000"]
    assert "`invoice` is checked by `approve`, and acted on by `pay`" in tab.text("#plan")
    tab.click("#n4")
    assert "unless its amount <= 1000" in tab.facts(CARD)["Guarded by"]


@pytest.mark.parametrize(("tag", "box", "card"), [("to end of g", "end of g", ["g"]), ("to failed", "failed", [])])
def test_a_tag_goes_to_the_box_that_it_names(opened, tag, box, card):
    names = [f"s{number}" for number in range(40)]
    stages = [stage("first"), {"id": "g", "parallel": ["s0"]}, *map(stage, names)]
    edges = [*pairwise(names), *((name, "done", FAILS) for name in names), ("first", "g"), ("g", "done")]
    tab = opened(plan(stages, *edges, ("first", "failed", FAILS), ("g", "failed", FAILS)))
    tab.click(".jump", tag)
    assert (tab.boxes(".picked"), tab.is_within(".picked", "#graph"), tab.texts(f"{CARD} h2")) == ([box], True, card)


@at_both_widths
def test_a_loose_threshold_opens_on_its_edge(opened, size):
    tab = opened(ROOT / "examples/invoices/plan.json", size=size)
    assert (tab.boxes(".now"), tab.is_within(".edge.error text", "#graph")) == (["sort"], True)


def is_whole(tab, selector):
    return all(tab.each(selector, "e.scrollHeight <= e.clientHeight + 1 && e.scrollWidth <= e.clientWidth + 1"))


def test_on_a_phone_a_long_caption_is_whole_and_moves_no_button(opened):
    tab = opened(ROOT / "examples/invoices/plan.json", size=PHONE)
    button = tab.rectangle("#next")
    tab.click("#next")
    assert (len(tab.text("#caption")) > 140, is_whole(tab, "#caption"), tab.rectangle("#next")) == (True, True, button)


def test_on_a_phone_the_banners_buttons_are_whole(opened, project):
    run = migration_run(2)
    run.fail(run.ready[0].id, "no")
    run = run.retry()
    run.fail(run.ready[0].id, "the model timed out " * 30)
    tab = opened(*stored(project, run), size=(320, 640))
    assert len(tab.texts(".shortcuts button")) > 2
    assert (is_whole(tab, ".standing, .shortcuts"), tab.is_within(".shortcuts", "#run")) == (True, True)


def steps_in_view(tab):
    """The steps of which the list and its pane hide nothing."""
    within = "a.top >= b.top - 1 && a.bottom <= b.bottom + 1"
    frames = "['.story', '.pane'].map((s) => e.closest(s).getBoundingClientRect())"
    return sum(tab.each(".story > li > button", f"((a) => {frames}.every((b) => {within}))(e.getBoundingClientRect())"))


def test_on_a_phone_several_steps_show_and_more_in_the_enlarged_pane(opened, project):
    assert steps_in_view(opened(*stored(project, migration_run()), size=PHONE)) >= 3
    tab = opened(workloads.with_one_fault(100), size=PHONE)
    few = steps_in_view(tab)
    tab.click("#enlarge")
    assert 4 <= few < steps_in_view(tab) - 3


def test_the_graph_shows_a_fault_that_was_opened_in_the_enlarged_pane(opened):
    tab = opened(workloads.with_a_missing_input_in_each_stage(25), size=PHONE)
    tab.click("#enlarge")
    tab.click("#fault12 summary")
    tab.click("#enlarge")
    assert (tab.boxes(".now"), tab.is_within(".node.now", "#graph")) == (["s12"], True)
    assert tab.is_within("#fault12 summary", "#faults")


def test_the_arrow_keys_step_from_the_graph_and_from_a_card(opened):
    tab = opened(SKIPPED)
    tab.type("#graph", Keys.ARROW_UP)
    assert tab.boxes(".now") == ["test"]
    tab.click("#n1")
    tab.driver.switch_to.active_element.send_keys(Keys.ARROW_RIGHT)
    assert tab.boxes(".now") == ["announce"]


def test_shift_and_an_arrow_key_move_the_graph(opened):
    tab = opened(workloads.with_one_fault(100))
    caption, top = tab.text("#caption"), tab.rectangle("#n0")["top"]
    tab.type("#graph", Keys.SHIFT, Keys.ARROW_UP)
    assert (tab.text("#caption"), tab.rectangle("#n0")["top"] > top) == (caption, True)


def test_a_drag_moves_the_graph_and_opens_no_card(opened):
    tab = opened(drawing.one_handler(60))
    top = tab.rectangle("#n5")["top"]
    tab.drag("#n5", [(0, -10)] * 8)
    assert (tab.rectangle("#n5")["top"] < top - 50, tab.texts(CARD)) == (True, [])
    tab.click("#n5")
    assert tab.texts(f"{CARD} h2") == ["s4"]
