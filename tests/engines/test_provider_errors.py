"""Each test makes a real client library raise its error, against a mock of its provider on the loopback interface."""

import json
import struct
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anthropic
import botocore.config
import botocore.session
import httpx
import openai
import pytest
import requests
from google import genai
from langchain_google_genai import ChatGoogleGenerativeAI
from plans import NOTE, chain, stage
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from scenarios import QUICK, built
from urllib3.util import Retry

from plan_compiler import TransientError
from plan_compiler.engines.local import Runner
from plan_compiler.engines.transient import is_transient
from plan_compiler.engines.tries import try_step

PLAN = built(chain(stage("a")))
HELLO = [{"role": "user", "content": "Hello"}]
HANGS_UP, STALLS = "hangs up", "stalls"


class Provider(BaseHTTPRequestHandler):
    """The mock gives its server's `reply` to every request."""

    def do_POST(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.calls += 1
        if self.server.reply == STALLS:
            # This returns once the client has given up.
            self.rfile.read(1)
        elif self.server.reply != HANGS_UP:
            status, headers, body = self.server.reply
            self.send_response(status)
            for name, value in {"content-length": len(body), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *words):
        pass


@pytest.fixture(scope="module")
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Provider) as mock:
        mock.url, mock.calls = f"http://127.0.0.1:{mock.server_port}", 0
        threading.Thread(target=mock.serve_forever, args=[0.01], daemon=True).start()
        yield mock
        mock.shutdown()


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.setenv(name, "127.0.0.1")


def reply(status, body, **headers):
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return status, {"content-type": "application/json", **named}, json.dumps(body).encode()


def in_a_stream(body, event=""):
    text = f"event: {event}\n" * bool(event) + f"data: {json.dumps(body)}\n\n"
    return 200, {"content-type": "text/event-stream"}, text.encode()


def anthropics(type):
    return {"type": "error", "error": {"type": type, "message": "No."}}


def openais(type, code=None):
    return {"error": {"type": type, "code": code, "message": "No.", "param": None}}


def geminis(code, status, *details):
    return reply(code, {"error": {"code": code, "status": status, "message": "No.", "details": details}})


def bedrocks(status, code):
    return reply(status, {"message": "No."}, x_amzn_errortype=code)


def in_bedrocks_stream(code):
    """AWS frames an event as two lengths, a checksum, the headers, the payload and another checksum."""
    named = {b":message-type": b"exception", b":exception-type": code.encode(), b":content-type": b"application/json"}
    headers = b"".join(bytes([len(k)]) + k + struct.pack(">BH", 7, len(v)) + v for k, v in named.items())
    payload = b'{"message": "No."}'
    frame = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame += struct.pack(">I", zlib.crc32(frame)) + headers + payload
    return 200, {"content-type": "application/vnd.amazon.eventstream"}, frame + struct.pack(">I", zlib.crc32(frame))


def by_anthropic(url):
    with anthropic.Anthropic(base_url=url, api_key="none", max_retries=0) as client:
        list(client.messages.create(model="m", max_tokens=9, messages=HELLO, stream=True))


def by_openai(url):
    with openai.OpenAI(base_url=url, api_key="none", max_retries=0) as client:
        list(client.chat.completions.create(model="m", messages=HELLO, stream=True))


def by_genai(url):
    with genai.Client(api_key="none", vertexai=False, http_options={"base_url": url}) as client:
        list(client.models.generate_content_stream(model="m", contents="Hello"))


def by_langchain(url):
    ChatGoogleGenerativeAI(model="m", api_key="none", vertexai=False, base_url=url, max_retries=1).invoke("Hello")


async def by_pydantic_ai(url, seconds=30):
    async with openai.AsyncOpenAI(base_url=url, api_key="none", max_retries=0, timeout=seconds) as client:
        await Agent(OpenAIChatModel("m", provider=OpenAIProvider(openai_client=client))).run("Hello")


def by_impatient_pydantic_ai(url):
    return by_pydantic_ai(url, 0.3)


def by_botocore(url):
    # With keys, a region and a mode of defaults given, the library asks nobody else for them.
    config = botocore.config.Config(retries={"total_max_attempts": 1}, defaults_mode="legacy")
    keys = {"aws_access_key_id": "none", "aws_secret_access_key": "none"}
    client = botocore.session.Session().create_client(
        "bedrock-runtime", "us-east-1", endpoint_url=url, config=config, **keys
    )
    list(client.converse_stream(modelId="m", messages=[{"role": "user", "content": [{"text": "Hello"}]}])["stream"])


def by_requests(url):
    with requests.Session() as session:
        retries = Retry(total=1, status_forcelist=[429, 503], allowed_methods=None)
        session.mount("http://", requests.adapters.HTTPAdapter(max_retries=retries))
        session.post(url).raise_for_status()


def by_httpx(url):
    httpx.post(url).raise_for_status()


