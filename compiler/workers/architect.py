"""The config's architect, as an `ask` that keeps count of what a draft costs."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import attrs
from attrs import frozen

from plan_compiler.plan.bounds import as_written
from plan_compiler.workers.failures import WorkerError
from plan_compiler.workers.language_models import ModelWorker

OnRound: TypeAlias = Callable[[int], object]


@frozen
class Architect:
    """An `ask` for one draft at a time. It makes no request that would take the draft past `ceiling`."""

    model: ModelWorker
    response_format: Mapping[str, Any]
    ceiling: float | None
    #: What the run that is being revised has spent.
    spent_before: float
    on_cost: Callable[[float], object]
    on_round: OnRound | None
    _prices: list[float] = attrs.field(factory=list, init=False)

    @property
    def spent(self) -> float:
        return float(sum(map(as_written, self._prices)))

    def __call__(self, messages: list[dict[str, str]]) -> str:
        if len(messages) == 1:
            self._prices.clear()
        if self.on_round:
            self.on_round(len(messages) // 2 + 1)
        return self.model.ask(messages, self.response_format, self._charge, self._require_room)

    def _charge(self, price: float) -> None:
        self._prices.append(price)
        self.on_cost(price)

    def _require_room(self) -> None:
        # A price is known only afterwards. Each round sends all that the last one did, so it is taken to cost as much.
        spent, expected = self.spent_before + self.spent, max(self._prices, default=0)
        if self.ceiling is not None and (spent + expected > self.ceiling or 0 < self.ceiling <= spent):
            raise WorkerError(
                f"drafting stopped: {spent:.6g} is spent, and asking the architect would pass the config's "
                f"`max_cost` of {self.ceiling:g}"
            )
