"""A run with failed items, a retry, a revision and an open question can be followed from each engine's stored run."""

import json
from collections import Counter

import pytest
from plans import FAILS, equals, plan, stage, write_files
from render.browsers import DESKTOP, PHONE, Tab, chromium
from scenarios import for_each, priced

from plan_compiler import TransientError, WaitForAnswer

MODULES = ["auth.py", "billing.py", "cart.py", "search.py"]
DETAILS = ".story [aria-current] + .more [data-template]"


def porting(prompt, needs):
    stages = [
        stage("list", "work_list"),
        for_each("each", "list", "port") | {"at_least": 1},
        stage("port", "draft", needs=["each_task"], prompt="Port this module."),
        stage("review", "review_report", needs=["port"]),
        stage("notes", "draft", prompt=prompt, needs=needs),
        stage("bill", "payment"),
        stage("approve", "approval"),
    ]
    edges = [("list", "each"), ("each", "notes"), ("each", "failed", FAILS), ("port", "review")]
    edges += [("review", "done", equals("verdict", "pass")), ("review", "failed"), ("notes", "bill")]
    return priced(plan(stages, *edges, ("bill", "approve"), ("approve", "done")), draft=0.25, payment=2)


class Team:
    """One module cannot be ported, one fails its review, one takes three tries, and the first payment is refused."""

    def __init__(self):
        self.calls = Counter()

    def __call__(self, step):
        self.calls[step.id] += 1
        match step.stage.id, step.inputs.get("each_task"), self.calls[step.id]:
            case "list", _, _:
                return {"tasks": MODULES}
            case "port", "cart.py", _:
                raise ValueError("the parser crashed")
            case "port", "auth.py", 1 | 2:
                raise TransientError("the model is busy")
            case "review", _, _:
                return {"summary": "s", "verdict": "fail" if step.item == (3,) else "pass"}
            case "bill", _, 1:
                raise ValueError("the card was refused")
            case "bill", _, _:
                return {"ref": "R-1"}
            case "approve", _, _:
                raise WaitForAnswer({"affected_customers": "Everyone who has paid by card since the start of the year"})
        return {"summary": "s"}


@pytest.fixture
def page(engine, command, project):
    held = engine(porting("Write notes.", []), Team())
    assert held.run()["status"] == "failed"
    (hold,) = held.retry()["waiting"]
    assert held.release(hold)["status"] == "waiting"
    revised = porting("Write better notes.", ["list"])
    assert held.adopt(revised)["status"] == "waiting"
    stored = held.folder / "run.jsonl"
    if not stored.exists():
        write_files(project, {"run.json": json.dumps(held.status() | {"run": held.current().to_dict()})})
        stored = "run.json"
    write_files(project, {"lock.json": revised.lock().to_json()})
    assert command("--emit", "html", "lock.json", "--run", stored, "-o", "run.html")[0] == 0
    return project / "run.html", held.status()["spent"]


@pytest.fixture(scope="module")
def tab():
    with chromium() as driver:
        yield Tab(driver)


def test_the_run_can_be_followed_at_both_widths(page, tab):
    path, spent = page
    for size in (DESKTOP, PHONE):
        tab.driver.get("about:blank")
        tab.open(path, size)
        assert f"the run has 1 waiting. Its cost is {spent:g}." in tab.text(".standing")
        assert "paid by card" in tab.facts(DETAILS)["Question"]
        assert tab.rectangle(f"{DETAILS} .written")["width"] > 200
        operators = tab.texts('#run [data-tone="operator"] > button')
        assert [text.partition("in stage")[0].strip() for text in operators] == [
            "the run is retried, which takes back 1 failure",
            "the run is revised, from revision 1 to 2",
        ]
        tab.click("#run .story button", "`notes` succeeds")
        assert [tab.facts(DETAILS)[key] for key in ("Revision", "Prompt", "Inputs")] == ["1", "Write notes.", "none"]
        tab.click("#run .story button", "`bill` succeeds")
        assert "the card was refused" in tab.facts(DETAILS)["Retried after"]
        assert "released it as not done" in tab.facts(DETAILS)["Who did what"]
        assert "2 tries" in tab.texts("#n6 text")

        tab.click(".shortcuts button", "2 of 4 items failed")
        assert tab.texts("#items .item") == ["cart.py", "search.py", "auth.py", "billing.py"]
        assert "the parser crashed" in tab.facts(DETAILS)["Why"]
        assert 'verdict is "fail"' in tab.texts("#items small:not(.faint)")[1]

        tab.click("nav button", "Audit")
        assert [row.partition("\n")[0] for row in tab.each("#audit li[id] > button", "e.innerText")] == [
            "`payment` was held, and released as not done",
            "`payment` succeeded",
        ]

        tab.click("nav button", "Timeline")
        assert len(tab.texts('#timeline [data-tone="operator"]')) == 2
        bars = "[e.textContent, [...e.querySelectorAll('line')].map((bar) => bar.dataset.period).join(' ')]"
        rows = tab.each("#timeline .story > li > button", bars)
        ((words, periods),) = (row for row in rows if row[0].startswith("auth.py `port`"))
        assert ("3 tries" in words, "cost 0.25" in words) == (True, True)
        assert periods == "failed pause failed pause succeeded"
        assert [periods.split()[-1] for words, periods in rows if "`approve`" in words] == ["waiting"]
        assert (tab.errors, tab.run("return document.documentElement.scrollWidth")) == ([], size[0])
