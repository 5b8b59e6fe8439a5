"""The functions that a program calls to check, draft and revise plans.

What only drafting, revising or a further check needs is imported there, so that `compile` does not wait for it.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final, TypeAlias

from plan_compiler.architect.drafting import Ask, AsyncAsk, Conversation, stages_without_a_prompt
from plan_compiler.architect.drafting import Draft as Draft
from plan_compiler.architect.inputs import Inputs, criteria_for, dropped_inputs
from plan_compiler.check.pipeline import compiled_from, examine
from plan_compiler.diagnostics.diagnostic import Diagnostic
from plan_compiler.diagnostics.document import Document
from plan_compiler.diagnostics.faults import Fault
from plan_compiler.diagnostics.rejection import ExecutionPlanRejected
from plan_compiler.diagnostics.report import Format, Report
from plan_compiler.registry import Registry
from plan_compiler.registry.formats import plan_format
from plan_compiler.runtime.compiled import CompiledPlan

if TYPE_CHECKING:
    from plan_compiler.runtime.run import Run

PlanLike: TypeAlias = Mapping[str, Any] | str | bytes | Path

DEFAULT_ATTEMPTS: Final = 3


class ExecutionPlanCompiler:
    """A compiler is bound to one config, and is safe across threads. With `strict`, warnings reject a plan too."""

    def __init__(self, registry: Registry | str | Path | None = None, *, strict: bool = False) -> None:
        if not isinstance(registry, Registry):
            registry = Registry.discover() if registry is None else Registry.load(registry)
        self.registry: Final = registry
        self.strict: Final = strict

    def compile(
        self,
        plan: PlanLike,
        *,
        inputs: Inputs | None = None,
        format: Format | None = None,
        parallel: bool = False,
        continuing: Run | None = None,
        allow_fewer_gates: bool = False,
    ) -> CompiledPlan:
        """Check a plan and return it, or raise `ExecutionPlanRejected`. A `str` is always plan text, never a path.

        With `parallel`, the independent tasks of a v3 or OpenPlanr plan run at once. With `continuing`, the plan must
        be able to adopt that run, and is the next revision of its plan. `allow_fewer_gates` is as for `adopt`.
        """
        criteria = criteria_for(self.registry, inputs, self.strict, continuing)
        report = examine(plan, criteria, format, parallel=parallel)
        compiled = compiled_from(report, plan if isinstance(plan, Path) else None)
        return _as_revision(compiled, report, continuing, allow_fewer_gates)

    def prompt(self, goal: str, *, inputs: Inputs | None = None) -> str:
        """Return the architect's instructions for this registry."""
        from plan_compiler.architect.prompt import architect_prompt

        criteria = criteria_for(self.registry, inputs, self.strict)
        return architect_prompt(self.registry, goal, criteria.offered or {}, criteria.registry.kinds)

    def response_format(self) -> dict[str, Any]:
        """Return a JSON Schema for plans that structured-output providers accept."""
        return plan_format(self.registry)

    def draft(self, goal: str, ask: Ask, *, inputs: Inputs | None = None, attempts: int = DEFAULT_ATTEMPTS) -> Draft:
        """Ask for a plan, and hand back each rejection, until one compiles. The last rejection is raised."""
        return self._conversation(goal, inputs or {}, attempts).hold(ask)

    async def adraft(
        self, goal: str, ask: AsyncAsk, *, inputs: Inputs | None = None, attempts: int = DEFAULT_ATTEMPTS
    ) -> Draft:
        """Do what `draft` does, with an async `ask`."""
        return await self._conversation(goal, inputs or {}, attempts).ahold(ask)

    def redraft(
        self, run: Run, why: str, ask: Ask, *, attempts: int = DEFAULT_ATTEMPTS, allow_fewer_gates: bool = False
    ) -> Draft:
        """Draft the next revision of a run's plan. Go on with `draft.plan.adopt(run)`."""
        return self._revision(run, why, attempts, allow_fewer_gates).hold(ask)

    async def aredraft(
        self, run: Run, why: str, ask: AsyncAsk, *, attempts: int = DEFAULT_ATTEMPTS, allow_fewer_gates: bool = False
    ) -> Draft:
        """Do what `redraft` does, with an async `ask`."""
        return await self._revision(run, why, attempts, allow_fewer_gates).ahold(ask)

    def _revision(self, run: Run, why: str, attempts: int, allow_fewer_gates: bool) -> Conversation:
        from plan_compiler.architect.revision_prompt import revision_request
        from plan_compiler.check.external.history import config_faults

        request = revision_request(run, why)
        if not allow_fewer_gates:
            # No reply could mend the wrong config, so nothing is spent on asking for one.
            _warnings(config_faults(self.registry, run))
        inputs = {entry.name: entry.kind for entry in run.plan.inputs}
        return self._conversation(run.plan.goal, inputs, attempts, run, request)

    def _conversation(
        self, goal: str, inputs: Inputs, attempts: int, run: Run | None = None, request: str = ""
    ) -> Conversation:
        from plan_compiler.architect.prompt import architect_prompt

        if not goal.strip():
            raise ValueError("the goal is blank")
        try:
            goal.encode()
        except UnicodeEncodeError:
            raise ValueError("the goal holds a lone surrogate, which no lock can store") from None
        criteria = criteria_for(self.registry, inputs, self.strict, run)

        def compile_reply(reply: str) -> CompiledPlan:
            # Only a native plan will do: no gate binds the other formats, and the architect must not choose that.
            report = examine(reply, criteria, "native")
            report = report.with_faults(stages_without_a_prompt(report, run.plan if run else None))
            report = report.with_faults(dropped_inputs(report))
            # `_revision` has compared the gates already.
            return _as_revision(compiled_from(report, goal=goal), report, run, allow_fewer_gates=True)

        prompt = architect_prompt(self.registry, goal, criteria.offered or {}, criteria.registry.kinds)
        return Conversation(prompt + request, compile_reply, attempts)


