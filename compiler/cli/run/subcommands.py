"""`plan-run`'s entry point, which passes each subcommand to its function and turns errors into words."""

import json
import logging
from argparse import Namespace
from collections.abc import Callable, Mapping, Sequence
from typing import Final

from plan_compiler.base.errors import InvalidArtifact, RunError, TransientError
from plan_compiler.base.json_values import Json
from plan_compiler.base.words import printable
from plan_compiler.cli.console import UsageError, complain, run_command
from plan_compiler.cli.run import changing, reading, serving
from plan_compiler.cli.run.callers import is_inside_a_step
from plan_compiler.cli.run.named_runs import NamedRun, find_run, project_runs
from plan_compiler.cli.run.preparing import tell_rejection
from plan_compiler.cli.run.progress import tell
from plan_compiler.cli.run.run_options import parse_run_options
from plan_compiler.cli.run.summaries import rules_advice
from plan_compiler.diagnostics.diagnostic import for_output
from plan_compiler.diagnostics.rejection import ExecutionPlanRejected
from plan_compiler.engines.store import StoredLog
from plan_compiler.workers import RulesChanged, WorkerError, WorkerSetupError
from plan_compiler.workers.project_runs import ProjectRuns

_PROGRAM: Final = "plan-run"
_BAD_USAGE: Final = 2


def main(arguments: Sequence[str] | None = None) -> int:
    # The engine logs each failure with a traceback, where this command has already told its reason.
    logging.getLogger("plan_compiler").addHandler(logging.NullHandler())
    return run_command(_PROGRAM, lambda: _with_errors_told(parse_run_options(arguments)))


def _with_errors_told(options: Namespace) -> int:
    try:
        return _dispatch(options)
    except ExecutionPlanRejected as rejected:
        tell_rejection(rejected, options.plan)
        return _not_run(options, "rejected", diagnostics=[each.to_dict() for each in for_output(rejected.diagnostics)])
    except changing.Declined:
        return _not_run(options, "declined")
    except InvalidArtifact as invalid:
        tell(map(printable, f"{_PROGRAM}: {invalid}".splitlines()))
        return _BAD_USAGE
    except (RunError, WorkerSetupError) as error:
        raise UsageError(error) from None
    except (TransientError, WorkerError) as error:
        complain(_PROGRAM, error)
        return _not_run(options, "failed", reason=str(error))


def _dispatch(options: Namespace) -> int:
    if not _only_reads(options) and is_inside_a_step():
        raise UsageError(f"a command that a step has started may read runs, but may not use `{options.command}`")
    if options.command == "start":
        return _dry_run(options) if options.dry_run else changing.start(options)
    if options.command in _ON_A_PROJECT:
        return _ON_A_PROJECT[options.command](project_runs(options.config), options)
    run = find_run(options.name, options.config)
    if options.command == "delete":
        return changing.delete(run, options)
    log = run.runs.log(run.name)
    # With `revise` the flag is about the new plan.
    if options.command != "revise":
        changing.waive_rules_if_asked(run, log, options)
    try:
        return _ON_A_RUN[options.command](run, log, options)
    except RulesChanged as changed:
        raise UsageError(rules_advice(run, changed)) from None


def _only_reads(options: Namespace) -> bool:
    if options.command == "start":
        return bool(options.dry_run)
    return options.forget is None if options.command == "ledger" else options.command in _READERS


def _dry_run(options: Namespace) -> int:
    from plan_compiler.cli.run.dry_runs import dry_run

    return dry_run(options)


def _audit(runs: ProjectRuns, options: Namespace) -> int:
    from plan_compiler.cli.run.auditing import audit

    if options.name:
        run = find_run(options.name, options.config)
        runs, options.name = run.runs, run.name
    return audit(runs, options)


def _not_run(options: Namespace, status: str, **details: Json) -> int:
    if options.format == "json":
        print(json.dumps({"name": options.name, "status": status, **details}))
    return reading.FAILED


_READERS: Final = ("status", "show", "list", "audit")
_ON_A_PROJECT: Final[Mapping[str, Callable[[ProjectRuns, Namespace], int]]] = {
    "list": reading.list_runs,
    "ledger": reading.ledger,
    "audit": _audit,
    "serve": serving.serve,
    "invite": serving.invite,
}
_ON_A_RUN: Final[Mapping[str, Callable[[NamedRun, StoredLog, Namespace], int]]] = {
    "resume": changing.resume,
    "answer": changing.answer,
    "release": changing.release,
    "fail": changing.fail,
    "retry": changing.retry,
    "revise": changing.revise,
    "cancel": changing.cancel,
    "show": reading.show,
    "status": reading.status,
}
