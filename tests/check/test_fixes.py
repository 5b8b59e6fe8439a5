import json
import tomllib
from itertools import permutations

import pytest
from plans import (
    BUNDLED,
    FAILS,
    ROOT,
    chain,
    codes,
    diagnostics,
    equals,
    filled,
    negation,
    patched,
    plan,
    record,
    review_loop,
    stage,
)

from plan_compiler import Gate, Registry
from plan_compiler.check.fixes.trials import cost_of
from plan_compiler.check.fixes.verify import Fixer
from plan_compiler.check.phases import judge
from plan_compiler.diagnostics.document import Document
from plan_compiler.diagnostics.report import Criteria

PASS, FAIL = equals("verdict", "pass"), equals("verdict", "fail")
REVIEW = stage("r", "review_report")
GATED = Registry(BUNDLED.kinds, gates=[Gate(kind="review_report", field="verdict", value="pass", after="code_change")])


def misspelt(right, wrong):
    return json.loads(json.dumps(review_loop()).replace(right, wrong, 1))


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ('"max_visits"', '"maxVisits"'),
        ('"goal"', '"gaol"'),
        ('"from"', '"source"'),
        ('"artifact_field_equals"', '"artifact_field_equal"'),
        ('"code_change"', '"code-change"'),
        ('"to": "review"', '"to": "reveiw"'),
        ('["write"]', '["writ"]'),
        ('"verdict"', '"verdcit"'),
        ('"pass"', '"PASS"'),
        ('"review_report"', '"analysis"'),
        ('"optional_needs"', '"needs"'),
    ],
)
def test_a_slip_is_undone(right, wrong):
    data = misspelt(right, wrong)
    (found,) = diagnostics(data)
    fixed = patched(data, found)
    assert {key: value for key, value in fixed["stages"][0].items() if value} == review_loop()["stages"][0]
    assert fixed | {"stages": fixed["stages"][1:]} == review_loop() | {"stages": review_loop()["stages"][1:]}


REPAIRS = {
    "a stage named for its slot": (
        chain(stage("a", produces="x"), stage("b", needs=["a"])),
        chain(stage("a", produces="x"), stage("b", needs=["x"])),
    ),
    "an unread duplicate slot": (
        chain({"id": "a", "produces": "analysis"}, {"id": "b", "produces": "analysis"}),
        chain({"id": "a", "produces": "analysis"}, stage("b")),
    ),
    "a misspelt fallback kind": (chain({"id": "a", "produces": "analysys"}), chain(stage("a", produces="analysys"))),
    "no last edge": (plan([stage("a"), stage("b")], ("a", "b")), chain(stage("a"), stage("b"))),
    "no fallback": (plan([REVIEW], ("r", "done", PASS)), plan([REVIEW], ("r", "done", PASS), ("r", "failed"))),
    "a shadowed edge": (
        plan([REVIEW], ("r", "failed"), ("r", "done", PASS)),
        plan([REVIEW], ("r", "done", PASS), ("r", "failed")),
    ),
    "a handler after artifact_validated": (
        plan([stage("a"), stage("b")], ("a", "done", filled("a")), ("a", "b"), ("b", "failed")),
        plan([stage("a"), stage("b")], ("a", "done", filled("a")), ("a", "b", FAILS), ("b", "failed")),
    ),
    "a handler on an empty own slot": (
        plan([stage("a"), stage("b")], ("a", "b", negation(filled("a"))), ("a", "done"), ("b", "failed")),
        plan([stage("a"), stage("b")], ("a", "b", FAILS), ("a", "done"), ("b", "failed")),
    ),
    "an unbounded loop": (review_loop(max_visits=None), review_loop(max_visits=10)),
    "two reviews of the wrong kind": (
        plan([stage("a"), stage("b")], ("a", "b", PASS), ("a", "failed"), ("b", "done", PASS), ("b", "failed")),
        plan(
            [stage("a", "review_report"), stage("b", "review_report")],
            ("a", "b", PASS),
            ("a", "failed"),
            ("b", "done", PASS),
            ("b", "failed"),
        ),
    ),
}


