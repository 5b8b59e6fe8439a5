"""`plan-compile` starts here, and hands over to the module that does what its flags ask for.

Each such module is imported where it is used, so that a plain check starts quickly.
"""

import sys
from collections.abc import Sequence

from plan_compiler.base.errors import LockError, RegistryError
from plan_compiler.base.files import MAX_BYTES
from plan_compiler.base.limits import MAX_STORED_BYTES
from plan_compiler.cli.checking import check, lock_in, plans_named, read_plan, source_name
from plan_compiler.cli.console import Progress, UsageError, complain, run_command
from plan_compiler.cli.options import PROGRAM, Options, parse_options
from plan_compiler.cli.output import write_output
from plan_compiler.cli.reporter import Reporter
from plan_compiler.runtime.compiled import Lock


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    return run_command(PROGRAM, lambda: _run(parse_options(arguments)))


def _run(options: Options) -> int:
    if options.init:
        from plan_compiler.cli.starting import init

        print(*init(), sep="\n")
    elif options.print:
        from plan_compiler.cli.printing import printed

        write_output(printed(options), options.output, options.protected_files(None))
    elif options.mcp:
        _serve(options)
    elif options.pre_commit:
        from plan_compiler.cli.commit_hook import is_checkout, plans_to_check

        return 0 if is_checkout() else _check_plans(plans_to_check(options), options)
    else:
        return _check_plans(options.plans, options)
    return 0


def _serve(options: Options) -> None:
    try:
        from plan_compiler.cli.mcp_server import serve
    except ImportError as error:
        raise UsageError(f"--mcp needs the extra `mcp` ({error}); run: pip install 'plan-compiler[mcp]'") from None
    serve(options)


def _check_plans(names: Sequence[str], options: Options) -> int:
    if options.config:
        # A bad config is reported once here, rather than as an error of each plan.
        options.registry_for(None)
    plans = plans_named(names, options.takes_one_plan)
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
            complain(PROGRAM, error)
            reporter.unreadable += 1
            continue
        progress.clear()
        if isinstance(found, Lock):
            from plan_compiler.cli.emitting import draw, view_of_lock

            reporter.add_lock(view := view_of_lock(found, source_name(path)))
            if options.emit:
                draw(view, found.plan, path, options)
        else:
            if options.fix:
                from plan_compiler.cli.fixing import fix

                reporter.add(fix(found, content, path, options))
            else:
                reporter.add(found)
            if options.emit:
                from plan_compiler.cli.emitting import draw_report, write_lock

                (write_lock if options.emit == "lock" else draw_report)(found, path, options)
    reporter.finish()
    return reporter.status
