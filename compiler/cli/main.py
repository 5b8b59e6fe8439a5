import sys
from argparse import Namespace
from collections.abc import Sequence
from typing import Final

from plan_compiler.base.errors import LockError
from plan_compiler.cli.checking import check, plans_named, read_plan, registry_for
from plan_compiler.cli.console import Progress, complain, drop_unwritable_output, prepare_streams
from plan_compiler.cli.destination import deliver
from plan_compiler.cli.options import UsageError, parse_options
from plan_compiler.cli.reporter import Reporter
from plan_compiler.cli.starting import init, printed
from plan_compiler.cli.writing import emit, fix
from plan_compiler.registry import RegistryError

# What a shell reports for a program that the signal ended. Never 0: not every plan was checked.
_CLOSED_PIPE: Final = 141


def main(arguments: Sequence[str] | None = None) -> int:
    prepare_streams()
    try:
        try:
            return _run(parse_options(arguments))
        finally:
            sys.stdout.flush()
            sys.stderr.flush()
    except BrokenPipeError:
        return _CLOSED_PIPE
    except (OSError, LockError, RegistryError, UsageError) as error:
        complain(error)
        return 2
    finally:
        drop_unwritable_output()


def _run(options: Namespace) -> int:
    if options.init:
        print(*init(), sep="\n")
    elif options.print:
        deliver(printed(options.print, registry_for(None, options), options.goal), None, options)
    else:
        return _check_plans(options)
    return 0


def _check_plans(options: Namespace) -> int:
    plans = plans_named(options)
    if options.config:
        # Once, rather than as an error of each plan.
        registry_for(None, options)
    reporter = Reporter(options.format, options.explain, sys.stderr if options.emit or options.fix else sys.stdout)
    progress = Progress(len(plans))
    for finished, path in enumerate(plans):
        progress.show(finished)
        try:
            content = read_plan(path)
            report = check(content, path, options)
        except (OSError, RegistryError) as error:
            progress.clear()
            complain(error)
            reporter.unreadable += 1
            continue
        progress.clear()
        reporter.add(fix(report, content, path, options) if options.fix else report)
        if options.emit:
            emit(report, path, options)
    reporter.finish()
    return reporter.status