@pytest.mark.parametrize(("wrong", "right"), REPAIRS.values(), ids=REPAIRS)
def test_repair(command, project, wrong, right):
    (project / "p.json").write_text(json.dumps(wrong))
    status, output, _ = command("--fix", "p.json")
    assert (status, json.loads(output)) == (0, right)


UNFIXABLE = {
    "two names equally near": (chain(stage("notes_a"), stage("notes_b"), stage("c", needs=["notes_c"])), BUNDLED),
    "two kinds with the field": (
        plan([stage("a")], ("a", "done", PASS), ("a", "failed")),
        Registry(dict(BUNDLED.kinds) | {"audit": record(verdict={"enum": ["pass", "fail"]})}),
    ),
    "an untested slot with the field": (
        plan([REVIEW, stage("a")], ("r", "a"), ("a", "done", PASS), ("a", "failed")),
        BUNDLED,
    ),
    "a kind that a gate names": (plan([stage("a", "code_change")], ("a", "done", PASS), ("a", "failed")), GATED),
    "a slot that is read": (chain(stage("a"), stage("b", produces="a"), stage("c", needs=["a"])), BUNDLED),
    "a way to done after a condition": (plan([REVIEW], ("r", "failed", FAIL), ("r", "donee")), BUNDLED),
    "a handler with no last edge": (plan([stage("a"), stage("b")], ("a", "done"), ("a", "b", FAILS)), BUNDLED),
    "a way to done from a misspelt stage": (
        plan([stage("rev", "review_report")], ("rev", "done", PASS), ("erv", "done")),
        BUNDLED,
    ),
    "a negated type": (misspelt("artifact_field_equals", "artifact_field_not_equals"), BUNDLED),
    "an opposite key": (misspelt("max_visits", "min_visits"), BUNDLED),
    "a negated field": (
        plan([stage("a", "k")], ("a", "done", equals("is_unsafe", True)), ("a", "failed")),
        Registry({"k": record(is_safe={"type": "boolean"})}),
    ),
    "a numbered sibling": (plan([stage("review")], ("review", "review3")), BUNDLED),
    "a stranded stage after a branch": (
        plan([REVIEW, stage("escalate")], ("r", "done", PASS), ("r", "failed"), ("escalate", "done")),
        BUNDLED,
    ),
    "a first stage that is listed last": (plan([stage("b"), stage("a")], ("a", "b"), ("b", "done")), BUNDLED),
    "a review that is listed first": (review_loop() | {"stages": review_loop()["stages"][::-1]}, BUNDLED),
    "a stranded rollback": (plan([stage("a"), stage("undo")], ("a", "done"), ("undo", "failed")), BUNDLED),
    "a need that a branch skips": (json.loads((ROOT / "examples/skipped-review/plan.json").read_text()), BUNDLED),
}


@pytest.mark.parametrize(("data", "registry"), UNFIXABLE.values(), ids=UNFIXABLE)
def test_help_and_no_fix(data, registry):
    assert [found.fix for found in diagnostics(data, registry)] == [None]


def test_toml_is_repaired_in_place_with_its_comments(command, project):
    clean = (ROOT / "examples/review-loop.toml").read_text()
    wrong = clean.replace("review_report", "analysis").replace("optional_needs", "needs")
    (project / "p.toml").write_text(wrong.rpartition("[[edges]]")[0] + '[[edges]]\nfrom = "verify"\nto = "implment"\n')
    assert command("--fix", "p.toml", "-o", "p.toml")[0] == 0
    assert codes(project / "p.toml") == []
    assert "# over the whole run" in (project / "p.toml").read_text()


