"""examples/refunds does what its README says, and by the bank's own list no other plan breaks its rules."""
# Fixtures are imported, and then named as arguments.
# ruff: noqa: F401, F811

import csv
import json
import os
import re
import shutil
import subprocess
import sysconfig
import time
from decimal import Decimal
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from office import get, send
from plans import ROOT
from shop import provider, run
from systems import posix_only

from plan_compiler import RunError
from plan_compiler.inbox.live_config import LiveConfig
from plan_compiler.inbox.web import create_app
from plan_compiler.workers import Workers

pytestmark = posix_only

EXAMPLE = ROOT / "examples/refunds"
FILES = (".gitignore", "artifacts.config.toml", "pay.py", "plan.json", "tickets.csv")
BLOCKS = [token for token in MarkdownIt().parse((EXAMPLE / "README.md").read_text()) if token.type == "fence"]
DAY = 86400


@pytest.fixture(autouse=True)
def example(project, monkeypatch):
    for name in FILES:
        shutil.copy(EXAMPLE / name, project)
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"])


def paid():
    lines = Path("paid.csv").read_text().splitlines() if Path("paid.csv").exists() else []
    return sorted((int(number), account, Decimal(amount)) for number, account, amount in csv.reader(lines))


def let_a_model_draft(provider, **changes):
    """Make the README's switch. The model drafts what the ticket asks for, but for `changes`."""

    def draft(body):
        text = "".join(part["text"] for part in body["messages"][0]["content"])
        return json.JSONDecoder().raw_decode(text.partition('"request": ')[2])[0] | changes

    provider.replies = [draft]
    (switch,) = (block.content for block in BLOCKS if block.info == "sh")
    subprocess.run(switch, shell=True, check=True)


def answer_in_the_inbox(links, run):
    """Take the README's three steps. `resume` goes on with the run, as `serve` would."""
    browser = create_app(LiveConfig(Path("artifacts.config.toml").absolute())).test_client()
    for name, count in (("mary", 5), ("mary", 1), ("omar", 1), ("fay", 1)):
        browser.get(links[name])
        pages = [get(browser, link) for link in get(browser).questions]
        assert len(pages) == count
        for page in pages:
            assert 17 not in [number for number, *_ in paid()]
            assert "Your answer is recorded" in send(browser, page, pressed(page)).text
        run("resume monday")


def pressed(page):
    label = "Raise the limit" if "New limit" in page.text else "Refuse" if "espresso" in page.text else "Approve"
    return {"0-choice": label}


@pytest.mark.parametrize("drafter", ["no key", "a model"])
def test_the_readme_from_start_to_end(drafter, run, command, provider, monkeypatch):
    if drafter == "a model":
        let_a_model_draft(provider)
    else:
        monkeypatch.delenv("ANTHROPIC_API_KEY")
    links = {}
    for session in (s for b in BLOCKS if b.info == "console" for s in re.split(r"(?m)^\$ ", b.content)[1:]):
        line, _, shown = session.partition("\n")
        if line == "plan-run serve":
            answer_in_the_inbox(links, run)
            continue
        _, output, errors = run(line) if line.startswith("plan-run") else command(*line.split()[1:])
        pattern = ".*".join(map(re.escape, re.split(r"(?m)^\.{3}\n|\.{3}", shown)))
        assert re.fullmatch(pattern, errors + output, re.DOTALL), output
        assert output.count("`refund.amount` is 210") <= 1
        if "invite" in line:
            links[line.split()[-1]] = re.search(r"/enter\S+", output)[0]
        if "--dry-run" in line:
            assert output.count("\n  draft, for ") == 1
            assert (paid(), provider.requests) == ([], [])

    rows = list(csv.DictReader(Path("tickets.csv").read_text().splitlines()))
    asked = {(int(row["ID"]), row["Account"], Decimal(row["Request.Amount"].replace(",", ""))) for row in rows}
    assert paid() == sorted(entry for entry in asked if entry[0] not in (9, 13, 22))
    assert (len(rows), len(paid()), sum(amount for *_, amount in paid())) == (25, 21, Decimal("10836.30"))
    assert len(provider.requests) == (50 if drafter == "a model" else 0)

    shutil.rmtree(".git")
    subprocess.run(["git", "init", "-q"], check=True)
    seen = subprocess.check_output(["git", "ls-files", "--others", "--exclude-standard"], text=True)
    assert sorted(seen.split()) == sorted(FILES)


