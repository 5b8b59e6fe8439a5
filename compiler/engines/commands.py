"""Each change that a person or a program makes to a run is one of these values. `Driver.apply` carries them out."""

from abc import ABC, abstractmethod
from typing import TypeAlias

from attrs import field, frozen

from plan_compiler.runtime.compiled import CompiledPlan


@frozen
class Answer:
    question: str
    artifact: object
    by: str | None = None
    #: The artifact has been admitted already, by a worker that has its kind's class.
    is_checked: bool = field(default=False, kw_only=True)


@frozen
class Release:
    question: str
    by: str | None = None


@frozen
class Fail:
    question: str
    reason: str
    by: str | None = None


@frozen
class Cancel:
    reason: str
    by: str | None = None


@frozen
class Retry:
    by: str | None = None


@frozen
class Adopt:
    plan: CompiledPlan
    allow_fewer_gates: bool = False
    by: str | None = None


@frozen
class SetCeiling:
    ceiling: float | None
    by: str | None = None


@frozen
class Charge:
    """Count something that is no try, such as a draft, toward the ceiling."""

    cost: float
    what: str


Command: TypeAlias = Answer | Release | Fail | Cancel | Retry | Adopt | SetCeiling | Charge


class Commanded(ABC):
    """The commands as methods. Each counts once or raises `RunError`, and `by` is the name to record."""

    @abstractmethod
    def apply(self, command: Command) -> None: ...

    def answer(self, step_id: str, artifact: object, *, by: str | None = None) -> None:
        """Answer the question that has this id in `waiting`. After `InvalidArtifact` the question is still open."""
        self.apply(Answer(step_id, artifact, by))

    def release(self, question: str, *, by: str | None = None) -> None:
        """Say that the try for which a step is held did not act, so that the step goes on."""
        self.apply(Release(question, by))

    def fail(self, step_id: str, reason: str, *, by: str | None = None) -> None:
        """Fail each step that waits for the question that has this id in `waiting`."""
        self.apply(Fail(step_id, reason, by))

    def cancel(self, reason: str, *, by: str | None = None) -> None:
        """End the run `failed`. Async handlers at work are cancelled, and plain ones are waited for."""
        self.apply(Cancel(reason, by))

    def retry(self, *, by: str | None = None) -> None:
        """Take back the failures that ended the run, as `Run.retry` does."""
        self.apply(Retry(by))

    def adopt(self, revised: CompiledPlan, *, allow_fewer_gates: bool = False, by: str | None = None) -> None:
        """Carry the run over, as `revised.adopt` does."""
        self.apply(Adopt(revised, allow_fewer_gates, by))
