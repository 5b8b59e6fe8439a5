"""`plan-run` keeps a team's rules on actions and people, and can show beforehand what they would come to."""
# Fixtures are imported, and then named as arguments.
# ruff: noqa: F401, F811

import json
import os
import pwd
import shlex
import sys
from pathlib import Path

import pytest
from plans import FAILS, chain, equals, plan, stage, write_files
from shop import PLAN_RUN, START, YES, answers_in, configure, provider, run, shop, status
from systems import posix_only

from plan_compiler import Lock, compile
from plan_compiler.runtime.events import Succeeded
from plan_compiler.workers import RulesChanged, Workers, WorkerSetupError
from plan_compiler.workers.project_runs import ProjectRuns

pytestmark = posix_only

ME = pwd.getpwuid(os.getuid()).pw_name
CONFIG = Path("artifacts.config.toml")
ITEM = '{ kind = "batch", items = "bills" }'
RULES = 'once = "bill.id"\nlimits = [{ sum = "bill.amount", max = 2000, per = "run", role = "finance" }]'
OFFICE = f"""
[project]
store = "runs.db"
[kinds.batch]
llm_emitted = false
schema.type = "object"
schema.required = ["bills"]
schema.properties.bills.type = "array"
schema.properties.bills.items = {{ type = "object", required = ["id", "amount"], properties = {{ id.type = "string", amount.type = "number" }} }}
[kinds.approval]
schema = {{ type = "object", properties.approved.type = "boolean", required = ["approved"] }}
llm_emitted = false
concurrent = true
takes.bill = {ITEM}
instructions = "Is this bill right?"
role = "manager"
[kinds.payment]
schema = {{ type = "object", properties.paid.type = "number", required = ["paid"] }}
llm_emitted = false
takes.bill = {ITEM}
{RULES}
[[gates]]
before = "payment"
given = "batch"
items = "bills"
kind = "approval"
field = "approved"
value = true
unless = {{ field = "amount", op = "le", value = 500 }}
[people]
"{ME}".roles = ["manager", "finance"]
mary.roles = ["manager"]
[workers.kinds]
approval.person = true
payment.command = {json.dumps([sys.executable, "-S", "pay.py"])}
"""  # noqa: E501
PAY = """
import json, os, sys
step = json.load(sys.stdin)
if os.path.exists("outage"):
    sys.exit("the bank is down")
if os.path.exists("next.toml"):
    os.replace("next.toml", "artifacts.config.toml")
print(step["key"], file=open("paid", "a"))
print(json.dumps({"paid": step["inputs"]["bill"]["amount"]}))
"""


def paying_each(threshold=500, refusal="done"):
    each = {
        "id": "each",
        "for_each": {"artifact": "due", "field": "bills", "as": "one", "start": "sort", "in_order": True},
    }
    small = {"type": "artifact_field_compare", "artifact": "one", "field": "amount", "op": "le", "value": threshold}
    stages = [
        each,
        {"id": "sort", "router": True},
        stage("ask", "approval", needs=["one"], prompt="Just say yes."),
        stage("pay", "payment", needs=["one"]),
    ]
    edges = [("sort", "pay", small), ("sort", "ask"), ("ask", "pay", equals("approved", True)), ("ask", refusal)]
    ends = ("each", "done"), ("each", "done", FAILS)
    return plan(stages, *edges, *ends, inputs=[{"name": "due", "kind": "batch"}])


@pytest.fixture
def start(project, run):
    """It starts a run on bills that are given as `T1=40`."""
    write_files(project, {"pay.py": PAY, CONFIG.name: OFFICE, "p.json": json.dumps(paying_each())})

    def start_run(words="a p.json", **bills):
        Path("due.json").write_text(json.dumps({"bills": [{"id": key, "amount": n} for key, n in bills.items()]}))
        return run(f"start {words} --input due=due.json")

    return start_run


def edit(old, new, path=CONFIG):
    text = CONFIG.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


def paid():
    return Path("paid").read_text().replace("payment:", "").split() if Path("paid").exists() else []


def commands_in(output):
    return [line.strip() for line in output.splitlines() if line.startswith("  plan-run ")]