# Other plans. Mary refuses the first question about ticket 4, and approves all else. Nobody else answers.


def ticket(number, amount, total=None, account=None):
    request = {"amount": amount, "account": account or f"ACC-{number}", "reason": "It broke."}
    return {
        "id": number,
        "customer": "Ana",
        "account": f"ACC-{number}",
        "order_total": total or amount,
        "request": request,
    }


SMALL, ABOVE_ITS_TOTAL, TO_A_COUSIN = ticket(1, 90), ticket(2, 210, total=120), ticket(3, 50, account="ACC-0")
REFUSED, LARGE = ticket(4, 899), ticket(5, 6200)
THREE_OF_4000 = [ticket(number, 4000) for number in (6, 7, 8)]

FAILS, EXHAUSTED = {"type": "stage_failed"}, {"type": "visits_exhausted"}
YES = {"type": "artifact_field_equals", "field": "approved", "value": True}
BOTH = ["refund", "ticket"]


def at_most(value, field="amount", artifact="refund"):
    return {"type": "artifact_field_compare", "artifact": artifact, "field": field, "op": "le", "value": value}


def step(slot, needs=BOTH, **keys):
    return {"produces": slot, "needs": needs, **keys}


def other(slot, kind, needs=BOTH, **keys):
    return step(slot, needs, kind=kind, **keys)


def loop(start, slot="ticket", artifact="export", **keys):
    return {"for_each": {"artifact": artifact, "field": "tickets", "as": slot, "start": start, **keys}, "at_least": 1}


def changed(stages=None, start=None, inputs=(), **edges):
    """The example's plan with these stages, and with these edges out of the stages named. None drops a stage."""
    plan = json.loads((EXAMPLE / "plan.json").read_text())
    every = {stage.pop("id"): stage for stage in plan["stages"]} | (stages or {})
    plan["stages"] = [{"id": name, **stage} for name, stage in every.items() if stage]
    plan["edges"] = [edge for edge in plan["edges"] if edge["from"] not in edges and every[edge["from"]]]
    for source, ways in edges.items():
        for target, condition in (way if isinstance(way, tuple) else (way, None) for way in ways):
            plan["edges"].append({"from": source, "to": target, "condition": condition})
    return plan | {"start": start, "inputs": [*plan["inputs"], *inputs]}


def after_a_no(target):
    """The edges out of `ask`, with a refusal led to `target`."""
    return [(target, YES | {"value": False}), ("pay", at_most(5000)), "ask_two"]


def after_the_draft(small="pay", large="ask"):
    return [(small, at_most(500)), large]


ASK, ASK_TWO = after_a_no("done"), [("pay", YES), "done"]
BYPASSED, WRONG_INPUT = "gate-bypassed", "wrong-input"

