"""The rules of a kind, the people and the project: how they are read, refused, digested and locked."""

import json
import pickle
from pathlib import Path

import pytest
from support_team import GATE, KINDS, PLAN, TICKET, record, team

from plan_compiler import Gate, Kind, Lock, LockError, Registry, RegistryError, compile
from plan_compiler.registry import Limit, Parameter, Person, Project, Requirement, is_action
from plan_compiler.runtime.comparison import rules_lacking
from plan_compiler.runtime.lock_format import checksum

NOTE = '[kinds.note]\nschema = { type = "object" }\n'
SUM = {"sum": "refund.amount", "max": 5, "per": "day"}


def compiled(**changes):
    return compile(PLAN, registry=team(**changes))


def loaded(folder, text):
    folder.mkdir(exist_ok=True)
    (folder / "artifacts.config.toml").write_text(NOTE + text)
    return Registry.load(folder / "artifacts.config.toml")


def test_plain_data_becomes_records():
    payment = team().kinds["payment"]
    assert payment.takes == {"refund": Parameter(("refund",)), "ticket": Parameter(("export",), "tickets")}
    assert payment.requires[2] == Requirement(field="refund.currency", one_of=("EUR", "USD"))
    assert payment.once == ("ticket.id",)
    assert payment.limits == (Limit(sum="refund.amount", max=10000, per="run", role="finance"),)
    assert hash(pickle.loads(pickle.dumps(team())).kinds["payment"]) == hash(payment)


@pytest.mark.parametrize("value", [False, 0, ""])
def test_a_falsy_value_is_a_value(value):
    kind = Kind({}, requires=[{"field": "a.b", "value": value}])
    assert json.dumps(kind.rules()) == json.dumps({"requires": [{"field": "a.b", "value": value}]})


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"takes": ["refund"]}, "takes: .* is not of type"),
        ({"takes": {"a.b": "refund"}}, "no dot"),
        ({"takes": {"refund": "refnd"}}, "kinds.payment.takes.refund: `refnd` is not a kind"),
        ({"takes": {"refund": {"kinds": "refund"}}}, "takes.refund.kinds: unknown key; use one of kind, items"),
        ({"takes": {"refund": {"kind": []}}}, "takes.refund.kind: "),
        ({"takes": {"refund": {"kind": "refund", "items": "amount"}}}, "items: `amount` is a number, not a list"),
        ({"takes": {"t": {"kind": ["export", "refund"], "items": "tickets"}}}, "`refund` does not declare `tickets`"),
        ({"takes": None}, r"requires\[0\].field: .* `refund` is none; state them in `takes`"),
        ({"takes": {"refund": {"kind": "refund", "many": True}, "ticket": TICKET}}, "`refund` has `many`"),
        ({"takes": {"refund": ["refund", "report"], "ticket": TICKET}}, "`report` does not declare `amount`"),
        ({"once": "id"}, "once: a path starts with .* use one of refund, ticket"),
        ({"once": "ticket.number"}, "once: an item of `tickets` in `export` does not declare `number`"),
        ({"once": "ticket"}, "once: `ticket` is an object, but a key is"),
        ({"once": []}, "once: "),
        ({"requires": [{"field": "refund.amount"}]}, "exactly one of `value`, `one_of` and `other`"),
        ({"requires": [{"field": "refund.amount", "value": 1, "other": "ticket.total"}]}, "exactly one of"),
        ({"requires": [{"field": "refund.amount", "op": "eq", "value": 1}]}, "for equality, leave it out"),
        ({"requires": [{"field": "refund.amount", "op": "le", "one_of": [1]}]}, "`one_of` tests for equality"),
        ({"requires": [{"field": "refund.amount", "value": "5"}]}, 'is a number, never "5"'),
        ({"requires": [{"field": "refund.amount", "value": float("nan")}]}, "requires: "),
        ({"requires": [{"field": "refund.account", "op": "le", "value": 5}]}, "op: it compares numbers"),
        ({"requires": [{"field": "refund.currency", "one_of": ["EUR", "eur"]}]}, 'one_of: .* never "eur"'),
        ({"requires": [{"field": "refund.amount", "other": "ticket.account"}]}, "never equal"),
        ({"requires": [{"field": "refund.currency", "other": "ticket.id"}]}, "never equal"),
        ({"requires": [{"field": "refund.amount", "other": "refund.amount"}]}, "says nothing"),
        ({"requires": [{"field": "refund.amount", "op": "lt", "other": "ticket.account"}]}, "compares numbers"),
        ({"limits": [SUM | {"sum": "refund.account"}]}, r"limits\[0\].sum: .* only numbers add up"),
        ({"limits": [SUM | {"per": "week"}]}, 'per: it must be "run" or "day"'),
        ({"limits": [SUM | {"max": -1}]}, r"limits\[0\].max"),
        ({"limits": [SUM | {"by": "ticket.who"}]}, r"limits\[0\].by: .* does not declare `who`"),
        ({"instructions": " "}, "instructions: it must be text"),
        ({"role": ["manager"]}, "role: it must be a role's name"),
        ({"people": True}, "people: it must be a whole number"),
        ({"people": 2}, "no gate has `payment` as its `kind`"),
        ({"idempotent": "yes"}, "idempotent: it must be true or false"),
    ],
)
def test_a_bad_rule_is_refused_with_its_key(keys, message):
    with pytest.raises(RegistryError, match=message):
        team(payment=keys)


