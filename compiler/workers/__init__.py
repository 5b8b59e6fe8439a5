"""Workers do a plan's steps: models, commands and people."""

from plan_compiler.workers.configured import Workers
from plan_compiler.workers.current_rules import RulesChanged
from plan_compiler.workers.failures import WorkerError, WorkerSetupError
from plan_compiler.workers.language_models import model_ask, model_work

__all__ = ["RulesChanged", "WorkerError", "WorkerSetupError", "Workers", "model_ask", "model_work"]
