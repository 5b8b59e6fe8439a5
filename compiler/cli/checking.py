"""Turn a PLAN argument into its report, with the further checks that the flags ask for."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from plan_compiler.architect.inputs import criteria_for
from plan_compiler.base.errors import LockError, RegistryError
from plan_compiler.base.files import decode, read_capped
from plan_compiler.base.words import one_of, quote
from plan_compiler.check.pipeline import compiled_from, examine
from plan_compiler.cli.console import UsageError
from plan_compiler.cli.file_arguments import json_in
from plan_compiler.cli.options import ONE_PLAN_ONLY, STANDARD_INPUT, Options
from plan_compiler.diagnostics.faults import Fault
from plan_compiler.diagnostics.report import Criteria, Report
from plan_compiler.read.load import spec_directories, spec_directory_of
from plan_compiler.registry import Registry
from plan_compiler.runtime.compiled import Lock

if TYPE_CHECKING:
    from plan_compiler.runtime.run import Run


def plans_named(names: Sequence[str], as_one_plan: bool) -> list[Path | None]:
    """Return a path for each plan, or None for standard input. A folder of specs gives one for each spec."""
    if as_one_plan and len(names) > 1:
        raise UsageError(ONE_PLAN_ONLY)
    plans: list[Path | None] = []
    specs: set[Path] = set()
    for name in names:
        if name == STANDARD_INPUT:
            plans.append(None)
        elif not name:
            raise UsageError("a PLAN is an empty string")
        elif as_one_plan or (folder := spec_directory_of(Path(name))) is None:
            plans.append(Path(name))
        else:
            # Several files of one spec, as a commit hook passes them, are one plan.
            plans += (found for found in spec_directories(folder) if found not in specs)
            specs.update(spec_directories(folder))
    return plans


def source_name(path: Path | None) -> str:
    return str(path or "<stdin>")


def read_plan(path: Path | None, limit: int) -> bytes | Path:
    """Return a spec directory's path, or else the plan's bytes: its file may be a pipe, which is read only once."""
    if path is None:
        return sys.stdin.buffer.read(limit + 1)
    return path if spec_directory_of(path) else read_capped(path, limit)


def lock_in(content: bytes | Path, source: str) -> Lock | None:
    """Return the lock that was given in place of a plan, or None for a plan. A damaged lock raises `LockError`."""
    if isinstance(content, Path) or not _is_meant_as_lock(content):
        return None
    try:
        return Lock.from_json(content)
    except LockError as error:
        raise LockError(f"{source}: {error}") from None


def criteria_of(registry: Registry, inputs: Mapping[str, str] | None, strict: bool, run: Run | None = None) -> Criteria:
    """Return what a plan is judged against. `inputs` maps each slot that the user will supply to a kind."""
    for slot, kind in (inputs or {}).items():
        if kind not in registry.kinds:
            problem = f"the input {quote(slot)} has the kind {quote(kind)}, which is not registered"
            raise RegistryError(f"{registry.source}: {problem}; use {one_of(registry.kinds)}")
    return criteria_for(registry, inputs, strict, run)


def check(content: bytes | Path, path: Path | None, options: Options) -> Report:
    """Judge one plan and, if it is accepted, compare it with the lock, run, baseline or repository that is named."""
    run = None
    if options.continuing and options.parent:
        from plan_compiler.cli.saved_run import saved_run

        run = saved_run(options.continuing, Lock.read(options.parent).plan)
    criteria = criteria_of(options.registry_for(path), dict(options.input) or None, options.strict, run)
    report = examine(content, criteria, options.input_format, source_name(path), parallel=options.parallel)
    try:
        faults = list(_external_faults(report, path, run, options))
    except ValueError as error:
        raise UsageError(error) from None
    return report.with_faults(faults) if faults else report


def _external_faults(report: Report, path: Path | None, run: Run | None, options: Options) -> Iterator[Fault]:
    lock = Lock.read(options.locked) if options.locked else None
    if not report.ok:
        return
    plan = compiled_from(report, path)
    if lock:
        from plan_compiler.check.external.history import drift

        yield from map(report.as_written, drift(lock, plan))
    if run is not None:
        from plan_compiler.check.external.history import history_faults

        yield from map(report.as_written, history_faults(plan, run, allow_fewer_gates=options.allow_fewer_gates))
    if options.baseline:
        from plan_compiler.check.external.baseline import baseline_faults

        yield from baseline_faults(plan, json_in(options.baseline))
    if options.scope is not None and options.since is not None:
        # The scope check brings in Markdown and YAML, which checking a native plan should not wait for.
        from plan_compiler.check.external.scope import scope_faults

        yield from map(report.as_written, scope_faults(plan, options.scope, options.since, options.repository))


def _is_meant_as_lock(content: bytes) -> bool:
    """Tell whether the text opens as a lock does, even if it is cut off, or else parses to one."""
    try:
        if '"lock_version"' not in (text := decode(content)):
            return False
        if re.match(r'\s*\{\s*"(digest|lock_version)"', text):
            return True
        return isinstance(data := json.loads(text), dict) and "lock_version" in data
    except (ValueError, RecursionError):
        return False
