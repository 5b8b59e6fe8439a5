"""A support team's project, with its people, their mail server and `plan-run serve`."""

import asyncio
import email
import email.policy
import json
import re
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from html.parser import HTMLParser

import tomlkit
from aiosmtpd.controller import Controller
from support_team import record

from plan_compiler.inbox.links import Links
from plan_compiler.inbox.live_config import LiveConfig
from plan_compiler.inbox.web import create_app
from plan_compiler.workers.project_runs import ProjectRuns

PEOPLE = {"Mary": ["manager"], "Omar": ["manager"], "Dana": ["director"], "Fay": ["finance"]}
TICKET = {"kind": "export", "items": "tickets"}
_ABOUT = {"refund": "refund", "ticket": TICKET}
_VERDICT = record(approved="boolean")
_VERDICT["properties"]["note"] = {"type": "string", "maxLength": 200}
_CHECK = {"schema": _VERDICT, "llm_emitted": False, "takes": _ABOUT, "role": "manager", "concurrent": True}
_GATE = {"before": "payment", "given": "refund", "field": "approved", "value": True}
_TICKET = record(id="integer", customer="string", total="number", message="string")
KINDS = {
    "export": {"schema": record(tickets={"type": "array", "items": _TICKET}), "llm_emitted": False, "takes": {}},
    "refund": {"schema": record(amount="number", currency="string"), "takes": {"ticket": TICKET}, "concurrent": True},
    "refund_approval": _CHECK | {"instructions": "Approve this refund if the ticket justifies it."},
    "payment": {
        "schema": record(reference="string"),
        "llm_emitted": False,
        "concurrent": True,
        "takes": _ABOUT,
        "once": "ticket.id",
        "limits": [{"sum": "refund.amount", "max": 5000, "per": "run", "role": "finance"}],
    },
}
# A payment notes its ticket. It waits for as long as the file `slow-ID` is there, and fails if `broken-ID` is.
_WORKER = """\
import json, os, sys, time
step = json.load(sys.stdin)
ticket = step["inputs"]["ticket"]
if step["stage"]["kind"] == "refund":
    print(json.dumps({"amount": ticket["total"], "currency": "EUR"}))
else:
    print(ticket["id"], file=open("paid", "a"), flush=True)
    while os.path.exists(f"slow-{ticket['id']}"):
        time.sleep(0.05)
    if os.path.exists(f"broken-{ticket['id']}"):
        sys.exit(1)
    print(json.dumps({"reference": f"PAY-{ticket['id']}"}))
"""


def refund_plan(checks=("refund_approval",)):
    """Each ticket gets a refund, which is paid once each of the checks has passed it."""
    about = {"needs": ["offer", "item"]}
    approved = {"type": "artifact_field_equals", "field": "approved", "value": True}
    edges = [{"from": "each", "to": "done"}, {"from": "draft", "to": checks[0]}, {"from": "pay", "to": "done"}]
    for check, following in zip(checks, [*checks[1:], "pay"], strict=True):
        edges += [{"from": check, "to": following, "condition": approved}, {"from": check, "to": "done"}]
    return {
        "goal": "Refund the open tickets",
        "inputs": [{"name": "open", "kind": "export"}],
        "stages": [
            {"id": "each", "for_each": {"artifact": "open", "field": "tickets", "as": "item", "start": "draft"}},
            {"id": "draft", "produces": "offer", "kind": "refund", "needs": ["item"]},
            *({"id": check, "prompt": "Say yes.", "produces": check, "kind": check, **about} for check in checks),
            {"id": "pay", "produces": "paid", "kind": "payment", **about},
        ],
        "edges": edges,
    }


def ticket(number, total=750, message="The kettle arrived broken.", customer="Ana Silva"):
    return {"id": number, "customer": customer, "total": total, "message": message}