def test_a_path_may_be_a_plain_item_or_a_length():
    mail = {
        "schema": {},
        "takes": {"to": {"kind": "list", "items": "addresses"}, "all": "list"},
        "once": "to",
        "limits": [{"sum": "all.addresses.length", "max": 5, "per": "day", "by": "to"}],
    }
    addresses = {"schema": record(addresses={"type": "array", "items": {"type": "string"}})}
    assert team(mail=mail, list=addresses).kinds["mail"].once == ("to",)


def test_which_kinds_are_actions():
    registry = team(
        form={"schema": {}, "llm_emitted": False, "role": "clerk"},
        post={"schema": {}},
        gates=[GATE, {"before": "post", "kind": "approval", "field": "approved", "value": True}],
    )
    actions = [name for name in registry.kinds if is_action(name, registry.kinds, registry.gates)]
    assert actions == ["export", "payment", "post"]


@pytest.mark.parametrize("worker", [{"model": "m"}, {"command": ["x"]}])
def test_a_role_keeps_a_kind_from_programs_unless_it_is_an_action(worker):
    for keys in ({"people": 1}, {"role": None}):
        with pytest.raises(RegistryError, match=r"workers\.kinds\.approval: .* use `person = true`"):
            team(approval=keys, settings={"workers": {"kinds": {"approval": worker}}})
    assert team(payment={"role": "finance"}, settings={"workers": {"kinds": {"payment": worker}}}).workers


def test_people_and_their_roles(tmp_path):
    registry = loaded(tmp_path, '[people]\nmary = { roles = ["a", "b"], notify = "${URL}" }\njo.roles = ["b"]')
    assert registry.people == {"mary": Person(("a", "b"), "${URL}"), "jo": Person(("b",))}
    assert pickle.loads(pickle.dumps(registry)).roles == {"a": ("mary",), "b": ("mary", "jo")}


