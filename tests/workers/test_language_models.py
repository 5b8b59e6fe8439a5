"""Models do steps and draft plans through each provider's real SDK, against a loopback server."""

import asyncio
import json
import re
import socket
import sys

import pytest
from genai_prices import Usage, calc_price
from genai_prices.data_snapshot import get_snapshot
from mock_providers import ADDRESSES, KEY, TOKENS_IN, TOKENS_OUT, HttpError, Reply, serving
from plans import chain, stage
from pydantic_ai import ModelResponse, RequestUsage
from pydantic_ai.models import infer_model
from pydantic_ai.models.test import TestModel

from plan_compiler import ExecutionPlanCompiler, Kind, Policy, Registry, compile
from plan_compiler.engines.local import Runner
from plan_compiler.workers import WorkerError, WorkerSetupError, model_ask, model_requests, model_work
from plan_compiler.workers.language_models import meant_model

pytestmark = pytest.mark.filterwarnings("ignore:Model .* is deprecated by its provider")

CLAUDE = "anthropic:claude-sonnet-5-5"
MODELS = ["openai:gpt-6.1-sol", "openai-chat:gpt-4o", CLAUDE, "google:gemini-3.5-flash-lite"]
# At the mock's loopback address, a model of the chat API counts as a local one, which has no price.
PRICED = [model for model in MODELS if "chat" not in model]
NOTE = {"type": "object", "properties": {"remark": {"type": "string"}}, "required": ["remark"]}
REGISTRY = Registry({"note": Kind(NOTE, cost=5), "text": {"type": "string"}, "paid": Kind(NOTE, llm_emitted=False)})
ANSWER = {"remark": "Fine"}
PLAN = chain(stage("a", kind="note", prompt="Say how it is."))


@pytest.fixture
def provider(monkeypatch):
    with serving(monkeypatch) as mock:
        yield mock


def run(model, kind="note", settings=None):
    plan = compile(chain(stage("a", kind=kind, prompt="Say how it is.")), registry=REGISTRY)
    policy = Policy(tries=2, backoff_seconds=0.001)
    return Runner(plan, model_work(model, settings), policy=policy).run()


@pytest.mark.parametrize("model", MODELS)
def test_a_step_is_sent_with_its_format_and_charged_its_price(provider, model):
    provider.replies = [ANSWER]
    result = run(model, settings={"max_tokens": 1234})
    assert (result["status"], result["artifacts"]) == ("done", {"a": ANSWER})
    assert 0 < result["spent"] < 0.01 if model in PRICED else result["spent"] == 5
    (body,) = map(json.dumps, provider.requests)
    # The message holds the schema too, but there its quotes are escaped.
    assert '"required": ["remark"]' in body and "Say how it is." in body and "1234" in body


def test_the_price_is_that_of_every_try(provider):
    provider.replies = ["It is fine.", f"Here:\n```json\n{json.dumps(ANSWER)}\n```"]
    result = run(CLAUDE)
    usage = Usage(input_tokens=TOKENS_IN, output_tokens=TOKENS_OUT)
    price = float(calc_price(usage, CLAUDE.partition(":")[2], provider_id="anthropic").total_price)
    assert (result["status"], result["spent"]) == ("done", pytest.approx(2 * price))
    assert ["was refused" in json.dumps(body) for body in provider.requests] == [False, True]


def test_a_model_with_no_known_price_costs_what_its_kind_does(provider):
    provider.replies = [ANSWER]
    assert run("openai-chat:home-made")["spent"] == 5


@pytest.mark.parametrize(
    ("host", "is_priced"),
    [
        *((host, True) for host in ("api.openai.com", "gateway.example.com")),
        *((host, False) for host in ("localhost:8080", "[::1]", "192.168.1.9", "llama", "host.docker.internal")),
    ],
)
def test_a_chat_model_has_the_hosted_price_unless_its_address_is_local(provider, host, is_priced):
    usage = RequestUsage(input_tokens=TOKENS_IN, output_tokens=TOKENS_OUT)
    response = ModelResponse(
        [], usage=usage, model_name="gpt-4o", provider_name="openai", provider_url=f"https://{host}"
    )
    assert bool(model_requests.Reply(response, infer_model("openai-chat:gpt-4o")).price) == is_priced


