"""Check every run of an agent's execution plan before anything is spent on it."""

import sys

from plan_compiler.base.version import VERSION

# Type checkers go by the name, and importing `typing` takes time.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from plan_compiler.api import Draft, ExecutionPlanCompiler, check_baseline, check_scope, compile
    from plan_compiler.base.errors import (
        AskAgain,
        InvalidArtifact,
        LockError,
        NotStarted,
        PlanCompilerError,
        RunError,
        TransientError,
        WaitForAnswer,
    )
    from plan_compiler.diagnostics.diagnostic import Diagnostic
    from plan_compiler.diagnostics.rejection import ExecutionPlanRejected
    from plan_compiler.engines.policy import Policy
    from plan_compiler.registry import Gate, Kind, Registry, RegistryError
    from plan_compiler.runtime.compiled import CompiledPlan, Lock
    from plan_compiler.runtime.run import Run
    from plan_compiler.runtime.step import Step
else:
    _LAYERS = ("base.errors", "registry", "runtime.compiled", "diagnostics.rejection", "api")
    _OF_RUNS = {"Policy": ["engines.policy"], "Run": ["runtime.run"], "Step": ["runtime.step"]}

    def __getattr__(name):
        """The package loads on first use, so that the command can take charge of Ctrl-C before that."""
        if name in __all__:
            # The lowest layers come first, so that running a lock loads no checks, and checking loads nothing of a run.
            for home in _OF_RUNS.get(name, _LAYERS):
                module = __import__(f"{__name__}.{home}", fromlist=["__name__"])
                globals().update({key: value for key, value in vars(module).items() if key in __all__})
                if name in globals():
                    return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__all__})


__version__ = VERSION
__all__ = [
    "AskAgain",
    "CompiledPlan",
    "Diagnostic",
    "Draft",
    "ExecutionPlanCompiler",
    "ExecutionPlanRejected",
    "Gate",
    "InvalidArtifact",
    "Kind",
    "Lock",
    "LockError",
    "NotStarted",
    "PlanCompilerError",
    "Policy",
    "Registry",
    "RegistryError",
    "Run",
    "RunError",
    "Step",
    "TransientError",
    "WaitForAnswer",
    "check_baseline",
    "check_scope",
    "compile",
]

# Its first use could otherwise come inside a workflow's sandbox, where it cannot be loaded.
if not TYPE_CHECKING and "temporalio" in sys.modules:
    for _name in __all__:
        __getattr__(_name)
