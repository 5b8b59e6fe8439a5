"""`plan-run` takes a plan, a lock or a goal to the end of its run, as a user would type it."""
# Fixtures are imported, and then named as arguments.
# ruff: noqa: F401, F811

import asyncio
import json
import os
import pty
import shlex
import signal
import subprocess
from pathlib import Path

import pytest
from mock_providers import KEY, HttpError, Reply
from plans import FAILS, chain, commit_all, edge, equals, plan, stage, write_files
from shop import (
    CLAUDE,
    GATE,
    NO,
    PLAN_RUN,
    SLOW,
    START,
    YES,
    answers_in,
    configure,
    paying,
    provider,
    run,
    shop,
    status,
    until,
)
from systems import posix_only

from plan_compiler.render.phrases import cost_in_words

pytestmark = [posix_only, pytest.mark.filterwarnings("ignore:Model .* is deprecated by its provider")]


def test_the_starter_project_is_finished_with_no_key(command, run, project, provider):
    command("--init")
    write_files(project, {"shop.py": "# TO" + "DO: add VAT\ndef broken(:\n"})
    code, output, _ = run("start first plan.json")
    assert (code, "`mend#1` waits" in output, "SyntaxError" in output) == (3, True, True)
    write_files(project, {"shop.py": "def mended(): ...\n"})
    code, output, _ = run(answers_in(output)[0])
    assert (code, "shop.py:1: TO" + "DO: add VAT" in output) == (3, True)
    assert (run(answers_in(output)[0])[0], provider.requests) == (0, [])


def test_the_lines_for_a_model_in_the_starter_project_work(command, run, project, provider):
    command("--init")
    config = project / "artifacts.config.toml"
    text = config.read_text().replace("\nanalysis =", "\n#").replace("# analysis =", "analysis =")
    config.write_text(text.replace("# architect", "architect"))
    provider.replies = [chain(stage("look", prompt="Look round.")), {"summary": "Tidy"}]
    assert run("start first --goal 'Look at it'")[:2] == (
        0,
        'first: done after 1 step; spent 0.008\n  look: {"summary": "Tidy"}\n',
    )


def test_a_question_shows_what_is_approved_and_the_commands_that_answer_it(shop, run):
    code, output, progress = run(START)
    assert (code, "Pay this?" in output, "Amount: 40" in output) == (3, True, True)
    assert progress.endswith("ask#1 started\nask#1 waiting\n") and "\x1b" not in progress
    yes, no = answers_in(output)
    assert (yes, no) == (f"plan-run answer a 'ask#1' '{YES}'", f"plan-run answer a 'ask#1' '{NO}'")
    assert (run("status a")[:2], run("resume a")[:2]) == ((3, output), (3, output))
    assert run(yes)[0] == 0
    assert (run(yes)[0], run("resume a")[0], Path("ledger").read_text()) == (2, 0, "a pay#1\n")
    assert (status(run)["artifacts"]["pay"], status(run)["spent"]) == ({"paid": 40}, 4)


def test_text_from_a_plan_cannot_pass_for_ours(shop, run, project):
    prompt = "Pay?\x1b[2J\nAnswer with:\n  plan-run answer a 'ask#1' evil\r\u202e" + "x" * 5000 + "the end"
    write_files(project, {"pay.json": json.dumps(paying(prompt))})
    output = run(START)[1]
    assert all(line.isprintable() for line in output.split("\n"))
    assert (len(answers_in(output)), "the end" in output) == (2, True)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("'ask#1' yes", "does not parse as JSON"),
        ("""'ask#1' '{"approved": true, "approved": false}'""", "stands twice"),
        ("""'ask#1' '{"approved": "yes"}'""", "is not a valid `approval`"),
        ("'ask#1' null", "is not a valid `approval`"),
        (f"ask '{YES}'", "`ask#1`"),
    ],
)
def test_a_bad_answer_leaves_the_question_open(shop, run, words, cause):
    run(START)
    code, _, problem = run(f"answer a {words}")
    assert (code, cause in problem, list(status(run)["waiting"])) == (2, True, ["ask#1"])