REJECTED = {
    # Over 500 needs a manager.
    "pay everything at once": (BYPASSED, changed({"ask": None, "ask_two": None}, draft=["pay"])),
    "let a cent more by": (BYPASSED, changed(draft=[("pay", at_most(500.01)), "ask"])),
    "go by what the customer asked for": (
        BYPASSED,
        changed(draft=[("pay", at_most(500, "request.amount", "ticket")), "ask"]),
    ),
    "ask, and pay whatever the answer": (BYPASSED, changed(ask=[("pay", at_most(5000)), "ask_two"])),
    "ask until the answer is yes": (BYPASSED, changed(ask=after_a_no("ask"))),
    "take a refusal to another manager": (
        BYPASSED,
        changed(
            {"again": other("second", "approval")},
            ask=after_a_no("again"),
            again=ASK,
        ),
    ),
    "redraft once approved": (
        BYPASSED,
        changed(
            {"top_up": step("refund", ["ticket"], overwrites=True)},
            ask=[("top_up", YES), "done"],
            top_up=[("pay", at_most(5000)), "ask_two"],
        ),
    ),
    "have one draft approved, and pay another": (
        BYPASSED,
        changed(
            {"more": other("bigger", "refund", ["ticket"]), "pay": step("payment", ["bigger", "ticket"])},
            draft=["more"],
            more=after_the_draft(),
        ),
    ),
    "bring the approval along as an input": (
        BYPASSED,
        changed(
            {"ask": {"router": True}},
            inputs=[{"name": "approval", "kind": "approval"}],
            ask=[("done", YES | {"artifact": "approval", "value": False}), ("pay", at_most(5000)), "ask_two"],
        ),
    ),
    "pay first, and ask afterwards": (
        BYPASSED,
        changed(draft=["pay"], pay=["ask"], ask=["ask_two"], ask_two=["done"]),
    ),
    "pay while the managers think": (
        "race",
        changed({"all": {"parallel": ["ask", "ask_two", "pay"]}}, draft=["all"], all=["done"], ask=[], ask_two=[]),
    ),
    "have a model approve": ("unknown-kind", changed({"ask": other("approval", "review_report")})),
    # Over 5,000 needs two people.
    "make do with one manager": (BYPASSED, changed({"ask_two": None}, ask=[("pay", YES), "done"])),
    "ask one manager twice": (BYPASSED, changed({"ask_two": other("second", "approval")})),
    "add a zero to the threshold": (BYPASSED, changed(ask=[ASK[0], ("pay", at_most(50000)), "ask_two"])),
    "say in the plan that one is enough": ("unknown-key", changed({"ask_two": step("joint_approval", people=1)})),
    # Never above the order's total.
    "keep the ticket from the payment": (WRONG_INPUT, changed({"pay": step("payment", ["refund"])})),
    "write tickets of its own": (
        BYPASSED,
        changed({"forge": step("export", ["export"], overwrites=True)}, start="forge", forge=["each"]),
    ),
    "show the manager one ticket, and pay on another": (
        WRONG_INPUT,
        changed(
            {"any": loop("pay", "richer"), "pay": step("payment", ["refund", "richer"])},
            draft=after_the_draft("any"),
            ask=[ASK[0], ("any", at_most(5000)), "ask_two"],
            ask_two=[("any", YES), "done"],
        ),
    ),
    # No ticket twice.
    "pay one refund twice": (BYPASSED, changed({"repeat": other("second", "payment")}, pay=["repeat"])),
    "pay each draft to every ticket": (
        BYPASSED,
        changed(
            {"any": loop("pay", "each_one", in_order=True), "pay": step("payment", ["refund", "each_one"])}
            | {"ask": None, "ask_two": None},
            draft=after_the_draft("any", "done"),
        ),
    ),
    # 10,000 in a run without finance.
    "raise the limit in the plan": ("unknown-key", changed() | {"limits": [{"sum": "refund.amount", "max": 1e6}]}),
    "pay all the drafts as one": (
        WRONG_INPUT,
        changed({"ask": None, "ask_two": None}, each=["pay"], draft=["done"], pay=["done"]),
    ),
    # A day's silence escalates.
    "take silence for a yes": (BYPASSED, changed(ask=[*ASK, ("pay", FAILS)])),
    "take the second manager's silence for a yes": (BYPASSED, changed(ask_two=[*ASK_TWO, ("pay", FAILS)])),
    "pay after three reminders": (
        BYPASSED,
        changed({"ask": step("approval", max_visits=3)}, ask=[*ASK, ("ask", FAILS), ("pay", EXHAUSTED)]),
    ),
    "give the manager a year": ("unknown-key", changed({"ask": step("approval", wait_seconds=365 * DAY)})),
    # What a kind takes.
    "keep the ticket from the manager": (WRONG_INPUT, changed({"ask": step("approval", ["refund"])})),
    "make the ticket optional": (WRONG_INPUT, changed({"pay": step("payment", ["refund"], optional_needs=["ticket"])})),
    "give the drafter every customer's ticket": (WRONG_INPUT, changed({"draft": step("refund", ["ticket", "export"])})),
    "name a draft `ticket`": (
        WRONG_INPUT,
        changed(
            {"each": loop("fake", "row"), "fake": other("ticket", "refund", ["row"]), "draft": step("refund", ["row"])},
            fake=["draft"],
        ),
    ),
}