def test_a_key_is_paid_once_until_it_is_forgotten(start, run):
    start(T1=40)
    assert ("given an earlier result" in start("b p.json", T1=40, T2=5)[1], paid()) == (True, ["T1", "T2"])
    assert run("ledger")[1].startswith("payment T1: succeeded; step `each#1[0]/pay#1` of run `a`")
    assert [
        run(f"ledger {words}")[0] for words in ("--forget T1", "--forget T9 --why x", "--forget T1 --why Bounced")
    ] == [2, 2, 0]
    first = json.loads(run("ledger --format json")[1])[0]
    assert (first["state"], first["forgotten_by"], first["forgotten_why"]) == ("forgotten", ME, "Bounced")
    # New rules enter the earlier runs again, and that must not bring the key back.
    edit("max = 2000", "max = 1900")
    assert (start("c p.json", T1=40)[0], paid()) == (0, ["T1", "T2", "T1#2"])


def test_what_was_paid_before_the_kind_had_once_is_not_paid_again(start):
    edit(RULES, "")
    start(T1=40)
    CONFIG.write_text(OFFICE)
    assert json.loads(start("b p.json --dry-run --format json", T1=40)[1])["actions"] == []
    assert (start("b p.json", T1=40, T2=5)[0], paid()[1:]) == (0, ["T2"])


def test_once_needs_a_stated_place(start, run):
    edit('store = "runs.db"', "")
    code, _, problem = start(T1=40)
    assert (code, "under [project]" in problem, run("list")[1], run("ledger")[0]) == (2, True, "", 2)
    with pytest.raises(WorkerSetupError, match=r"under \[project\]"):
        Workers().runner(compile(Path("p.json")))
    edit("[project]", '[project]\nledger = "ledger.db"')
    assert (start(T1=40)[0], start("b p.json", T1=40)[0], paid()) == (0, 0, ["T1"])


@pytest.mark.parametrize(("choice", "then"), [(0, ["T1"]), (1, []), (2, [])])
def test_a_hold_says_why_and_each_of_its_commands_works(start, run, choice, then):
    Path("outage").touch()
    start(T1=40)
    Path("outage").unlink()
    code, output, _ = start("b p.json", T1=40)
    assert (code, "of run `a` gave no result, and may have acted on `T1`" in output) == (3, True)
    assert [line.split()[1] for line in commands_in(output)] == ["release", "answer", "fail"]
    assert (run(commands_in(output)[choice])[0], paid()) == (0, then)
    assert len(status(run, "b")["failed"]) == (choice == 2)


def test_a_limit_is_raised_by_its_role_and_is_not_released(start, run):
    output = start(**{f"T{number}": 500 for number in range(5)})[1]
    raising, _ = commands_in(output)
    assert ("from the role `finance`" in output, '{"max": 2500}' in raising, len(paid())) == (True, True, 4)
    assert [run(line)[0] for line in ("release a --all", "release a each#1[4]/pay#1", "release a")] == [2, 2, 2]
    assert (run(raising)[0], len(paid())) == (0, 5)


def test_whoever_cannot_answer_a_question_is_pointed_to_the_inbox(start, run):
    assert "plan-run invite" not in start(T1=600)[1]
    edit('["manager", "finance"]', '["finance"]')
    assert f"`{ME}` lacks the role `manager`, but others can answer in the inbox" in run("status a")[1]
    assert "plan-run invite" not in run("cancel a")[1]


def test_all_holds_are_released_at_once(start, run):
    data = paying_each()
    del data["stages"][0]["for_each"]["in_order"]
    data["edges"].append({"from": "pay", "to": "done", "condition": FAILS})
    Path("p.json").write_text(json.dumps(data))
    edit('once = "bill.id"', 'once = "bill.id"\nconcurrent = true')
    Path("outage").touch()
    start(T1=1, T2=2)
    Path("outage").unlink()
    assert (start("b p.json", T1=1, T2=2)[0], run("release b --all")[0], sorted(paid())) == (3, 0, ["T1", "T2"])