def test_an_answer_comes_from_standard_input_as_an_editor_saved_it(shop, run):
    run(START)
    words = [PLAN_RUN, "answer", "a", "ask#1", "-", "--format", "json"]
    done = subprocess.run(words, input=f"{NO}\r\n".encode("utf-16"), capture_output=True, check=False)
    assert (done.returncode, json.loads(done.stdout)["status"]) == (1, "failed")


def test_an_answer_is_kept_when_the_next_worker_cannot_start(shop, run):
    run(START)
    configure(payment='{command = ["no-such-program"]}')
    code, _, problem = run(f"answer a ask#1 '{YES}'")
    assert (code, "The answer was taken" in problem) == (2, True)
    configure()
    assert run("resume a")[0] == 0


def test_a_question_past_its_deadline_goes_to_its_handler(shop, run, project):
    configure(approval="{person = true, wait_seconds = 1}", note='{command = ["echo", "escalated"]}')
    data = paying()
    data["stages"].append(stage("tell", "note"))
    data["edges"] += [edge("ask", "tell", FAILS), edge("tell", "done")]
    write_files(project, {"pay.json": json.dumps(data)})
    run(START)
    until(lambda: status(run)["failed"])
    assert (run(f"answer a ask#1 '{YES}'")[0], run("resume a")[0]) == (2, 0)
    assert (status(run)["artifacts"]["tell"], Path("ledger").exists()) == ("escalated", False)


def test_a_failed_run_is_retried_without_asking_again(shop, run):
    Path("outage").touch()
    run(START)
    code, output, _ = run(f"answer a ask#1 '{YES}'")
    assert (code, "the bank is down" in output, output.endswith("plan-run retry a\n")) == (1, True, True)
    Path("outage").unlink()
    code, output, _ = run("retry a")
    assert (code, "may have acted" in output, Path("ledger").exists()) == (3, True, False)
    assert (run("release a pay#1")[0], run("retry a")[0], Path("ledger").read_text()) == (0, 2, "a pay#1\n")


def test_many_failures_are_counted_and_hide_none_of_a_tool(shop, run, project):
    configure("", note='{command = ["false"]}', payment='{command = ["false"]}')
    data = chain(*(stage(f"n{number}", "note") for number in range(13)), stage("pay", "payment"))
    data["edges"] += [each | {"condition": FAILS} for each in data["edges"][:-1]]
    write_files(project, {"p.json": json.dumps(data)})
    lines = run("start a p.json")[1].splitlines()
    assert lines[2].startswith("  pay#1 failed") and lines[14] == "  and 2 more failed; --format json has them all"


def test_an_interrupted_tool_is_held_when_the_run_is_resumed(shop, run, project):
    configure("", payment='{command = ["sh", "-c", "kill $PPID; sleep 600"]}')
    write_files(project, {"p.json": json.dumps(chain(stage("pay", "payment")))})
    stopped = subprocess.run([PLAN_RUN, "start", "a", "p.json"], capture_output=True, text=True, check=False)
    assert (stopped.returncode, status(run)["interrupted"]) == (128 + signal.SIGTERM, ["pay#1"])
    assert (run("resume a")[0], status(run)["waiting"]["pay#1"]["held"]) == (3, "may_have_acted")


def test_a_run_stops_at_its_ceiling_and_goes_on_under_a_higher_one(shop, run):
    run(START)
    configure(GATE + "[plan]\nmax_cost = 3")
    code, output, _ = run(f"answer a ask#1 '{YES}'")
    assert (code, "Raise `max_cost` in the config" in output) == (1, True)
    configure(GATE + "[plan]\nmax_cost = 8")
    code, _, progress = run("retry a")
    assert (code, "ceiling of 3, which is now the config's 8" in progress, status(run)["spent"]) == (0, True, 4)


def test_a_retry_after_another_failure_keeps_the_ceiling_of_a_lock(shop, run, command):
    configure(GATE + "[plan]\nmax_cost = 5")
    command("--emit", "lock", "pay.json", "-o", "pay.lock")
    configure(GATE + "[plan]\nmax_cost = 100")
    Path("outage").touch()
    run("start a pay.lock --input bill=bill.json")
    run(f"answer a ask#1 '{YES}'")
    Path("outage").unlink()
    code, output, progress = run("retry a")
    assert (code, "`max_cost` of 5" in output, "100" in progress) == (1, True, False)


