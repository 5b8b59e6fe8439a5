"""`plan-run serve` as a process, with a mail server on loopback."""

import csv
import json
import signal
import time
import urllib.request

from office import Mailbox, ticket, until

from plan_compiler.cli.run.subcommands import main
from plan_compiler.engines.commands import Answer
from plan_compiler.inbox.links import Links, Visitor
from plan_compiler.inbox.notices import Notifier, update_failures


def approve(office, run):
    for question in office.waiting(run):
        office.runs.apply(run, Answer(question, {"approved": True}, "Mary"))


def test_a_slow_run_holds_up_nothing_and_a_kill_pays_nothing_twice(office):
    office.config["workers"]["kinds"]["payment"]["tries"] = 2
    office.save()
    (slow := office.folder / "slow-1").touch()
    for name, number in (("slow", 1), ("quick", 2)):
        office.start(name, ticket(number))
    with office.serving() as server:
        approve(office, "slow")
        until(lambda: office.paid == [1])
        approve(office, "quick")
        until(lambda: office.state("quick").status == "done")
        assert (
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{server.url}/inbox.css").status == 200
        )
        assert "another `plan-run serve`" in office.command("serve", "--port", "0").stderr
        assert office.command("invite", "Mary").stdout.startswith(server.url)
    slow.unlink()
    with office.serving():
        (held,) = until(lambda: office.waiting("slow"))
    assert office.state("slow").record.questions[held].hold and office.paid == [1, 2]


def test_a_signal_stops_it_and_the_next_goes_on_but_not_with_a_run_that_nobody_freed(office):
    office.config["kinds"]["payment"]["idempotent"] = True
    office.save()
    (slow := office.folder / "slow-1").touch()
    office.start("monday", ticket(1))
    runs = office.runs
    runs.start("parked", office.state("monday").plan, {"open": {"tickets": [ticket(2)]}})
    approve(office, "monday")
    with office.serving() as server:
        until(lambda: office.paid)
        server.terminate()
        assert server.wait(60) == 128 + signal.SIGTERM
    slow.unlink()
    with office.serving():
        until(lambda: office.state("monday").status == "done")
    assert office.state("parked").record.steps == {} and "Traceback" not in office.server_log


def test_a_deadline_fails_a_step_and_a_broken_config_is_waited_out(office):
    office.config["workers"]["kinds"]["refund_approval"]["wait_seconds"] = 1
    office.save()
    with office.serving():
        office.file.write_text("[people")
        until(lambda: "has to wait" in office.server_log)
        office.save()
        office.start("monday", ticket(1))
        until(lambda: office.state("monday").status == "failed")
    assert office.server_log.count("has to wait") == 1


def test_a_notice_that_failed_shows_in_the_status_and_is_sent_once(office):
    box = Mailbox()
    office.notify_by(box.port)
    office.start("monday", ticket(1))
    with office.serving():
        until(lambda: len(office.runs.store.unsent_notices("monday")) == 2)
        assert "`Mary` could not be told: E-Mail could not be reached" in office.command("status", "monday").stdout
        shown = json.loads(office.command("status", "monday", "--format", "json").stdout)
        assert shown["unsent_notices"].keys() == {"Mary", "Omar"}
        with box.listening():
            link = box.link_of("Mary")
            until(lambda: not office.runs.store.unsent_notices("monday"))
    office.config["people"]["Dana"]["roles"].append("manager")
    office.save()
    with box.listening(), office.serving():
        box.link_of("Dana")
    assert [len(box.of(name)) for name in ("Mary", "Omar", "Fay")] == [1, 1, 0]
    assert link.partition("key=")[2] not in office.server_log


def notifier(office, name="Mary"):
    Links(office.runs).withdraw(office.secret_for(name))
    person = office.config["people"][name]
    return Notifier(Visitor(name, tuple(person["roles"])), person["notify"])


def test_questions_that_trickle_in_make_few_notices(office, mailbox, monkeypatch):
    office.start("first", ticket(0))
    runs, mary, start = office.runs, notifier(office), time.time()
    copy = """INSERT INTO plan_questions
        SELECT run, ?, role, kind, held, ?, deadline, due, preview FROM plan_questions LIMIT 1"""
    for second in range(1500):
        monkeypatch.setattr(time, "time", lambda second=second: start + second)
        if second % 3 == 0 and 0 < second < 600:
            runs.store.database.execute(copy, str(second), time.time())
        if rows := mary.due(runs, time.time()):
            mary.send(runs, rows, "http://127.0.0.1")
    counts = [int(text.split()[1]) for text in mailbox.of("Mary")]
    assert sum(counts) == 200 and len(counts) <= 8
    assert "Ana Silva" not in "".join(mailbox.of("Mary"))


def test_a_person_is_told_again_once_the_link_has_ended(office, mailbox):
    office.start("monday", ticket(1))
    runs, mary, later = office.runs, notifier(office), time.time() + 3600
    mary.send(runs, mary.due(runs, later), "http://127.0.0.1")
    assert mary.due(runs, later) == []
    assert len(mary.due(runs, later + 7 * 86400)) == 1


def test_a_notify_url_takes_variables_and_a_failure_tells_none_of_it(office, mailbox, monkeypatch):
    url = office.config["people"]["Mary"]["notify"]
    office.config["people"]["Mary"]["notify"] = "${MARY}"
    office.save()
    office.start("monday", ticket(1))
    runs, mary, failures = office.runs, notifier(office), []
    rows = mary.due(runs, time.time() + 60)
    for value in ("", "nonsense-hunter2", url, ""):
        monkeypatch.setenv("MARY", value)
        mary.send(runs, rows, "http://127.0.0.1")
        failures.append(runs.store.unsent_notices("monday").get("Mary"))
    unset = "`plan-run serve` has no environment variable `MARY`"
    assert failures == [unset, "Apprise cannot use the `notify` URL", None, unset]
    assert len(mailbox.of("Mary")) == len(Links(runs).records()) == 1
    del office.config["people"]["Mary"]
    office.save()
    update_failures(runs)
    assert runs.store.unsent_notices("monday") == {}


