"""Each item has a name of its own, and says how it ended and why."""

import pytest
from plans import BUNDLED, FAILS, NOTE, equals, plan, record, stage

from plan_compiler import Gate, Kind, Registry, compile
from plan_compiler.runtime.briefs import failure_in_brief, item_labels
from plan_compiler.runtime.items import item_outcomes
from plan_compiler.runtime.run import state_of

INVOICE = record(number={"type": "string"}, amount={"type": "number"})
KINDS = {
    **BUNDLED.kinds,
    "invoices": Kind(record(items={"type": "array", "items": INVOICE})),
    "approval": Kind(record(approved={"type": "boolean"}), llm_emitted=False, concurrent=True),
    "payment": Kind(record(summary={"type": "string"}), llm_emitted=False, concurrent=True),
}
GATE = Gate(
    kind="approval",
    field="approved",
    value=True,
    before="payment",
    given="invoices",
    items="items",
    unless={"field": "amount", "op": "le", "value": 1000},
)


def invoices(threshold=100, gates=()):
    each = {"id": "each", "for_each": {"artifact": "todo", "field": "items", "as": "invoice", "start": "route"}}
    large = {"type": "artifact_field_compare", "artifact": "invoice", "field": "amount", "op": "gt", "value": threshold}
    stages = [
        each | {"at_least": 1},
        {"id": "route", "router": True},
        stage("approve", "approval", needs=["invoice"]),
        stage("pay", "payment", needs=["invoice"]),
    ]
    edges = [("each", "done"), ("route", "approve", large), ("route", "pay"), ("pay", "done")]
    edges += [("approve", "pay", equals("approved", True)), ("approve", "done"), ("approve", "done", FAILS)]
    written = plan(stages, *edges, inputs=[{"name": "todo", "kind": "invoices"}])
    return compile(written, registry=Registry(KINDS, gates=gates))


def started(compiled, *amounts):
    return compiled.start({"todo": {"items": [{"amount": a, "number": f"I-{n}"} for n, a in enumerate(amounts)]}})


def told(run):
    return [(item.label, item.ending, item.is_refused, item.why) for item in item_outcomes(state_of(run))]


def test_paid_refused_failed_and_open_items_read_differently():
    run = started(invoices(gates=[GATE]), 5, 500, 6, 700, 800)
    run.advance("each#1[0]/pay#1", NOTE)
    run.advance("each#1[1]/approve#1", {"approved": False}, by="mary")
    run.fail("each#1[2]/pay#1", 'exited with status 1: Traceback:\n  File "pay.py", line 3\n    x()\nKeyError: 7')
    run.advance("each#1[3]/approve#1", {"approved": True})
    paid = "ended at `pay`; at `route`, invoice.amount is 5, so not (invoice.amount > 100)"
    assert told(run) == [
        ("I-0, amount 5", "done", False, paid),
        ("I-1, amount 500", "done", True, "mary refused it at `approve`: approved is false"),
        ("I-2, amount 6", "failed", False, "stage `pay` failed: exited with status 1: KeyError: 7"),
        ("I-3, amount 700", "unfinished", False, "at `pay`"),
        ("I-4, amount 800", "unstarted", False, ""),
    ]


def test_without_a_gate_the_last_test_tells_a_refusal():
    run = started(invoices(), 500)
    run.advance("each#1[0]/approve#1", {"approved": False})
    assert told(run)[0][1:] == ("done", False, "ended at `approve`, since approve.approved is false")


def test_an_item_keeps_the_test_that_it_met_when_a_revision_moves_it():
    run = started(invoices(), 5, 500)
    run.advance("each#1[0]/pay#1", NOTE)
    run = invoices(600).adopt(run)
    run.advance("each#1[1]/pay#1", NOTE)
    assert [why.rpartition("so ")[2] for *_, why in told(run)] == [f"not (invoice.amount > {n})" for n in (100, 600)]


@pytest.mark.parametrize(
    ("items", "labels"),
    [
        (["a.py", "", 7, [1]], ["a.py", '""', "7", "[1]"]),
        (["a", "a"], ["a (item 0)", "a (item 1)"]),
        ([{"name": "Acme", "a": 1, "b": 1, "c": 1, "ticket_id": n} for n in (1, 2)], ["ticket_id 1", "ticket_id 2"]),
        ([{"kind": "x", "order": {"id": f"O-{n}"}} for n in (1, 2)], ["O-1", "O-2"]),
        ([{"amount": 5, "id": "T-1"}], ["T-1, amount 5"]),
    ],
)
def test_labels_tell_items_apart(items, labels):
    assert item_labels(items) == labels


def test_a_long_label_keeps_its_end():
    assert [label[-4:] for label in item_labels([f"{'folder/' * 20}{name}.py" for name in "ab"])] == ["a.py", "b.py"]


@pytest.mark.parametrize(
    ("reason", "brief"),
    [
        ("the bank\nis closed", "the bank is closed"),
        (
            '`p` exited: Traceback:\n  File "p", line 1\n    x\nOSError: no',
            "`p` exited: OSError: no",
        ),
        ("`p` exited: /p.js:1\nthrow e\n^\n\nError: no\n    at f (p.js:1)\n\nNode.js v20", "`p` exited: Error: no"),
        ("`p` exited: Exception in main: no\n\tat P.main(P.java:1)", "`p` exited: Exception in main: no"),
    ],
)
def test_a_failure_is_told_by_its_cause(reason, brief):
    assert failure_in_brief(reason) == brief