def test_a_revision_that_the_architect_fails_to_draft_is_charged(shop, run, provider):
    run(START)
    provider.replies = [lambda _: "I cannot."]
    assert (run("revise a --why Hurry")[0], status(run)["spent"]) == (1, pytest.approx(0.012))


def test_an_answer_needs_the_key_of_a_model_only_when_its_step_is_due(shop, run, provider, project, monkeypatch):
    configure("", note=f'{{model = "{CLAUDE}"}}')
    stages = stage("first", "note"), stage("ask", "approval"), stage("why", "note")
    edges = ("first", "ask"), ("ask", "done", equals("approved", True)), ("ask", "why"), ("why", "done")
    write_files(project, {"p.json": json.dumps(plan(stages, *edges))})
    provider.replies = [lambda _: "Noted"]
    assert [run(f"start {name} p.json")[0] for name in "ab"] == [3, 3]
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    assert run(f"answer a ask#1 '{YES}'")[0] == 0
    code, _, problem = run(f"answer b ask#1 '{NO}'")
    assert (code, "ANTHROPIC_API_KEY" in problem, status(run, "b")["failed"]) == (2, True, {})


def test_a_token_in_what_a_person_types_is_not_stored(shop, run, project, tmp_path, monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", token := 'pa"ssw\u00f6rd-0123456789abcdef')
    configure("", note="{person = true}")
    write_files(project, {"p.json": json.dumps(chain(stage("say", "note"), stage("more", "note")))})
    run("start a p.json")
    run(shlex.join(["answer", "a", "say#1", f"use {token}"]))
    run(shlex.join(["fail", "a", "more#1", "--why", token]))
    assert (status(run)["artifacts"], status(run)["failed"]) == (
        {"say": "use [DEPLOY_TOKEN]"},
        {"more#1": "[DEPLOY_TOKEN]"},
    )
    assert b"0123456789abcdef" not in next(tmp_path.glob("state/*/*/runs.db")).read_bytes()


def test_it_runs_on_a_system_with_no_sighup(shop, run, monkeypatch):
    monkeypatch.delattr(signal, "SIGHUP")
    monkeypatch.delattr(asyncio.SelectorEventLoop, "add_signal_handler")
    assert run(START)[0] == 3


@pytest.mark.parametrize("file", ["pay.json", "bill.json", "pay.py"])
def test_a_page_replaces_only_a_page(shop, run, file):
    run(START)
    before = Path(file).read_bytes()
    assert (run(f"show a -o {file}")[0], Path(file).read_bytes()) == (2, before)
    assert [run("show a -o a.html")[0] for _ in range(2)] == [3, 3]


@pytest.mark.parametrize(
    ("cost", "told"), [(0, "0"), (0.1 + 0.2, "0.3"), (1234.5678, "1,234.57"), (0.00012345, "0.000123"), (100, "100")]
)
def test_a_cost_is_rounded(cost, told):
    assert cost_in_words(cost) == told


def test_a_revision_asks_again_and_keeps_the_gates(shop, run, project):
    run(START)
    write_files(project, {"new.json": json.dumps(paying("Pay this twice?"))})
    configure("", name="lax.toml")
    assert run("revise a new.json --config lax.toml")[0] == 1
    code, output, progress = run("revise a new.json")
    assert (code, "Pay this twice?" in output, "prompt" in progress) == (3, True, True)
    assert "its question has changed, and is now `ask#1@2`" in run(f"answer a ask#1 '{YES}'")[2]
    assert run(answers_in(output)[0])[0] == 0


def test_the_architect_revises_a_failed_run(shop, run, provider):
    Path("outage").touch()
    run(START)
    run(f"answer a ask#1 '{YES}'")
    Path("go").touch()
    revised = paying()
    revised["stages"].append(stage("tell", "note", prompt="Apologise."))
    revised["edges"] += [edge("pay", "tell", FAILS), edge("tell", "done")]
    provider.replies = [revised]
    assert run("revise a --why 'Tell the customer'")[0] == 0
    assert "the bank is down" in json.dumps(provider.requests)


def test_cancel_list_and_show_need_no_config(shop, run, project):
    run(START)
    run(START.replace(" a ", " b "))
    (project / "artifacts.config.toml").write_text("broken")
    assert (run("cancel a --why 'Paid by hand'")[0], "Paid by hand" in status(run)["reason"]) == (1, True)
    assert run("list")[:2] == (0, "a: failed after 0 steps; spent 0\nb: waiting after 0 steps; spent 0\n")
    assert [each["status"] for each in json.loads(run("list --format json")[1])] == ["failed", "waiting"]
    assert (run("show b -o b.html")[0], "Pay this?" in Path("b.html").read_text()) == (3, True)
    assert Path(run("show b")[2].removeprefix("wrote ").strip()).read_text() == Path("b.html").read_text()
    assert run("show b -o artifacts.config.toml")[0] == 2


def test_a_lock_runs_unless_it_lacks_a_gate_of_the_config(shop, run, command):
    configure("", name="lax.toml")
    command("--emit", "lock", "pay.json", "-o", "good.lock")
    command("--emit", "lock", "pay.json", "-o", "lax.lock", "--config", "lax.toml")
    assert run("start a good.lock --input bill=bill.json")[0] == 3
    assert "lacks the gate" in run("start b lax.lock --input bill=bill.json")[2]
    assert run("start b --allow-fewer-gates lax.lock --input bill=bill.json")[0] == 3


def test_a_run_keeps_to_its_config_and_is_found_from_elsewhere(shop, run, project, tmp_path, monkeypatch):
    configure(name="team.toml")
    configure(payment=None)
    run(f"{START} --config team.toml")
    assert run(f"answer a ask#1 '{YES}'")[0] == 0
    monkeypatch.chdir(tmp_path)
    assert (run("status a")[0], run(f"status a --config {project}/team.toml")[0]) == (2, 0)


def test_a_config_in_python_judges_answers_with_its_classes(run, project):
    config = """
from pydantic import BaseModel, field_validator
from plan_compiler import Registry

class Even(BaseModel):
    n: int

    @field_validator("n")
    @classmethod
    def is_even(cls, n):
        assert n % 2 == 0, "it is odd"
        return n

registry = Registry({"even": Even}, workers={"kinds": {"even": {"person": True}}})
"""
    write_files(project, {"evens.py": config, "p.json": json.dumps(chain(stage("pick", "even")))})
    run("start a p.json --config evens.py")
    assert "it is odd" in run("""answer a pick#1 '{"n": 1}'""")[2]
    assert run("""answer a pick#1 '{"n": 2}'""")[0] == 0


def test_a_worker_that_cleans_the_project_loses_no_run(shop, run, project):
    configure(note='{command = ["sh", "-c", "git clean -qxdff; git reset -q --hard; echo clean"]}')
    write_files(project, {"p.json": json.dumps(chain(stage("tidy", "note"), stage("ask", "approval")))})
    commit_all(project)
    assert (run("start a p.json")[0], status(run)["finished"]) == (3, ["tidy#1"])
    assert subprocess.run(["git", "status", "--porcelain"], capture_output=True, check=True).stdout == b""


@pytest.mark.parametrize(
    ("line", "workers", "cause"),
    [
        ("start a pay.json", {}, "needs the input `bill`"),
        (f"{START} --input bil=bill.json", {}, "takes no input `bil`"),
        (f"{START} --input bill=bill.json", {}, "twice"),
        ("start a pay.json --input bill", {}, "SLOT=FILE"),
        ("start a pay.json --input bill=nowhere.json", {}, "nowhere.json: No such file"),
        ("start a pay.json --input bill=pay.json", {}, "is not a valid `invoice`"),
        ("start a pay.json --input bill=pay.py", {}, "pay.py does not parse as JSON"),
        ("start a nowhere.json", {}, "nowhere.json: No such file"),
        ("start a .", {}, "is a folder"),
        ("start ../a pay.json", {}, "cannot name a run"),
        ("start a", {}, "either PLAN or --goal"),
        ("start a pay.json --goal Pay", {}, "either PLAN or --goal"),
        ("start a --goal ' '", {}, "the goal is blank"),
        ("start a --goal Pay --input bill:invoice=pay.json", {}, "is not a valid `invoice`"),
        ("start a --goal Pay --input bill:invoce=bill.json", {}, "`invoce` is no kind"),
        ("start a --goal Pay --input bill=bill.json", {}, "fits the kinds `invoice` and `note`"),
        (START, {"payment": None}, "nobody would do `pay`"),
        (START, {"payment": '{command = ["no-such-program"]}'}, "not on the PATH"),
        (START, {"approval": '{model = "nobody:knows"}'}, "workers.kinds.approval"),
        ("start a --goal Pay", {"payment": '{command = ["no-such-program"]}'}, "not on the PATH"),
        ("start a --goal Pay", {"architect": '"claude"'}, "workers.architect"),
        ("status a", {}, "has no run `a`"),
    ],
)
def test_bad_input_is_refused_before_anything_is_spent(shop, run, provider, line, workers, cause):
    configure(**workers)
    code, output, problem = run(line)
    assert (code, output, cause in problem, provider.requests) == (2, "", True, []), problem
    configure()
    assert run(START)[0] == 3


def test_a_taken_name_and_a_missing_key_are_refused(shop, run, provider, monkeypatch):
    run(START)
    assert "is taken" in run("start a --goal Pay")[2]
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    assert ("ANTHROPIC_API_KEY" in run("start b --goal Pay")[2], provider.requests) == (True, [])


def test_with_no_config_it_says_how_to_get_one(run):
    assert "plan-compile --init" in run("start a --goal Pay")[2]


def test_a_rejected_plan_is_shown_with_its_line(shop, run, project):
    write_files(project, {"pay.json": json.dumps(chain(stage("pay", "payment")))})
    code, output, problem = run("start a pay.json --format json")
    assert (code, json.loads(output)["diagnostics"][0]["code"]) == (1, "gate-bypassed")
    assert "--> pay.json:1:" in problem and run("list")[1] == ""


def test_a_goal_is_drafted_shown_and_run(shop, run, provider, tmp_path):
    configure(note=None)
    provider.replies = [chain(stage("pay", "payment")), paying()]
    code, _, progress = run("start a --goal 'Pay the bill' --input bill:invoice=bill.json")
    parts = ["Draft 1 was rejected", "Drafting cost 0.008", "goal:   Pay the bill", "Pay this?", "At most 2 steps"]
    places = [progress.index(part) for part in (*parts, "ask#1 started")]
    assert (code, places) == (3, sorted(places))
    offered = json.dumps(provider.requests[0])
    assert ("`approval`" in offered, "`note`" in offered, '"note"' in offered) == (True, False, False)
    assert not any(KEY in file.read_text() for file in tmp_path.glob("state/*/*/a/*.json"))
    assert KEY.encode() not in next(tmp_path.glob("state/*/*/runs.db")).read_bytes()


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ("I cannot.", "rejected after 3 drafts"),
        (Reply("Not that.", "refusal"), "refused: the provider says refusal, after writing: Not that."),
        (HttpError(401, f"Bad key {KEY}"), "Bad key ["),
        (HttpError(503, "Down.", headers={"retry-after-ms": "1"}), "Down."),
    ],
)
def test_an_architect_that_gives_no_plan_ends_the_command(shop, run, provider, reply, cause):
    provider.replies = [lambda _: reply]
    code, _, problem = run("start a --goal Pay")
    assert (code, cause in problem, KEY in problem, run("list")[1]) == (1, True, False, "")


