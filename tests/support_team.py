"""A support team's config, which uses every key of a kind, and a sound plan for it."""

import copy

from plan_compiler import Gate, Kind, Registry


def record(**fields):
    properties = {name: {"type": kind} if isinstance(kind, str) else kind for name, kind in fields.items()}
    return {"type": "object", "properties": properties, "required": list(fields)}


TICKET = {"kind": "export", "items": "tickets"}
KINDS = {
    "export": {
        "schema": record(tickets={"type": "array", "items": record(id="integer", total="number", account="string")}),
        "llm_emitted": False,
        "takes": {},
        "idempotent": True,
    },
    "refund": {
        "schema": record(amount="number", account="string", currency={"enum": ["EUR", "USD", "GBP"]}),
        "concurrent": True,
        "takes": {
            "ticket": TICKET,
            "previous": {"kind": "refund", "optional": True},
            "verdict": {"kind": "approval", "optional": True},
        },
    },
    "approval": {
        "schema": record(approved="boolean"),
        "llm_emitted": False,
        "concurrent": True,
        "takes": {"refund": "refund", "ticket": TICKET},
        "instructions": "Approve this refund if the ticket justifies it.",
        "role": "manager",
        "people": 2,
        "escalate": "director",
    },
    "payment": {
        "schema": record(reference="string"),
        "llm_emitted": False,
        "concurrent": True,
        "takes": {"refund": "refund", "ticket": TICKET},
        "requires": [
            {"field": "refund.amount", "op": "le", "other": "ticket.total"},
            {"field": "refund.account", "other": "ticket.account"},
            {"field": "refund.currency", "one_of": ["EUR", "USD"]},
        ],
        "once": "ticket.id",
        "limits": [{"sum": "refund.amount", "max": 10000, "per": "run", "role": "finance"}],
    },
    "report": {"schema": record(summary="string"), "takes": {"payments": {"kind": "payment", "many": True}}},
}
GATE = {
    "name": "Over 500 needs a manager",
    "before": "payment",
    "given": "refund",
    "kind": "approval",
    "field": "approved",
    "value": True,
    "unless": {"field": "amount", "op": "le", "value": 500},
}
PLAN = {
    "goal": "Refund the open tickets",
    "stages": [
        {"id": "fetch", "produces": "open", "kind": "export"},
        {"id": "each", "for_each": {"artifact": "open", "field": "tickets", "as": "item", "start": "draft"}},
        {"id": "draft", "produces": "offer", "kind": "refund", "needs": ["item"]},
        {"id": "ask", "prompt": "Say yes.", "produces": "answer", "kind": "approval", "needs": ["offer", "item"]},
        {"id": "pay", "produces": "paid", "kind": "payment", "needs": ["offer", "item"]},
        {"id": "sum", "produces": "summary", "kind": "report", "needs": ["paid"]},
    ],
    "edges": [
        {"from": "fetch", "to": "each"},
        {"from": "draft", "to": "ask"},
        {
            "from": "ask",
            "to": "pay",
            "condition": {"type": "artifact_field_equals", "field": "approved", "value": True},
        },
        {"from": "ask", "to": "failed"},
        {"from": "pay", "to": "done"},
        {"from": "each", "to": "sum"},
        {"from": "sum", "to": "done"},
    ],
}


def team(gates=(GATE,), settings=None, **changes):
    """Build the registry, with some keys of some kinds changed."""
    kinds = {name: Kind(**KINDS.get(name, {}) | changes.get(name, {})) for name in KINDS | changes}
    return Registry(kinds, gates=[Gate(**gate) for gate in gates], **settings or {})


def team_plan(**changes):
    """Return the plan, with some keys of some stages changed."""
    plan = copy.deepcopy(PLAN)
    for stage in plan["stages"]:
        stage.update(changes.get(stage["id"], {}))
    return plan
