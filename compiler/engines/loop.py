"""The engines' rules for a loop of one's own."""

import time
from collections.abc import Collection, Mapping
from typing import Self

from plan_compiler.base.errors import RunError
from plan_compiler.base.words import quote
from plan_compiler.engines.commands import Command, Commanded
from plan_compiler.engines.driver import Driver, require_a_ledger
from plan_compiler.engines.ledger import Ledger
from plan_compiler.engines.policy import DEFAULT_CONCURRENCY, DEFAULT_POLICY, Policies, Policy
from plan_compiler.engines.status import Status
from plan_compiler.engines.tries import Handler, TryResult, try_step
from plan_compiler.runtime.events import TryEnding
from plan_compiler.runtime.run import Run, state_of
from plan_compiler.runtime.step import Step


class Loop(Commanded):
    """A run with tries, questions, the ceiling and the rules on actions. Use it from one thread at a time.

    It changes `run` in place, and stores nothing but the ledger: save `run.to_dict()` after each call. A try that the
    run has open when the loop is made counts as lost.
    """

    def __init__(
        self,
        run: Run,
        *,
        ledger: Ledger | None = None,
        name: str = "",
        roles: Mapping[str, Collection[str]] | None = None,
        policy: Policy = DEFAULT_POLICY,
        policies: Mapping[str, Policy] | None = None,
        max_concurrency: int = DEFAULT_CONCURRENCY,
    ) -> None:
        require_a_ledger(run.plan, ledger)
        self._ledger = ledger
        settings = Policies(run.plan, policy, policies, max_concurrency, roles)
        self._driver = Driver(state_of(run), settings, ledger=ledger, name=name)
        self.close()
        self._driver.take_charge(time.time())
        self._driver.prepare(time.time())

    def close(self) -> None:
        """Give up each try that was started and not performed, so that no other run waits for it."""
        self._driver.actions.abandon()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def next(self) -> Step | None:
        """Start a try and return its step, after any pause. Return None if no other can start for now."""
        require_a_ledger(self._driver.state.plan, self._ledger)
        while True:
            steps = self._driver.start_tries(time.time(), most=1)
            self._driver.actions.store()
            if steps or self._driver.is_at_rest or self._driver.under_way:
                return steps[0] if steps else None
            time.sleep(max((self._driver.wake_at or 0) - time.time(), 0))

    def perform(self, step: Step, work: Handler) -> None:
        """Call `work(step)` for a try that `next` has started, unless the run is cancelled, and record its end."""
        if step.id not in self._driver.under_way:
            raise RunError(f"step {quote(step.id)} has no try under way; `next` starts one")
        outcome: TryResult = {"ending": TryEnding.SKIPPED, "cost": 0}
        try:
            if not self._driver.state.record.cancellation:
                outcome = try_step(work, step, self._driver.policies.of(step.stage.kind).seconds)
        except BaseException:
            outcome = {"ending": TryEnding.STOPPED}
            raise
        finally:
            self._driver.end_try(step.id, outcome, time.time())
            self._driver.actions.store()

    def status(self) -> Status:
        self._driver.questions.expire(time.time())
        return self._driver.status()

    def apply(self, command: Command) -> None:
        self._driver.apply(command, time.time())
        self._driver.actions.store()