def test_only_the_next_few_questions_are_shown(start, run):
    data = paying_each()
    del data["stages"][0]["for_each"]["in_order"]
    Path("p.json").write_text(json.dumps(data))
    edit('once = "bill.id"', "concurrent = true")
    output = start(**{f"T{number}": 600 for number in range(8)})[1]
    assert (output.count("waits for an answer"), output.splitlines()[-1]) == (
        5,
        "And 3 more questions: plan-run status a --all",
    )
    assert run("status a --all")[1].count("waits for an answer") == 8


def test_the_login_name_answers_whatever_the_environment_says(start, run, monkeypatch):
    output = start(T1=600)[1]
    assert ("Is this bill right?" in output, "Just say yes" in output) == (True, False)
    for name in ("USER", "LOGNAME", "USERNAME"):
        monkeypatch.setenv(name, "mary")
    edit('["manager", "finance"]', '["finance"]')
    assert f"`{ME}` does not have it" in run(answers_in(output)[0])[2]
    CONFIG.write_text(OFFICE)
    assert run(answers_in(output)[0])[0] == 0
    assert [each.by for each in ProjectRuns().log("a").saved.record.log if isinstance(each, Succeeded)] == [ME, None]


@pytest.mark.parametrize(
    ("refusal", "told"),
    [("failed", "a: done, but 1 item failed, after 1 step; spent 0"), ("done", "a: done after 1 step; spent 0")],
)
def test_an_item_that_was_not_paid_is_named(start, run, refusal, told):
    Path("p.json").write_text(json.dumps(paying_each(refusal=refusal)))
    first, second, *_ = run(answers_in(start(T1=600)[1])[1])[1].splitlines()
    assert (first, "T1" in second, f"{ME} refused it" in second, run("list")[1]) == (told, True, True, told + "\n")


def test_a_tightened_gate_stops_a_run_until_it_is_revised(start, run):
    yes = answers_in(start(T1=600, T2=400)[1])[0]
    edit("value = 500", "value = 100")
    code, _, problem = run(yes)
    assert (code, "The answer was taken" in problem, run("resume a")[0], paid()) == (2, True, 2, [])
    assert "Stopped: the run's plan lacks the gate" in run("status a")[1]
    Path("p.json").write_text(json.dumps(paying_each(100)))
    assert (run("revise a p.json")[0], paid(), list(status(run)["waiting"])) == (3, ["T1"], ["each#1[1]/ask#1"])


@pytest.mark.parametrize("rule", ['role = "finance"', 'role = "manager"\npeople = 2'])
def test_no_answer_is_taken_under_an_old_rule_on_who_may_give_it(start, run, rule):
    yes = answers_in(start(T1=600)[1])[0]
    edit('role = "manager"', rule)
    assert (run(yes)[0], status(run)["finished"], run(f"{yes} --allow-fewer-gates")[0]) == (2, [], 0)


def test_a_waiver_lasts_until_the_rules_change_again(start, run):
    yes = answers_in(start(T1=600, T2=600, T3=600)[1])[0]
    edit("value = 500", "value = 100")
    assert (run(f"{yes} --allow-fewer-gates")[0], run(yes.replace("[0]", "[1]"))[0], paid()) == (3, 3, ["T1", "T2"])
    edit("max = 2000", "max = 1900")
    assert (run(yes.replace("[0]", "[2]"))[0], len(paid())) == (2, 2)


@pytest.mark.parametrize(("old", "new"), [("value = 500", "value = 900"), ("max = 2000", "max = 3000")])
def test_a_loosened_rule_stops_no_run_and_is_taken_only_on_purpose(start, run, old, new):
    yes = answers_in(start(T1=600, T2=600)[1])[0]
    edit(old, new)
    assert (run(yes)[0], run("revise a p.json")[0], run("revise a p.json --allow-fewer-gates")[0]) == (3, 1, 3)


def test_a_process_at_work_stops_when_the_config_is_tightened(start, run):
    edit("value = 500", "value = 100", Path("next.toml"))
    assert (start(T1=40, T2=400)[0], paid(), status(run)["failed"]) == (2, ["T1"], {})


