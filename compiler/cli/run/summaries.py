"""Put a plan's workers, a run's status and its questions into lines that are safe in a terminal."""

import json
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Final

from plan_compiler.base.errors import RegistryError, RunError
from plan_compiler.base.json_values import Json
from plan_compiler.base.words import MOST_LISTED, clipped, counted, names, printable, quote
from plan_compiler.cli.run.callers import login_name
from plan_compiler.cli.run.named_runs import NamedRun
from plan_compiler.engines.questions import is_limit, roles_asked
from plan_compiler.engines.roles import same_name
from plan_compiler.engines.status import Status, failed_items
from plan_compiler.registry import Registry, is_action
from plan_compiler.registry.answers import FREE_TEXT
from plan_compiler.render.phrases import cost_in_words
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.runtime.events import FailureCause, HoldReason
from plan_compiler.runtime.items import item_outcomes
from plan_compiler.runtime.record import Question
from plan_compiler.runtime.retry import last_failures
from plan_compiler.runtime.run import Run
from plan_compiler.runtime.state import RunState
from plan_compiler.workers import RulesChanged
from plan_compiler.workers.hindrances import hindrances
from plan_compiler.workers.project_runs import is_at_ceiling
from plan_compiler.workers.question_view import QuestionViews, Value
from plan_compiler.workers.rehearsal import suggestions_for

#: A status shows this many questions, and counts the rest.
MOST_QUESTIONS: Final = 5
_LONGEST_RESULT: Final = 160


def draft_lines(plan: CompiledPlan) -> Iterator[str]:
    """Nobody has read a drafted plan yet, so it is shown whole, with its prompts."""
    yield from (*plan.explain().splitlines(), "", "Prompts:")
    for stage in plan.stages:
        yield from outline(stage.id, stage.prompt, "  ") if stage.prompt else ()
    yield ""


def worker_lines(plan: CompiledPlan, registry: Registry) -> Iterator[str]:
    """Say who will do the work, and how much of it there can be."""
    for kind in dict.fromkeys(stage.kind for stage in plan.stages if stage.is_step):
        worker = registry.workers["kinds"][kind]
        who = worker.get("model") or shlex.join(worker.get("command", ())) or "a person"
        yield f"{names([stage.id for stage in plan.stages if stage.kind == kind])}: {clipped(who)}"
    estimate = f", which cost at most {cost_in_words(plan.max_cost)} by the config" if plan.max_cost else ""
    ceiling = (
        "No `max_cost` limits spending" if plan.ceiling is None else f"Spending stops at {cost_in_words(plan.ceiling)}"
    )
    yield f"At most {counted(plan.max_steps, 'step')}{estimate}. {ceiling}."


def status_lines(
    run: NamedRun, state: RunState, status: Status, *, every_question: bool = False, obstacle: str | None = None
) -> Iterator[str]:
    """Yield how a run stands, and what to type next. `obstacle` says why it may start no step."""
    items, hindered = items_left_out(state), hindrances(run.runs, run.name, state)
    counts = len(status["finished"]), len(status["failed"]), status["spent"], len(items["failed_items"])
    yield f"{printable(run.name)}: {headline(status['status'], *counts)}"
    if status["reason"]:
        yield from outline("reason", status["reason"], "  ")
    yield from _item_lines(items)
    yield from _failure_lines(state, status, items["failed_items"][:MOST_LISTED])
    for key, steps in (("running", status["running"]), ("interrupted", status["interrupted"])):
        if steps:
            yield f"  {key}: {names(steps)}"
    if status["reused"]:
        yield f"  given an earlier result, with no new action: {names(status['reused'])}"
    if status["status"] == "done":
        given = {entry.name for entry in state.plan.inputs}
        for slot, artifact in state.artifacts.items():
            if slot not in given:
                yield f"  {printable(slot)}: {clipped(json.dumps(artifact, ensure_ascii=False), _LONGEST_RESULT)}"
    elif status["status"] == "failed":
        yield from _retry_lines(run, state)
    elif obstacle or hindered.stopped:
        yield from (printable(f"Stopped: {cause}") for cause in (obstacle, hindered.stopped) if cause)
    elif status["status"] == "running" and not status["running"]:
        yield f"Go on with: {run.command('resume')}"
    if hindered.expired_untold:
        yield f"  nobody could be told of {names(hindered.expired_untold)} before the deadline"
    for person, failure in hindered.unsent_notices.items():
        yield printable(f"  {quote(person)} could not be told: {failure}")
    waiting, views = list(status["waiting"]), QuestionViews(state, lambda: run.runs.ledger)
    for question in waiting if every_question else waiting[:MOST_QUESTIONS]:
        yield from question_lines(run, state, state.record.questions[question], views)
        if why := hindered.unanswerable.get(question):
            yield printable(f"As the roles stand, {quote(question)} can no longer be completed: {why}.")
    if not every_question and (unshown := len(waiting[MOST_QUESTIONS:])):
        yield from ("", f"And {counted(unshown, 'more question')}: {run.command('status', '--all')}")
    # A status can be read without the config, which alone says who has a role.
    with suppress(RegistryError):
        yield from _inbox_lines(run, state) if waiting else ()


