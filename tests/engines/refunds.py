"""A support team's refunds, with a bank that keeps its own list of what it has paid."""

import json

from plans import FAILS, compare, equals, plan, record, stage

from plan_compiler import Gate, Kind, Registry, WaitForAnswer, compile

YES, NO = {"approved": True}, {"approved": False}
NUMBER, TEXT = {"type": "number"}, {"type": "string"}
TICKET = record(["id", "amount"], id={"type": ["number", "string", "null"]}, amount=NUMBER, total=NUMBER, shop=TEXT)
AN_ITEM = {"kind": "export", "items": "tickets"}
ONCE = {"once": "ticket.id"}
OVER_500 = Gate(
    name="Over 500 needs a manager",
    before="payment",
    given="refund",
    kind="approval",
    field="approved",
    value=True,
    unless={"field": "amount", "op": "le", "value": 500},
)


def registry(gates=(), approval=None, **payment):
    takes = {"refund": "refund", "ticket": AN_ITEM}
    kinds = {
        "export": Kind(record(tickets={"type": "array", "items": TICKET}), llm_emitted=False, takes={}),
        "refund": Kind(record(amount=NUMBER), takes={"ticket": AN_ITEM}, concurrent=True),
        "approval": Kind(record(approved={"type": "boolean"}), takes=takes, concurrent=True, **approval or {}),
        "payment": Kind(record(ref=TEXT), llm_emitted=False, takes=takes, concurrent=True, **payment),
    }
    return Registry(kinds, gates=gates)


def refunds(*edges, gates=(), approval=None, in_order=False, visits=3, goal="g", **payment):
    """Each ticket is drafted and paid, and under a gate first approved. `edges` replace those for a failed payment."""
    each = {"artifact": "export", "field": "tickets", "as": "row", "start": "draft", "in_order": in_order}
    stages = [
        {"id": "each", "for_each": each | {"max_items": 100_000}},
        stage("draft", "refund", needs=["row"], max_visits=visits),
        stage("pay", "payment", needs=["draft", "row"], max_visits=visits),
    ]
    onward = [("draft", "pay")]
    if gates:
        stages.append(stage("approve", "approval", needs=["draft", "row"]))
        small = [("draft", "pay", compare("amount", "le", 500))] * bool(gates[0].unless)
        onward = [*small, ("draft", "approve"), ("approve", "pay", equals("approved", True))]
        onward += [] if any(edge[0] == "approve" for edge in edges) else [("approve", "done")]
    data = plan(stages, ("each", "done"), *onward, ("pay", "done"), *(edges or [("pay", "done", FAILS)]), goal=goal)
    return compile(
        data | {"inputs": [{"name": "export", "kind": "export"}]}, registry=registry(gates, approval, **payment)
    )


def export(*tickets):
    """Each ticket is a dict, or else its id and its amount."""
    rows = [each if isinstance(each, dict) else {"id": each[0], "amount": each[1]} for each in tickets]
    return {"export": {"tickets": rows}}


class Bank:
    """A handler that drafts, asks and pays. Each of `mishaps` is raised once: after the payment, or else `before`."""

    def __init__(self, file, *mishaps, before=False):
        self.file, self.mishaps, self.before = file, list(mishaps), before
        file.touch()

    def __call__(self, step):
        if step.stage.kind == "refund":
            return {"amount": step.inputs["ticket"]["amount"]}
        if step.stage.kind == "approval":
            raise WaitForAnswer(step.inputs["refund"])
        if not (self.before and self.mishaps):
            receipt = self.pay(step)
        if self.mishaps:
            raise self.mishaps.pop(0)
        return receipt

    def pay(self, step):
        entry = {"id": step.inputs["ticket"]["id"], "amount": step.inputs["refund"]["amount"], "key": step.key}
        with self.file.open("a") as file:
            file.write(json.dumps(entry) + "\n")
        return {"ref": f"paid {entry['id']}"}

    @property
    def entries(self):
        return [json.loads(line) for line in self.file.read_text().split("\n")[:-1]]

    @property
    def paid(self):
        return [entry["id"] for entry in self.entries]