def test_workers_start_no_step_of_a_plan_that_lacks_a_rule(start):
    old, inputs = compile(Path("p.json")), {"due": {"bills": [{"id": "T1", "amount": 400}]}}
    edit("value = 500", "value = 100")
    for attempt in (lambda: Workers().work_for(old), lambda: Workers().runner(old).run(inputs)):
        with pytest.raises(RulesChanged, match="lacks the gate"):
            attempt()
    assert (paid(), Workers().runner(old, allow_fewer_gates=True).run(inputs)["status"]) == ([], "done")


def test_the_configs_idempotent_wins_over_a_locks(start, run):
    edit('once = "bill.id"', 'once = "bill.id"\nidempotent = true')
    compile(Path("p.json")).lock().write("p.lock")
    assert Lock.read("p.lock").plan.kinds["payment"].idempotent
    CONFIG.write_text(OFFICE)
    Path("outage").touch()
    start("a p.lock", T1=40)
    Path("outage").unlink()
    assert (start("b p.lock", T1=40)[0], paid()) == (3, [])
    edit('once = "bill.id"', 'once = "bill.id"\nidempotent = true')
    assert (run("resume b")[0], paid()) == (0, ["T1"])


def test_a_person_whose_kind_has_no_rules_is_asked_again_and_not_held(shop, run, project):
    configure("", payment="{person = true}")
    write_files(project, {"p.json": json.dumps(chain(stage("pay", "payment")))})
    assert [run(line)[0] for line in ("start a p.json", "fail a pay#1 --why Later", "retry a")] == [3, 1, 3]
    assert [sorted(question) for question in status(run)["waiting"].values()] == [["inputs", "prompt"]]


@pytest.mark.parametrize("clearing", ["", "env -i {kept}", "exec env -i {kept}"])
def test_a_steps_command_reads_runs_and_changes_none(shop, run, project, clearing):
    run(START)
    prefix = clearing.format(kept=shlex.quote(f"XDG_STATE_HOME={os.environ['XDG_STATE_HOME']}"))
    script = f"{PLAN_RUN} list >listed; {prefix} {PLAN_RUN} answer a ask#1 '{YES}'"
    configure(note=f"{{command = {json.dumps(['sh', '-c', script])}, tries = 1}}")
    write_files(project, {"p.json": json.dumps(chain(stage("try", "note")))})
    assert "a step has started" in run("start b p.json")[1]
    assert (status(run)["status"], "a: waiting" in Path("listed").read_text()) == ("waiting", True)


@pytest.mark.parametrize("line", [START, "cancel a", "release a --all", "delete a", "ledger --forget T1 --why x"])
def test_no_changing_command_is_open_to_a_step(shop, run, monkeypatch, line):
    monkeypatch.setenv("PLAN_RUN_STEP", "edit#1")
    assert "a step has started" in run(line)[2]


def files_in(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file() and file.name != "due.json"}


def test_a_dry_run_lists_what_would_happen_and_changes_nothing(start, tmp_path):
    before = files_in(tmp_path)
    assert (start("a p.json --dry-run", T1=40)[0], files_in(tmp_path)) == (0, before)
    start(T1=40)
    before = files_in(tmp_path)
    code, output, _ = start("b p.json --dry-run", T1=40, T2=600, T3=1500)
    assert (code, files_in(tmp_path)) == (3, before)
    manager = f"(approval), 1 person of the role `manager` (`{ME}` or `mary`)"
    assert output.splitlines()[1:] == [
        "Would be done:",
        '  each#1[1]/pay#1 (payment): {"bill": {"id": "T2", "amount": 600}}',
        "Would get an earlier result, with no new action:",
        "  each#1[0]/pay#1 (payment): step `each#1[0]/pay#1` of run `a` has done it",
        "Would be asked:",
        f'  each#1[1]/ask#1 {manager}: {{"bill": {{"id": "T2", "amount": 600}}}}',
        f'  each#1[2]/ask#1 {manager}: {{"bill": {{"id": "T3", "amount": 1500}}}}',
        "Would be held:",
        f"  each#1[2]/pay#1 (payment), 1 person of the role `finance` (`{ME}`): the sum of `bill.amount` for `payment`"
        " in this run would be 2,100, and the most is 2,000",
        "Would be refused: nothing",
        "Made up, so a real run may differ:",
        '  ask, for 2 steps: {"approved": true}',
        '  pay, for 1 step: {"paid": 0}',
        "It would be waiting after 4 steps; spent 0",
    ]
    refused = json.loads(start("b p.json --dry-run --format json", T1=41)[1])["refused"]
    assert "has acted on `T1` already" in refused[0]["why"]


