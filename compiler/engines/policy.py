"""How often a step is tried, how long it may take, how many run at once, and who may answer for it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Final

from plan_compiler.base.json_values import is_number
from plan_compiler.base.spelling import Misspelling
from plan_compiler.base.words import clipped, one_of, quote
from plan_compiler.engines.roles import Roles
from plan_compiler.runtime.compiled import CompiledPlan

DEFAULT_CONCURRENCY: Final = 8
DEFAULT_TRIES: Final = 3
# With the default pauses these tries span two minutes, which outlasts a limit per minute.
RATE_LIMITED_TRIES: Final = 8
# About 30 years, which every engine's timers can hold.
LONGEST_SECONDS: Final = 10**9
# A step keeps its place while it pauses, so one that is asked to wait any longer fails instead.
LONGEST_RETRY_AFTER: Final = 3600


def require_a_plan(plan: object) -> None:
    if not isinstance(plan, CompiledPlan):
        raise TypeError(f"an engine takes a `CompiledPlan`, such as a lock's `.plan`, not {type(plan).__name__}")


def require_seconds(key: str, value: float) -> None:
    if not (is_number(value) and 0 < value <= LONGEST_SECONDS):
        raise _nonsense(key, f"a number of seconds above 0 and at most {LONGEST_SECONDS:,}", value)


def _require_count(key: str, value: int) -> None:
    if type(value) is not int or value < 1:
        raise _nonsense(key, "a whole number from 1 up", value)


def _nonsense(key: str, wanted: str, value: object) -> ValueError:
    return ValueError(f"`{key}` must be {wanted}, not {clipped(repr(value))}")


# A dataclass, because Temporal's converter takes those as they are.
@dataclass(frozen=True, kw_only=True)
class Policy:
    """How an engine runs the steps of a kind."""

    #: A step has this many tries in all. If it is not stated there are 3, and rate limits may bring them to 8.
    tries: int | None = None
    #: The pause after a first try. Each later one is `backoff_factor` times as long, up to the maximum.
    backoff_seconds: float = 1.0
    backoff_factor: float = 2.0
    max_backoff_seconds: float = 60.0
    #: One try may take this long, from when its handler starts.
    seconds: float | None = None
    #: How many steps of one kind may be under way at once.
    max_concurrency: int | None = None
    #: A question may wait this long for its answer. After that its step fails.
    wait_seconds: float | None = None
    #: False if a try changes nothing outside the run, as a call to a model does not.
    has_effects: bool = True
    #: Who does the work, as in `model openai:gpt-5` or `command ./pay`. The audit names it for checks and actions.
    worker: str | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        if self.tries is not None:
            _require_count("tries", self.tries)
        require_seconds("backoff_seconds", self.backoff_seconds)
        require_seconds("max_backoff_seconds", self.max_backoff_seconds)
        if not (is_number(self.backoff_factor) and 1 <= self.backoff_factor <= LONGEST_SECONDS):
            raise _nonsense("backoff_factor", f"a number from 1 to {LONGEST_SECONDS:,}", self.backoff_factor)
        if self.seconds is not None:
            require_seconds("seconds", self.seconds)
        if self.wait_seconds is not None:
            require_seconds("wait_seconds", self.wait_seconds)
        if self.max_concurrency is not None:
            _require_count("max_concurrency", self.max_concurrency)
        if not isinstance(self.has_effects, bool):
            raise _nonsense("has_effects", "true or false", self.has_effects)
        if not isinstance(self.worker, str | None):
            raise _nonsense("worker", "text", self.worker)

    def backoff(self, attempt: int) -> float:
        """Return the least pause after a try. Tries are counted from 1."""
        try:
            return min(self.backoff_seconds * float(self.backoff_factor) ** (attempt - 1), self.max_backoff_seconds)
        except OverflowError:
            return self.max_backoff_seconds

    def pause(self, attempt: int, retry_after: float, jitter: float) -> float:
        """Return the pause after a try. `jitter`, from 0 to 1, makes it longer by up to half of the backoff."""
        backoff = self.backoff(attempt)
        extra = backoff * jitter / 2
        return max(min(backoff + extra, self.max_backoff_seconds), retry_after + extra)


DEFAULT_POLICY: Final = Policy()


class Policies:
    """The settings that every engine takes, once they have been checked against a plan."""

    def __init__(
        self,
        plan: CompiledPlan,
        policy: Policy = DEFAULT_POLICY,
        policies: Mapping[str, Policy] | None = None,
        max_concurrency: int = DEFAULT_CONCURRENCY,
        roles: Mapping[str, Collection[str]] | None = None,
    ) -> None:
        require_a_plan(plan)
        self.roles = Roles(roles)
        _require_count("max_concurrency", max_concurrency)
        if not isinstance(policy, Policy):
            raise _nonsense("policy", "a `Policy`", policy)
        if not isinstance(policies, Mapping | None):
            raise _nonsense("policies", "a mapping from kinds to policies", policies)
        self._default, self._by_kind, self.max_concurrency = policy, dict(policies or {}), max_concurrency
        for kind, given in self._by_kind.items():
            if not (isinstance(kind, str) and isinstance(given, Policy)):
                raise _nonsense("policies", "a mapping from kinds to policies", {kind: given})
            # One mapping may serve many plans, so a kind that this plan lacks is no fault in itself.
            if kind not in plan.kinds and (meant := Misspelling(kind, list(plan.kinds)).slips()):
                raise ValueError(f"`policies` names {quote(kind)}, but the plan's kind is {one_of(meant)}")
            if kind not in plan.kinds and any(stage.id == kind for stage in plan.stages):
                raise ValueError(f"`policies` goes by kind, but {quote(kind)} is a stage of this plan")

    def of(self, kind: str) -> Policy:
        return self._by_kind.get(kind, self._default)

    def is_harmless(self, kind: str) -> bool:
        """Tell whether a try of an action changes nothing. That counts only if it is said of its own kind."""
        return kind in self._by_kind and not self._by_kind[kind].has_effects

    def stated_tries(self, kind: str) -> int | None:
        """Return the `tries` that are stated for this kind in particular."""
        return self._by_kind[kind].tries if kind in self._by_kind else None