def test_a_model_that_takes_no_format_is_sent_none(provider):
    provider.replies = [ANSWER]
    assert run("anthropic:claude-3-haiku-20240307")["status"] == "done"
    assert '"required"' not in json.dumps(provider.requests)


def test_a_format_that_is_too_complex_is_left_out(provider):
    provider.replies = [HttpError(400, "Schema is too complex for compilation.", "invalid_request_error"), ANSWER]
    assert run(CLAUDE)["status"] == "done"
    assert ['"required"' in json.dumps(body) for body in provider.requests] == [True, False]


def test_the_reply_is_the_artifact_of_a_string_kind(provider):
    provider.replies = ['Dear team, {"a": 1}']
    assert run(CLAUDE, "text")["artifacts"] == {"a": 'Dear team, {"a": 1}'}


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    ("reply", "words"),
    [(Reply("Not that.", "refusal"), "refused: .*Not that"), (Reply(json.dumps(ANSWER), "length"), "was cut off")],
    ids=["refusal", "length"],
)
def test_a_refusal_or_a_cut_off_reply_fails_the_stage_and_is_charged(provider, model, reply, words):
    provider.replies = [reply]
    result = run(model)
    assert (result["status"], len(provider.requests)) == ("failed", 1)
    assert re.search(words, result["reason"])
    assert 0 < result["spent"] < 0.01 if model in PRICED else result["spent"] == 5


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("status", [429, 500, 503])
def test_only_the_engine_tries_again(provider, model, status):
    provider.replies = [lambda _: HttpError(status, "Later.")]
    result = run(model)
    assert (result["status"], len(provider.requests), result["spent"]) == ("failed", 2, 0)


def test_a_rate_limit_uses_none_of_the_usual_tries(provider):
    provider.replies = [*[HttpError(429, "Slow down.")] * 4, ANSWER]
    plan = compile(PLAN, registry=REGISTRY)
    assert Runner(plan, model_work(CLAUDE), policy=Policy(backoff_seconds=0.001)).run()["status"] == "done"


@pytest.mark.parametrize("model", MODELS)
def test_a_lost_connection_is_tried_again(provider, monkeypatch, model):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        for name in ADDRESSES:
            monkeypatch.setenv(name, f"http://127.0.0.1:{unused.getsockname()[1]}")
        assert "TransientError" in run(model)["reason"]


@pytest.mark.parametrize(("code", "requests"), [(502, 2), (400, 1), ("odd", 1)])
def test_an_error_that_comes_with_status_200_keeps_its_message(provider, code, requests):
    provider.replies = [lambda _: HttpError(200, "Upstream is down.", code)]
    reason = run("openai-chat:gpt-4o")["reason"]
    assert (reason.endswith("`: Upstream is down."), len(provider.requests)) == (True, requests)


def test_an_empty_account_is_not_tried_again(provider):
    provider.replies = [HttpError(429, "You exceeded your current quota.", "insufficient_quota")]
    assert ("current quota" in run("openai:gpt-6.1-sol")["reason"], len(provider.requests)) == (True, 1)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("reply", [HttpError(401, f"Bad key {KEY}"), HttpError(500, f"Bad {KEY}"), {"remark": KEY}])
def test_a_key_that_the_provider_echoes_is_neither_stored_nor_logged(provider, model, reply, caplog):
    provider.replies = [lambda _: reply]
    stored = json.dumps(run(model))
    assert "_API_KEY]" in stored and KEY not in stored + caplog.text


def test_no_model_does_the_work_of_a_tool(provider):
    assert ("llm_emitted" in run(CLAUDE, "paid")["reason"], provider.requests) == (True, [])