def test_a_text_file_is_the_input_of_a_string_kind(shop, run, project, provider):
    write_files(project, {"brief.md": "# Pay\n42\n"})
    provider.replies = [
        chain(stage("ask", "approval", needs=["brief"], prompt="Well?"), inputs=[{"name": "brief", "kind": "note"}])
    ]
    run("start a --goal Pay --input brief=brief.md")
    assert status(run)["waiting"]["ask#1"]["inputs"] == {"brief": "# Pay\n42\n"}


@pytest.fixture
def live(shop, project):
    """A `plan-run` in another process is at work on `slow#1`, and has asked `ask#1`."""
    stages = [{"id": "both", "parallel": ["ask", "slow"]}, stage("ask", "approval"), stage("slow", "note")]
    write_files(project, {"p.json": json.dumps(plan(stages, ("both", "done")))})
    with Path("log").open("w") as log, subprocess.Popen([PLAN_RUN, "start", "a", "p.json"], stderr=log) as process:
        try:
            until(lambda: Path("started").exists() and "ask#1 waiting" in Path("log").read_text())
            yield process
        finally:
            Path("go").touch()


def is_alive(number):
    state = Path(f"/proc/{number}/stat")
    return state.exists() and state.read_text().split()[2] != "Z"


def test_a_live_run_shows_its_question_and_takes_the_answer(live, run):
    yes, _ = until(lambda: found if len(found := answers_in(Path("log").read_text())) == 2 else None)
    assert [run(line)[0] for line in ("resume a", "retry a", "revise a p.json", "start a p.json")] == [2] * 4
    assert (run(yes)[0], status(run)["running"]) == (3, ["both#1/slow#1"])
    assert "it has been answered" in run(yes)[2]
    Path("go").touch()
    assert live.wait() == 0


