"""Follow real mail into Chromium, at a phone's width and with JavaScript off."""

import json
import time

import pytest
from office import refund_plan, ticket, until
from selenium import webdriver
from selenium.webdriver import Keys
from selenium.webdriver.common.by import By
from tools import program

PHONE = {"width": 390, "height": 844, "deviceScaleFactor": 2, "mobile": True}


class Phone:
    def __init__(self):
        options = webdriver.ChromeOptions()
        options.binary_location = program("chromium", "your system's chromium package")
        for flag in ("--headless", "--no-sandbox", "--disable-dev-shm-usage", "--no-proxy-server"):
            options.add_argument(flag)
        options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
        options.add_experimental_option("prefs", {"profile.managed_default_content_settings.javascript": 2})
        service = webdriver.ChromeService(program("chromedriver", "your system's chromium-driver package"))
        self.browser = webdriver.Chrome(options, service)
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", PHONE)

    def open(self, link):
        self.browser.get(link)
        assert "key=" not in self.browser.current_url

    def find(self, selector):
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def shows(self, words):
        until(lambda: words in self.browser.execute_script("return document.body?.innerText ?? ''"), 30)
        assert self.browser.execute_script("return document.documentElement.scrollWidth") <= PHONE["width"]

    def tap(self, words):
        control = self.browser.find_element(By.XPATH, f"//*[self::a or self::button][contains(., '{words}')]")
        assert control.size["height"] >= 44
        control.click()


@pytest.fixture
def phone():
    phone = Phone()
    yield phone
    phone.browser.quit()


def test_people_answer_from_their_mail_and_the_audit_names_them(office, mailbox, phone, monkeypatch):
    large = {"name": "Over 2,000 needs two managers", "kind": "large_approval"}
    office.config["gates"].append(
        office.config["gates"][0] | large | {"unless": {"field": "amount", "op": "le", "value": 2000}}
    )
    office.config["kinds"]["large_approval"] = office.config["kinds"]["refund_approval"] | {"people": 2}
    office.config["workers"]["kinds"]["large_approval"] = {"person": True}
    office.config["kinds"]["refund_approval"]["escalate"] = "director"
    office.save()
    plan = refund_plan(("refund_approval", "large_approval"))
    small = {"type": "artifact_field_compare", "artifact": "item", "field": "total", "op": "le", "value": 2000}
    plan["stages"].append({"id": "size", "router": True})
    next(edge for edge in plan["edges"] if edge["to"] == "large_approval")["to"] = "size"
    plan["edges"] += [
        {"from": "size", "to": "pay", "condition": small | {"artifact": "offer", "field": "amount"}},
        {"from": "size", "to": "large_approval"},
    ]

    with office.serving():
        office.start("monday", ticket(1, 750, "W" * 300), ticket(2, 4800), ticket(3, 90), plan=plan)
        phone.open(mailbox.link_of("Mary"))
        phone.shows("3 questions for you")

        # A manager approves, by keyboard.
        phone.tap("750")
        phone.shows("If you approve, the payment may go ahead.")
        phone.find("textarea").send_keys("Photo checked", Keys.TAB, Keys.ENTER)
        phone.shows("Your answer is recorded")
        until(lambda: office.paid == [1])

        # Two are answered together, and one of them is refused.
        phone.tap("Your inbox")
        phone.shows("2 questions for you")
        phone.tap("Open all")
        phone.shows("2 of 2")
        for card in phone.browser.find_elements(By.TAG_NAME, "article"):
            card.find_element(By.CSS_SELECTOR, f"[value={'Approve' if '4800' in card.text else 'Refuse'}]").click()
        phone.tap("Send the marked answers")
        phone.shows("Recorded 2 answers")

        # Two people approve the large refund.
        for name, seen in (("Mary", "Needs 2 different people"), ("Omar", "Mary approved")):
            until(lambda name=name: "Large approval" in mailbox.of(name)[-1])
            phone.open(mailbox.link_of(name))
            phone.shows(seen)
            phone.tap("Approve")
            phone.shows("Your answer is recorded")

        # That takes the run past its limit, which finance raises. Enter in a field presses no button.
        phone.open(mailbox.link_of("Fay"))
        phone.shows("which would bring it to 5550")
        phone.find("input[name='0-0']").send_keys(Keys.ENTER)
        phone.find("input[name='0-0']").clear()
        phone.find("input[name='0-0']").send_keys("6000")
        phone.tap("Raise the limit")
        phone.shows("Fay raised the limit")
        until(lambda: office.state("monday").status == "done")
        assert list(office.state("monday").record.maxima.values()) == [6000]

        # No manager answers in time, so a director is asked.
        assert mailbox.of("Dana") == []
        office.config["workers"]["kinds"]["refund_approval"]["wait_seconds"] = 3600
        office.save()
        with monkeypatch.context() as earlier:
            earlier.setattr(time, "time", lambda now=time.time: now() - 3598)
            office.start("tuesday", ticket(4, 300), plan=plan)
        phone.open(mailbox.link_of("Dana"))
        phone.shows("escalated to director")
        phone.tap("Approve")
        phone.shows("Dana approved")
        until(lambda: office.state("tuesday").status == "done")

    assert office.paid == [1, 2, 4]
    audit = json.loads(office.command("audit", "--format", "json").stdout)
    passed = {
        row["key"]: sorted(person["name"] for gate in row["gates"] for person in gate["by"])
        for row in audit
        if row["type"] == "action"
    }
    assert passed == {1: ["Mary"], 2: ["Mary", "Mary", "Omar"], 4: ["Dana"]}
    others = {(row["type"], row["key"], person["name"]) for row in audit for person in row["by"]}
    assert {("refusal", 3, "Mary"), ("limit", None, "Fay")} <= others
    assert "key=" not in office.server_log and "Traceback" not in office.server_log
