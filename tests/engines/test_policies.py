"""These tests cover policies, the errors of HTTP clients, and one try of an odd handler."""

import asyncio
import dataclasses
import urllib.error
from datetime import UTC, datetime, timedelta
from email.message import Message
from email.utils import format_datetime

import httpx
import pytest
import requests
from plans import NOTE, chain, stage
from scenarios import built

from plan_compiler import Policy, TransientError, WaitForAnswer
from plan_compiler.engines.local import Runner
from plan_compiler.engines.policy import Policies
from plan_compiler.engines.transient import is_transient, retry_after
from plan_compiler.engines.tries import atry_until_cancelled, try_step

PLAN = built(chain(stage("a")))
STEP = PLAN.start().ready[0]
KEYS = [field.name for field in dataclasses.fields(Policy)]


@pytest.mark.parametrize("key", KEYS)
def test_nonsense_is_refused_by_its_key(key):
    for value in (
        0,
        -1,
        float("nan"),
        float("inf"),
        None if key == "has_effects" else True,
        3 if key == "worker" else "3",
        [1],
    ):
        with pytest.raises(ValueError, match=f"`{key}` must be"):
            Policy(**{key: value})


def test_a_kind_that_the_plan_lacks_is_refused_only_as_a_near_miss():
    once = Policy(tries=1)
    assert Policies(PLAN, policies={"deploy": once}).of("analysis") == Policy()
    with pytest.raises(ValueError, match="the plan's kind is `analysis`"):
        Policies(PLAN, policies={"anaylsis": once})
    with pytest.raises(ValueError, match="`a` is a stage"):
        Policies(PLAN, policies={"a": once})
    for wrong in ({"policy": {"tries": 1}}, {"policies": {"analysis": 1}}, {"policies": once}, {"max_concurrency": 0}):
        with pytest.raises(ValueError, match=f"`{next(iter(wrong))}` must be"):
            Policies(PLAN, **wrong)


def test_backoff_grows_to_its_maximum_and_yields_to_retry_after():
    policy = Policy(max_backoff_seconds=5)
    assert [policy.backoff(attempt) for attempt in (1, 2, 3, 4, 10_000)] == [1, 2, 4, 5, 5]
    assert [policy.pause(1, asked, jitter) for asked in (0, 90) for jitter in (0, 1)] == [1, 1.5, 90, 90.5]
    assert policy.pause(4, 0, 1) == 5


def from_httpx(status, **headers):
    return httpx.HTTPStatusError("", request=None, response=httpx.Response(status, headers=headers))


def from_requests(status, **headers):
    response = requests.Response()
    response.status_code = status
    response.headers.update(headers)
    return requests.HTTPError(response=response)


def from_urllib(status, **headers):
    message = Message()
    for name, value in headers.items():
        message[name] = value
    return urllib.error.HTTPError("", status, "", message, None)


@pytest.mark.parametrize("error", [from_httpx, from_requests, from_urllib])
def test_a_clients_status_and_retry_after_are_read(error):
    statuses = [status for status in (400, 401, 404, 408, 409, 422, 429, 500, 529) if is_transient(error(status))]
    assert statuses == [408, 409, 429, 500, 529]
    past, later = (format_datetime(datetime.now(UTC) + timedelta(days=days)) for days in (-1, 1))
    asked = [retry_after(error(429, **{"retry-after": text})) for text in ("7", "soon", "nan", "-1", past, later)]
    assert asked == [7, 0, 0, 0, 0, pytest.approx(86_400, rel=0.1)]
    for text in ("3601", "1e12", "inf", later):
        assert "the longest is 3,600 s" in Runner(PLAN, raising(error(429, **{"retry-after": text}))).run()["reason"]
    assert retry_after(error(429, **{"retry-after-ms": "250"})) == 0.25


def test_lost_connections_are_transient_and_mistakes_are_not():
    lost = [httpx.ReadTimeout(""), httpx.ConnectError(""), httpx.RemoteProtocolError(""), requests.ReadTimeout()]
    lost += [requests.ConnectionError(), urllib.error.URLError(ConnectionRefusedError()), TransientError()]
    wrong = [httpx.UnsupportedProtocol(""), urllib.error.URLError("unknown url type"), FileNotFoundError(), KeyError()]
    assert [error for error in [*lost, ExceptionGroup("", lost)] if not is_transient(error)] == []
    assert [error for error in [*wrong, ExceptionGroup("", lost + wrong)] if is_transient(error)] == []


def raising(error):
    def work(step):
        raise error

    return work


async def ignores_its_limit(step):
    try:
        await asyncio.Event().wait()
    except asyncio.CancelledError:
        return NOTE


async def awaits_what_is_cancelled(step):
    (future := asyncio.Future()).cancel()
    await future


@pytest.mark.parametrize(
    ("work", "seconds", "reason"),
    [
        (raising(StopIteration()), None, "StopIteration"),
        (raising(ValueError("\ud800")), None, "ValueError: ?"),
        (raising(WaitForAnswer({"when": object()})), None, "/when: a value of type object is not JSON"),
        (awaits_what_is_cancelled, None, "was cancelled"),
        (ignores_its_limit, 0.01, "more than its 0.01 s"),
        (lambda step: ignores_its_limit(step), 0.01, "more than its 0.01 s"),
    ],
)
def test_an_odd_handler_fails_its_try(work, seconds, reason):
    for outcome in (try_step(work, STEP, seconds), asyncio.run(atry_until_cancelled(work, STEP, seconds))):
        assert reason in outcome["failure"]