def _inbox_lines(run: NamedRun, state: RunState) -> Iterator[str]:
    """Point to the inbox if the commands above would be refused, since the user lacks a question's role."""
    me, holders = login_name(), run.runs.registry.roles
    mine = {role for role, people in holders.items() if same_name(me) in map(same_name, people)}
    asked = (roles_asked(state, question) for question in state.record.questions.values())
    if lacking := dict.fromkeys(role for roles in asked if mine.isdisjoint(roles) for role in roles):
        yield ""
        yield printable(f"Your login {quote(me)} lacks the role {names(lacking)}, but others can answer in the inbox.")
        yield "Start it with `plan-run serve`, and make a person's link with `plan-run invite NAME`."


def headline(status: str, finished: int, failed: int, spent: float, items_failed: int) -> str:
    items = f", {'but' if status == 'done' else 'and'} {counted(items_failed, 'item')} failed," if items_failed else ""
    failures = f", {failed:,} of them failed" if failed else ""
    return f"{status}{items} after {counted(finished, 'step')}{failures}; spent {cost_in_words(spent)}"


def rules_advice(run: NamedRun, changed: RulesChanged) -> str:
    keep = run.command("resume", "--allow-fewer-gates")
    ways = f"revise it with `{run.command('revise', 'PLAN')}`, or keep to its old rules with `{keep}`"
    anew = "If its steps so far break the new rule, cancel it and start another, which repeats no `once` key"
    return f"{changed.fault}; {ways}. {anew}"


def question_lines(
    run: NamedRun, state: RunState, question: Question, views: QuestionViews | None = None
) -> Iterator[str]:
    """Yield what the inbox shows of a question, and the commands that answer it. Several can share one `views`."""
    view = (views or QuestionViews(state, lambda: run.runs.ledger)).of(question.id)
    until = f" until {_moment(view.deadline)}" if view.deadline else ""
    whom = f" from the role {names(roles, 'or')}" if (roles := roles_asked(state, question)) else ""
    yield from ("", f"{quote(question.id)} {'is held, and ' * bool(question.hold)}waits for an answer{whom}{until}:")
    words = view.why_held or view.instructions
    yield from outline(view.title, words, "  ") if words else [f"  {printable(view.title)}"]
    authors = [Value("Written by the plan's author", parts=view.architects_words)] if view.architects_words else []
    for value in (*authors, *view.inputs, *view.notes):
        yield from _value_lines(value, "  ")
    for heading, responses in (("Refused before", view.refusals), ("So far", view.responses)):
        for each in responses:
            yield printable(f"  {heading}: {each.by} {each.said}" + (f", {_moment(each.at)}" if each.at else ""))
            about = [Value("What was refused", parts=each.inputs)] if each.inputs else []
            yield from (line for value in (*each.values, *about) for line in _value_lines(value, "    "))
    for then in view.consequences:
        yield printable(f"  {then.condition}, {then.effect}." + f" Rule: {then.rule}" * bool(then.rule))
    if terms := f"{view.audience} {view.at_deadline}".strip():
        yield f"  {printable(terms)}"
    for heading, commands in answer_commands(run, state, question).items():
        yield from (heading, *(f"  {command}" for command in commands))


def _value_lines(value: Value, indent: str) -> Iterator[str]:
    label = value.label + (f" (the plan's author calls it {quote(value.slot)})" if value.slot else "")
    if value.parts:
        yield f"{indent}{printable(label)}:"
        yield from (line for part in value.parts for line in _value_lines(part, indent + "  "))
    else:
        yield from outline(label, value.text, indent)


def _moment(at: float) -> str:
    return f"{datetime.fromtimestamp(at).astimezone():%Y-%m-%d %H:%M:%S %Z}"


