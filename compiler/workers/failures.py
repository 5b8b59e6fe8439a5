"""The errors of workers."""

from plan_compiler.base.errors import NotStarted, PlanCompilerError
from plan_compiler.workers.redaction import Secrets


class WorkerError(PlanCompilerError):
    """A model or a command gave no answer, and trying again would not help."""

    def __init__(self, reason: str) -> None:
        super().__init__(Secrets().in_error(reason))


class WorkerSetupError(WorkerError, NotStarted):
    """A worker cannot start, for want of a package, a key, a model or a program. Nothing has been spent on it."""