@pytest.mark.parametrize("model", MODELS)
def test_an_architect_mends_its_draft(provider, model):
    provider.replies, costs = ["I cannot.", PLAN], []
    compiler = ExecutionPlanCompiler(REGISTRY)
    draft = compiler.draft("Report", model_ask(model, compiler.response_format(), on_cost=costs.append))
    assert ([each.id for each in draft.plan.stages], len(costs)) == (["a"], 2 if model in PRICED else 0)
    first, second = map(json.dumps, provider.requests)
    assert '"edges": {' in first and "I cannot." in second and "The plan was rejected" in second


def test_an_architect_can_be_asked_where_a_loop_is_running(provider):
    async def ask():
        return model_ask(CLAUDE)([{"role": "user", "content": "Hello"}])

    provider.replies = [HttpError(500, "Later.", headers={"retry-after-ms": "1"}), "Hello too"]
    assert asyncio.run(ask()) == "Hello too"


def test_an_architect_that_is_cut_off_is_not_asked_again(provider):
    provider.replies = [Reply('{"goal": ', "length")]
    with pytest.raises(WorkerError, match="cut off after 200 tokens"):
        ExecutionPlanCompiler(REGISTRY).draft("Report", model_ask(CLAUDE))


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("claude-sonnet-5-5", "write `provider:model`"),
        ("test", "write `provider:model`"),
        ("anthropic:", "write `provider:model`"),
        ("antropic:claude-sonnet-5-5", "Unknown model"),
        ("anthropic:claude-sonet-5-5", "did you mean `anthropic:claude-sonnet-5-5`"),
        ("groq:llama", "groq"),
    ],
)
def test_an_unknown_model_is_refused_at_once(provider, model, words):
    with pytest.raises(WorkerSetupError, match=words):
        model_work(model)


@pytest.mark.parametrize("model", ["anthropic:claude-sonnet-9", "anthropic:claude-ballad-7", "openai:gpt-9-turbo"])
def test_a_model_newer_than_the_library_is_taken(provider, model):
    provider.replies = [ANSWER]
    assert run(model)["status"] == "done"


@pytest.mark.parametrize("model", [CLAUDE, "openai:gpt-6.1-sol", "google:gemini-3.5-flash-lite"])
@pytest.mark.parametrize("key", [None, "", f"{KEY}\r"])
def test_a_missing_or_mangled_key_is_named(provider, monkeypatch, model, key):
    maker = model.partition(":")[0].upper()
    # With an address of its own, OpenAI's client needs no key. No request is made here.
    for name in (f"{maker}_API_KEY", "GEMINI_API_KEY", "OPENAI_BASE_URL"):
        monkeypatch.delenv(name, raising=False)
    if key is not None:
        monkeypatch.setenv(f"{maker}_API_KEY", key)
    with pytest.raises(WorkerSetupError, match=f"{maker}_API_KEY") as refused:
        model_ask(model)
    assert KEY not in str(refused.value) and "Agent(" not in str(refused.value)


@pytest.mark.parametrize("maker", ["anthropic", "google", "openai"])
def test_no_model_of_the_price_list_is_taken_for_a_slip(maker):
    (listed,) = (each for each in get_snapshot().providers if each.id == maker)
    assert listed.models and [model.id for model in listed.models if meant_model(f"{maker}:{model.id}")] == []


def test_a_bad_setting_is_named(provider):
    with pytest.raises(WorkerSetupError, match="did you mean `max_tokens`"):
        model_work(CLAUDE, {"max_token": 5, "anthropic_metadata": {}})
    with pytest.raises(WorkerError, match="claude"):
        model_ask(CLAUDE, settings={"max_tokens": "many"})([{"role": "user", "content": "Hello"}])


def test_a_model_of_the_users_own_is_taken():
    assert run(TestModel(custom_output_text=json.dumps(ANSWER)))["artifacts"] == {"a": ANSWER}


def test_a_missing_extra_is_named(provider, monkeypatch):
    monkeypatch.setitem(sys.modules, "pydantic_ai.exceptions", None)
    with pytest.raises(WorkerSetupError, match=r"plan-compiler\[models\]"):
        model_work(CLAUDE)
