"""The subcommands that start or change a run. Each returns the command's exit status."""

import json
import sys
import time
from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Final

from plan_compiler.base.errors import RunError, RunInUse
from plan_compiler.base.files import MAX_BYTES, write_atomically
from plan_compiler.base.words import names, printable, quote
from plan_compiler.cli.console import UsageError
from plan_compiler.cli.run.callers import login_name
from plan_compiler.cli.run.input_files import inputs_for, read_input_files, text_in, value_in
from plan_compiler.cli.run.named_runs import NamedRun, new_run
from plan_compiler.cli.run.preparing import drafted, is_confirmed, plan_in
from plan_compiler.cli.run.progress import tell
from plan_compiler.cli.run.reading import DONE, status
from plan_compiler.cli.run.running import run_to_rest
from plan_compiler.cli.run.summaries import draft_lines, rules_advice, worker_lines
from plan_compiler.engines.commands import Adopt, Answer, Cancel, Charge, Fail, Release
from plan_compiler.engines.database import DatabaseError
from plan_compiler.engines.questions import is_limit
from plan_compiler.engines.status import status_at_rest, status_of
from plan_compiler.engines.store import StoredLog
from plan_compiler.registry import Kind
from plan_compiler.render.phrases import cost_in_words
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.runtime.events import HoldReason
from plan_compiler.runtime.run import Run
from plan_compiler.workers import RulesChanged, Workers, WorkerSetupError
from plan_compiler.workers.project_runs import NameTaken, require_startable

_SECONDS_TO_CANCEL: Final = 30


class Declined(Exception):
    """The user was asked whether to run a plan, and said no."""


def start(options: Namespace) -> int:
    run = new_run(options.name, options.config, options.plan)
    workers, files = run.runs.workers, read_input_files(options.inputs)
    run.require_a_free_name()
    if options.plan:
        plan = plan_in(options.plan, workers.registry, options.allow_fewer_gates)
    else:
        offered = {slot: file.kind_in(workers.registry) for slot, file in files.items()}
        plan = drafted(workers, lambda on_round: workers.draft(options.request, inputs=offered, on_round=on_round))
        # The architect may leave out an input that was on offer, and a warning has said so.
        files = {entry.name: files[entry.name] for entry in plan.inputs}
    inputs = inputs_for(plan, files)
    _require_approval(plan, workers, run, options)
    run.put_up_signposts(is_config_named=options.config is not None)
    try:
        log = run.runs.start(run.name, plan, inputs, drafting_cost=workers.drafting_cost)
    except NameTaken:
        raise run.taken() from None
    waive_rules_if_asked(run, log, options)
    return _go_on(run, log, options, "The run was stored")


def resume(run: NamedRun, log: StoredLog, options: Namespace) -> int:
    if not log.state.has_ended:
        run_to_rest(run, log)
    return status(run, log, options)


def answer(run: NamedRun, log: StoredLog, options: Namespace) -> int:
    text = text_in(sys.stdin.buffer.read(MAX_BYTES + 1), "standard input") if options.answer == "-" else options.answer
    value = None
    # With no such question, the runner says why: it is unknown, answered, replaced or late.
    if question := log.state.record.questions.get(options.question):
        kind = Kind({"type": "object"}) if is_limit(question) else log.state.kind_of(question.step)
        value = value_in(text, kind, "the answer")
    run.runs.apply(log, Answer(options.question, value, login_name()))
    return _go_on(run, log, options, "The answer was taken")


def release(run: NamedRun, log: StoredLog, options: Namespace) -> int:
    questions = [options.question]
    if options.all:
        holds = {name: question.hold for name, question in log.state.record.questions.items() if question.hold}
        if not (questions := [name for name, hold in holds.items() if hold.reason is not HoldReason.LIMIT]):
            raise UsageError(f"{quote(run.name)} has no step that is held for an earlier try")
    refusals: list[RunError] = []
    for question in questions:
        # One word may settle the try for which another step is held too.
        if not options.all or question in log.state.record.questions:
            try:
                run.runs.apply(log, Release(question, login_name()))
            except RunError as error:
                refusals.append(error)
    if len(refusals) == len(questions):
        raise refusals[0]
    tell(printable(f"Not released: {error}") for error in refusals)
    return _go_on(run, log, options, "The release was taken")


def fail(run: NamedRun, log: StoredLog, options: Namespace) -> int:
    if not options.why.strip():
        raise UsageError("--why is blank; say why the step is not to run")
    run.runs.apply(log, Fail(options.question, options.why, login_name()))
    return _go_on(run, log, options, "The failure was recorded")


