"""Write the page of a stored run."""

from plan_compiler.engines.stored_runs import StoredRun
from plan_compiler.render.page.assembly import page
from plan_compiler.render.plan_view import PlanView
from plan_compiler.render.run_view import HowToAnswer
from plan_compiler.workers.run_describer import describe_run
from plan_compiler.workers.step_describer import Answering

__all__ = ["HowToAnswer", "run_page"]


def run_page(stored: StoredRun, name: str, answering: Answering | None = None) -> str:
    """Return the page as HTML. `answering(question_id)` gives the commands or the link that answer an open question."""
    plan, run = stored.run.plan, describe_run(stored.run, stored.status, answering)
    form = f"a lock of revision {plan.revision}"
    return page(PlanView(name, form, "locked", plan.flow, plan.kinds, plan.gates, ("digest", plan.digest), {}, run=run))