@pytest.mark.parametrize(("wrong", "right"), REPAIRS.values(), ids=REPAIRS)
@pytest.mark.parametrize("is_inline", [False, True])
def test_every_repair_works_on_toml(command, project, wrong, right, is_inline):
    def value(item):
        if isinstance(item, dict):
            return "{" + ", ".join(members(item)) + "}"
        return "[" + ", ".join(map(value, item)) + "]" if isinstance(item, list) else json.dumps(item)

    def members(table):
        return [f"{key} = {value(item)}" for key, item in table.items() if item is not None]

    tables = [line for key in ("stages", "edges") for item in wrong[key] for line in [f"[[{key}]]", *members(item)]]
    (project / "p.toml").write_text("\n".join(members(wrong) if is_inline else ['goal = "g"', *tables]))
    status, output, _ = command("--fix", "p.toml")
    assert (status, tomllib.loads(output)) == (0, right)


@pytest.mark.parametrize("text", ['{"goal": "g", "goal": "h", "stages": [], "edges": []}', '{"goal": "g", "sta'])
def test_a_plan_that_was_not_read_whole_is_not_rewritten(command, project, text):
    (project / "p.json").write_text(text)
    assert command("--fix", "p.json", "-o", "p.json")[0] == 1
    assert (project / "p.json").read_text() == text


def test_an_opposite_is_not_even_suggested():
    (found,) = diagnostics(misspelt('"pass"', '"not_pass"'))
    assert "did you mean" not in found.help


def test_a_missing_way_to_done_is_not_filled_with_failed():
    found = diagnostics(plan([stage("w", max_visits=2), REVIEW], ("w", "r"), ("r", "w", FAIL)))
    assert [(entry.code, entry.fix) for entry in found] == [("never-done", None), ("implicit-failure", None)]


def test_prose_around_a_plan_is_not_overwritten(command, project):
    text = f"My notes\n{json.dumps(misspelt('goal', 'gaol'))}"
    (project / "p.txt").write_text(text)
    assert (command("--fix", "p.txt", "-o", "p.txt")[0], (project / "p.txt").read_text()) == (2, text)


def test_the_fixes_of_one_plan_share_a_budget():
    report = judge(Document(chain(*(stage(f"s{n}", "analysys") for n in range(50)))), Criteria(BUNDLED))
    fixer = Fixer(report, budget=cost_of(report) + 100)
    assert [bool(fixer.fix_for(*entry)) for entry in report.faults] == [True] * 40 + [False] * 10


def test_a_rival_that_the_budget_left_untried_leaves_no_fix():
    report = judge(Document(chain(stage("notes"), stage("noted"), stage("c", needs=["note"]))), Criteria(BUNDLED))
    assert Fixer(report, budget=1).fix_for(*report.faults[0]) is None


def with_a_wrong_value(written, meant):
    data = plan([stage("a", "k")], ("a", "done", equals("state", written)), ("a", "failed"))
    (found,) = diagnostics(data, Registry({"k": record(state={"enum": [meant, "zzz"]})}))
    return found


@pytest.mark.parametrize("written", ["NeedsReview", "needs-review", "needs_reveiw", "needs_revew", "needs_revieww"])
def test_case_separators_and_one_slip_are_fixed(written):
    assert with_a_wrong_value(written, "needs_review").fix.patch[0]["value"] == "needs_review"


@pytest.mark.parametrize(
    "pair",
    [
        "decrypted encrypted",
        "is_async is_sync",
        "atypical typical",
        "hired fired",
        "blocked locked",
        "macroservice microservice",
        "lost list",
        "fair fail",
        "content context",
        "option_a option_s",
        "map_a_b map_b_a",
        "aproevd approved",
    ],
)
def test_what_may_be_another_word_is_only_suggested(pair):
    for written, meant in permutations(pair.split()):
        found = with_a_wrong_value(written, meant)
        assert found.fix is None
        assert f'did you mean "{meant}"' in found.help


def test_no_fix_runs_a_rollback_after_a_success():
    (found,) = diagnostics(plan([stage("deploy"), stage("rollback")], ("deploy", "done"), ("rollback", "done")))
    assert (found.code, found.fix) == ("unreachable-stage", None)
    assert "stage_failed" in found.help
