"""Names, holds and a handler's own `interrupt()`, on a graph that is called directly or is a node of another."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt
from on_langgraph import THREAD, Killed, awaiting, both_ways, invoking
from refunds import NO, ONCE, YES, Bank, export, refunds

from plan_compiler import Gate, Policy, RunError
from plan_compiler.engines import Ledger
from plan_compiler.engines.langgraph import build_graph

APPROVED = Gate(before="payment", given="refund", kind="approval", field="approved", value=True)
# A tool that has a role is an action only if it has a rule too.
CAPPED = {"requires": [{"field": "refund.amount", "op": "le", "value": 1000}]}
START_ONE = {"inputs": export((17, 900))}
MANAGERS = {"manager": ["Mary", "Omar"], "finance": ["Fay"]}


class Caller:
    """Gives commands in the way that fits the graph, and keeps the interrupt that is open."""

    def __init__(self, is_nested, invoke, compiled, handler, **settings):
        self.is_nested, self.invoke, saver = is_nested, invoke, InMemorySaver()
        self.graph = build_graph(compiled, handler, checkpointer=saver, roles=MANAGERS, **settings)
        if is_nested:
            self.graph = StateGraph(dict).add_node("plan", self.graph).add_edge(START, "plan").compile(saver)

    def call(self, given, **config):
        """Returns why the call was refused, if it was."""
        try:
            self.result = self.invoke(self.graph, given, {"configurable": THREAD["configurable"] | config})
        except RunError as refusal:
            assert not self.is_nested
            return str(refusal)
        (self.asked,) = self.result.get("__interrupt__", [None])
        return self.asked.value["problem"] if self.asked and isinstance(self.asked.value, dict) else None

    def command(self, **command):
        return self.call(None, plan_command=command) if self.is_nested else self.call(command)

    def answer(self, artifact, by=None):
        return self.command(answer={self.asked.id: artifact}, by=by)

    @property
    def names(self):
        return [(event["event"], event["by"]) for event in self.result["run"]["events"] if "by" in event]


@pytest.fixture(params=["direct", "direct-async", "nested", "nested-async"])
def caller(request, tmp_path):
    way = "nested" in request.param, awaiting if "async" in request.param else invoking
    with Ledger(tmp_path / "ledger.db") as ledger:
        yield lambda *given, **settings: Caller(*way, *given, ledger=ledger, **settings)


@pytest.fixture
def bank(tmp_path):
    return Bank(tmp_path / "paid")


def interrupting(bank):
    return lambda step: interrupt("?") and YES if step.stage.kind == "approval" else bank(step)


@pytest.mark.parametrize("made", [lambda bank: bank, interrupting])
def test_two_people_of_the_role_must_answer_and_no_name_comes_from_an_answer(caller, bank, made):
    thread = caller(refunds(gates=[APPROVED], approval={"role": "manager", "people": 2}), made(bank))
    thread.call(START_ONE)
    first = thread.asked.id
    for posing in (YES | {"by": "Mary"}, {"answer": YES, "by": "Mary"}):
        assert "no name" in thread.call(Command(resume={first: posing}))
        assert "no name" in thread.call(Command(resume=posing))
    assert "does not have it" in thread.answer(YES, "Fay")
    assert "not a valid" in thread.answer("yes", "Mary")
    assert (thread.answer(YES, "Mary"), thread.asked.id) == (None, first)
    assert "already" in thread.answer(YES, "mary")
    assert (thread.call(None), thread.asked.id, bank.paid) == (None, first, [])
    thread.answer(YES, "omar")
    assert (thread.result["status"], bank.paid) == ("done", [17])
    assert thread.names[:2] == [("voted", "Mary"), ("voted", "Omar")]


def test_a_refusal_is_not_turned_into_a_yes_by_the_handler(caller, bank):
    thread = caller(refunds(gates=[APPROVED], approval={"role": "manager"}), interrupting(bank))
    thread.call(START_ONE)
    thread.answer(NO, "Mary")
    assert (thread.result["status"], bank.paid, thread.names) == ("done", [], [("succeeded", "Mary")])


@pytest.mark.parametrize("rules", [CAPPED, ONCE])
@pytest.mark.parametrize(
    ("word", "event", "paid"), [("release", "settled", [17, 17]), ("answer", "settled", [17]), ("fail", "failed", [17])]
)
def test_a_held_step_is_an_interrupt_that_its_role_settles(caller, tmp_path, rules, word, event, paid):
    bank = Bank(tmp_path / "paid", Killed())
    thread = caller(refunds(role="finance", **rules), bank)
    with pytest.raises(Killed):
        thread.call(START_ONE)
    thread.call(None)
    assert thread.asked.value["question"]["held"] == "may_have_acted"
    key = thread.asked.id
    command = {word: {"release": key, "answer": {key: {"ref": "found"}}, "fail": {key: "no"}}[word]}
    assert "does not have it" in thread.command(**command, by="Mary")
    thread.command(**command, by="Fay")
    assert (thread.result["status"], bank.paid, thread.names[0]) == ("done", paid, (event, "Fay"))


@pytest.mark.parametrize("rules", [{}, ONCE])
def test_a_payment_before_an_interrupt_is_not_repeated(caller, bank, rules):
    def work(step):
        result = bank(step)
        return interrupt("Did it arrive?") if step.stage.id == "pay" else result

    thread = caller(refunds(**rules), work)
    for given in (START_ONE, None, START_ONE)[: 2 if thread.is_nested else 3]:
        thread.call(given)
    thread.answer("yes", "Fay")
    assert (thread.asked.value["question"]["held"], bank.paid) == ("may_have_acted", [17])
    thread.answer({"ref": "found"})
    assert (thread.result["artifacts"]["pay"], bank.paid) == ([{"ref": "found"}], [17])
    assert thread.names == [("withdrawn", "Fay")]


@pytest.mark.parametrize("rules", [{}, ONCE])
@pytest.mark.parametrize("is_safe", [False, "idempotent", "harmless"])
def test_a_payment_after_an_interrupt_gets_its_answer(caller, bank, rules, is_safe):
    def work(step):
        return {"ref": interrupt("Which account?") + bank(step)["ref"]} if step.stage.id == "pay" else bank(step)

    compiled = refunds(idempotent=is_safe == "idempotent", **rules)
    thread = caller(compiled, work, policies={"payment": Policy(has_effects=is_safe != "harmless")})
    for given in (START_ONE, None):
        thread.call(given)
    thread.answer("main: ")
    if not is_safe:
        assert bank.paid == []
        thread.command(release=[thread.asked.id])
    assert (thread.result["artifacts"]["pay"], bank.paid) == ([{"ref": "main: paid 17"}], [17])


def test_only_the_role_of_an_action_gets_its_handler_called_again(caller, bank):
    calls = []

    def work(step):
        return {"ref": calls.append(step.key) or interrupt("?")} if step.stage.id == "pay" else bank(step)

    thread = caller(refunds(role="finance", idempotent=True, **CAPPED), work)
    for given in (START_ONE, None):
        thread.call(given)
    thread.answer("by Mary", "Mary")
    assert len(calls) == 1
    thread.answer("by Fay", "Fay")
    assert (thread.result["artifacts"]["pay"], calls) == ([{"ref": "by Fay"}], calls[:1] * 2)


def test_one_release_is_one_call_even_if_the_handlers_checkpoints_are_gone(bank):
    def work(step):
        result = bank(step)
        return interrupt("?") if step.stage.id == "pay" else result

    thread = Caller(False, invoking, refunds(), work)
    thread.call(START_ONE)
    thread.answer({"ref": "r"})
    spaces = thread.graph.checkpointer.storage["1"]
    for name in [name for name in spaces if name.startswith("pay:")]:
        del spaces[name]
    thread.command(release=thread.asked.id)
    assert (thread.asked.value, bank.paid) == ("?", [17, 17])


def test_a_command_in_the_config_reaches_only_the_run_whose_interrupt_it_names(bank):
    thread = Caller(True, invoking, refunds(gates=[APPROVED]), bank)
    thread.call(START_ONE)
    assert "`id` of its interrupt" in thread.command(answer={thread.asked.value["step"]: YES})
    assert "takes `answer`" in thread.command(cancel="now")
    command = {"answer": {thread.asked.id: YES}, "by": "Mary"}
    thread.command(**command)
    # LangGraph Server keeps a call's config for the thread's later calls.
    for given in (START_ONE, None):
        thread.call(given, plan_command=command)
    assert (thread.asked.value["problem"], bank.paid) == (None, [17])


@both_ways
def test_each_run_of_a_thread_has_its_own_id_and_keys(invoke, bank):
    graph = build_graph(refunds(), bank, checkpointer=InMemorySaver())
    ids = {invoke(graph, START_ONE)["run"]["id"] for _ in range(2)}
    assert len(ids) == len({entry["key"] for entry in bank.entries}) == 2


def test_with_once_nothing_is_paid_again_when_an_outer_graph_goes_back(caller, bank):
    thread = caller(refunds(**ONCE), bank)
    thread.call(START_ONE)
    for past in list(thread.graph.get_state_history(THREAD))[1:]:
        refusal = thread.call(None, checkpoint_id=past.config["configurable"]["checkpoint_id"])
        assert (refusal is None) == thread.is_nested
    assert (thread.result["status"], bank.paid) == ("done", [17])


@pytest.mark.parametrize(
    ("settings", "cause"), [({"roles": MANAGERS}, "`ledger=`"), ({"ledger": "made"}, "`finance` has nobody")]
)
def test_a_plan_that_lacks_its_ledger_or_its_people_stores_nothing(bank, tmp_path, settings, cause):
    settings = settings | ({"ledger": Ledger(tmp_path / "ledger.db")} if "ledger" in settings else {})
    graph = build_graph(refunds(role="finance", **ONCE), bank, checkpointer=(saver := InMemorySaver()), **settings)
    with pytest.raises(RunError, match=cause):
        graph.invoke(START_ONE, THREAD)
    assert (list(saver.list(THREAD)), bank.paid) == ([], [])


def test_a_hold_ends_at_the_next_call_once_another_run_has_settled_its_try(tmp_path):
    bank, ledger = Bank(tmp_path / "paid", Killed()), Ledger(tmp_path / "ledger.db")
    first, second = (Caller(False, invoking, refunds(**ONCE), bank, ledger=ledger) for _ in range(2))
    with pytest.raises(Killed):
        first.call(START_ONE)
    first.call(None)
    second.call(START_ONE)
    assert "of run `1`" in second.asked.value["question"]["why"]
    first.answer({"ref": "found"})
    second.call(None)
    assert (second.result["artifacts"]["pay"], bank.paid) == ([{"ref": "found"}], [17])
