"""Get a plan ready to run: compile or draft it, and ask the user before it spends."""

import sys
from collections.abc import Callable, Iterable
from pathlib import Path

from plan_compiler.api import Draft, ExecutionPlanCompiler
from plan_compiler.base.codes import Code
from plan_compiler.base.limits import MAX_STORED_BYTES
from plan_compiler.base.words import counted, printable
from plan_compiler.cli.checking import lock_in, read_plan
from plan_compiler.cli.console import UsageError, wants_colour
from plan_compiler.cli.run.progress import tell
from plan_compiler.diagnostics.diagnostic import Diagnostic
from plan_compiler.diagnostics.rejection import ExecutionPlanRejected
from plan_compiler.registry import Registry
from plan_compiler.render.phrases import cost_in_words
from plan_compiler.render.terminal import diagnostics_text
from plan_compiler.runtime.comparison import rules_lacking
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.runtime.run import Run
from plan_compiler.workers import Workers
from plan_compiler.workers.architect import OnRound
from plan_compiler.workers.project_runs import under_config


def plan_in(path: Path, registry: Registry, allow_fewer_gates: bool, run: Run | None = None) -> CompiledPlan:
    """Return the plan of a lock, or else compile the file, as the next revision of `run` if that is given."""
    if path.is_dir() and not any(path.glob("SPEC-*.md")):
        raise UsageError(f"{path} is a folder; name a plan's file, a lock, or the folder of one OpenPlanr spec")
    content = read_plan(path, MAX_STORED_BYTES)
    if lock := lock_in(content, str(path)):
        # A lock is not judged again, but the workers that act on it are those that the config's gates are to guard.
        if not allow_fewer_gates and (lacking := rules_lacking(lock.plan, registry)):
            advice = "lock the plan again, or pass --allow-fewer-gates"
            raise UsageError(f"{path} lacks {lacking[0]}, which {registry.source} has; {advice}")
        return under_config(lock.plan, registry, lock.plan.ceiling)
    compiler = ExecutionPlanCompiler(registry)
    plan = compiler.compile(path if path.is_file() else content, continuing=run, allow_fewer_gates=allow_fewer_gates)
    _tell_warnings(plan, registry, str(path))
    return plan


def drafted(workers: Workers, draft: Callable[[OnRound], Draft]) -> CompiledPlan:
    """Call `draft`, tell of each round, and then tell what the rounds cost."""

    def tell_round(number: int) -> None:
        tell([f"Draft {number - 1} was rejected; asking again." if number > 1 else "Asking the architect."])

    try:
        plan = draft(tell_round).plan
    except ValueError as error:
        raise UsageError(error) from None
    finally:
        if workers.drafting_cost:
            tell([f"Drafting cost {cost_in_words(workers.drafting_cost)}."])
    _tell_warnings(plan, workers.registry, "<draft>")
    return plan


def _tell_warnings(plan: CompiledPlan, registry: Registry, source: str) -> None:
    """The lack of a response format matters only to a model, so it is not told of a command's or a person's stage."""
    workers = registry.workers.get("kinds", {})
    by_models = {stage.id for stage in plan.stages if "model" in workers.get(stage.kind, {})}
    told = (each for each in plan.warnings if each.code != Code.NO_RESPONSE_FORMAT or each.stage in by_models)
    _tell_diagnostics(told, source)


def _tell_diagnostics(diagnostics: Iterable[Diagnostic], source: str) -> None:
    sys.stderr.write(diagnostics_text(tuple(diagnostics), source, wants_colour(sys.stderr)))


def tell_rejection(rejected: ExecutionPlanRejected, path: Path | None) -> None:
    source = str(path or "<draft>")
    _tell_diagnostics(rejected.diagnostics, source)
    rounds = f" after {counted(len(rejected.attempts), 'draft')}" if rejected.attempts else ""
    tell([printable(f"{source}: rejected{rounds}, so no step was run (config: {rejected.config})")])


def is_confirmed() -> bool:
    """On a terminal the user is asked. Elsewhere nobody is there to ask, and the command itself is the consent."""
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        return True
    print("Run it? [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
