"""One Temporal workflow that runs any lock, with each try of a step as an activity."""

from plan_compiler.engines.temporal.activities import step_activity
from plan_compiler.engines.temporal.plan_request import PlanRequest
from plan_compiler.engines.temporal.plan_workflow import PlanWorkflow, saved_run

__all__ = ["PlanRequest", "PlanWorkflow", "saved_run", "step_activity"]
