"""A run's open questions are LangGraph's interrupts, and `Command(resume=...)` answers them.

LangGraph itself is never given an answer: it would keep it, and might hand it to a later question.
"""

import json
import re
import time
from collections.abc import Iterator, Mapping
from copy import copy
from itertools import islice
from typing import Final
from uuid import NAMESPACE_OID, uuid5

from attrs import frozen
from langgraph.types import Interrupt

from plan_compiler.base.errors import InvalidArtifact, RunError
from plan_compiler.base.words import names, quote
from plan_compiler.engines.langgraph.journal import HandlerState, Reply
from plan_compiler.engines.langgraph.step_graph import question_in
from plan_compiler.engines.langgraph.thread_run import ThreadRun
from plan_compiler.runtime.record import Question

_QUESTION_OR_INTERRUPT_ID: Final = re.compile(r".+#\d+(@\d+)?|[0-9a-f]{32}")


@frozen
class OpenInterrupt:
    """This is an interrupt as the caller sees it."""

    question: Question
    shown: Interrupt
    #: It is present if a handler called `interrupt()`, and so is to get the answer.
    raised: Interrupt | None = None


class Inbox:
    """This takes one call's answers. Its methods are changes to make inside a transaction."""

    def __init__(self, thread: ThreadRun, most_shown: int | None) -> None:
        self._thread, self._most_shown = thread, most_shown
        #: This says, by the id of its question, what was wrong with an answer.
        self.problems: dict[str, str] = {}

    def interrupts(self) -> Iterator[OpenInterrupt]:
        """Each open question has one interrupt, or those that its handler raised. The oldest comes first."""
        thread = self._thread
        for question in () if thread.driver.has_ended else thread.run.questions.values():
            state = thread.handler_state(question.step)
            if state and state["interrupts"] is not None:
                yield from (OpenInterrupt(question, _shown(raised, state), raised) for raised in state["interrupts"])
                continue
            value = json.loads(json.dumps(question.value), parse_int=_storable)
            # A question from a thread of version 2 keeps the id that it had there.
            seed = state["ticket"] if state else f"{thread.origin['run_id']} {question.id}"
            shown = {"step": question.id, "question": value, "problem": self.problems.get(question.id)}
            yield OpenInterrupt(question, Interrupt(shown, uuid5(NAMESPACE_OID, seed).hex))

    def shown(self) -> list[OpenInterrupt]:
        """A call raises these interrupts when only people are waited for."""
        return list(islice(self.interrupts(), self._most_shown))

    def answer(self, given: object, *, may_be_first: bool = True) -> None:
        """Answers come by the id of a question or an interrupt, or with no id. An invalid one goes to `problems`."""
        driver, now = self._thread.driver, time.time()
        self.problems.clear()
        if not (isinstance(given, Mapping) and any(_QUESTION_OR_INTERRUPT_ID.fullmatch(str(key)) for key in given)):
            given = {self._only_question(may_be_first): given}
        by_id: dict[str, OpenInterrupt] = {}
        for found in self.interrupts():
            by_id |= {found.shown.id: found, found.question.id: by_id.get(found.question.id, found)}
        replies: dict[str, list[Reply]] = {}
        for key, answer in given.items():
            question_id = by_id[key].question.id if key in by_id else key
            driver.waiting_step(question_id, now)
            if key not in by_id:
                # The handler stopped at a breakpoint of its own graph, which takes no answer.
                replies[question_id] = []
            elif raised := by_id[key].raised:
                reply = Reply(id=raised.id, question=question_in(raised), answer=answer)
                replies.setdefault(question_id, []).append(reply)
            else:
                try:
                    driver.answer(question_id, answer, now)
                except InvalidArtifact as invalid:
                    self.problems[question_id] = str(invalid)
        for question_id, given_replies in replies.items():
            self._call_again(question_id, given_replies, now)

    def wake(self) -> None:
        """Each handler that is at an `interrupt()` is called again, as a node is when LangGraph resumes a thread."""
        thread, now = self._thread, time.time()
        thread.driver.expire(now)
        for question in [] if thread.driver.has_ended else list(thread.run.questions.values()):
            if (state := thread.handler_state(question.step)) and state["interrupts"] is not None:
                self._call_again(question.id, [], now)

    def _call_again(self, question_id: str, replies: list[Reply], now: float) -> None:
        step = self._thread.driver.waiting_step(question_id, now)
        state = self._thread.handler_state(step)
        assert state is not None
        self._thread.set_handler_state(step, state | {"replies": replies})
        self._thread.driver.call_again(question_id, now)

    def _only_question(self, may_be_first: bool) -> str:
        """An answer with no id is for the thread's first question. A later one might get it if it came twice."""
        run, asked = self._thread.run, [found.question.id for found in self.shown()]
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
