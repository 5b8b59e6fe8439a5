from plan_compiler.base.codes import Code
from plan_compiler.base.limits import ANALYSIS_BUDGET
from plan_compiler.diagnostics.faults import Fault, Refusal


class Budget:
    """Counts steps rather than seconds, so that a plan gets the same verdict on every machine."""

    def __init__(self, steps: int = ANALYSIS_BUDGET) -> None:
        self.left = self._granted = steps
        self._is_renewed = False

    @property
    def spent(self) -> int:
        return self._granted - self.left

    def grant(self, steps: int) -> None:
        self.left += steps
        self._granted += steps

    def renew(self) -> None:
        """Once, for a second way to the same answer."""
        if self._is_renewed:
            raise self.exceeded()
        self._is_renewed = True
        self.grant(ANALYSIS_BUDGET - self.left)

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