def retry(run: NamedRun, log: StoredLog, options: Namespace) -> int:
    before = log.state.record.ceiling
    if (lifted := run.runs.retry(log, login_name())) is not None:
        old, new = cost_in_words(before or 0), cost_in_words(lifted)
        tell([f"A step failed at the ceiling of {old}, which is now the config's {new}."])
    return _go_on(run, log, options, "The failures were taken back")


def revise(run: NamedRun, log: StoredLog, options: Namespace) -> int:
    if running := status_of(log.state, is_live=log.is_live)["running"]:
        raise UsageError(f"{quote(run.name)} is at work on {names(running)}; revise it once it is at rest")
    workers, fewer_gates = run.runs.workers_of(log), options.allow_fewer_gates
    old = Run(log.state.copy())
    if options.plan:
        plan = plan_in(options.plan, workers.registry, fewer_gates, old)
    else:
        redraft = partial(workers.redraft, old, options.request, allow_fewer_gates=fewer_gates)
        try:
            plan = drafted(workers, lambda on_round: redraft(on_round=on_round))
        finally:
            # It has been paid for, whatever comes of it.
            if workers.drafting_cost:
                run.runs.apply(log, Charge(workers.drafting_cost, "drafting"))
    plan.adopt(old, allow_fewer_gates=fewer_gates)
    changes = [f"  {printable(change.text)}" for change in old.plan.diff(plan)]
    _require_approval(plan, workers, run, options, ["Changes:", *(changes or ["  none"]), ""])
    run.runs.apply(log, Adopt(plan, fewer_gates, login_name()))
    waive_rules_if_asked(run, log, options)
    return _go_on(run, log, options, "The run was revised")


def cancel(run: NamedRun, log: StoredLog, options: Namespace) -> int:
    run.runs.apply(log, Cancel(options.why or "by `plan-run cancel`", login_name()))
    # A process that is at work needs a moment to end its commands.
    deadline = time.monotonic() + _SECONDS_TO_CANCEL
    while log.is_live and time.monotonic() < deadline:
        time.sleep(0.1)
        log.read()
    return status(run, log, options)


def delete(run: NamedRun, options: Namespace) -> int:
    # A run that is damaged can be deleted too.
    with suppress(DatabaseError):
        if not run.runs.log(run.name).state.has_ended:
            raise UsageError(f"{quote(run.name)} has not ended; first end it with `{run.command('cancel')}`")
    run.runs.store.log(run.name).delete()
    for name in ("run.html", "draft.json", "run.migrated"):
        (run.folder / name).unlink(missing_ok=True)
    print(
        json.dumps({"name": run.name, "status": "deleted"})
        if options.format == "json"
        else f"{printable(run.name)}: deleted"
    )
    return DONE


def waive_rules_if_asked(run: NamedRun, log: StoredLog, options: Namespace) -> None:
    if getattr(options, "allow_fewer_gates", False):
        run.runs.waive_rules(log, login_name())


def _go_on(run: NamedRun, log: StoredLog, options: Namespace, done: str) -> int:
    """Go on after a change that has been stored, so that an error here must not hide that."""
    try:
        # A process that is already at work has the change, and goes on with it.
        with suppress(RunInUse):
            if status_at_rest(log.state) == "running":
                run_to_rest(run, log)
    except RulesChanged as changed:
        raise UsageError(f"{done}, but {rules_advice(run, changed)}") from None
    except (RunError, WorkerSetupError) as error:
        raise UsageError(f"{error}. {done}; go on with `{run.command('resume')}`") from None
    return status(run, log, options)


def _require_approval(
    plan: CompiledPlan, workers: Workers, run: NamedRun, options: Namespace, changes: Sequence[str] = ()
) -> None:
    """Check the plan's workers, show what is about to run, and ask if somebody is there."""
    # A draft has been paid for, so it is kept even if the user turns it down or interrupts.
    if draft := None if options.plan else run.own_file("draft.json"):
        write_atomically(draft, json.dumps(plan.to_dict(), indent=2).encode(), replace=True)
    require_startable(plan, workers)
    if options.command == "start":
        workers.check(dict.fromkeys(stage.kind for stage in plan.stages if stage.is_step))
    tell([*(draft_lines(plan) if draft else ()), *changes, *worker_lines(plan, workers.registry)])
    if not (options.yes or is_confirmed()):
        tell([printable(f"Nothing was run. The draft is in {draft}") if draft else "Nothing was run."])
        raise Declined