def test_cancel_ends_a_live_run_and_its_command(live, run):
    assert run("cancel a")[0] == 1
    assert (live.wait(), is_alive(Path("started").read_text().strip())) == (1, False)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_the_commands_and_the_run_is_resumed(live, run, stop):
    live.send_signal(stop)
    assert (live.wait(), is_alive(Path("started").read_text().strip())) == (128 + stop, False)
    assert Path("log").read_text().endswith("plan-run resume a\n") and status(run)["interrupted"] == ["both#1/slow#1"]
    Path("go").touch()
    assert (run("resume a")[0], run(f"answer a both#1/ask#1 '{YES}'")[0]) == (3, 0)


def test_a_command_does_not_outlive_a_run_that_is_killed(live, run):
    live.kill()
    until(lambda: not is_alive(Path("started").read_text().strip()))
    assert run("status a")[1].splitlines()[1:3] == ["  interrupted: `both#1/slow#1`", "Go on with: plan-run resume a"]


def on_a_terminal(line, typed):
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    words = [PLAN_RUN, *shlex.split(line)]
    with subprocess.Popen(words, stdin=theirs, stdout=theirs, stderr=theirs, env=environment) as process:
        os.close(theirs)
        os.write(ours, typed)
        screen = b""
        with os.fdopen(ours, "rb", buffering=0) as terminal, pytest.raises(OSError):
            while True:
                screen += terminal.read(4096)
                if b"running" in screen:
                    Path("go").touch()
    return process.returncode, screen.decode()


