import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from typing import Final

from plan_compiler.cli.checking import check, plans_named, registry_for
from plan_compiler.cli.console import Progress, complain, deliver, prepare_streams
from plan_compiler.cli.options import UsageError, parse_options
from plan_compiler.cli.reporter import Reporter
from plan_compiler.cli.starting import init, printed
from plan_compiler.cli.writing import emit, fix
from plan_compiler.errors import LockError
from plan_compiler.registry import RegistryError

# What a shell reports for a program that the signal ended. Never 0: not every plan was checked.
_CLOSED_PIPE: Final = 141
_INTERRUPTED: Final = 130


def main(arguments: Sequence[str] | None = None) -> int:
    prepare_streams()
    options = parse_options(arguments)
    try:
        status = _run(options)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes standard output once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _CLOSED_PIPE
    except KeyboardInterrupt:
        return _INTERRUPTED
    except (OSError, LockError, RegistryError, UsageError) as error:
        complain(error)
        return 2
    return status


def _run(options: Namespace) -> int:
    if options.init:
        print(*init(), sep="\n")
    elif options.print:
        deliver(printed(options.print, registry_for(None, options), options.goal), options.output)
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
            report = check(path, options)
        except (OSError, RegistryError) as error:
            progress.clear()
            complain(error)
            reporter.unreadable += 1
            continue
        progress.clear()
        reporter.add(fix(report, path, options) if options.fix else report)
        if options.emit:
            emit(report, path, options)
    reporter.finish()
    return reporter.status
