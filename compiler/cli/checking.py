"""From a PLAN argument to its report, with the further checks that the flags ask for."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from plan_compiler.base.errors import RunError
from plan_compiler.base.json_values import Json
from plan_compiler.base.limits import MAX_STORED_BYTES
from plan_compiler.base.text import MAX_BYTES, decode, read_capped, unique_keys
from plan_compiler.check.external.baseline import baseline_faults
from plan_compiler.check.external.drift import drift
from plan_compiler.check.external.history import history_faults
from plan_compiler.check.external.scope import scope_faults
from plan_compiler.check.pipeline import compiled_from, examine
from plan_compiler.cli.options import STANDARD_INPUT, UsageError
from plan_compiler.diagnostics.faults import Fault
from plan_compiler.diagnostics.report import Criteria, Report
from plan_compiler.read.load import spec_directories, spec_directory_of
from plan_compiler.registry import Registry
from plan_compiler.runtime.lock import Lock
from plan_compiler.runtime.run import Run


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


def registry_for(path: Path | None, options: Namespace) -> Registry:
    return Registry.load(options.config) if options.config else Registry.discover(path)


def read_plan(path: Path | None) -> bytes | Path:
    """A spec directory stays a path. Anything else may be a pipe, which can be read only once."""
    if path is None:
        return sys.stdin.buffer.read(MAX_BYTES + 1)
    return path if spec_directory_of(path) else read_capped(path)


def check(content: bytes | Path, path: Path | None, options: Namespace) -> Report:
    criteria = Criteria(registry_for(path, options), strict=options.strict)
    report = examine(content, criteria, options.input_format, str(path or "<stdin>"))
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
            report.as_written, history_faults(plan, saved_run(options.continuing, Lock.read(options.parent)))
        )
    if options.baseline:
        yield from baseline_faults(plan, _json_in(options.baseline))
    if options.scope is not None:
        yield from map(report.as_written, scope_faults(plan, options.scope, options.since, options.repository))


def saved_run(path: Path, lock: Lock) -> Run:
    try:
        return lock.plan.resume(_json_in(path, MAX_STORED_BYTES))
    except RunError as error:
        raise UsageError(f"{path}: {error}") from None


def _json_in(path: Path, limit: int = MAX_BYTES) -> Json:
    if len(content := read_capped(path, limit)) > limit:
        raise UsageError(f"{path}: it is over {limit // 2**20} MiB")
    try:
        return json.loads(decode(content), object_pairs_hook=unique_keys)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: does not parse as JSON: {error}") from None