WAIT_37 = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "37s"}
GEMINI_IS_BUSY = geminis(429, "RESOURCE_EXHAUSTED", {"@type": "type.googleapis.com/google.rpc.Help"}, WAIT_37)
NO_CREDIT = reply(429, openais("insufficient_quota", "insufficient_quota"))
TOO_FAST = reply(429, openais("requests", "rate_limit_exceeded"), retry_after="7")
CASES = [
    (by_anthropic, in_a_stream(anthropics("overloaded_error"), "error"), "rate limit", 0),
    (by_anthropic, in_a_stream(anthropics("api_error"), "error"), "transient", 0),
    (by_anthropic, in_a_stream(anthropics("invalid_request_error"), "error"), "final", None),
    (by_anthropic, reply(429, anthropics("rate_limit_error"), retry_after="12"), "rate limit", 12),
    (by_anthropic, reply(529, anthropics("overloaded_error"), x_should_retry="false"), "final", None),
    (by_anthropic, reply(400, anthropics("invalid_request_error"), x_should_retry="true"), "transient", 0),
    (by_anthropic, reply(401, anthropics("authentication_error")), "final", None),
    (by_anthropic, HANGS_UP, "transient", 0),
    (by_openai, in_a_stream(openais("server_error")), "transient", 0),
    (by_openai, in_a_stream(openais("invalid_request_error")), "final", None),
    (by_openai, TOO_FAST, "rate limit", 7),
    (by_openai, NO_CREDIT, "final", None),
    (by_openai, reply(500, openais("server_error"), x_should_retry="false"), "final", None),
    (by_genai, GEMINI_IS_BUSY, "rate limit", 37),
    (by_genai, geminis(503, "UNAVAILABLE"), "transient", 0),
    (by_genai, geminis(400, "INVALID_ARGUMENT"), "final", None),
    (by_langchain, GEMINI_IS_BUSY, "rate limit", 37),
    (by_langchain, geminis(400, "INVALID_ARGUMENT"), "final", None),
    (by_pydantic_ai, HANGS_UP, "transient", 0),
    (by_impatient_pydantic_ai, STALLS, "transient", 0),
    (by_pydantic_ai, TOO_FAST, "rate limit", 7),
    (by_pydantic_ai, NO_CREDIT, "final", None),
    (by_pydantic_ai, reply(503, openais("server_error"), x_should_retry="false"), "final", None),
    (by_botocore, in_bedrocks_stream("throttlingException"), "rate limit", 0),
    (by_botocore, in_bedrocks_stream("modelStreamErrorException"), "transient", 0),
    (by_botocore, in_bedrocks_stream("validationException"), "final", None),
    (by_botocore, bedrocks(400, "ThrottlingException"), "rate limit", 0),
    (by_botocore, bedrocks(400, "ValidationException"), "final", None),
    (by_botocore, HANGS_UP, "transient", 0),
    (by_requests, reply(429, {}), "rate limit", 0),
    (by_requests, reply(503, {}), "transient", 0),
    (by_requests, reply(404, {}), "final", None),
    (by_httpx, GEMINI_IS_BUSY, "rate limit", 37),
    (by_httpx, NO_CREDIT, "final", None),
]


@pytest.mark.parametrize(("call", "given", "sort", "seconds"), CASES)
def test_a_providers_error_is_told_for_what_it_is(server, call, given, sort, seconds):
    server.reply, server.calls = given, 0
    outcome = try_step(lambda step: call(server.url), PLAN.start().ready[0])
    found = "rate limit" if outcome.get("is_rate_limit") else "transient" if "retry_after" in outcome else "final"
    assert (found, outcome.get("retry_after")) == (sort, seconds), outcome["failure"]
    assert "feedback" not in outcome and (server.calls or given == STALLS), outcome["failure"]


def test_a_run_outlasts_more_rate_limits_than_it_has_tries_for_other_errors(server):
    server.reply, server.calls = in_a_stream(anthropics("overloaded_error"), "error"), 0

    def work(step):
        return by_anthropic(server.url) if server.calls < 5 else NOTE

    assert (Runner(PLAN, work, policy=QUICK).run()["status"], server.calls) == ("done", 5)


def caused(error, cause, **attributes):
    error.__cause__ = cause
    vars(error).update(attributes)
    return error


def test_an_error_that_says_whether_it_can_be_retried_is_believed():
    assert is_transient(caused(RuntimeError(), caused(RuntimeError(), TimeoutError())))
    assert is_transient(caused(RuntimeError(), None, is_retryable=True))
    assert is_transient(caused(TransientError(), caused(RuntimeError(), None, body=openais("insufficient_quota"))))
    assert not is_transient(caused(ConnectionError(), TimeoutError(), is_retryable=False))
    (unrelated := KeyError()).__context__ = TimeoutError()
    assert not is_transient(unrelated)
    assert not is_transient(caused(circle := RuntimeError(), circle))
