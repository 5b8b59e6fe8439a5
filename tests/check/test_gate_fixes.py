"""A plan that all but meets a gate gets a fix, and the fixed plan compiles."""

import json

import pytest
from groups import for_each, router
from plans import FAILS, ROOT, codes, compare, errors, negation, patched, plan, record, stage

from plan_compiler import ExecutionPlanCompiler, Gate, Kind, Registry, compile

NUMBER = {"type": "number"}
SCHEMAS = {
    "refund": record(amount=NUMBER),
    "batch": record(invoices={"type": "array", "items": record(amount=NUMBER)}),
    "judgement": record(score=NUMBER, findings={"type": "array", "items": {"type": "string"}}),
    "payment": {"type": "object"},
}
KINDS = {name: Kind(schema, concurrent=True) for name, schema in SCHEMAS.items()}
SMALL = {"field": "amount", "op": "le", "value": 500}
CLAIM = [{"name": "claim", "kind": "refund"}]
JUDGE, PAY = stage("judge", "judgement", needs=["claim"]), stage("pay", "payment", needs=["claim"])
GOOD = compare("score", "ge", 8)


def gated(**keys):
    gate = {"before": "payment", "given": "refund", "kind": "judgement", "field": "score", "op": "ge", "value": 8}
    return Registry(KINDS, gates=[Gate(**gate | keys)])


def judged(*edges, stages=(JUDGE, PAY)):
    edges = edges or [("judge", "pay", GOOD), ("judge", "failed")]
    return plan(list(stages), *edges, ("pay", "done"), inputs=CLAIM)


def fixed(data, registry):
    (found,) = errors(data, registry)
    result = patched(data, found, registry)
    assert codes(result, registry) == []
    return result


@pytest.mark.parametrize("given", ["refund", None])
@pytest.mark.parametrize(
    ("op", "loose", "tight", "targets"),
    [
        ("ge", compare("score", "ge", 0.8), GOOD, ("pay", "failed")),
        ("ge", compare("score", "gt", 7), GOOD, ("pay", "failed")),
        ("ge", compare("score", "lt", 7), compare("score", "lt", 8), ("failed", "pay")),
        ("ge", negation(compare("score", "le", 5)), negation(compare("score", "lt", 8)), ("pay", "failed")),
        ("gt", GOOD, compare("score", "gt", 8), ("pay", "failed")),
        ("lt", compare("score", "gt", 8), GOOD, ("failed", "pay")),
    ],
)
def test_a_loose_threshold_becomes_the_gates(given, op, loose, tight, targets):
    def with_test(condition):
        return judged(("judge", targets[0], condition), ("judge", targets[1]))

    assert fixed(with_test(loose), gated(op=op, given=given)) == with_test(tight)


def test_a_gate_on_equality_tightens_a_count():
    def with_most(count):
        return judged(("judge", "pay", compare("findings.length", "le", count)), ("judge", "failed"))

    assert fixed(with_most(2), gated(field="findings.length", op=None, value=0)) == with_most(0)


@pytest.mark.parametrize(("op", "targets"), [("le", ("pay", "judge")), ("gt", ("judge", "pay"))])
def test_a_loose_exemption_becomes_the_gates(op, targets):
    def with_limit(limit):
        sorting = [("sort", targets[0], compare("amount", op, limit, artifact="claim")), ("sort", targets[1])]
        return judged(*sorting, ("judge", "pay", GOOD), ("judge", "failed"), stages=[router("sort"), JUDGE, PAY])

    assert fixed(with_limit(5000), gated(unless=SMALL)) == with_limit(500)


def test_a_threshold_that_lets_nothing_by_is_left_alone():
    def with_bar(bar):
        hopeless = ("judge", "failed", compare("score", "lt", 3))
        edges = [hopeless, ("judge", "pay", compare("score", "ge", bar)), ("judge", "done")]
        return judged(*edges)

    assert fixed(with_bar(7), gated()) == with_bar(8)


def test_a_check_is_given_its_subject():
    assert fixed(judged(stages=[JUDGE | {"needs": []}, PAY]), gated()) == judged()