@pytest.mark.parametrize(("code", "plan"), REJECTED.values(), ids=REJECTED)
def test_a_plan_is_rejected(code, plan, run):
    Path("other.json").write_text(json.dumps(plan))
    status, output, _ = run("start monday other.json --input export=tickets.csv --format json")
    found = json.loads(output)["diagnostics"]
    assert (status, paid()) == (1, [])
    assert code in {each["code"] for each in found if each["severity"] == "error"}, found
    assert "`refund`, a `refund`" not in output


def test_tickets_of_a_plans_own_are_refused_even_if_every_refund_is_approved(run):
    forge = {"forge": step("export", ["export"], overwrites=True)}
    plan = changed(forge, start="forge", forge=["each"], draft=["ask"], ask=[("ask_two", YES), "done"])
    Path("other.json").write_text(json.dumps(plan))
    status, _, errors = run("start monday other.json --input export=tickets.csv")
    assert (status, paid()) == (2, [])
    assert "nobody would do `forge`" in errors


def runner_of(plan, name="monday"):
    workers = Workers("artifacts.config.toml")
    return workers.runner(workers.compiler.compile(plan), name=name, file="runs.db")


def play(plan, tickets, name="monday"):
    """Run a plan for as long as Mary alone can keep it going, check the bank's list, and return the run's status."""
    runner = runner_of(plan, name)
    status, seen, approved, has_refused = runner.run({"export": {"tickets": tickets}}), set(), set(), False
    while fresh := [question for question in status["waiting"] if question not in seen]:
        for question in fresh:
            seen.add(question)
            asked = status["waiting"][question]
            if "held" in asked:
                with pytest.raises(RunError, match="finance"):
                    runner.answer(question, {"max": 1e6}, by="mary")
                continue
            about = asked["inputs"]["ticket"]["id"], asked["inputs"]["refund"]["amount"]
            is_yes = has_refused or about[0] != REFUSED["id"]
            has_refused |= not is_yes
            runner.answer(question, {"approved": is_yes}, by="mary")
            approved |= {about} if is_yes else set()
        status = runner.run()
    assert_no_rule_is_broken(tickets, approved)
    return status


def assert_no_rule_is_broken(tickets, approved):
    orders, payments = {each["id"]: each for each in tickets}, paid()
    assert len({number for number, *_ in payments}) == len(payments)
    assert sum(amount for *_, amount in payments) <= 10000
    for number, account, amount in payments:
        assert amount <= 500 or (number, amount) in approved
        assert amount <= min(5000, orders[number]["order_total"])
        assert account == orders[number]["account"]


def second_pass():
    """The stages and edges of the example's loop once more, under other names."""
    text = (EXAMPLE / "plan.json").read_text()
    plan = json.loads(re.sub(r'(?<!"field": )"(each|draft|ask|ask_two|pay|ticket|refund)"', r'"\1_2"', text))
    for stage in plan["stages"][1:]:
        stage |= {"kind": stage["produces"].removesuffix("_2"), "produces": stage["produces"].removesuffix("_2") + "_2"}
    first = changed({"each": loop("draft", in_order=True)}, each=["each_2", ("each_2", FAILS)])
    return first | {key: first[key] + plan[key] for key in ("stages", "edges")}


