"""Plans and runs that the pictures are tested on."""

import json

from plans import FAILS, NOTE, PATCH, ROOT, equals, plan, stage, verdict, write_files

from plan_compiler import compile

SKIPPED = ROOT / "examples/skipped-review/plan.json"
REJECTED = ROOT / "examples/migration/plan.json"
REPAIRED = ROOT / "examples/migration/corrected.json"

VALUES = ['"]|-->x', "<b>&amp;#35;", "\\N \\", "`*a*` _b_", "$$x$$ %%{}%%", "fa:fa-bug;", "</script>", "1. ü"]
MARKUP = "<img src=x onerror=alert(1)></div>${style} `a` &lt;"
NASTY = plan(
    [stage("end", "k", prompt=MARKUP), stage("class", "k"), stage("o--x", "k"), stage("_lost_", "k")],
    *(("end", "class", equals("text", value)) for value in VALUES),
    ("end", "done"),
    ("end", "o--x"),
    ("class", "failed", FAILS),
    ("o--x", "done"),
    goal=MARKUP,
)
WAITING = plan(
    [
        {"id": "all", "parallel": ["sum", "look", "ask"]},
        stage("look"),
        stage("ask", "review_report"),
        stage("sum", needs=["look", "ask"]),
        {"id": "pick", "router": True},
    ],
    ("all", "pick"),
    ("ask", "done", equals("verdict", "pass")),
    ("ask", "failed"),
    ("pick", "done"),
)


def missing_from_nasty(text):
    clauses = [f"text = {json.dumps(value, ensure_ascii=False)}" for value in VALUES]
    wanted = ["end", "o--x", "_lost_", "never runs", "(never taken)", "if it fails", *clauses]
    return [part for part in wanted if "".join(part.split()) not in "".join(text.split())]


def migration_run(steps=None):
    """Two modules, of which the first is sent back once."""
    run = compile(REPAIRED).start()
    survey = {"summary": "two", "findings": ["billing.py", "auth.py"]}
    passing = [PATCH, verdict("pass"), {"passed": True}]
    objection = {"summary": "The timeout\nwas lost.", "verdict": "fail"}
    for answer in [survey, PATCH, objection, {"passed": True}, *passing, *passing, NOTE][:steps]:
        run.advance(run.ready[0].id, answer)
    return run


def stored(folder, run, **status):
    """The arguments that show a run. With a status, it is stored as an engine would."""
    saved = status | {"run": run.to_dict()} if status else run.to_dict()
    write_files(folder, {"plan.lock.json": run.plan.lock().to_json(), "run.json": json.dumps(saved)})
    return "plan.lock.json", "--run", "run.json"