def answer_commands(run: NamedRun, state: RunState, question: Question) -> dict[str, list[str]]:
    return {
        heading: [printable(run.command(verb, question.id, *words)) for verb, *words in commands]
        for heading, commands in _choices(state, question)
    }


def _choices(state: RunState, question: Question) -> Iterator[tuple[str, list[list[str]]]]:
    """Yield what a person can say to a question, each with the commands that say it."""
    refusal = [["fail", "--why", FREE_TEXT]]
    if is_limit(question):
        yield (
            "To raise it for this run:",
            [["answer", json.dumps({"max": QuestionViews(state).of(question.id).enough})]],
        )
        yield "To run none of these steps:", refusal
        return
    answers = [
        ["answer", json.dumps(each.answer)] for each in suggestions_for(state.plan, state.stage_of(question.step).kind)
    ]
    if question.hold:
        is_twin = question.hold.reason is HoldReason.EQUAL_SUBJECTS
        yield "If this is another action, go on:" if is_twin else "If that try did not act, go on:", [["release"]]
        if not is_twin:
            yield "If it did, give its result:", answers[:1]
        yield "To not run it:", refusal
    else:
        yield "Answer with one of:" if len(answers) > 1 else "Answer with:", answers


def items_left_out(state: RunState) -> dict[str, list[dict[str, str]]]:
    """Return the items that have ended `failed`, and those that have ended `done` after a refusal."""
    found: dict[str, list[dict[str, str]]] = {"failed_items": [], "refused_items": []}
    # Saying why takes another pass over the run, which one that is going well is spared.
    for item in item_outcomes(state) if state.has_ended or state.record.failures or failed_items(state) else ():
        if item.ending == "failed" or (item.ending == "done" and item.is_refused):
            entry = {"id": item.id, "label": item.label, "why": item.why}
            found["failed_items" if item.ending == "failed" else "refused_items"].append(entry)
    return found


def _item_lines(items: Mapping[str, list[dict[str, str]]]) -> Iterator[str]:
    for key, word in (("failed_items", "failed"), ("refused_items", "was refused")):
        yield from (printable(f"  item {item['label']} {word}: {item['why']}") for item in items[key][:MOST_LISTED])
        if unshown := len(items[key][MOST_LISTED:]):
            yield f"  and {counted(unshown, 'more such item')}; --format json has them all"


def _failure_lines(state: RunState, status: Status, items_shown: list[dict[str, str]]) -> Iterator[str]:
    """Yield the failed steps, but for those whose item's line has told all."""
    plan = state.plan
    failed = [
        step
        for step, reason in status["failed"].items()
        if not any(step.startswith(item["id"]) and reason in item["why"] for item in items_shown)
    ]
    if len(failed) == 1 and status["failed"][failed[0]] in (status["reason"] or ""):
        failed = []
    actions = {name for name in plan.kinds if is_action(name, plan.kinds, plan.gates)}
    # An action's failure comes first, since somebody may have to put the world right.
    for step in sorted(failed, key=lambda step: state.stage_of(step).kind not in actions)[:MOST_LISTED]:
        yield from outline(f"{step} failed", status["failed"][step], "  ")
    if len(failed) > MOST_LISTED:
        yield f"  and {len(failed) - MOST_LISTED:,} more failed; --format json has them all"


def _retry_lines(run: NamedRun, state: RunState) -> Iterator[str]:
    # A rule refuses the same values again.
    causes = {getattr(state.record.steps[step].result, "cause", None) for step in last_failures(state)}
    if causes == {FailureCause.RULE} and not state.record.cancellation:
        return
    with suppress(RunError):
        Run(state).retry()
        raise_it = "Raise `max_cost` in the config, and then try again with"
        yield f"{raise_it if is_at_ceiling(state) else 'Try again with'}: {run.command('retry')}"


def outline(label: str, value: Json, indent: str) -> Iterator[str]:
    """Each further line of a text stands behind a bar, so that it cannot pass for a field or for a command of ours."""
    label = f"{indent}{printable(label)}:"
    if value and isinstance(value, dict | list):
        yield label
        for key, item in value.items() if isinstance(value, dict) else enumerate(value, 1):
            yield from outline(str(key), item, indent + "  ")
    elif isinstance(value, str) and "\n" in value:
        yield label
        yield from (f"{indent}  | {printable(line.expandtabs(4))}" for line in value.split("\n"))
    else:
        yield f"{label} {printable(value if value and isinstance(value, str) else json.dumps(value))}"