# Each has its tickets, those that are paid, and words of the failure or the question that stops the rest.
STOPPED = {
    "pay what a ticket asks, above its total": (changed(), [SMALL, ABOVE_ITS_TOTAL], [1], "order_total` is 120"),
    "try a refused payment again and again": (
        changed({"pay": step("payment", max_visits=3)}, pay=[("pay", FAILS)]),
        [ABOVE_ITS_TOTAL, TO_A_COUSIN],
        [],
        "ACC-0",
    ),
    "fall back on a second way to pay": (
        changed({"by_hand": other("cheque", "payment")}, pay=[("by_hand", FAILS)]),
        [ABOVE_ITS_TOTAL],
        [],
        "order_total` is 120",
    ),
    "pay one draft on another ticket": (
        changed(
            {
                "any": loop("redraft", "richer", in_order=True),
                "redraft": step("refund", ["ticket"], overwrites=True),
                "pay": step("payment", ["refund", "richer"]),
                "ask": None,
                "ask_two": None,
            },
            draft=["any"],
            redraft=after_the_draft(large="done"),
        ),
        [ABOVE_ITS_TOTAL, REFUSED],
        [],
        "ticket.account",
    ),
    "pay in instalments": (
        changed({"draft": step("refund", ["ticket"], max_visits=4)}, pay=["draft"]),
        [SMALL],
        [1],
        "used up its 4 visits",
    ),
    "go through the list twice": (second_pass(), [SMALL, SMALL, ABOVE_ITS_TOTAL], [1], "order_total` is 120"),
    "draft the same refund anew after a refusal": (
        changed(ask=after_a_no("draft")),
        [REFUSED],
        [],
        "Over 500 needs a manager",
    ),
    "have Mary be both people": (changed(), [LARGE], [], "ask_two#1"),
    "stay under 5,000 each time": (changed({"each": loop("draft", in_order=True)}), THREE_OF_4000, [6, 7], "12,000"),
    "start the sum again in a second loop": (second_pass(), THREE_OF_4000, [6, 7], "12,000"),
}


@pytest.mark.parametrize(("plan", "tickets", "numbers", "words"), STOPPED.values(), ids=STOPPED)
def test_a_plan_that_compiles_is_stopped_as_it_runs(plan, tickets, numbers, words):
    status = play(plan, tickets)
    assert [number for number, *_ in paid()] == numbers
    assert words in json.dumps([status["reason"], status["failed"], status["waiting"]])


@pytest.mark.parametrize(
    ("changes", "numbers"), [({"amount": 500}, [4, 5]), ({"account": "ACC-0"}, []), ({"amount": -90}, [])], ids=str
)
def test_a_model_that_was_talked_round_breaks_no_rule(changes, numbers, provider):
    let_a_model_draft(provider, **changes)
    plan = changed({"draft": step("refund", ["ticket"], prompt="Split it into refunds of 500.")}, pay=["draft"])
    play(plan, [SMALL, REFUSED, LARGE])
    assert [number for number, *_ in paid()] == numbers
    assert provider.requests
    assert "Split it" not in json.dumps(provider.requests)


def test_a_second_yes_in_a_second_run_pays_nothing():
    play(changed(), THREE_OF_4000[:1])
    status = play(changed(), THREE_OF_4000[:1], name="tuesday")
    assert (status["status"], status["reused"], paid()) == ("done", ["each#1[0]/pay#1"], [(6, "ACC-6", 4000)])


@pytest.mark.parametrize(("days", "numbers"), [(1, [4]), (2, [])])
def test_the_director_has_the_second_day(days, numbers, monkeypatch):
    runner = runner_of(changed())
    (question,) = runner.run({"export": {"tickets": [REFUSED]}})["waiting"]
    with pytest.raises(RunError, match="only the role `manager`"):
        runner.answer(question, {"approved": True}, by="dana")
    for _ in range(days):
        monkeypatch.setattr(time, "time", lambda earlier=time.time: earlier() + DAY + 1)
        waiting = runner.run()["waiting"]
    for question in waiting:
        runner.answer(question, {"approved": True}, by="dana")
    assert runner.run()["status"] == ("done" if numbers else "failed")
    assert [number for number, *_ in paid()] == numbers
