"""`PlanWorkflow` is what clients talk to. It passes their queries, updates and signals on to its execution."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Final, cast

from temporalio import workflow
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError

from plan_compiler.base.errors import InvalidArtifact, RunError
from plan_compiler.engines.commands import Answer, Fail, Release
from plan_compiler.engines.status import Status
from plan_compiler.engines.temporal.execution import Execution, Signals
from plan_compiler.engines.temporal.payloads import (
    PAGE_QUERY,
    PAGE_SIGNAL,
    object_that_fits,
    pack_page,
    status_parts,
    unpack_page,
)
from plan_compiler.engines.temporal.plan_request import PlanRequest, carried_by
from plan_compiler.old_formats.histories import OldExecution, StoredRequest, old_execution, request_of_today

if TYPE_CHECKING:
    _Received = PlanRequest
else:
    # The converter drops the keys that this type lacks, and a stored request may have those of an earlier release.
    _Received = StoredRequest

_AT_THE_START: Final = Status(
    status="running", reason=None, running=[], waiting={}, finished=[], failed={}, reused=[], interrupted=[], spent=0
)


# The stepper is deterministic and does no I/O, so the sandbox would only reload it for each run.
# A request that cannot be decoded raises one of these two errors, and Temporal would otherwise try it for ever.
@workflow.defn(name="plan_compiler.run", sandboxed=False, failure_exception_types=[TypeError, ValueError])
class PlanWorkflow:
    """The one workflow that runs any lock."""

    @workflow.init
    def __init__(self, request: _Received) -> None:
        carried = self._carried = carried_by(request)
        is_stopping = carried.get("is_stopping", False)
        self._signals = Signals(is_stopping, carried.get("cancel_reason"), carried.get("cancelled_by"))
        self._execution: Execution | OldExecution = Execution(request, self._signals)

    @workflow.run
    async def run(self, request: _Received) -> dict[str, Any]:
        """Return the status with `artifacts` and `run`, for a run that ends `failed` too."""
        with _refusing(ValueError):
            stored = cast(StoredRequest, request)
            old = old_execution(stored, self._signals)
            self._execution = old or Execution(request_of_today(stored), self._signals)
            await self._execution.open()
        return _as_is(await self._execution.run())

    @workflow.query
    def status(self) -> dict[str, Any]:
        """Return the status of the run, with the same keys as on the other engines."""
        execution = self._execution
        known = execution.status() if execution.has_run else self._carried.get("status", {})
        return _as_is(object_that_fits(status_parts({**_AT_THE_START, **known}), None, execution.limit))

    @workflow.update
    async def answer(self, question_id: str, artifact: Any, by: str | None = None) -> None:
        """Answer a question. If the update fails, its cause says why, and the answer is not used."""
        await self._apply(Answer(question_id, artifact, by))

    @workflow.update
    async def release(self, question_id: str, by: str | None = None) -> None:
        """Say that the try for which a step is held did not act, so that the step goes on."""
        await self._apply(Release(question_id, by))

    @workflow.update
    async def fail(self, question_id: str, reason: str, by: str | None = None) -> None:
        """Fail each step that waits for the question, so that its `stage_failed` edge is taken."""
        await self._apply(Fail(question_id, reason, by))

    @workflow.signal
    def stop(self) -> None:
        """Start no more tries, and return the run as it is once none is under way."""
        self._signals.is_stopping = True

    @workflow.signal
    def cancel(self, reason: str = "no reason was given", by: str | None = None) -> None:
        """End the run `failed`, and return it once no try is under way."""
        if self._signals.cancel_reason is None:
            # A signal cannot be refused, so a name that is blank counts as none.
            self._signals.cancel_reason, self._signals.cancelled_by = str(reason), str(by or "").strip() or None

    @workflow.signal(name=PAGE_SIGNAL)
    def _add_page(self, place: int, page: str) -> None:
        self._signals.pages[place] = page

    @workflow.query(name=PAGE_QUERY)
    def _read_page(self, start: int) -> dict[str, Any]:
        """Return a page of the run's text. Until the run has come, name the execution that has it, if there is one."""
        if self._execution.has_run:
            text = self._execution.text
        elif "run" in self._carried:
            text = bytearray(unpack_page(self._carried["run"]))
        else:
            return {"source": self._carried["source"]} if "source" in self._carried else {}
        page, end = pack_page(text, start, self._execution.limit)
        return {"page": page, "is_last": end == len(text)}

    async def _apply(self, command: Answer | Release | Fail) -> None:
        await workflow.wait_condition(lambda: self._execution.is_open)
        with _refusing(RunError, InvalidArtifact):
            await self._execution.apply(command)


@contextmanager
def _refusing(*expected: type[Exception]) -> Iterator[None]:
    """Give the caller the error's own message and type."""
    try:
        yield
    except expected as error:
        raise ApplicationError(str(error), type=type(error).__name__, non_retryable=True) from None


def _as_is(data: bytes) -> dict[str, Any]:
    """Return a payload that the caller reads as a dict. The converter would encode it in one go and sort its keys."""
    return cast(dict[str, Any], RawValue(Payload(metadata={"encoding": b"json/plain"}, data=data)))
