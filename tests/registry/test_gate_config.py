"""A gate or a worker that cannot work is refused with its key, and one that can is stored without loss."""

import pickle

import pytest
from plans import ROOT, chain, codes, record, stage, write_files

from plan_compiler import ExecutionPlanCompiler, Gate, Registry, RegistryError, compile

NUMBER, TEXT = {"type": "number"}, {"type": "string"}
KINDS = {
    "refund": record(amount=NUMBER | {"minimum": 0}, note=TEXT),
    "batch": record(invoices={"type": "array", "items": record(amount=NUMBER)}, title=TEXT),
    "judgement": record(score={"type": "integer", "minimum": 0, "maximum": 10}, notes={"type": "array"}, word=TEXT),
    "payment": {"type": "object"},
}
GATE = {"before": "payment", "given": "refund", "kind": "judgement", "field": "score", "op": "ge", "value": 8}
SMALL = {"field": "amount", "op": "le", "value": 500}


@pytest.mark.parametrize(
    ("keys", "phrase"),
    [
        ({"given": "refnud"}, "given: `refnud` is not a kind"),
        ({"before": None}, "given: it needs `before`"),
        ({"before": "judgement"}, "before: it equals `kind`"),
        ({"after": "batch"}, "after: a gate with `given` cannot"),
        *(({key: True}, f"{key}: a gate with `given` cannot") for key in ("sees_all", "per_item", "never")),
        ({"given": None, "items": "invoices"}, "items: it needs `given`"),
        ({"given": None, "unless": SMALL}, "unless: it needs `given`"),
        ({"given": None, "repeatable": True}, "repeatable: it needs `given`"),
        ({"repeatable": "yes"}, "repeatable: it must be true or false"),
        ({"op": ">="}, "op: it must be one of lt, le, gt, ge"),
        ({"value": "8"}, 'value: `op` compares numbers, and "8" is not one'),
        ({"value": True}, "value: `op` compares numbers"),
        ({"value": float("nan")}, "value: it must be"),
        ({"value": 10**400}, "value: no plan can hold"),
        ({"field": "word"}, "op: it compares numbers, but `word` is a string"),
        ({"field": "notes"}, "use `notes.length`"),
        ({"op": "gt", "value": 10}, "value: `score` is a whole number >= 0 and <= 10, so it is never `gt` 10"),
        ({"field": "notes.length", "op": "lt", "value": 0}, "never `lt` 0"),
        ({"given": "batch", "items": "bills"}, "items: the kind does not declare `bills`"),
        ({"given": "batch", "items": "title"}, "items: `title` is a string, not a list"),
        ({"given": "batch", "unless": SMALL}, "unless: field: `batch` does not declare `amount`"),
        ({"given": "batch", "items": "invoices", "unless": SMALL | {"field": "title"}}, "an item of `invoices` does"),
        ({"unless": SMALL | {"field": "note"}}, "unless: op: it compares numbers"),
        ({"unless": SMALL | {"op": "lt", "value": 0}}, "unless: value: `amount` is a number >= 0"),
        ({"unless": {"field": "amount", "value": "small"}}, 'never "small"'),
    ],
)
def test_a_gate_that_cannot_work_is_refused_with_its_key(keys, phrase):
    with pytest.raises(RegistryError, match=r"^gates\[0\]: ") as caught:
        Registry(KINDS, gates=[Gate(**GATE | keys)])
    assert phrase in str(caught.value)


@pytest.mark.parametrize("unless", [{"field": "amount"}, SMALL | {"kind": "refund"}, "amount <= 500"])
def test_unless_has_only_its_own_keys(unless):
    with pytest.raises(RegistryError, match="unless: it has `field` and `value`"):
        Gate(**GATE, unless=unless)


def test_a_gate_is_written_with_only_the_newer_keys_that_it_uses():
    plain = {"kind": "judgement", "field": "score", "value": 0, "after": None, "before": None}
    assert Gate(**plain).to_dict() == plain
    whole = GATE | {"after": None, "unless": {"field": "amount", "value": 0}, "repeatable": True}
    assert Gate(**whole).to_dict() == whole


@pytest.mark.parametrize(
    ("good", "bad", "phrase"),
    [
        ('op = "le"', 'op = "<="', "gates[0].unless.op: it must be one of lt, le, gt, ge"),
        ("value = 1000", "limit = 1000", "gates[0].unless.limit: unknown key"),
        ("approval = { person", "aproval = { person", "workers.kinds.aproval: `aproval` is not a kind"),
        ("person = true", 'person = true, model = "m"', "workers.kinds.approval: a worker has exactly one of"),
        ("person = true, ", "", "workers.kinds.approval: a worker has exactly one of"),
        ("person = true", "person = true, settings = {}", "settings: only a worker with a `model`"),
        ("wait_seconds = 86400", "wait_seconds = 0", "workers.kinds.approval.wait_seconds: 0"),
        ('["python3", "pay.py"]', '"python pay.py"', "workers.kinds.transfer.command: no shell runs it"),
    ],
)
def test_a_mistake_in_the_file_is_named_by_its_key(tmp_path, good, bad, phrase):
    text = (ROOT / "examples/invoices/artifacts.config.toml").read_text().replace(good, bad)
    with pytest.raises(RegistryError) as caught:
        Registry.load(write_files(tmp_path, {"c.toml": text}) / "c.toml")
    assert phrase in str(caught.value)


def test_workers_are_plain_data_and_no_part_of_the_digest():
    workers = {"architect": "a:b", "kinds": {"payment": {"command": ["pay"], "tries": 1}}}
    staffed, data = Registry(KINDS, workers=workers), chain(stage("a", "payment"))
    assert pickle.loads(pickle.dumps(staffed)).workers == staffed.limited_to(["payment"]).workers == workers
    assert compile(data, registry=staffed).digest == compile(data, registry=Registry(KINDS)).digest


def test_a_limited_registry_offers_its_other_kinds_to_inputs_only():
    compiler = ExecutionPlanCompiler(Registry(KINDS).limited_to(["judgement", "payment"]))
    work = compiler.response_format()["properties"]["stages"]["items"]["anyOf"][0]
    assert work["properties"]["kind"]["enum"] == ["judgement", "payment"]
    assert "refund" not in compiler.prompt("A goal")
    assert "`amount`: a number" in compiler.prompt("A goal", inputs={"claim": "refund"})
    claim = [{"name": "claim", "kind": "refund"}]
    assert codes(chain(stage("a", "payment", needs=["claim"]), inputs=claim), compiler.registry) == []
    for writer in (stage("a", "refund"), {"id": "a", "produces": "claim", "overwrites": True}):
        assert codes(chain(writer, inputs=claim), compiler.registry) == ["unknown-kind"]
    for kinds in ([], ["poem"]):
        with pytest.raises(RegistryError):
            compiler.registry.limited_to(kinds)
