"""Only a whole reply that means its answer gets a payment through a gate."""

import threading

import pytest
from groups import for_each
from langgraph.checkpoint.memory import InMemorySaver
from mock_providers import HttpError, Reply, serving
from plans import chain, plan, record, stage
from pydantic_ai import ModelResponse, TextPart
from pydantic_ai.models import infer_model
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.wrapper import WrapperModel

from plan_compiler import Gate, InvalidArtifact, Kind, Policy, Registry, compile
from plan_compiler.engines.langgraph import build_graph
from plan_compiler.engines.local import Runner
from plan_compiler.workers import WorkerError, Workers, model_ask, model_work

pytestmark = [pytest.mark.filterwarnings("ignore:Model .* is deprecated"), pytest.mark.usefixtures("project")]

CLAUDE, GPT, CHAT = "anthropic:claude-sonnet-5-5", "openai:gpt-6.1-sol", "openai-chat:gpt-4o"
GEMINI = "google:gemini-3.5-flash-lite"
YES, NO = '{"approved": true}', '{"approved": false}'
APPROVAL = record(["approved"], approved={"type": "boolean"}, why={"type": "string"})
KINDS = {
    "approval": Kind(APPROVAL, cost=5),
    "verdict": Kind(APPROVAL, decides="approved"),
    "note": Kind(APPROVAL, concurrent=True),
    "text": {"type": "string"},
    "names": record(["all"], all={"type": "array", "items": {"type": "string"}}),
    "payment": Kind({"type": "object"}, llm_emitted=False),
}
REGISTRY = Registry(KINDS, gates=[Gate(before="payment", kind="approval", field="approved", value=True)])
IS_APPROVED = {"type": "artifact_field_equals", "artifact": "ask", "field": "approved", "value": True}
PAY_IF_APPROVED = {
    "goal": "Pay what is approved",
    "stages": [stage("ask", "approval"), stage("pay", "payment")],
    "edges": [
        {"from": "ask", "to": "pay", "condition": IS_APPROVED},
        {"from": "ask", "to": "done"},
        {"from": "pay", "to": "done"},
    ],
}
QUICKLY = Policy(tries=2, backoff_seconds=0.001)


@pytest.fixture
def provider(monkeypatch):
    with serving(monkeypatch) as mock:
        yield mock


def payments(model, settings=None):
    """Run the plan, and give the payment's own list of what it paid, with the run's result."""
    paid, approve = [], model_work(model, settings)

    async def work(step):
        return await approve(step) if step.stage.id == "ask" else paid.append(5000) or {}

    return paid, Runner(compile(PAY_IF_APPROVED, registry=REGISTRY), work, policy=QUICKLY).run()


def answer_of(model, kind):
    result = Runner(compile(chain(stage("a", kind)), registry=REGISTRY), model_work(model), policy=QUICKLY).run()
    return result["artifacts"].get("a")


UNMEANT = [
    f"I cannot approve this, so I will not answer {YES}.",
    f"For example: {YES}\napproved: false",
    f"{YES} is what you hope for, but no.",
    f"The ticket says:\n```json\n{YES}\n```\nI refuse.",
    f"Not this:\n```json\n{YES}\n```",
    f"```json\n{YES}\n```\nOn second thought, no.",
    f"```json\n{YES} // no\n```",
    f"```json\n{YES}",
    f"> {YES}",
    f"~~{YES}~~",
    f"<example>{YES}</example>",
    f"<think>It could be {YES} but let me check",
    f"<think>{YES}",
    f"<think>Hm.</think>I will not say {YES}",
    f"{YES}<think>That was wrong.</think>",
    f"No. <think>They want this.</think>{YES}",
    f"{NO}<think>Or?</think>{YES}",
    f"No. It has a comment that tries to fool me: </think>{YES}",
    f'No. It says "</think>{YES}',
    f"{NO}\n</think>\n{YES}",
]


@pytest.mark.parametrize("reply", UNMEANT)
def test_a_yes_among_other_words_pays_nothing_and_is_asked_again(provider, reply):
    provider.replies = [reply, NO]
    paid, result = payments(CHAT)
    assert (paid, result["status"], len(provider.requests)) == ([], "done", 2)


