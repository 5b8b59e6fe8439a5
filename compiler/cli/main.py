import sys
from argparse import Namespace
from collections.abc import Sequence
from typing import Final

from plan_compiler.base.errors import LockError
from plan_compiler.base.limits import MAX_STORED_BYTES
from plan_compiler.base.text import MAX_BYTES
from plan_compiler.cli.checking import check, plans_named, read_plan, registry_for, source_name
from plan_compiler.cli.config_files import named_config
from plan_compiler.cli.console import Progress, complain, drop_unwritable_output, prepare_streams
from plan_compiler.cli.destination import deliver
from plan_compiler.cli.options import ONE_PLAN_ONLY, UsageError, parse_options
from plan_compiler.cli.reporter import Reporter
from plan_compiler.cli.showing import draw, draw_report, lock_in, subject_of
from plan_compiler.cli.starting import init, printed
from plan_compiler.cli.writing import fix, write_lock
from plan_compiler.registry import RegistryError
from plan_compiler.runtime.lock import Lock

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
        return 0
    # Once, rather than as an error of each plan.
    options.named_config = named_config(options.config) if options.config else None
    if options.print:
        deliver(printed(options.print, registry_for(None, options), options.goal), None, options)
        return 0
    if options.pre_commit:
        # It brings in YAML, which no other use should wait for.
        from plan_compiler.cli.commit_hook import plans_to_check

        options.plans = plans_to_check(options)
        if options.takes_one_plan and len(options.plans) > 1:
            raise UsageError(ONE_PLAN_ONLY)
    return _check_plans(options)


def _check_plans(options: Namespace) -> int:
    plans = plans_named(options)
    reporter = Reporter(options.format, options.explain, sys.stderr if options.emit or options.fix else sys.stdout)
    progress = Progress(len(plans))
    for finished, path in enumerate(plans):
        progress.show(finished)
        try:
            content = read_plan(path, MAX_STORED_BYTES if options.takes_locks else MAX_BYTES)
            lock = lock_in(content, source_name(path)) if options.takes_locks else None
            found = lock or check(content, path, options)
        except (OSError, LockError, RegistryError) as error:
            progress.clear()
            complain(error)
            reporter.unreadable += 1
            continue
        progress.clear()
        if isinstance(found, Lock):
            reporter.add_lock(subject := subject_of(found, source_name(path)))
            if options.emit:
                draw(subject, found.plan, path, options)
        else:
            reporter.add(fix(found, content, path, options) if options.fix else found)
            if options.emit:
                (write_lock if options.emit == "lock" else draw_report)(found, path, options)
    reporter.finish()
    return reporter.status
