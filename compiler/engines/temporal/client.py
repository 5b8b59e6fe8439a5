"""Read the run of a workflow, and go on from it in a new one."""

from dataclasses import replace
from typing import Any

from temporalio.client import Client, WorkflowExecutionDescription, WorkflowExecutionStatus, WorkflowHandle
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError

from plan_compiler.base.errors import RunError
from plan_compiler.base.words import quote
from plan_compiler.engines.temporal.payloads import (
    PAGE_QUERY,
    PAGE_SIGNAL,
    pack_pages,
    pack_run,
    unpack_page,
    unpack_run,
)
from plan_compiler.engines.temporal.plan_request import AFTER, Carried, PlanRequest, run_name
from plan_compiler.engines.temporal.plan_workflow import PlanWorkflow
from plan_compiler.runtime.run import Run, state_of
from plan_compiler.runtime.saved_runs import SavedRun
from plan_compiler.runtime.state import take_over


async def current_run(handle: WorkflowHandle[Any, Any]) -> dict[str, Any]:
    """Return `Run.to_dict()` of a workflow as it stands, whatever its size. This needs a worker."""
    latest = await handle.describe()
    return (await read_run(_execution(handle, handle.id, latest.run_id))).to_dict()


async def saved_run(handle: WorkflowHandle[Any, Any]) -> dict[str, Any]:
    """Return `Run.to_dict()` of a workflow that has closed in any way, even with no result. This needs a worker."""
    closed = await _describe_closed(handle)
    return (await read_run(_execution(handle, handle.id, closed.run_id))).to_dict()


async def continue_run(
    previous: WorkflowHandle[Any, Any], run: Run, *, task_queue: str | None = None, **settings: Any
) -> WorkflowHandle[PlanWorkflow, dict[str, Any]]:
    """Start the workflow that follows a closed one, from its run after `retry` or `adopt`, and return the handle.

    The new workflow is named after the last execution of `previous`, so the server lets it start only once. This
    raises `RunError` if it has been started before, or if the events of `run` do not begin with those of `previous`.
    """
    if not isinstance(run, Run):
        raise TypeError("`continue_run` takes a `Run`; for a saved one, `resume` it on its own plan first")
    request = PlanRequest(run.plan.lock().to_json(), **settings)
    roles = request.policies_for(run.plan).roles
    if run.status == "running":
        roles.require_enough(run.plan)
    closed = await _describe_closed(previous)
    state = take_over(state_of(run), await read_run(_execution(previous, closed.id, closed.run_id)))
    pages = pack_pages(pack_run(state.saved), request.max_payload_bytes // 2)
    fits_in_request = len(pages) == 1 and len(request.lock) < request.max_payload_bytes // 4
    carried: Carried = {"run": pages.pop()} if fits_in_request else {"pages": len(pages)}
    carried["source"] = [closed.id, closed.run_id]
    name = f"{run_name(closed.id)}{AFTER}{closed.run_id}"
    try:
        handle = await _client_of(previous).start_workflow(
            PlanWorkflow.run,
            replace(request, carried=dict(carried)),
            id=name,
            task_queue=task_queue or closed.task_queue,
            task_timeout=closed.raw_description.execution_config.default_workflow_task_timeout.ToTimedelta(),
            id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
        )
    except WorkflowAlreadyStartedError:
        raise RunError(f"workflow {quote(closed.id)} has been continued already, as `{name}`") from None
    for place, page in enumerate(pages):
        await handle.signal(PAGE_SIGNAL, args=[place, page])
    return handle


async def _describe_closed(handle: WorkflowHandle[Any, Any]) -> WorkflowExecutionDescription:
    description = await handle.describe()
    if description.status is WorkflowExecutionStatus.RUNNING:
        raise RunError(f"workflow {quote(handle.id)} may have steps under way; signal `stop`, and await its result")
    if description.status is WorkflowExecutionStatus.CONTINUED_AS_NEW:
        raise RunError(f"this execution of workflow {quote(handle.id)} is not its last; use a handle with no `run_id`")
    return description


async def read_run(execution: WorkflowHandle[Any, Any]) -> SavedRun:
    """Return the run of one execution, page by page."""
    text = bytearray()
    while True:
        reply = await execution.query(PAGE_QUERY, len(text))
        if "source" in reply:
            # The execution has not received its run, so nothing has happened since the one before it.
            execution = _execution(execution, *reply["source"])
        elif "page" in reply:
            text += unpack_page(reply["page"])
            if reply["is_last"]:
                return unpack_run(bytes(text))
        else:
            raise RunError(f"workflow {quote(execution.id)} has not started its run")


def _execution(other: WorkflowHandle[Any, Any], workflow_id: str, run_id: str) -> WorkflowHandle[Any, Any]:
    """Return a handle to one execution, so that all the pages of a run come from the same one."""
    return _client_of(other).get_workflow_handle(workflow_id, run_id=run_id)


def _client_of(handle: WorkflowHandle[Any, Any]) -> Client:
    # The SDK has no public way from a handle to its client.
    return handle._client