def test_questions_that_escalate_one_after_another_wait_for_one_notice(office, monkeypatch):
    office.config["kinds"]["refund_approval"]["escalate"] = "director"
    office.config["workers"]["kinds"]["refund_approval"]["wait_seconds"] = 3600
    office.notify_by(1)
    office.start("monday", ticket(1))
    due = office.state("monday").record.questions[office.waiting("monday")[0]].deadline
    monkeypatch.setattr(time, "time", lambda: due)
    office.go_on("monday")
    dana = notifier(office, "Dana")
    assert [len(dana.due(office.runs, due + seconds)) for seconds in (1, 3)] == [0, 1]


def test_after_a_revoke_no_notice_goes_out_until_the_next_invite(office, mailbox, capsys):
    office.start("monday", ticket(1))
    runs, mary = office.runs, notifier(office)
    rows = mary.due(runs, time.time() + 60)
    mary.send(runs, rows, "http://127.0.0.1")
    assert main(["invite", "mary", "--revoke"]) == 0
    assert "no notice until you run `plan-run invite mary`" in capsys.readouterr().out
    assert "`Mary` could not be told: their links were revoked" in status(capsys)
    # This notice was due before the revocation.
    mary.send(runs, rows, "http://127.0.0.1")
    office.start("tuesday", ticket(2))
    with office.serving():
        mailbox.link_of("Omar")
        assert "revoked" in runs.store.unsent_notices("tuesday")["Mary"] and len(mailbox.of("Mary")) == 1
        assert main(["invite", "Mary"]) == 0
        assert "revoked" not in status(capsys)
        mailbox.link_of("Mary", 2)


def status(capsys):
    capsys.readouterr()
    main(["status", "monday"])
    return capsys.readouterr().out


def test_failed_notices_are_retried_in_time_and_still_shown_after_the_deadline(office, monkeypatch, capsys):
    office.config["workers"]["kinds"]["refund_approval"]["wait_seconds"] = 64
    office.config["people"]["Mary"]["notify"] = "${NOT_SET}"
    office.save()
    start, tries = time.time(), []
    monkeypatch.setattr(time, "time", lambda: start)
    office.start("monday", ticket(1))
    runs, mary = office.runs, notifier(office)
    for second in range(64):
        monkeypatch.setattr(time, "time", lambda second=second: start + second + 0.001)
        if rows := mary.due(runs, time.time()):
            mary.send(runs, rows, "http://127.0.0.1")
            tries.append(second)
    assert tries == [2, 7, 22, 43, 54, 59, 62, 63]
    monkeypatch.setattr(time, "time", lambda: start + 65)
    office.go_on("monday")
    update_failures(runs)
    assert "nobody could be told of" in (told := status(capsys)) and "`Mary` could not be told" in told


def test_serve_names_the_other_server_and_the_command_for_changed_rules(office):
    office.start("monday", ticket(1))
    approve(office, "monday")
    office.needing_two()
    with office.serving() as server:
        assert "another `plan-run serve`" in office.command("serve", "--port", server.url.rpartition(":")[2]).stderr
        until(lambda: "`plan-run resume monday --allow-fewer-gates`" in office.server_log)


def test_a_vote_goes_with_the_role_and_the_status_says_who_is_lacking(office, capsys):
    office.needing_two()
    office.start("monday", ticket(1))
    (question,) = office.waiting("monday")
    approve(office, "monday")
    assert "Stopped" not in (told := status(capsys)) and "no longer" not in told

    def make_managers(*people):
        office.config["people"] = {name: {"roles": ["manager"]} for name in people} | {"Fay": {"roles": ["finance"]}}
        office.save()

    make_managers("Omar")
    office.runs.apply("monday", Answer(question, {"approved": True}, "Omar"))
    assert "can no longer be completed: it needs 2 people, and the role `manager` has 1 person" in status(capsys)
    main(["status", "monday", "--format", "json"])
    shown = json.loads(capsys.readouterr().out)
    assert "has 1 person" in shown["stopped"] and list(shown["unanswerable"]) == [question]
    make_managers("Omar", "Mary")
    assert "has nobody else" in status(capsys)
    make_managers("Omar", "Dana")
    office.runs.apply("monday", Answer(question, {"approved": True}, "Dana"))
    assert office.waiting("monday") == []
    make_managers("Dana")
    assert "Stopped: the role `manager` has 1 person" in (told := status(capsys)) and "resume" not in told


def test_the_audit_has_what_each_approver_typed(office, capsys):
    office.needing_two()
    office.start("monday", ticket(1))
    answers = {"Mary": {"approved": True, "note": "Seen " + "it " * 60}, "Omar": {"approved": True, "note": "Fine"}}
    for name, answer in answers.items():
        office.runs.apply("monday", Answer(office.waiting("monday")[0], answer, name))
    office.go_on("monday")

    def audit(format_):
        assert main(["audit", "--format", format_]) == 0
        return capsys.readouterr().out

    assert {by["name"]: by["answer"] for by in json.loads(audit("json"))[0]["gates"][0]["by"]} == answers
    (row,) = csv.DictReader(audit("csv").splitlines())
    assert {by["by"]: by["answer"] for by in json.loads(row["gate answers: Every refund needs a manager"])} == answers
    assert '(note is "Fine")' in (text := audit("text")) and answers["Mary"]["note"] not in text
