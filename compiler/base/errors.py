"""The exceptions that callers handle or raise. `ExecutionPlanRejected` is in `diagnostics`."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Final

from plan_compiler.base.words import clipped, quote

# Feedback goes into a model's context, so its length must not grow with the plan.
MOST_TOLD: Final = 10


class PlanCompilerError(Exception):
    """Every error of this package derives from this one."""


class InvalidArtifact(PlanCompilerError, ValueError):
    """An artifact or an input does not fit its kind. The run is unchanged."""

    def __init__(self, slot: str, kind: str, problems: Iterable[str]) -> None:
        self.slot, self.kind, self.problems = slot, kind, tuple(problems)
        super().__init__(slot, kind, self.problems)

    def feedback(self) -> str:
        """Return the text that tells the stage's model what to correct."""
        return f"{self}\n\nCorrect every problem, and send the whole answer again as JSON."

    def __str__(self) -> str:
        lines = [f"The artifact for {quote(self.slot)} is not a valid {quote(self.kind)}:"]
        lines += (f"- {clipped(problem, 400)}" for problem in self.problems[:MOST_TOLD])
        untold = len(self.problems) - MOST_TOLD
        return "\n".join([*lines, f"- and {untold:,} more"] if untold > 0 else lines)


class RunError(PlanCompilerError, ValueError):
    """The run cannot take this call: the step is not ready, the inputs are wrong, or a saved run does not fit."""


class RunInUse(RunError):
    """Another runner is at work on the run, so this one may answer, fail or cancel, but not start steps."""


class LockError(PlanCompilerError, ValueError):
    """A lock cannot be trusted, or writing it would replace another."""


class RegistryError(PlanCompilerError):
    """The registry cannot be used as it stands. The message names the file and the key."""


class TransientError(PlanCompilerError):
    """A handler raises it to be tried again, no sooner than `retry_after` seconds from now."""

    def __init__(self, *args: object, retry_after: float | None = None) -> None:
        super().__init__(*args)
        self.retry_after = retry_after


class NotStarted(PlanCompilerError):
    """A handler raises it to fail its step and say that nothing was done, as when a command could not start."""


class AskAgain(PlanCompilerError):
    """A handler raises it to reject its own answer. The next try starts at once, and gets `feedback`."""

    def __init__(self, feedback: str) -> None:
        super().__init__(feedback)
        self.feedback = str(feedback)


class WaitForAnswer(PlanCompilerError):
    """A handler raises it to have a person give the step's artifact. `question` is JSON data to show them."""

    def __init__(self, question: object = None) -> None:
        super().__init__(question)
        self.question = question


@contextmanager
def concerning(subject: str) -> Iterator[None]:
    """Any `RegistryError` that is raised inside gets `subject`, a file or a key, in front of its message."""
    try:
        yield
    except RegistryError as error:
        raise RegistryError(f"{subject}: {error}") from None
