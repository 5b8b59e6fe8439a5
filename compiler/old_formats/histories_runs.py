"""Read the run that a Temporal execution of an earlier release has handed on."""

import json
from collections.abc import Iterator

from attrs import evolve
from temporalio import workflow

from plan_compiler.engines.temporal.payloads import is_old_head, json_line, unpack_run
from plan_compiler.engines.temporal.plan_request import Carried
from plan_compiler.engines.temporal.workflow_run import BYTES_PER_EVENT, Pace, WorkflowRun
from plan_compiler.plan.model import DONE
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.runtime.events import Asked, RunEvent, TryEnded, TryEnding, TryStarted, event_to_dict
from plan_compiler.runtime.keys import value_hash
from plan_compiler.runtime.saved_runs import NO_RESULT, RUN_VERSION, SavedRun
from plan_compiler.runtime.state import RunState


async def text_of_today(plan: CompiledPlan, text: bytes, carried: Carried, pace: Pace) -> bytes:
    """Return the text of a run in today's format, whichever it is in."""
    head = json.loads(text[: text.find(b"\n")] if b"\n" in text else text)
    if head.get("run_version") == RUN_VERSION:
        return text
    await pace(len(text))
    saved = format_2_run(text, carried) if is_old_head(head) else unpack_run(text)
    await pace(len(text))
    run = WorkflowRun(plan, saved, b"")
    await run.settle_in_parts(pace)
    for event in format_2_waits(run, carried) if is_old_head(head) else ():
        run.add(event)
    # The monitor lets `done` through only if the old run itself got there.
    unwatched = saved.unwatched if run.status == DONE else saved.unwatched - {DONE}
    # Two old runs may be alike in all that they hold, and their keys must still differ.
    run_id = value_hash([workflow.info().workflow_id, workflow.info().first_execution_run_id])
    lines = [json_line(evolve(saved, id=run_id, unwatched=unwatched).head())]
    for event in saved.record.events:
        lines.append(json_line(event_to_dict(event)))
        await pace(len(lines[-1]) + BYTES_PER_EVENT)
    return b"".join(lines)


def format_2_run(text: bytes, carried: Carried) -> SavedRun:
    """Read the run, but for the steps of which `format_2_waits` knows more than that they were started."""
    first_line, _, log = text.partition(b"\n")
    head, known = json.loads(first_line), {*carried.get("status", {}).get("waiting", ()), *carried.get("pauses", ())}
    head["retried"] = [each for each in head["retried"] if each["failure"] != NO_RESULT or each["step"] not in known]
    return unpack_run(json_line(head) + log)


def format_2_waits(run: RunState, carried: Carried) -> Iterator[RunEvent]:
    """Yield events for the questions and the used tries that format 2 kept beside its run."""
    work = {gate.after for gate in run.plan.gates}
    for step, question in carried.get("status", {}).get("waiting", {}).items():
        if step in run.open_steps:
            yield Asked(step, step, question, is_work=run.stage_of(step).kind in work)
    for step, pause in carried.get("pauses", {}).items():
        for _ in range(pause["attempt"] - 1 if step in run.open_steps else 0):
            reason, feedback = "the try failed before reasons were recorded", pause["feedback"]
            ending = TryEnding.FAILED if feedback is None else TryEnding.INVALID
            yield TryStarted(step)
            yield TryEnded(step, ending, failure=reason, feedback=feedback, retry_at=pause["until"])
