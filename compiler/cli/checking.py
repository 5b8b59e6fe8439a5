"""From a PLAN argument to its report, with the further checks that the flags ask for."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from plan_compiler.base.text import read_capped
from plan_compiler.check.external.baseline import baseline_faults
from plan_compiler.check.external.drift import drift
from plan_compiler.check.external.history import history_faults
from plan_compiler.check.pipeline import compiled_from, examine
from plan_compiler.cli.json_file import json_in
from plan_compiler.cli.options import STANDARD_INPUT, UsageError
from plan_compiler.cli.saved_run import saved_run
from plan_compiler.diagnostics.faults import Fault
from plan_compiler.diagnostics.report import Criteria, Report
from plan_compiler.read.load import spec_directories, spec_directory_of
from plan_compiler.registry import Registry
from plan_compiler.runtime.lock import Lock


def plans_named(options: Namespace) -> list[Path | None]:
    """None stands for standard input. A folder of specs gives a plan for each, unless one plan is wanted."""
    plans: list[Path | None] = []
    specs: set[Path] = set()
    for name in options.plans:
        if name == STANDARD_INPUT:
            plans.append(None)
        elif not name:
            raise UsageError("a PLAN is an empty string")
        elif options.takes_one_plan or (folder := spec_directory_of(Path(name))) is None:
            plans.append(Path(name))
        else:
            # Several files of one spec, as a commit hook passes them, are one plan.
            plans += (found for found in spec_directories(folder) if found not in specs)
            specs.update(spec_directories(folder))
    return plans


def source_name(path: Path | None) -> str:
    return str(path or "<stdin>")


def registry_for(path: Path | None, options: Namespace) -> Registry:
    return options.named_config.registry if options.config else Registry.discover(path)


def read_plan(path: Path | None, limit: int) -> bytes | Path:
    """A spec directory stays a path. Anything else may be a pipe, which can be read only once."""
    if path is None:
        return sys.stdin.buffer.read(limit + 1)
    return path if spec_directory_of(path) else read_capped(path, limit)


def check(content: bytes | Path, path: Path | None, options: Namespace) -> Report:
    criteria = Criteria(registry_for(path, options), strict=options.strict)
    report = examine(content, criteria, options.input_format, source_name(path), parallel=options.parallel)
    try:
        faults = list(_further_faults(report, path, options))
    except ValueError as error:
        raise UsageError(error) from None
    return report.with_faults(faults) if faults else report


def _further_faults(report: Report, path: Path | None, options: Namespace) -> Iterator[Fault]:
    lock = Lock.read(options.locked) if options.locked else None
    if not report.ok:
        return
    plan = compiled_from(report, path)
    if lock:
        yield from map(report.as_written, drift(lock.plan, plan))
    if options.continuing:
        yield from map(
            report.as_written, history_faults(plan, saved_run(options.continuing, Lock.read(options.parent).plan))
        )
    if options.baseline:
        yield from baseline_faults(plan, json_in(options.baseline))
    if options.scope is not None:
        # It brings in Markdown and YAML, which checking a native plan should not wait for.
        from plan_compiler.check.external.scope import scope_faults

        yield from map(report.as_written, scope_faults(plan, options.scope, options.since, options.repository))
