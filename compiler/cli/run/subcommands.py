"""Each subcommand of `plan-run` is one function here, which returns the command's exit status."""

import json
import logging
import sys
import time
from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Final, NoReturn

from attrs import evolve

from plan_compiler.base.errors import InvalidArtifact, RunError, TransientError
from plan_compiler.base.files import MAX_BYTES, write_atomically
from plan_compiler.base.json_values import Json
from plan_compiler.base.words import names, printable, quote
from plan_compiler.cli.console import UsageError, complain, run_command
from plan_compiler.cli.emitting import view_of_lock
from plan_compiler.cli.file_arguments import load_config
from plan_compiler.cli.output import config_files, write_output
from plan_compiler.cli.run.input_files import inputs_for, read_input_files, text_in, value_in
from plan_compiler.cli.run.preparing import drafted, is_confirmed, plan_in, tell_rejection, under_config
from plan_compiler.cli.run.progress import tell
from plan_compiler.cli.run.run_folders import RunFolder, run_names, runs_folder
from plan_compiler.cli.run.run_options import parse_run_options
from plan_compiler.cli.run.running import run_to_rest
from plan_compiler.cli.run.summaries import draft_lines, headline, status_lines, worker_lines
from plan_compiler.cli.run_describer import describe_run
from plan_compiler.diagnostics.diagnostic import for_output
from plan_compiler.diagnostics.rejection import ExecutionPlanRejected
from plan_compiler.engines.local import RunInUse, Runner, StoredRun, read_run_file
from plan_compiler.registry.config import BUNDLED_CONFIG, CONFIG_NAME, find_config
from plan_compiler.registry.python_config import PythonConfig
from plan_compiler.render.page.assembly import page
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.runtime.step import Step
from plan_compiler.workers import WorkerError, Workers, WorkerSetupError

_PROGRAM: Final = "plan-run"
_DONE, _FAILED, _BAD_USAGE, _NOT_ENDED = range(4)
_SECONDS_TO_CANCEL: Final = 30


def main(arguments: Sequence[str] | None = None) -> int:
    # The engine logs each failure with a traceback, where this command has already told its reason.
    logging.getLogger("plan_compiler").addHandler(logging.NullHandler())
    return run_command(_PROGRAM, lambda: _dispatch(parse_run_options(arguments)))


def _dispatch(options: Namespace) -> int:
    try:
        if options.command == "list":
            return _list(options)
        folder = RunFolder(options.name, options.config)
        if options.command != "start":
            folder.require_run()
        return _SUBCOMMANDS[options.command](folder, options)
    except ExecutionPlanRejected as rejected:
        tell_rejection(rejected, options.plan)
        return _not_run(options, "rejected", diagnostics=[each.to_dict() for each in for_output(rejected.diagnostics)])
    except InvalidArtifact as invalid:
        tell(map(printable, f"{_PROGRAM}: {invalid}".splitlines()))
        return _BAD_USAGE
    except (RunError, WorkerSetupError) as error:
        raise UsageError(error) from None
    except (TransientError, WorkerError) as error:
        complain(_PROGRAM, error)
        return _not_run(options, "failed", reason=str(error))


def _start(folder: RunFolder, options: Namespace) -> int:
    config = options.config or find_config(options.plan)
    if config == BUNDLED_CONFIG:
        raise UsageError(f"no {CONFIG_NAME} names any workers here; `plan-compile --init` writes one")
    workers, files = _workers(config), read_input_files(options.inputs)
    python = PythonConfig.parse(str(config))
    with folder.claimed_for(str(config if python and isinstance(python.module, str) else config.absolute())):
        if options.plan:
            plan = plan_in(options.plan, workers.registry, options.allow_fewer_gates)
        else:
            offered = {slot: file.kind_in(workers.registry) for slot, file in files.items()}
            plan = drafted(workers, lambda ask: workers.compiler.draft(options.request, ask, inputs=offered).plan)
            # The architect may leave out an input that was on offer, and a warning has said so.
            files = {entry.name: files[entry.name] for entry in plan.inputs}
        inputs = inputs_for(plan, files)
        if not _is_approved(plan, workers, folder, options):
            return _not_run(options, "declined")
        run_to_rest(plan, workers, folder, inputs)
    return _status(folder, options)


def _resume(folder: RunFolder, options: Namespace) -> int:
    stored = read_run_file(folder.file)
    # A question may have passed its deadline, and then `running` says that its handler is due.
    if stored.status["status"] == "running":
        workers = _workers(folder.config)
        run_to_rest(under_config(stored.run.plan, workers.registry), workers, folder)
    return _status(folder, options)


def _answer(folder: RunFolder, options: Namespace) -> int:
    run, workers = read_run_file(folder.file).run, _workers(folder.config)
    plan = under_config(run.plan, workers.registry)
    text = text_in(sys.stdin.buffer.read(MAX_BYTES + 1), "standard input") if options.answer == "-" else options.answer
    question = run.questions.get(options.question)
    # With no such question, the runner says why: it is unknown, answered, replaced or late.
    answer = question and value_in(text, plan.kinds[run.stage_of(question.step).kind], "the answer")
    _idle_runner(plan, folder).answer(options.question, answer)
    try:
        # A process that is already at work takes the answer and goes on with it.
        with suppress(RunInUse):
            if (status := read_run_file(folder.file).status)["status"] == "running" and not status["running"]:
                run_to_rest(plan, workers, folder)
    except WorkerSetupError as error:
        raise UsageError(f"{error}. The answer was taken; go on with `{folder.command('resume')}`") from None
    return _status(folder, options)