def compile(
    plan: PlanLike,
    *,
    registry: Registry | str | Path | None = None,
    strict: bool = False,
    inputs: Inputs | None = None,
    format: Format | None = None,
    parallel: bool = False,
    continuing: Run | None = None,
    allow_fewer_gates: bool = False,
) -> CompiledPlan:
    """Check a plan and return it, immutable, or raise `ExecutionPlanRejected`.

    Without `registry`, the nearest `artifacts.config.toml` is used, or else the bundled one.
    """
    if registry is None:
        registry = Registry.discover(plan if isinstance(plan, Path) else None)
    compiler = ExecutionPlanCompiler(registry, strict=strict)
    return compiler.compile(
        plan,
        inputs=inputs,
        format=format,
        parallel=parallel,
        continuing=continuing,
        allow_fewer_gates=allow_fewer_gates,
    )


def check_baseline(plan: CompiledPlan, live: Mapping[str, object]) -> None:
    """Raise `ExecutionPlanRejected` unless a live snapshot is known to match a v3 plan's baseline."""
    from plan_compiler.check.external.baseline import baseline_faults

    _warnings(baseline_faults(plan, live))


def check_scope(
    plan: CompiledPlan, task: str, since: str, repository: str | Path | None = None
) -> tuple[Diagnostic, ...]:
    """Raise `ExecutionPlanRejected` if the changes since a git revision break a task's or chunk's file lists.

    It returns the warnings, and raises `ValueError` for an unknown task, revision or repository.
    """
    from plan_compiler.check.external.scope import scope_faults

    return _warnings(scope_faults(plan, task, since, None if repository is None else Path(repository)))


def _as_revision(plan: CompiledPlan, report: Report, run: Run | None, allow_fewer_gates: bool) -> CompiledPlan:
    """Return the plan as the next revision of the run's, if there is a run, or raise `ExecutionPlanRejected`."""
    if run is None:
        return plan
    from plan_compiler.check.external.history import history_faults

    if faults := [report.as_written(f) for f in history_faults(plan, run, allow_fewer_gates=allow_fewer_gates)]:
        raise ExecutionPlanRejected(report.with_faults(faults).diagnostics, report.config)
    return plan.following(run.plan)


def _warnings(faults: Iterable[Fault]) -> tuple[Diagnostic, ...]:
    """Return the faults as diagnostics if all of them are warnings, and else raise `ExecutionPlanRejected`."""
    diagnostics = tuple(Diagnostic(fault, Document(None)) for fault in faults)
    if any(found.severity == "error" for found in diagnostics):
        raise ExecutionPlanRejected(diagnostics)
    return diagnostics
