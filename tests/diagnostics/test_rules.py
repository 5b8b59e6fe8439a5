"""Every example of docs/rules.md is compiled, and its rendered diagnostics are kept as a snapshot."""

import json
import shlex

import pytest
from plans import PATCH, ROOT, commit_all, write_files

from plan_compiler import Lock
from plan_compiler.base.codes import WARNINGS, Code
from plan_compiler.diagnostics.rules import rules


def test_each_code_has_one_rule():
    assert sorted(rule.code for rule in rules()) == sorted(Code)


def test_the_page_is_current(command):
    assert (ROOT / "docs/rules.md").read_text() == command("--print", "rules")[1], (
        "run: plan-compile --print rules -o docs/rules.md"
    )


@pytest.mark.parametrize("rule", rules(), ids=lambda rule: rule.code)
def test_the_wrong_plan_has_the_fault_and_the_corrected_one_has_none(command, project, rule, snapshot):
    command("--init")
    with (project / "artifacts.config.toml").open("a") as config:
        config.write(rule.config)
    plan = next(iter(rule.right)).split("/")[0]
    write_files(project, rule.right | {".gitignore": ".env\n*.json\n"})
    if "plan.lock.json" in rule.flags:
        command("--emit", "lock", plan, "-o", "plan.lock.json")
    if "--continuing" in rule.flags:
        run = Lock.read("plan.lock.json").plan.start()
        run.advance("implement#1", PATCH)
        write_files(project, {"run.json": json.dumps(run.to_dict())})
    if "--baseline" in rule.flags:
        write_files(project, {"live.json": json.dumps(json.loads(rule.right[plan])["baseline"])})
    if "--scope" in rule.flags:
        commit_all(project)
        write_files(project, {"src/bucket.rs": "new"})
    arguments = [plan, "--config", "artifacts.config.toml", *shlex.split(rule.flags)]
    assert command(*arguments, "--strict")[0] == 0

    for name in rule.right:
        (project / name).unlink()
    write_files(project, rule.wrong)
    found = json.loads(command(*arguments, "--format", "json")[1])["diagnostics"]
    assert {(entry["code"], entry["severity"]) for entry in found} == {
        (rule.code, "warning" if rule.code in WARNINGS else "error")
    }
    assert command(*arguments)[1] == snapshot