class Office:
    """`config` may be changed, and is written by `save`."""

    def __init__(self, folder):
        self.folder, self.file = folder, folder / "artifacts.config.toml"
        (folder / "worker.py").write_text(_WORKER)
        command = {"command": [sys.executable, "-IS", "worker.py"]}
        workers = {"refund": command, "payment": command, "refund_approval": {"person": True}}
        self.config = json.loads(json.dumps({
            "project": {"store": "runs.db"},
            "people": {name: {"roles": roles} for name, roles in PEOPLE.items()},
            "kinds": KINDS,
            "gates": [_GATE | {"name": "Every refund needs a manager", "kind": "refund_approval"}],
            "workers": {"kinds": workers},
        }))  # fmt: skip
        self.save()

    def save(self):
        (draft := self.folder / "draft.toml").write_text(tomlkit.dumps(self.config))
        draft.replace(self.file)

    def needing_two(self):
        self.config["kinds"]["refund_approval"]["people"] = 2
        self.save()

    def notify_by(self, port):
        for name, person in self.config["people"].items():
            person["notify"] = f"mailto://127.0.0.1:{port}?from=inbox@example.com&to={name.lower()}@example.com"
        self.save()

    @property
    def runs(self):
        return ProjectRuns(self.file)

    def start(self, name, *tickets, plan=None):
        runs = self.runs
        runs.start(name, runs.workers.compiler.compile(plan or refund_plan()), {"open": {"tickets": list(tickets)}})
        self.go_on(name)

    def go_on(self, name):
        asyncio.run(self.runs.go_on(name))

    def state(self, name):
        return self.runs.log(name).state

    def waiting(self, name):
        return list(self.state(name).record.questions)

    @property
    def paid(self):
        file = self.folder / "paid"
        return sorted(map(int, file.read_text().split())) if file.exists() else []

    def secret_for(self, name, **options):
        links = Links(self.runs)
        return links.issue(links.visitor_named(name), "operator", **options)

    def client(self, name=None):
        """Return a client of the inbox that has opened this person's link."""
        client = create_app(LiveConfig(self.file)).test_client()
        if name:
            client.get("/enter", query_string={"key": self.secret_for(name)})
        return client

    def command(self, *words):
        return subprocess.run(_plan_run(*words), cwd=self.folder, capture_output=True, text=True, check=False)

    @contextmanager
    def serving(self, port=0):
        """Give the process of `plan-run serve`, with its `url`. What it says goes to the file `serve.log`."""
        with (self.folder / "serve.log").open("a") as log:
            words = _plan_run("serve", "--port", str(port))
            with subprocess.Popen(words, cwd=self.folder, stdout=subprocess.PIPE, stderr=log, text=True) as server:
                try:
                    found = re.search(r"http://[\d.:]+", server.stdout.readline())
                    assert found, self.server_log
                    server.url = found[0]
                    yield server
                finally:
                    server.kill()

    @property
    def server_log(self):
        return (self.folder / "serve.log").read_text()


def _plan_run(*words):
    return [sys.executable, "-c", "import sys, plan_compiler.__main__ as m; sys.exit(m.plan_run())", *words]


class Page(HTMLParser):
    """A response's text, links and first form, as a browser would send that."""

    def __init__(self, response):
        super().__init__()
        self.status, self.html = response.status_code, response.text
        self.action, self.values, self.links, self.tags, self._words, self._area = None, {}, [], set(), [], None
        self.feed(self.html)
        self.text = " ".join("".join(self._words).split())

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        self.tags.add(tag)
        self._words.append(" " * (tag not in ("bdi", "strong")))
        self._area = given["name"] if tag == "textarea" else None
        if tag == "form":
            self.action = self.action or given["action"]
        elif tag == "a":
            self.links.append(given["href"])
        elif tag == "input" and (given.get("type") not in ("radio", "checkbox") or "checked" in given):
            self.values[given.get("name")] = given.get("value", "")

    def handle_data(self, data):
        self._words.append(data)
        if self._area:
            self.values[self._area], self._area = data.removeprefix("\n"), None

    @property
    def questions(self):
        return [link for link in self.links if link.startswith("question?") and "&" not in link]


def get(client, address="./"):
    return _followed(client, client.get("/" + address.removeprefix("./")))


def send(client, page, typed, **options):
    return _followed(client, client.post("/" + page.action, data=page.values | typed, **options))


def _followed(client, response):
    """The test client cannot follow a relative address."""
    return get(client, response.location) if response.location else Page(response)


def first_question(client):
    return get(client, get(client).questions[0])


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Mailbox:
    def __init__(self):
        self.port, self.messages = free_port(), []

    async def handle_DATA(self, server, session, envelope):
        self.messages.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"

    @contextmanager
    def listening(self):
        controller = Controller(self, hostname="127.0.0.1", port=self.port, server_hostname="mail", ready_timeout=60)
        controller.start()
        try:
            yield self
        finally:
            controller.stop()

    def of(self, name):
        """Return the texts of a person's mails."""
        own = (message for message in self.messages if f"{name.lower()}@" in message["To"])
        return [message.get_body(("plain",)).get_content() for message in own]

    def link_of(self, name, count=1):
        """Wait until the person has had that many mails, and return the link in the latest."""
        until(lambda: len(self.of(name)) >= count)
        return re.search(r"http://\S+", self.of(name)[-1])[0]


def until(condition, seconds=90):
    end = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < end, "it never happened"
        time.sleep(0.1)
    return result