def _retry(folder: RunFolder, options: Namespace) -> int:
    plan, workers = read_run_file(folder.file).run.plan, _workers(folder.config)
    if workers.registry.max_cost is not None:
        # This is how a run that has reached its ceiling goes on under a higher one.
        plan = evolve(plan, ceiling=workers.registry.max_cost)
    plan = under_config(plan, workers.registry)
    workers.runner(plan, file=folder.file).retry()
    run_to_rest(plan, workers, folder)
    return _status(folder, options)


def _revise(folder: RunFolder, options: Namespace) -> int:
    stored, workers = read_run_file(folder.file), _workers(folder.config)
    run, fewer_gates = stored.run, options.allow_fewer_gates
    if running := stored.status["running"]:
        raise UsageError(f"{quote(folder.name)} is at work on {names(running)}; revise it once it is at rest")
    if options.plan:
        plan = plan_in(options.plan, workers.registry, fewer_gates, run)
    else:
        redraft = workers.compiler.redraft
        plan = drafted(workers, lambda ask: redraft(run, options.request, ask, allow_fewer_gates=fewer_gates).plan)
    plan.adopt(run, allow_fewer_gates=fewer_gates)
    changes = [f"  {printable(change.text)}" for change in run.plan.diff(plan)]
    if not _is_approved(plan, workers, folder, options, ["Changes:", *(changes or ["  none"]), ""]):
        return _not_run(options, "declined")
    _idle_runner(run.plan, folder).adopt(plan, allow_fewer_gates=fewer_gates)
    run_to_rest(plan, workers, folder)
    return _status(folder, options)


def _cancel(folder: RunFolder, options: Namespace) -> int:
    _idle_runner(read_run_file(folder.file).run.plan, folder).cancel(options.why or "by `plan-run cancel`")
    # A process that is at work needs a moment to end its commands.
    deadline = time.monotonic() + _SECONDS_TO_CANCEL
    while read_run_file(folder.file).status["running"] and time.monotonic() < deadline:
        time.sleep(0.1)
    return _status(folder, options)


def _show(folder: RunFolder, options: Namespace) -> int:
    stored, output = read_run_file(folder.file), options.output or folder.path / "run.html"
    view = evolve(view_of_lock(stored.run.plan.lock(), folder.name), run=describe_run(stored.run, stored.status))
    write_output(page(view), output, [("the run", folder.file), *config_files(None, None, output)])
    tell([printable(f"wrote {output}")])
    return _status(folder, options, stored)


def _status(folder: RunFolder, options: Namespace, stored: StoredRun | None = None) -> int:
    stored = stored or read_run_file(folder.file)
    if options.format == "json":
        print(json.dumps({"name": folder.name, **stored.status, "artifacts": stored.run.artifacts}))
    else:
        print(*status_lines(folder, stored.run, stored.status), sep="\n")
    return {"done": _DONE, "failed": _FAILED}.get(stored.status["status"], _NOT_ENDED)


def _list(options: Namespace) -> int:
    statuses: list[dict[str, Json]] = []
    for name in run_names(options.config):
        try:
            stored = read_run_file(RunFolder(name, options.config).file)
            statuses.append({"name": name, "goal": stored.run.plan.goal, **stored.status})
        except (OSError, RunError) as error:
            statuses.append({"name": name, "status": "unreadable", "reason": str(error)})
    if options.format == "json":
        print(json.dumps(statuses))
    else:
        for status in statuses:
            state = headline(status) if "goal" in status else f"unreadable: {status['reason']}"
            print(printable(f"{status['name']}: {state}"))
        tell([printable(f"{'These runs' if statuses else 'No runs'} are kept in {runs_folder(options.config)}")])
    return _DONE


_SUBCOMMANDS: Final = {
    "start": _start,
    "resume": _resume,
    "answer": _answer,
    "retry": _retry,
    "revise": _revise,
    "cancel": _cancel,
    "show": _show,
    "status": _status,
}


def _workers(config: Path) -> Workers:
    return Workers(load_config(config).registry)


def _idle_runner(plan: CompiledPlan, folder: RunFolder) -> Runner:
    """This runner can answer, cancel and revise. It starts no step, so it needs no worker and no key."""

    def no_work(step: Step) -> NoReturn:
        raise AssertionError(f"{step.id} was started")

    return Runner(plan, no_work, file=folder.file)


def _is_approved(
    plan: CompiledPlan, workers: Workers, folder: RunFolder, options: Namespace, changes: Sequence[str] = ()
) -> bool:
    """This checks the plan's workers, shows what is about to run, and asks if somebody is there."""
    workers.runner(plan)
    tell([*(() if options.plan else draft_lines(plan)), *changes, *worker_lines(plan, workers.registry)])
    # A draft has been paid for, so it is kept even if the user turns it down or interrupts.
    draft = folder.path / "draft.json"
    if not options.plan:
        write_atomically(draft, json.dumps(plan.to_dict(), indent=2).encode(), replace=True)
    if options.yes or is_confirmed():
        return True
    tell(["Nothing was run." if options.plan else printable(f"Nothing was run. The draft is in {draft}")])
    return False


def _not_run(options: Namespace, status: str, **details: Json) -> int:
    if options.format == "json":
        print(json.dumps({"name": options.name, "status": status, **details}))
    return _FAILED