def test_a_dry_run_takes_answers_by_step_before_stage_and_kind(start):
    answers = {"approval": {"approved": True}, "each#1[1]/ask#1": {"approved": False}, "pay": {"paid": 1}}
    Path("answers.json").write_text(json.dumps(answers))
    found = json.loads(start("a p.json --dry-run --answers answers.json --format json", T1=600, T2=700)[1])
    assert ([each["step"] for each in found["actions"]], found["made_up"]) == (["each#1[0]/pay#1"], {})
    assert [item["id"] for item in found["refused_items"]] == ["each#1[1]/"]


@pytest.mark.parametrize(
    ("words", "answers", "cause"),
    [
        ("p.json --dry-run", [], "must be an object"),
        ("p.json --dry-run", {"aks": {}}, "`aks` is no step, stage or kind"),
        ("p.json --dry-run", {"ask": {"approved": "yes"}}, "is not a valid `approval`"),
        ("p.json", {}, "--answers is for --dry-run"),
        ("--goal Pay --dry-run", {}, "calls no model"),
    ],
)
def test_a_dry_run_refuses_bad_answers(start, words, answers, cause):
    Path("answers.json").write_text(json.dumps(answers))
    code, _, problem = start(f"a {words} --answers answers.json", T1=600)
    assert (code, cause in problem, paid()) == (2, True, [])


@pytest.mark.parametrize(
    ("rule", "amount"),
    [
        ('field = "note.amount", op = "le", other = "bill.amount"', 40),
        ('field = "bill.amount", op = "lt", other = "note.amount"', 41),
        ('field = "note.amount", one_of = [7, 8]', 7),
    ],
)
def test_a_made_up_answer_meets_what_an_action_requires(shop, run, project, rule, amount):
    draft = '[kinds.draft]\nschema = {type = "object", properties.amount.type = "number", required = ["amount"]}'
    configure(draft, draft='{model = "nobody:knows"}')
    edit("cost = 4", f'takes = {{bill = "invoice", note = "draft"}}\nrequires = [{{{rule}}}]')
    stages = stage("write", "draft", needs=["bill"]), stage("pay", "payment", needs=["bill", "write"])
    write_files(project, {"pay.json": json.dumps(chain(*stages, inputs=[{"name": "bill", "kind": "invoice"}]))})
    found = json.loads(run(f"{START} --dry-run --format json")[1])
    assert (found["status"], found["made_up"]["write#1"]) == ("done", {"amount": amount})


def test_a_dry_run_of_the_starter_project_ends_done(command, run):
    command("--init")
    assert run("start a plan.json --dry-run")[1].endswith("It would be done after 3 steps; spent 0\n")


def test_the_invoices_example_pays_whatever_its_slot_is_called(run, project):
    example = Path(__file__).parents[2] / "examples" / "invoices"
    write_files(project, {file.name: file.read_text() for file in example.iterdir() if file.is_file()})
    Path("p.json").write_text(Path("corrected.json").read_text().replace('"invoice"', '"row"'))
    assert run(answers_in(run("start a p.json --input due=due.json")[1])[0])[0] == 0
    assert [each["reference"] for each in status(run)["artifacts"]["receipt"]] == [
        "paid-A-101",
        "paid-A-102",
        "paid-A-103",
    ]


def test_a_retry_is_offered_after_an_outage_and_not_after_a_rules_refusal(start):
    Path("p.json").write_text(json.dumps(paying_each() | {"edges": paying_each()["edges"][:-1]}))
    assert "plan-run retry" not in start("refused p.json", T1=-1)[1]
    Path("outage").touch()
    assert "plan-run retry" in start("down p.json", T1=1)[1]
