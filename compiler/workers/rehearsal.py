"""Take real inputs through a plan by the engines' own rules, with no worker called and nothing stored."""

import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache, partial

from plan_compiler.base.errors import InvalidArtifact, RunError
from plan_compiler.base.json_values import Json
from plan_compiler.base.words import quote
from plan_compiler.engines.commands import Answer
from plan_compiler.engines.driver import Driver
from plan_compiler.engines.ledger import Ledger
from plan_compiler.engines.policy import Policies
from plan_compiler.registry.answers import Suggestion, suggested_answers, with_field
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.runtime.keys import value_at
from plan_compiler.runtime.slot_demands import edge_tests_by_kind
from plan_compiler.runtime.state import RunState
from plan_compiler.runtime.step import Step, admit_answer
from plan_compiler.workers.configured import Workers


def suggestions_for(plan: CompiledPlan, kind: str) -> list[Suggestion]:
    return suggested_answers(kind, plan.kinds[kind], plan.gates, edge_tests_by_kind(plan.flow)[kind])


class Rehearsal:
    """A dry run. `answers` go by a step's id, or else its stage's, or else its kind. `ledger` is written to."""

    def __init__(self, state: RunState, workers: Workers, answers: Mapping[str, Json], ledger: Ledger | None) -> None:
        self.state, self._workers, self._answers = state, workers, answers
        #: The steps for which a model or a command would be called, and those that would ask a person.
        self.worked: list[Step] = []
        self.asked: list[Step] = []
        #: The answer of each step for which `answers` has none.
        self.made_up: dict[str, Json] = {}
        self.unused = dict.fromkeys(answers)
        policies = Policies(state.plan, policies=workers.policies_for(state.plan), roles=workers.roles)
        self._driver = Driver(state, policies, ledger=ledger)
        self._suggestions = cache(partial(suggestions_for, state.plan))

    def play(self) -> None:
        """Go on until the run has ended, or all that is left is held."""
        # The clock stands still, so no deadline passes.
        driver, now = self._driver, time.time()
        while steps := driver.start_tries(now, most=1):
            (step,) = steps
            artifact = self._answer_to(step)
            if self._workers.is_for_a_person(step.stage.kind):
                self.asked.append(step)
                driver.end_try(step.id, {"question": None}, now)
                self._answer_as_people(step, artifact, now)
            else:
                self.worked.append(step)
                driver.end_try(step.id, {"artifact": artifact}, now)
            driver.actions.store()

    def _answer_as_people(self, step: Step, artifact: Json, now: float) -> None:
        role, needed = step.kind.role, step.kind.people
        for person in self._workers.roles[role] if role else (f"person {number + 1}" for number in range(needed)):
            if question := self.state.record.waiting.get(step.id):
                self._driver.apply(Answer(question.id, artifact, person, is_checked=True), now)

    def _answer_to(self, step: Step) -> Json:
        for key in (step.id, step.stage.id, step.stage.kind):
            if key in self._answers:
                self.unused.pop(key, None)
                return admit_answer(step, self._answers[key])
        for suggestion in self._suggestions(step.stage.kind):
            with suppress(InvalidArtifact):
                answer = admit_answer(step, suggestion.answer)
                for field, value in self._wanted_of(step):
                    with suppress(InvalidArtifact):
                        answer = admit_answer(step, with_field(step.kind.schema.shape, answer, field, value))
                self.made_up[step.id] = answer
                return answer
        raise RunError(f"no valid {quote(step.stage.kind)} can be made up; give an answer for {quote(step.stage.id)}")

    def _wanted_of(self, step: Step) -> Iterator[tuple[str, Json]]:
        """Yield values that meet what later steps require of this one's answer, so that they are not all refused."""
        plan, given = self.state.plan, self.state.offered_step(step.id).inputs
        for stage in (stage for stage in plan.stages if stage.is_step):
            slots, known = plan.parameters(stage) or {}, plan.arguments(stage, given)
            for rule in plan.kinds[stage.kind].requires:
                sides = [(rule.field, rule.other), *([(rule.other, rule.field)] if rule.other else [])]
                for path, other in sides:
                    parameter, _, field = path.partition(".")
                    value: Json = value_at(known, other) if other else rule.one_of[0] if rule.one_of else rule.value
                    is_ours = slots.get(parameter) == (step.stage.produces,) and step.kind.declares(field)
                    if is_ours and value is not None:
                        margin = {"lt": -1, "gt": 1}.get(rule.op or "", 0) * (1 if path == rule.field else -1)
                        yield field, value + margin if margin else value
