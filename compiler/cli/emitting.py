"""`--emit` writes a plan's lock or its picture. The page can also show a run, or the revision before."""

from pathlib import Path

from attrs import evolve

from plan_compiler.check.pipeline import compiled_from
from plan_compiler.cli.options import Options
from plan_compiler.cli.output import is_stream, refuse_to_replace, write_output
from plan_compiler.cli.saved_run import describe_saved_run
from plan_compiler.diagnostics.report import Report
from plan_compiler.read.salvage import readable_part
from plan_compiler.render.marking import marked, with_first_run
from plan_compiler.render.notations import dot, mermaid
from plan_compiler.render.page.assembly import page
from plan_compiler.render.plan_view import ParentView, PlanView
from plan_compiler.runtime.compiled import CompiledPlan, Lock


def write_lock(report: Report, path: Path | None, options: Options) -> None:
    """Write the lock of an accepted plan. A rejected plan has none."""
    if not report.ok:
        return
    lock = compiled_from(report, path).lock(Lock.read(options.parent) if options.parent else None)
    if options.output is None or is_stream(options.output):
        write_output(lock.to_json(), options.output)
    else:
        refuse_to_replace(options.output, options.protected_files(path))
        lock.write(options.output)


def view_of_lock(lock: Lock, source: str) -> PlanView:
    """Return what a picture or an explanation needs to know of a lock."""
    plan, form = lock.plan, f"a lock of revision {lock.plan.revision}"
    return PlanView(source, form, "locked", plan.flow, plan.kinds, plan.gates, ("digest", plan.digest), {})


def draw_report(report: Report, path: Path | None, options: Options) -> None:
    # Once its runs have been explored, even a rejected plan is whole enough to be compared.
    plan = CompiledPlan.of(report.flow, report.criteria.registry) if report.flow and report.reach else None
    view = PlanView.of(report)
    is_misshapen = view.flow is None and report.format == "native"
    if is_misshapen and (part := readable_part(report.document.data, report.criteria.registry)):
        view = evolve(view, flow=part.flow, unread=part.unread)
    draw(view, plan, path, options)


def draw(view: PlanView, plan: CompiledPlan | None, path: Path | None, options: Options) -> None:
    if options.emit == "html":
        picture = page(_with_run_and_parent(view, plan, options))
    else:
        notation = mermaid if options.emit == "mermaid" else dot
        picture = notation(with_first_run(marked(view), view))
    write_output(picture, options.output, options.protected_files(path))


def _with_run_and_parent(view: PlanView, plan: CompiledPlan | None, options: Options) -> PlanView:
    if options.parent:
        parent = Lock.read(options.parent).plan
        view = evolve(view, parent=ParentView(parent.revision, parent.flow, parent.diff(plan) if plan else None))
    if options.run and plan and view.status != "rejected":
        view = evolve(view, run=describe_saved_run(options.run, plan))
    # A run and a revision speak of the stages that the tasks became, so the page shows those.
    return evolve(view, tasks=None) if plan and (view.parent or view.run) else view