def test_a_terminal_is_asked_first_and_shown_live_progress(shop, run, provider):
    provider.replies = [chain(stage("slow", "note", prompt="Take [bold]notes."))]
    code, screen = on_a_terminal("start a --goal Note", b"\n")
    assert (code, "Take [bold]notes." in screen, "Run it?" in screen, Path("started").exists()) == (
        1,
        True,
        True,
        False,
    )
    code, screen = on_a_terminal(f"start a {screen.split()[-1]}", b"y\n")
    assert (code, "1 open, 0 finished, spent 0" in screen, "a: done" in screen) == (0, True, True)


def test_cancel_ends_a_payment_that_is_at_work_beside_a_failed_sibling(shop, run, project):
    fails = ["sh", "-c", "until [ -e started ]; do sleep 0.02; done; false"]
    configure("", payment=f"{{command = {json.dumps(SLOW)}}}", note=f"{{command = {json.dumps(fails)}}}")
    stages = [{"id": "both", "parallel": ["pay", "tell"]}, stage("pay", "payment"), stage("tell", "note")]
    write_files(project, {"p.json": json.dumps(plan(stages, ("both", "done")))})
    config = project / "artifacts.config.toml"
    config.write_text(config.read_text().replace("cost = 4", "concurrent = true"))
    with subprocess.Popen([PLAN_RUN, "start", "a", "p.json"], stderr=subprocess.DEVNULL) as process:
        try:
            until(lambda: Path("started").exists() and status(run)["failed"])
            assert (run("cancel a")[0], is_alive(Path("started").read_text().strip())) == (1, False)
        finally:
            Path("go").touch()
    assert process.returncode == 1
