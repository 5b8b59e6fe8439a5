"""The warnings that are judged on the arrows: what each flags, what it leaves alone, and that its fix clears it."""

import pytest
from attrs import evolve
from plans import BUNDLED, FAILS, chain, equals, patched, plan, record, stage

from plan_compiler import Kind, Registry, compile

KINDS = {
    **BUNDLED.kinds,
    "code_change": evolve(BUNDLED.kinds["code_change"], concurrent=True),
    "any": {"type": "object"},
    "probe": Kind(record(verdict={"enum": ["pass", "fail"]}), decides="verdict", llm_emitted=False),
    "release": Kind(record(), llm_emitted=False, concurrent=True),
}
REGISTRY = Registry(KINDS)
PASSES = equals("verdict", "pass", artifact="check")
BUILD, TRIES = stage("build", "code_change"), {"max_visits": 3}
CHECK = stage("check", "review_report", needs=["build"])
FIX, SHIP = stage("fix", "code_change", needs=["build"]), stage("ship", "release", needs=["build"])
ROUTER = {"id": "route", "router": True}
TICKET = [{"name": "ticket", "kind": "code_change"}]


def group(*starts, **keys):
    return {"id": "all", "parallel": list(starts)} | keys


def each(artifact, start, **keys):
    return {"id": "all", "for_each": {"artifact": artifact, "field": "files", "as": "file", "start": start}} | keys


def judged(stages, judge, back, *edges, **keys):
    return plan(stages, *edges, (judge, "done", PASSES), (judge, back), **keys)


def handled(failing, *stages, edges):
    return plan([failing, *stages], (failing["id"], "done"), (failing["id"], "undo", FAILS), *edges)


SLIPS = {
    "lost-revision": [
        chain(BUILD, FIX, FIX | {"id": "polish", "produces": "build", "overwrites": True}),
        chain(BUILD, FIX, stage("between"), SHIP),
        chain(BUILD, FIX | {"produces": {"name": "fixed", "kind": "code_change"}, "kind": None}, SHIP),
        plan([BUILD, group("fix"), FIX, SHIP], ("build", "all"), ("all", "ship"), ("ship", "done")),
        plan([BUILD, FIX, group("ship"), SHIP], ("build", "fix"), ("fix", "all"), ("all", "done")),
        judged(
            [BUILD, CHECK, FIX | TRIES | {"optional_needs": ["check"]}],
            "check",
            "fix",
            ("build", "check"),
            ("fix", "check"),
        ),
    ],
    "unread-feedback": [
        judged([BUILD | TRIES, CHECK], "check", "build", ("build", "check")),
        judged([BUILD | TRIES, CHECK, ROUTER], "route", "build", ("build", "check"), ("check", "route")),
        judged([BUILD | TRIES, group("check"), CHECK], "all", "build", ("build", "all")),
        judged([group("build", **TRIES), BUILD, CHECK], "check", "all", ("all", "check")),
        judged([group("build", **TRIES), BUILD, CHECK], "all", "all", ("build", "check")),
    ],
    "rerolled-check": [
        judged([BUILD, CHECK | TRIES], "check", "check", ("build", "check")),
        judged([BUILD, CHECK | TRIES, ROUTER], "route", "check", ("build", "check"), ("check", "route")),
        judged([BUILD, group("check", **TRIES), CHECK], "all", "all", ("build", "all")),
    ],
    "unrepaired-failure": [
        handled(BUILD, stage("undo"), edges=[("undo", "done")]),
        handled(BUILD, stage("undo"), stage("tell"), edges=[("undo", "tell"), ("tell", "done")]),
        handled(group("build"), BUILD, stage("undo"), edges=[("undo", "done")]),
        plan(
            [BUILD, stage("undo"), stage("tell")],
            ("build", "tell"),
            ("build", "undo", FAILS),
            ("undo", "tell"),
            ("tell", "done"),
        ),
    ],
}
SOUND = {
    "a kind for any result": chain(BUILD | {"kind": "any"}, FIX | {"kind": "any"}, SHIP),
    "tasks that build on one result": chain(BUILD, FIX, stage("other", "code_change", needs=["build"])),
    "the old slot is needed only before": chain(BUILD, SHIP, FIX),
    "the old slot is needed only if the revision fails": plan(
        [BUILD, FIX, SHIP], ("build", "fix"), ("fix", "done"), ("fix", "ship", FAILS), ("ship", "failed")
    ),
    "the old slot is written anew": chain(
        BUILD, FIX, stage("redo", "code_change", produces="build", overwrites=True), SHIP
    ),
    "a sibling needs the old slot": plan([BUILD, group("fix", "ship"), FIX, SHIP], ("build", "all"), ("all", "done")),
    "a result for each item": plan(
        [BUILD, each("build", "fix"), FIX, SHIP], ("build", "all"), ("all", "ship"), ("ship", "done")
    ),
    "a summary passes the feedback on": judged(
        [BUILD | TRIES, stage("sum", optional_needs=["check"]), CHECK],
        "check",
        "build",
        ("build", "sum"),
        ("sum", "check"),
    ),
    "a tool is run again": judged([stage("build", "release", **TRIES), CHECK], "check", "build", ("build", "check")),
    "a tool is polled": judged([BUILD, CHECK | TRIES | {"kind": "probe"}], "check", "check", ("build", "check")),
    "a check that crashed is tried again": judged(
        [BUILD, CHECK | TRIES], "check", "failed", ("build", "check"), ("check", "check", FAILS)
    ),
    "an input is only tested": plan(
        [stage("a")], ("a", "done", equals("summary", "", artifact="ticket")), ("a", "failed"), inputs=TICKET
    ),
    "an input is only gone through": plan([each("ticket", "a"), stage("a")], ("all", "done"), inputs=TICKET),
    "the handler tries again": handled(BUILD | TRIES, stage("undo"), edges=[("undo", "build")]),
    "a group does the work another way": handled(
        BUILD, group("other") | {"id": "undo"}, stage("other", "code_change"), edges=[("undo", "done")]
    ),
    "a branch tolerates a failure": plan(
        [group("build"), BUILD, stage("undo")], ("all", "done"), ("build", "undo", FAILS)
    ),
}


@pytest.mark.parametrize(
    ("code", "data"),
    [pytest.param(code, data, id=f"{code}-{n}") for code, plans in SLIPS.items() for n, data in enumerate(plans)],
)
def test_a_slip_is_flagged_and_its_fix_leaves_no_warning(code, data):
    (found,) = compile(data, registry=REGISTRY).warnings
    assert found.code == code
    assert compile(patched(data, found, REGISTRY), registry=REGISTRY).warnings == ()
    assert compile(data, registry=Registry(KINDS, warnings={code: "off"}), strict=True).warnings == ()


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_plan_is_left_alone(name):
    assert compile(SOUND[name], registry=REGISTRY).warnings == ()


def test_an_unused_input_has_no_fix():
    (found,) = compile(chain(stage("a"), inputs=TICKET), registry=REGISTRY).warnings
    assert (found.code, found.pointer, found.fix) == ("unused-input", "/inputs/0/name", None)


def test_the_whole_clean_up_runs_before_the_run_fails():
    (found,) = compile(SLIPS["unrepaired-failure"][1], registry=REGISTRY).warnings
    assert found.fix.description == "lead `tell` to `failed`"