def test_a_relative_path_starts_at_the_config(tmp_path, monkeypatch):
    for folder in (tmp_path / "one", tmp_path / "two"):
        loaded(folder, '[project]\nstore = "runs.db"\nledger = "postgresql://u:secret@db/x"')
        monkeypatch.chdir(folder)
        project = Registry.load("artifacts.config.toml").limited_to(["note"]).project
        assert project == Project(folder.resolve() / "runs.db", "postgresql://u:secret@db/x")
        assert "secret" not in repr(project)
    with pytest.raises(RegistryError, match="absolute path"):
        Registry({"note": {}}, project={"store": Path("runs.db")})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[people]\nmary.roles = []\nMary.roles = []", "people.Mary: it differs from `mary` only by case"),
        ('[people]\n"mary ".roles = []', "is no name"),
        ('[people]\nmary = ["manager"]', "a person is a table"),
        ('[people]\nmary = { roles = [], notify = ["x://secret"] }', "notify: it must be one Apprise URL"),
        ('[project]\nstore = "~/runs.db"', "project.store: `~`"),
        ('[project]\nledger = "${LEDGER}"', "project.ledger: `~` and variables"),
        ('[project]\nledger = "mysql://u:secret@db"', "postgresql://"),
        ('[project]\nstore = "postgresql://u:secret@db"', "must be a file's path"),
        ('[project]\nurl = "example.com"', "https://"),
        ('[workers.kinds]\nnote = { model = "m", answer = "a" }', "answer: only a worker with a `command`"),
    ],
)
def test_a_bad_table_is_refused_and_shows_no_secret(tmp_path, text, message):
    with pytest.raises(RegistryError, match=message) as error:
        loaded(tmp_path, text)
    assert "secret" not in str(error.value)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"export": {"takes": None}}, "`export` takes nothing"),
        ({"approval": {"instructions": "Be kind."}}, "`approval` has the instructions"),
        ({"approval": {"role": "clerk"}}, "by the role `manager`"),
        ({"approval": {"people": 1}}, "2 different people"),
        ({"approval": {"escalate": None}}, "escalates to the role `director`"),
        ({"payment": {"requires": KINDS["payment"]["requires"][1:]}}, "`refund.amount` <= `ticket.total`"),
        ({"payment": {"once": "ticket.account"}}, "acts once for each `ticket.id`"),
        ({"payment": {"limits": [SUM]}}, "within 10000 in a run"),
        ({"gates": [GATE | {"unless": GATE["unless"] | {"value": 900}}]}, 'the gate "Over 500 needs a manager"'),
    ],
)
def test_each_rule_is_in_the_digest_and_the_lock_and_counts_as_a_gate(changes, words):
    whole, other = compiled(), compiled(**changes)
    assert whole.digest != other.digest
    assert any(words in str(change) for change in whole.diff(other)) or "gates" in changes
    reopened = Lock.from_json(other.lock().to_json(), registry=team()).plan
    assert reopened.digest == other.digest
    for stricter in (whole, team()):
        (lack,) = rules_lacking(reopened, stricter)
        assert words in lack


def test_spelling_names_and_idempotence_are_not_in_the_digest():
    requires = [{"field": "refund.currency", "one_of": ["USD", "EUR"]}, *KINDS["payment"]["requires"][:2]]
    takes = {"ticket": TICKET | {"many": False}, "refund": {"kind": ["refund"]}}
    other = compiled(
        payment={"requires": requires, "takes": takes, "once": ["ticket.id"], "idempotent": True},
        gates=[GATE | {"name": "Another name"}],
    )
    assert (other.digest, rules_lacking(other, team())) == (compiled().digest, [])
    assert list(map(str, compiled().diff(other))) == ["in kind `payment`, `idempotent` changed from false to true"]


def test_a_lock_keeps_names_and_idempotence_and_the_config_wins():
    text = compiled().lock().to_json()
    plan = Lock.from_json(text).plan
    assert (plan.gates[0].title, plan.kinds["export"].idempotent) == (GATE["name"], True)
    config = team(export={"idempotent": False}, payment={"idempotent": True}, gates=[GATE | {"name": "New"}])
    plan = Lock.from_json(text, registry=config).plan
    assert (plan.gates[0].title, plan.kinds["export"].idempotent, plan.kinds["payment"].idempotent) == (
        "New",
        False,
        True,
    )


@pytest.mark.parametrize(
    "edit", [("Over 500", "Over 900"), ('"idempotent": true', '"idempotent": false'), ("10000", "9")]
)
def test_an_edited_lock_is_refused(edit):
    with pytest.raises(LockError, match="edited"):
        Lock.from_json(compiled().lock().to_json().replace(*edit))


def test_format_3_has_no_new_key():
    lock = compiled().lock().to_dict() | {"lock_version": 3}
    with pytest.raises(LockError, match="not allowed"):
        Lock.from_dict(lock | {"checksum": checksum(lock)})


def test_a_gate_with_no_name_says_its_rule():
    title = "payment needs approval with approved = true for each refund, unless its amount <= 500"
    assert Gate(**GATE | {"name": None}).title == title
    assert Gate(never=True, after="wipe").title == "no done after wipe"
