"""The budget bounds the work that the analysis of one plan may do."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

from plan_compiler.base.codes import Code
from plan_compiler.base.limits import ANALYSIS_BUDGET
from plan_compiler.diagnostics.faults import Fault, Refusal

_MOST_RENEWALS: Final = 2


class Budget:
    """A budget counts steps rather than seconds, so that a plan gets the same verdict on every machine."""

    def __init__(self, steps: int | None = None) -> None:
        self.left = self._granted = ANALYSIS_BUDGET if steps is None else steps
        self._renewals = 0

    @property
    def spent(self) -> int:
        return self._granted - self.left

    def grant(self, steps: int) -> None:
        self.left += steps
        self._granted += steps

    def renew(self) -> None:
        """Fill the budget up again, for a cheaper way to an answer that it did not reach. It raises if asked often."""
        if self._renewals == _MOST_RENEWALS:
            raise self.exceeded()
        self._renewals += 1
        self.grant(ANALYSIS_BUDGET - self.left)

    @contextmanager
    def at_most(self, steps: int) -> Iterator[None]:
        """Hold back all but that many steps, for an attempt that the verdict can do without."""
        held = max(self.left - steps, 0)
        self.left -= held
        try:
            yield
        finally:
            self.left += held

    def spend(self, steps: int) -> None:
        self.left -= steps
        if self.left < 0:
            raise self.exceeded()

    def exceeded(self) -> Refusal:
        message = (
            "the plan's conditions combine in more ways than the analysis budget allows, so its runs were not checked"
        )
        advice = "test fewer fields together, test each field soon after the stage that writes it, or split the plan"
        return Refusal(Fault(Code.LIMIT_EXCEEDED, (), message, advice))
