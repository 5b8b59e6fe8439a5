"""A run's open questions are LangGraph's interrupts, which `Command(resume=...)` or a command settles.

LangGraph itself is never given an answer: it would keep it, and might hand it to a later question.
"""

import json
import re
import time
from collections.abc import Iterator, Mapping
from copy import copy
from itertools import islice
from typing import Any, Final
from uuid import NAMESPACE_OID, uuid5

from attrs import frozen
from langgraph.types import Interrupt

from plan_compiler.base.errors import InvalidArtifact, RunError
from plan_compiler.base.words import names, quote
from plan_compiler.engines.commands import Answer, Cancel, Fail, Release
from plan_compiler.engines.langgraph.graph_inputs import by_id
from plan_compiler.engines.langgraph.journal import HandlerState, Reply
from plan_compiler.engines.langgraph.step_graph import question_in
from plan_compiler.engines.langgraph.thread_run import ThreadRun
from plan_compiler.engines.questions import roles_asked
from plan_compiler.engines.status import question_as_shown
from plan_compiler.runtime.record import Question

INTERRUPT_ID: Final = re.compile("[0-9a-f]{32}")
_QUESTION_OR_INTERRUPT_ID: Final = re.compile(rf".+#\d+(@\d+)?|{INTERRUPT_ID.pattern}")


@frozen
class OpenInterrupt:
    """An interrupt as the caller sees it."""

    question: Question
    shown: Interrupt
    #: Present if a handler called `interrupt()`, and so is to get the answer.
    raised: Interrupt | None = None


class Interrupts:
    """One call's view of the open questions. Its commands are changes to make inside a transaction."""

    def __init__(self, thread: ThreadRun, most_shown: int | None) -> None:
        self._thread, self._most_shown = thread, most_shown
        #: What was wrong with an answer, by the id of its question.
        self.problems: dict[str, str] = {}

    def __iter__(self) -> Iterator[OpenInterrupt]:
        """Yield one interrupt for each open question, or those that its handler raised. The oldest comes first."""
        run = self._thread.state
        for question in () if run.has_ended else run.record.questions.values():
            state = self._handler_state(question)
            if state and state["interrupts"] is not None:
                yield from (OpenInterrupt(question, _shown(raised, state), raised) for raised in state["interrupts"])
                continue
            value = json.loads(json.dumps(question_as_shown(question)), parse_int=_storable)
            # A question from a thread of version 2 keeps the id that it had there.
            seed = state["ticket"] if state else f"{run.saved.id} {question.id}"
            shown = {"step": question.id, "question": value, "problem": self.problems.get(question.id)}
            yield OpenInterrupt(question, Interrupt(shown, uuid5(NAMESPACE_OID, seed).hex))

    def shown(self) -> list[OpenInterrupt]:
        """Return the interrupts that a call raises when only people are waited for."""
        return list(islice(self, self._most_shown))

    def apply(self, word: str, given: Any, by: str | None) -> None:
        """Carry out one of `COMMANDS`."""
        driver, now = self._thread.driver, time.time()
        if word == "answer":
            self.answer(given, by)
        elif word == "cancel":
            if not isinstance(given, str):
                raise RunError("`cancel` takes the reason, as text")
            driver.apply(Cancel(given, by), now)
        else:
            ids = {found.shown.id: found.question.id for found in self}
            reasons = {ids.get(key, key): reason for key, reason in by_id(word, given).items()}
            for question in reasons:
                driver.questions.require_open(question, driver.policies.roles.name(by))
            for question, reason in reasons.items():
                # One command may close the question of the next.
                if question in driver.state.record.questions and not driver.state.has_ended:
                    driver.apply(Fail(question, reason, by) if word == "fail" else Release(question, by), now)

    def answer(self, given: object, by: str | None = None, *, may_be_first: bool = True) -> None:
        """Take answers by the id of a question or an interrupt, or with no id. An invalid one goes to `problems`."""
        driver, now = self._thread.driver, time.time()
        self.problems.clear()
        if not (isinstance(given, Mapping) and any(_QUESTION_OR_INTERRUPT_ID.fullmatch(str(key)) for key in given)):
            given = {self._only_question(may_be_first): given}
        known: dict[str, OpenInterrupt] = {}
        for found in self:
            known |= {found.shown.id: found, found.question.id: known.get(found.question.id, found)}
        replies: dict[str, list[Reply]] = {}
        for key, answer in given.items():
            if key not in known:
                # Unless this raises, the handler stopped at a breakpoint of its own graph, which takes no answer.
                replies[key] = []
            elif raised := known[key].raised:
                reply = Reply(id=raised.id, question=question_in(raised), answer=answer)
                replies.setdefault(known[key].question.id, []).append(reply)
            else:
                try:
                    driver.apply(Answer(known[key].question.id, answer, by), now)
                except InvalidArtifact as invalid:
                    self.problems[known[key].question.id] = str(invalid)
        driver.questions.expire(now)
        for question_id, given_replies in replies.items():
            self._call_again(question_id, given_replies, now, driver.policies.roles.name(by))

    def wake(self) -> None:
        """Call each handler that is at an `interrupt()` again, as LangGraph does a node, unless it needs a person."""
        driver, now = self._thread.driver, time.time()
        driver.questions.expire(now)
        for question in [] if driver.state.has_ended else list(driver.state.record.questions.values()):
            if (state := self._handler_state(question)) is None or state["interrupts"] is None:
                continue
            would_be_held = state["interrupts"] and not driver.actions.may_be_repeated(question.step)
            if not (would_be_held or roles_asked(driver.state, question)):
                self._call_again(question.id, [], now, None)

    def _handler_state(self, question: Question) -> HandlerState | None:
        """A held step keeps its handler's state for later, but the question is not the handler's."""
        return None if question.hold else self._thread.handler_state(question.step)

    def _call_again(self, question_id: str, replies: list[Reply], now: float, by: str | None) -> None:
        questions = self._thread.driver.questions
        step = questions.require_open(question_id, by).step
        state = self._thread.handler_state(step)
        assert state is not None
        self._thread.set_handler_state(step, state | {"replies": replies})
        questions.call_again(question_id, now, by)

    def _only_question(self, may_be_first: bool) -> str:
        """An answer with no id is for the thread's first question. A later one might get it if it came twice."""
        run, asked = self._thread.state, [found.question.id for found in self.shown()]
        if not asked:
            advice = "; go on with None" if run.status == "running" else f": it has ended {quote(run.status)}"
            raise RunError(f"the run waits for no answer{advice}")
        if not (may_be_first and asked == [self._thread.origin["first_question"]]):
            rule = "an answer with no id is taken only for a thread's first question, while no other is open"
            advice = "so answer with `Command(resume={id: answer})`"
            raise RunError(f"{rule}; the run waits for {names(dict.fromkeys(asked))}, {advice}")
        return asked[0]


def _shown(raised: Interrupt, state: HandlerState) -> Interrupt:
    """The caller sees an interrupt with an id that no earlier one had. LangGraph 1.0 repeats ids in a node."""
    shown = copy(raised)
    if earlier := sum(reply["id"] == raised.id for reply in state["delivered"]):
        shown.id = uuid5(NAMESPACE_OID, f"{raised.id} {earlier}").hex
    return shown


def _storable(digits: str) -> int | str:
    """LangGraph stores an interrupt in its own encoding, whose numbers have 64 bits."""
    return int(digits) if -(2**63) <= int(digits) < 2**64 else digits
