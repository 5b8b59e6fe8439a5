"""Checks every run of an agent's execution plan before anything is spent on it."""

from plan_compiler.compiled import CompiledPlan, Lock
from plan_compiler.compiler import Draft, ExecutionPlanCompiler, compile
from plan_compiler.conformance import check_baseline, check_scope
from plan_compiler.diagnostics import Diagnostic
from plan_compiler.errors import ExecutionPlanRejected, InvalidArtifact, LockError, RunError
from plan_compiler.registry import Gate, Kind, Registry, RegistryError
from plan_compiler.run import Run, Step
from plan_compiler.version import VERSION

__version__ = VERSION
__all__ = [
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
    "Registry",
    "RegistryError",
    "Run",
    "RunError",
    "Step",
    "check_baseline",
    "check_scope",
    "compile",
]
