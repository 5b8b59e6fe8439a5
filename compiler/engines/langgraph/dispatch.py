"""What one call of a graph knows of its run: which step each node starts, who is waited for, and each next page."""

import json
import re
from collections.abc import Mapping
from typing import Any, Final
from uuid import NAMESPACE_OID, uuid4, uuid5

from attrs import evolve, frozen
from langchain_core.runnables import RunnableConfig
from langgraph.types import Interrupt

from plan_compiler.base.errors import InvalidArtifact, RunError
from plan_compiler.base.words import names, quote
from plan_compiler.engines.langgraph.step_graph import Ended, Job, Stop
from plan_compiler.engines.langgraph.thread_format import THREAD_VERSION, Journal, Page, state_update
from plan_compiler.engines.outcomes import Handler, TryResult
from plan_compiler.engines.policy import Policies
from plan_compiler.engines.schedule import Schedule
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.runtime.run import Run, Step

_STEP_OR_INTERRUPT_ID: Final = re.compile(r".+#\d+|[0-9a-f]{32}")


@frozen
class Engine:
    """What `build_graph` was given."""

    plan: CompiledPlan
    handler: Handler
    policies: Policies


class Dispatcher:
    def __init__(self, engine: Engine, run: Run, journal: Journal, stop: Stop, recursion_limit: int | None) -> None:
        self.run, self.journal = run, journal
        self._engine, self._stop, self._recursion_limit = engine, stop, recursion_limit
        self._schedule = Schedule(run, engine.policies, journal.questions)
        self._reopened = set(journal.tickets)
        self._first_node: RunnableConfig | None = None
        self._to_start: dict[str, Step] = {}
        #: The stage of each step whose job is at work.
        self.at_work: dict[str, str] = {}
        self._for_handlers: dict[str, dict[str, Any]] = {}
        self._problems: dict[str, str] = {}
        self._outcomes: dict[str, TryResult] = {}
        self._interrupts: dict[str, list[Interrupt]] = {}
        if self._schedule.has_ended:
            # They get no new try, but may have stored a result.
            self._to_start = {step: run.step(step) for step in journal.under_way}

    @property
    def has_steps_to_start(self) -> bool:
        self._to_start |= {step.id: step for step in self._schedule.take()}
        return bool(self._to_start)

    @property
    def only_waits(self) -> bool:
        return not (self._schedule.has_ended or self._outcomes or self.at_work or self.has_steps_to_start)

    @property
    def is_held_up(self) -> bool:
        """Whether there is nothing to store or to start until a step ends."""
        return bool(self.at_work) and not (self._outcomes or self.has_steps_to_start)

    def job(self, step: Step, node: RunnableConfig) -> Job:
        policy = self._engine.policies.of(step.stage.kind)
        return Job(step, self._engine.handler, policy, self._stop, node, self._recursion_limit)

    def start(self, stage: str, node: RunnableConfig) -> Job | None:
        """A step of this stage whose ticket is stored. One at most, since LangGraph numbers a node's subgraphs."""
        self._first_node = self._first_node or node
        waiting = self._to_start.values() if self.has_steps_to_start else ()
        step = next((step for step in waiting if step.stage.id == stage and step.id in self.journal.tickets), None)
        if step is None:
            return None
        if self._schedule.has_ended:
            self._stop.set()
        del self._to_start[step.id]
        self.at_work[step.id] = stage
        if is_reopened := step.id in self._reopened:
            # LangGraph tells only a call's first node that it is resuming, and a handler's own graphs must know.
            node = {**node, "configurable": self._first_node["configurable"] | node["configurable"]}
        ticket, answers = self.journal.tickets[step.id], self._for_handlers.pop(step.id, None)
        return evolve(self.job(step, node), ticket=ticket, is_reopened=is_reopened, answers=answers)

    def settle(self, ended: Ended) -> None:
        self.at_work.pop(ended.step, None)
        outcome = ended.outcome
        if not outcome and (ended.last_failure is not None or ended.step in self._reopened):
            outcome = self._schedule.cut_short(ended.step, ended.last_failure)
        self._outcomes[ended.step] = outcome
        if ended.interrupts is not None:
            self._interrupts[ended.step] = ended.interrupts
        if outcome:
            self._schedule.settle(ended.step, outcome)
        else:
            self._schedule.release(ended.step)
        if self._schedule.has_ended:
            self._stop.set()

    def turn_page(self) -> dict[str, Any]:
        """The update to the state that records all since the last one."""
        journal = self.journal
        starting = self._to_start if self.has_steps_to_start else {}
        at_work = [step for step in self.at_work if step in journal.questions]
        page: Page = {
            "thread_version": THREAD_VERSION,
            "id": uuid4().hex,
            "outcomes": json.dumps(self._outcomes),
            "interrupts": self._interrupts,
            "started": {
                step: journal.tickets.get(step) or uuid4().hex
                for step in (*at_work, *starting)
                if step not in journal.tickets or step in journal.questions
            },
            "next": self._next_stage(),
        }
        if journal.last_page:
            page["after"] = journal.last_page
        else:
            page["base"] = json.dumps(journal.saved)
        journal.add(page)
        self._outcomes, self._interrupts = {}, {}
        return state_update(self.run, page)

    def asked(self) -> list[tuple[str, Interrupt]]:
        """Each open question, with its step."""
        steps = () if self._schedule.has_ended else self._schedule.waiting
        return [(step, found) for step in steps for found in self._interrupts_of(step)]

    def answer(self, given: object) -> None:
        """Takes an answer to the only question, or answers by the id of their step or interrupt. Nothing is at work."""
        asked = self.asked()
        if isinstance(given, Mapping) and any(_STEP_OR_INTERRUPT_ID.fullmatch(str(key)) for key in given):
            by_id = {key: (step, found) for step, found in asked for key in (step, found.id)}
            for key in given:
                self._schedule.require_waiting(by_id[key][0] if key in by_id else key)
            self.take_answers([(*by_id[key], answer) for key, answer in given.items()])
        elif len(asked) == 1:
            self.take_answers([(*asked[0], given)])
        elif asked:
            advice = "so answer with `Command(resume={step id: answer})`"
            raise RunError(f"the run waits for {names(dict(asked))}, {advice}")
        else:
            advice = f": it has ended {quote(self.run.status)}" if self._schedule.has_ended else "; go on with None"
            raise RunError(f"the run waits for no answer{advice}")

    def take_answers(self, answers: list[tuple[str, Interrupt, object]]) -> None:
        for step, found, answer in answers:
            if step in self.journal.interrupts:
                self._for_handlers.setdefault(step, {})[found.id] = answer
            elif step in self._schedule.waiting:
                try:
                    self.settle(Ended(step, {"artifact": self.run.check(step, answer)}))
                except InvalidArtifact as invalid:
                    self._problems[step] = str(invalid)
        self.wake(list(self._for_handlers))

    def wake(self, steps: list[str]) -> None:
        """Has the handlers of these interrupted steps called again. Nothing is at work."""
        if steps and not self._schedule.has_ended:
            waiting = self._schedule.waiting
            for step in steps:
                del waiting[step]
            self._reopened.update(steps)
            self._schedule, self._to_start = Schedule(self.run, self._engine.policies, waiting), {}

    def _interrupts_of(self, step: str) -> list[Interrupt]:
        if step in self.journal.interrupts:
            return self.journal.interrupts[step]
        question = json.loads(json.dumps(self.journal.questions[step]), parse_int=_storable)
        value = {"step": step, "question": question, "problem": self._problems.get(step)}
        return [Interrupt(value, uuid5(NAMESPACE_OID, self.journal.tickets.get(step, step)).hex)]

    def _next_stage(self) -> str | None:
        if self._to_start:
            return next(iter(self._to_start.values())).stage.id
        if self.at_work:
            return next(iter(self.at_work.values()))
        return None if self._schedule.has_ended else self.run.step(next(iter(self._schedule.waiting))).stage.id


def _storable(digits: str) -> int | str:
    """LangGraph stores an interrupt in its own encoding, whose numbers have 64 bits."""
    return int(digits) if -(2**63) <= int(digits) < 2**64 else digits
