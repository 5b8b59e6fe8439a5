"""`--explain` and the pictures: from a report or a lock, with `--run` and `--parent`, to what `render` takes."""

import json
import re
from argparse import Namespace
from pathlib import Path

from attrs import evolve

from plan_compiler.base.errors import LockError
from plan_compiler.base.text import decode
from plan_compiler.cli.destination import deliver
from plan_compiler.cli.saved_run import history_in
from plan_compiler.diagnostics.report import Report
from plan_compiler.render.marking import marked, with_first_run
from plan_compiler.render.notations import dot, mermaid
from plan_compiler.render.page.assembly import page
from plan_compiler.render.subject import Revision, Subject
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.runtime.lock import Lock


def lock_in(content: bytes | Path, source: str) -> Lock | None:
    """None for what is not meant as a lock. A damaged one raises."""
    if isinstance(content, Path) or not _is_meant_as_lock(content):
        return None
    try:
        return Lock.from_json(content)
    except LockError as error:
        raise LockError(f"{source}: {error}") from None


def subject_of(lock: Lock, source: str) -> Subject:
    plan, form = lock.plan, f"a lock of revision {lock.plan.revision}"
    return Subject(source, form, "locked", plan._flow, plan.kinds, plan.gates, ("digest", plan.digest), {})


def draw_report(report: Report, path: Path | None, options: Namespace) -> None:
    # Once its runs have been explored, even a rejected plan is whole enough to be compared.
    plan = CompiledPlan.of(report.flow, report.criteria.registry) if report.flow and report.reach else None
    draw(Subject.of(report), plan, path, options)


def draw(subject: Subject, plan: CompiledPlan | None, path: Path | None, options: Namespace) -> None:
    if options.emit != "html":
        notation = mermaid if options.emit == "mermaid" else dot
        deliver(notation(with_first_run(marked(subject), subject)), path, options)
        return
    if options.parent:
        subject = evolve(subject, parent=_revision(Lock.read(options.parent).plan, plan))
    if options.run and plan and subject.status != "rejected":
        subject = evolve(subject, history=history_in(options.run, plan))
    if plan and (subject.parent or subject.history):
        # Both are told of the stages that the tasks became.
        subject = evolve(subject, tasks=None)
    deliver(page(subject), path, options)


def _revision(parent: CompiledPlan, plan: CompiledPlan | None) -> Revision:
    return Revision(parent.revision, parent._flow, parent.diff(plan) if plan else None)


def _is_meant_as_lock(content: bytes) -> bool:
    """It opens as a lock does, even if it is cut off, or else it parses to one."""
    try:
        if '"lock_version"' not in (text := decode(content)):
            return False
        if re.match(r'\s*\{\s*"(digest|lock_version)"', text):
            return True
        return isinstance(data := json.loads(text), dict) and "lock_version" in data
    except (ValueError, RecursionError):
        return False