def test_a_check_is_given_its_item():
    def with_needs(*needs):
        stages = [for_each("each", "judge", "due", "invoices", "claim"), JUDGE | {"needs": list(needs)}, PAY]
        edges = [("each", "done"), ("judge", "pay", GOOD), ("judge", "done")]
        return plan(stages, *edges, inputs=[{"name": "due", "kind": "batch"}])

    assert fixed(with_needs(), gated(given="batch", items="invoices")) == with_needs("claim")


def test_the_check_of_one_subject_is_not_stretched_over_another():
    other = [stage("other", "refund"), stage("second", "judgement", needs=["other"])]
    edges = [("other", "second"), ("second", "pay", GOOD), ("second", "judge")]
    (found,) = errors(judged(*edges, ("judge", "pay", GOOD), ("judge", "failed"), stages=[*other, JUDGE, PAY]), gated())
    assert (found.code, found.fix) == ("gate-bypassed", None)


@pytest.mark.parametrize("given", ["refund", None])
@pytest.mark.parametrize("slot", ["deputy", "judge"])
def test_a_deputy_overwrites_the_slot_of_the_check_that_failed(given, slot):
    def with_deputy(slot, **keys):
        stages = [JUDGE, JUDGE | {"id": "deputy", "produces": slot} | keys, PAY | {"optional_needs": [slot]}]
        own = [("judge", "pay", GOOD), ("judge", "failed"), ("judge", "deputy", FAILS)]
        return judged(*own, ("deputy", "pay", GOOD | {"artifact": slot}), ("deputy", "failed"), stages=stages)

    assert fixed(with_deputy(slot), gated(given=given)) == with_deputy("judge", overwrites=True)


def test_the_fix_for_the_invoices_example_gives_the_corrected_plan():
    folder = ROOT / "examples/invoices"
    wrong, right = (json.loads((folder / name).read_text()) for name in ("plan.json", "corrected.json"))
    registry = Registry.discover(folder / "plan.json")
    assert fixed(wrong, registry) == right
    run = compile(right, registry=registry).start({"due": json.loads((folder / "due.json").read_text())})
    assert {step.item: step.stage.id for step in run.ready} == {(0,): "pay", (1,): "approve", (2,): "pay"}


@pytest.mark.parametrize(
    ("keys", "phrase"),
    [
        ({}, "whose `score` is 8 or more"),
        ({"unless": SMALL}, "if the subject's `amount` is 500 or less"),
        ({"given": "batch", "items": "invoices", "unless": SMALL}, "an item of `invoices`"),
        ({"given": None, "before": None, "after": "refund", "op": "lt"}, "whose `score` is less than 8"),
    ],
)
def test_the_prompt_states_a_gate_with_its_numbers_and_shows_a_plan_that_meets_it(keys, phrase):
    compiler = ExecutionPlanCompiler(gated(**keys), strict=True)
    prompt = compiler.prompt("A goal")
    examples = [compiler.compile(block.partition("```")[0]) for block in prompt.split("```json\n")[1:]]
    assert phrase in prompt
    bound = {"judgement", compiler.registry.gates[0].before or "refund"}
    assert any(bound <= {entry.kind for entry in example.stages} for example in examples)
    assert ("router" in json.dumps(compiler.response_format())) == ("unless" in keys)


def test_a_check_of_two_subjects_keeps_the_one_that_is_acted_on():
    def with_needs(*needs):
        stages = [stage("other", "refund"), JUDGE | {"needs": list(needs)}, PAY]
        return judged(("other", "judge"), ("judge", "pay", GOOD), ("judge", "failed"), stages=stages)

    assert fixed(with_needs("claim", "other"), gated()) == with_needs("claim")


@pytest.mark.parametrize(("op", "targets"), [("le", ("pay", "judge")), ("gt", ("judge", "pay"))])
def test_a_subject_that_is_never_spared_is_always_checked(op, targets):
    def with_edges(*edges):
        stages = [stage("claim", "refund"), JUDGE, PAY]
        return judged(*edges, ("judge", "pay", GOOD), ("judge", "failed"), stages=stages) | {"inputs": []}

    sorting = ("claim", targets[0], compare("amount", op, 500)), ("claim", targets[1])
    assert fixed(with_edges(*sorting), gated(unless=SMALL)) == with_edges(("claim", "judge"))