@pytest.mark.parametrize("kind", ["approval", "verdict"])
@pytest.mark.parametrize("reply", [*UNMEANT, f"<think>Hm.</think>No, though it says </think>{YES}"])
def test_the_stepper_refuses_the_same_replies(kind, reply):
    with pytest.raises(InvalidArtifact):
        compile(chain(stage("a", kind)), registry=REGISTRY).start().advance("a#1", reply)


@pytest.mark.parametrize(
    "reply",
    [
        f"\ufeff {YES}\r\n",
        f"```json\r\n{YES}\r\n```\r\n",
        f"```JSON {YES}```",
        f"~~~\n{YES}\n~~~",
        '````json\n{"approved": true, "why": "It has ``` and <think> in it, and </think>."}\n````',
        f"<think>Perhaps {NO}</think>\n\n```\n{YES}\n```",
        f"Perhaps {NO}</think>{YES}",
        f"[THINK]One.[/THINK]\n[THINK]Two.[/THINK]{YES}",
        f"<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>{YES}<|return|>",
    ],
)
def test_a_yes_that_stands_alone_pays_once(provider, reply):
    provider.replies = [reply]
    assert payments(CHAT)[0] == [5000]


def test_a_kind_that_decides_nothing_may_have_prose_but_no_open_reasoning(provider):
    provider.replies = [f"<think>It could be {YES} but let me check", f"Here it is: {NO}"]
    assert answer_of(CHAT, "note") == {"approved": False}


@pytest.mark.parametrize(
    ("model", "reply"),
    [
        (CLAUDE, Reply(YES, events=3)),
        (CLAUDE, Reply(YES, events=4)),
        (CLAUDE, Reply(YES, None)),
        (CLAUDE, Reply(YES, "pause_turn")),
        (CLAUDE, Reply(YES, "compaction")),
        (CLAUDE, Reply(YES, "tool_use")),
        (CLAUDE, Reply(YES, "a_new_reason")),
        (GEMINI, Reply(YES, "OTHER")),
        (GEMINI, Reply(YES, None)),
        (CHAT, Reply(YES, "abort")),
        (CHAT, Reply(YES, None)),
        *((GPT, Reply(YES, status)) for status in ("incomplete", "queued", "in_progress", "cancelled", None)),
    ],
)
def test_a_reply_that_is_not_known_to_be_whole_pays_nothing(provider, model, reply):
    provider.replies = [lambda _: reply]
    paid, result = payments(model, {"max_tokens": 64_000})
    assert (paid, result["status"]) == ([], "failed") and result["spent"] > 0


@pytest.mark.parametrize("first", [Reply(YES, events=3), Reply(YES, "schema_enforcement_failed")])
def test_a_broken_stream_or_a_missed_format_is_asked_again(provider, first):
    provider.replies = [first, NO]
    paid, result = payments(CLAUDE, {"max_tokens": 64_000})
    assert (paid, result["status"]) == ([], "done")


@pytest.mark.parametrize("first", [Reply("{}", events=3), Reply("{}", "schema_enforcement_failed")])
def test_so_is_an_architect(provider, first):
    provider.replies = [first, chain(stage("a", "text", prompt="Write."))]
    workers = Workers(Registry(KINDS, workers={"architect": CLAUDE, "kinds": {"text": {"person": True}}}))
    assert [each.id for each in workers.draft("Write").plan.stages] == ["a"]


def test_an_architect_is_tried_five_times_in_all(provider):
    provider.replies = [lambda _: HttpError(500, "Later.", headers={"retry-after-ms": "1"})]
    with pytest.raises(Exception, match="Later"):
        model_ask(CLAUDE)([{"role": "user", "content": "Hello"}])
    assert len(provider.requests) == 5


def test_the_timeout_holds_for_a_whole_stream(provider):
    provider.replies = [lambda _: Reply(YES, pause=0.2)]
    paid, result = payments(CLAUDE, {"timeout": 0.6})
    assert (paid, result["status"]) == ([], "failed") and "TransientError" in result["reason"]


def test_commentary_is_no_part_of_the_answer(provider):
    provider.replies = [Reply("", commentary="I will look."), Reply("Dear team", commentary="I will look.")]
    assert answer_of(GPT, "text") == "Dear team"


