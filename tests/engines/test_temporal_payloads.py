"""What the workflow and its activity send each other, now and in earlier releases."""

import asyncio
import json
import random

import pytest
from temporalio.testing import ActivityEnvironment

from plan_compiler import TransientError
from plan_compiler.engines.temporal import step_activity
from plan_compiler.engines.temporal.payloads import fits, pack_pages, unpack_page

STAGE = {"id": "a", "produces": "out", "kind": "k", "prompt": "Count.", "needs": ["in"], "optional_needs": []}
PAYLOAD = {
    "id": "a#2",
    "stage": STAGE | {"max_visits": 3, "overwrites": False, "extra": '{"tier": "low"}', "kind_is_stated": True},
    "inputs": {"in": {"items": [1, True, None]}},
    "last_failure": None,
    "kind": {"schema": {"type": "object", "properties": {"n": {"type": "integer"}}}, "llm_emitted": False},
}


def test_a_payload_of_the_first_release_reaches_the_handler_whole():
    steps = []
    activity = step_activity(lambda step: steps.append(step) or {"n": 3})
    assert json.loads(asyncio.run(ActivityEnvironment().run(activity, json.dumps(PAYLOAD)))) == {"artifact": {"n": 3}}
    (step,) = steps
    assert (step.id, step.stage.needs, step.stage.max_visits, step.stage.extra) == ("a#2", ("in",), 3, {"tier": "low"})
    assert (json.dumps(step.inputs), step.last_failure) == ('{"in": {"items": [1, true, null]}}', None)
    assert step.response_format is None


@pytest.mark.parametrize(("error", "key"), [(TransientError(), "is_repeatable"), (None, "is_stopped")])
def test_an_earlier_releases_workflow_can_read_the_outcome_of_its_job(error, key):
    environment = ActivityEnvironment()

    async def work(step):
        assert step.key
        if error:
            raise error
        environment.cancel()
        await asyncio.Event().wait()

    assert json.loads(asyncio.run(environment.run(step_activity(work), json.dumps(PAYLOAD))))[key] is True


def test_a_worker_that_gets_a_step_again_finishes_the_first_call_before_the_second():
    events = []

    async def work(step):
        events.append("starts")
        await asyncio.sleep(0.01)
        events.append("ends")

    async def main():
        activity = step_activity(work)
        await asyncio.gather(*(ActivityEnvironment().run(activity, json.dumps(PAYLOAD)) for _ in range(2)))

    asyncio.run(main())
    assert events == ["starts", "ends"] * 2


@pytest.mark.parametrize("limit", [2000, 60_000, 2**21])
def test_pages_fit_however_little_the_text_compresses(limit):
    text = random.Random(limit).randbytes(3 * limit)
    pages = pack_pages(text, limit)
    assert all(fits(len(page), limit) for page in pages)
    assert b"".join(map(unpack_page, pages)) == text
