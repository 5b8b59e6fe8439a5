"""This module puts a plan's workers, a run's status and its questions into lines that are safe in a terminal."""

import json
import shlex
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import Any, Final

from plan_compiler.base.errors import RunError
from plan_compiler.base.json_values import Json
from plan_compiler.base.words import MOST_LISTED, clipped, counted, names, printable, quote
from plan_compiler.cli.run.run_folders import RunFolder
from plan_compiler.registry import Registry
from plan_compiler.registry.answers import suggested_answers
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.runtime.run import Run
from plan_compiler.runtime.slot_demands import edge_tests_by_kind

_LONGEST_RESULT: Final = 160


def amount(cost: float) -> str:
    return f"{cost:,.6f}".rstrip("0").removesuffix(".")


def draft_lines(plan: CompiledPlan) -> Iterator[str]:
    """Nobody has read a drafted plan yet, so it is shown whole, with its prompts."""
    yield from (*plan.explain().splitlines(), "", "Prompts:")
    for stage in plan.stages:
        yield from _outline(stage.id, stage.prompt, "  ") if stage.prompt else ()
    yield ""


def worker_lines(plan: CompiledPlan, registry: Registry) -> Iterator[str]:
    """These lines say who will do the work, and how much of it there can be."""
    for kind in dict.fromkeys(stage.kind for stage in plan.stages if stage.is_step):
        worker = registry.workers["kinds"][kind]
        who = worker.get("model") or shlex.join(worker.get("command", ())) or "a person"
        yield f"{names([stage.id for stage in plan.stages if stage.kind == kind])}: {clipped(who)}"
    estimate = f", which cost at most {amount(plan.max_cost)} by the config" if plan.max_cost else ""
    ceiling = "No `max_cost` limits spending" if plan.ceiling is None else f"Spending stops at {amount(plan.ceiling)}"
    yield f"At most {counted(plan.max_steps, 'step')}{estimate}. {ceiling}."


def status_lines(folder: RunFolder, run: Run, status: Mapping[str, Any]) -> Iterator[str]:
    yield f"{folder.name}: {headline(status)}"
    if status["reason"]:
        yield from _outline("reason", status["reason"], "  ")
    tools = _tool_steps(run)
    failed = list(status["failed"])
    if len(failed) == 1 and status["failed"][failed[0]] in (status["reason"] or ""):
        failed = []
    # A tool's failure comes first, since somebody may have to put the world right.
    for step in sorted(failed, key=lambda step: step not in tools)[:MOST_LISTED]:
        yield from _outline(f"{step} failed", status["failed"][step], "  ")
    if len(failed) > MOST_LISTED:
        yield f"  and {len(failed) - MOST_LISTED:,} more failed; --format json has them all"
    for key in ("running", "interrupted"):
        if status[key]:
            yield f"  {key}: {names(status[key])}"
    if status["status"] == "done":
        given = {entry.name for entry in run.plan.inputs}
        for slot, artifact in run.artifacts.items():
            if slot not in given:
                yield f"  {printable(slot)}: {clipped(json.dumps(artifact, ensure_ascii=False), _LONGEST_RESULT)}"
    elif status["status"] == "failed":
        yield from _retry_lines(folder, run)
    elif status["status"] == "running" and not status["running"]:
        yield from resume_lines(folder, run, status["interrupted"])
    for question in status["waiting"]:
        yield from question_lines(folder, run, question)


def headline(status: Mapping[str, Any]) -> str:
    failed = f", {len(status['failed']):,} of them failed" if status["failed"] else ""
    spent = f"; spent {amount(status['spent'])}" if status["spent"] else ""
    return f"{status['status']} after {counted(len(status['finished']), 'step')}{failed}{spent}"


def question_lines(folder: RunFolder, run: Run, question_id: str) -> Iterator[str]:
    """Nothing of a question is cut short, since what is left out would be approved unseen."""
    question = run.questions[question_id]
    deadline = question.deadline and datetime.fromtimestamp(question.deadline).astimezone()
    yield ""
    yield f"{quote(question.id)} waits for an answer" + (
        f" until {deadline:%Y-%m-%d %H:%M:%S %Z}:" if deadline else ":"
    )
    for key, value in question.value.items() if isinstance(question.value, dict) else [("question", question.value)]:
        yield from _outline(key, value, "  ")
    plan, kind = run.plan, run.stage_of(question.step).kind
    suggestions = suggested_answers(kind, plan.kinds[kind], plan.gates, edge_tests_by_kind(plan.flow)[kind])
    answers = [suggestion.answer for suggestion in suggestions]
    yield "Answer with one of:" if len(answers) > 1 else "Answer with:"
    yield from (f"  {printable(folder.command('answer', question.id, json.dumps(answer)))}" for answer in answers)


def resume_lines(folder: RunFolder, run: Run, interrupted: Iterable[str]) -> Iterator[str]:
    yield from _caution(run, interrupted)
    yield f"Go on with: {folder.command('resume')}"


def _retry_lines(folder: RunFolder, run: Run) -> Iterator[str]:
    try:
        again = [step.id for step in run.retry().history.open_steps]
    except RunError:
        return
    yield from _caution(run, again)
    is_at_ceiling = any("its `max_cost`" in reason for reason in map(run.failures.get, again) if reason)
    advice = "Raise `max_cost` in the config, and then try again with" if is_at_ceiling else "Try again with"
    yield f"{advice}: {folder.command('retry')}"


def _caution(run: Run, steps: Iterable[str]) -> Iterator[str]:
    """A tool that failed or was cut off may have done its work all the same, and going on would do it twice."""
    tools = _tool_steps(run)
    if tried := [step for step in steps if step in tools and run.tries(step)]:
        yield f"Check first: {names(tried)} may already have acted, and would be run again."


def _tool_steps(run: Run) -> set[str]:
    """These steps act on the world: no model does their kind, and no person was asked."""
    kinds = run.plan.kinds
    return {step.id for step in run.due_since(0) if not (kinds[step.stage.kind].llm_emitted or run.has_asked(step.id))}


def _outline(label: str, value: Json, indent: str) -> Iterator[str]:
    """Each further line of a text stands behind a bar, so that it cannot pass for a field or for a command of ours."""
    label = f"{indent}{printable(label)}:"
    if value and isinstance(value, dict | list):
        yield label
        for key, item in value.items() if isinstance(value, dict) else enumerate(value, 1):
            yield from _outline(str(key), item, indent + "  ")
    elif isinstance(value, str) and "\n" in value:
        yield label
        yield from (f"{indent}  | {printable(line.expandtabs(4))}" for line in value.split("\n"))
    else:
        yield f"{label} {printable(value if value and isinstance(value, str) else json.dumps(value))}"