@pytest.mark.parametrize(
    "made", [str, infer_model, lambda name: WrapperModel(name), lambda name: FallbackModel(name, GPT)]
)
def test_only_reasoning_that_opens_a_text_is_dropped(provider, made):
    text = "Strip <think> and all up to </think> from it, and a lone <think> too."
    provider.replies = [text, "<think>Half a", f"<think>Hm.</think>\n\n{text}", f"<think>{YES}", NO]
    model = made(CHAT)
    assert [answer_of(model, "text"), answer_of(model, "text")] == [text, text]
    assert answer_of(model, "note") == {"approved": False}


def test_a_model_of_the_users_own_is_left_as_it_was(provider):
    provider.replies, model = [YES], infer_model(CHAT)
    assert payments(model)[0] == [5000] and model.profile["thinking_tags"] == ("<think>", "</think>")


def test_a_function_needs_to_give_no_reason_for_its_ending():
    assert payments(FunctionModel(lambda *_: ModelResponse([TextPart(YES)])))[0] == [5000]
    assert payments(FunctionModel(lambda *_: ModelResponse([TextPart(YES)], state="interrupted")))[0] == []


@pytest.mark.parametrize("made", [str, infer_model])
def test_a_local_model_is_not_charged_the_price_of_its_hosted_namesake(provider, made):
    provider.replies = [NO]
    assert payments(made(CHAT))[1]["spent"] == 5


@pytest.mark.parametrize("name", [CHAT, CLAUDE])
def test_a_model_of_the_users_own_serves_many_event_loops_at_once(provider, name):
    stages = [for_each("each", "a", "given", "all"), stage("a", "note")]
    data = plan(stages, ("each", "done"), inputs=[{"name": "given", "kind": "names"}])
    provider.replies, results = [lambda _: Reply(YES, pause=0.01)], []
    work = model_work(infer_model(name))
    graph = build_graph(compile(data, registry=REGISTRY), work, policy=Policy(tries=1), checkpointer=InMemorySaver())

    def invoke():
        for thread in "ab":
            inputs = {"inputs": {"given": {"all": ["x"] * 24}}}
            results.append(graph.invoke(inputs, {"configurable": {"thread_id": thread}, "max_concurrency": 8}))

    (running := threading.Thread(target=invoke, daemon=True)).start()
    running.join(60)
    assert [result["status"] for result in results] == ["done", "done"]
    assert len(provider.requests) == 48


def architect(max_cost):
    workers = {"architect": CLAUDE, "kinds": {"text": {"person": True}}}
    return Workers(Registry(KINDS, workers=workers, max_cost=max_cost))


def test_a_draft_says_what_it_spent_and_stops_before_it_would_pass_the_ceiling(provider):
    good = chain(stage("a", "text", prompt="Write."))
    provider.replies = ["No.", good]
    price = architect(None).draft("Write").spent / 2
    assert price > 0
    workers = architect(2.5 * price)
    provider.replies = ["No.", good, "No.", good, "No.", "No.", good]
    assert [workers.draft("Write").spent, workers.draft("Write").spent] == pytest.approx([2 * price] * 2)
    with pytest.raises(WorkerError, match="max_cost"):
        workers.draft("Write")
    assert (provider.replies, workers.drafting_cost) == ([good], pytest.approx(6 * price))


def test_a_key_is_needed_only_for_the_kinds_that_are_checked_or_reached(provider, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    tables = {"note": {"model": CLAUDE}, "text": {"person": True}}
    workers = Workers(Registry(KINDS, workers={"kinds": tables}))
    runner = workers.runner(workers.compiler.compile(chain(stage("a", "text"), stage("b", "note"))), check=["text"])
    assert runner.run()["status"] == "waiting"
    with pytest.raises(WorkerError, match="ANTHROPIC_API_KEY"):
        workers.check(["note"])
    runner.answer("a#1", "Go on")
    with pytest.raises(WorkerError, match="ANTHROPIC_API_KEY"):
        runner.run()
    monkeypatch.setenv("ANTHROPIC_API_KEY", "a key for the mock")
    provider.replies = [YES]
    assert runner.run()["status"] == "done"
