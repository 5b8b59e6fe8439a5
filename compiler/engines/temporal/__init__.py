"""One Temporal workflow runs any lock, and each try of a step is an activity."""

from plan_compiler.engines.temporal.activities import step_activity
from plan_compiler.engines.temporal.client import continue_run, current_run, saved_run
from plan_compiler.engines.temporal.plan_request import PlanRequest
from plan_compiler.engines.temporal.plan_workflow import PlanWorkflow

__all__ = ["PlanRequest", "PlanWorkflow", "continue_run", "current_run", "saved_run", "step_activity"]
