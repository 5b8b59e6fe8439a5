"""What an orchestrator calls."""

from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any, Final, TypeAlias

from attrs import evolve, frozen

from plan_compiler.architect.drafting import Attempt, Conversation, Message
from plan_compiler.architect.plan_format import plan_format
from plan_compiler.architect.prompt import architect_prompt
from plan_compiler.compiled import CompiledPlan
from plan_compiler.errors import ExecutionPlanRejected
from plan_compiler.judge import Terms
from plan_compiler.pipeline import examine
from plan_compiler.readers.load import Format
from plan_compiler.registry import Registry, RegistryError
from plan_compiler.report import Report
from plan_compiler.words import one_of, quote

PlanLike: TypeAlias = Mapping[str, Any] | str | bytes | Path
# The inputs that the caller will supply: the kind of each, by slot name.
Inputs: TypeAlias = Mapping[str, str]

DEFAULT_ATTEMPTS: Final = 3


@frozen
class Draft:
    plan: CompiledPlan
    attempts: tuple[Attempt, ...]


class ExecutionPlanCompiler:
    """Reusable, and safe across threads. With `strict`, warnings reject a plan too."""

    def __init__(self, registry: Registry | str | Path | None = None, *, strict: bool = False) -> None:
        if not isinstance(registry, Registry):
            registry = Registry.discover() if registry is None else Registry.load(registry)
        self.registry: Final = registry
        self.strict: Final = strict

    def compile(self, plan: PlanLike, *, inputs: Inputs | None = None, format: Format | None = None) -> CompiledPlan:
        """Raises `ExecutionPlanRejected`. A `str` is always plan text, never a path."""
        report = examine(plan, Terms(self.registry, self._offered(inputs), self.strict), format)
        return accepted(report, plan if isinstance(plan, Path) else None)

    def prompt(self, goal: str, *, inputs: Inputs | None = None) -> str:
        """The architect's instructions, for this registry."""
        return architect_prompt(self.registry, goal, self._offered(inputs) or {})

    def response_format(self) -> dict[str, Any]:
        """A JSON Schema for plans that structured-output providers accept."""
        return plan_format(self.registry)

    def draft(
        self,
        goal: str,
        ask: Callable[[list[Message]], str | None],
        *,
        inputs: Inputs | None = None,
        attempts: int = DEFAULT_ATTEMPTS,
    ) -> Draft:
        """Ask for a plan, and hand back each rejection, until one compiles. Raises the last rejection."""
        conversation = self._conversation(goal, inputs, attempts)
        while (plan := conversation.hear(ask(conversation.messages()))) is None:
            pass
        return Draft(plan, tuple(conversation.attempts))

    async def adraft(
        self,
        goal: str,
        ask: Callable[[list[Message]], Awaitable[str | None]],
        *,
        inputs: Inputs | None = None,
        attempts: int = DEFAULT_ATTEMPTS,
    ) -> Draft:
        """`draft`, for an async `ask`."""
        conversation = self._conversation(goal, inputs, attempts)
        while (plan := conversation.hear(await ask(conversation.messages()))) is None:
            pass
        return Draft(plan, tuple(conversation.attempts))

    def _conversation(self, goal: str, inputs: Inputs | None, attempts: int) -> Conversation[CompiledPlan]:
        if not goal.strip():
            raise ValueError("the goal is blank")
        try:
            goal.encode()
        except UnicodeEncodeError:
            raise ValueError("the goal holds a lone surrogate, which no lock can store") from None
        terms = Terms(self.registry, self._offered(inputs or {}), self.strict)

        def compile_reply(reply: str) -> CompiledPlan:
            # Native only: no gate binds the other formats, and the architect must not choose that.
            return accepted(examine(reply, terms, "native"), None, goal)

        return Conversation(self.prompt(goal, inputs=inputs), compile_reply, attempts)

    def _offered(self, inputs: Inputs | None) -> Inputs | None:
        kinds = self.registry.kinds
        for name, kind in (inputs or {}).items():
            if not isinstance(kind, str) or kind not in kinds:
                raise RegistryError(f"inputs: {quote(name)} must map to the name of a kind: {one_of(kinds)}")
        return None if inputs is None else dict(inputs)


def compile(
    plan: PlanLike,
    *,
    registry: Registry | str | Path | None = None,
    strict: bool = False,
    inputs: Inputs | None = None,
    format: Format | None = None,
) -> CompiledPlan:
    """Check a plan and return it, immutable, or raise `ExecutionPlanRejected`.

    Without `registry`, the nearest `artifacts.config.toml` is used, or else the bundled one.
    """
    if registry is None:
        registry = Registry.discover(plan if isinstance(plan, Path) else None)
    return ExecutionPlanCompiler(registry, strict=strict).compile(plan, inputs=inputs, format=format)


def accepted(report: Report, path: Path | None, goal: str | None = None) -> CompiledPlan:
    """A `goal` replaces the plan's own, which an architect may have reworded."""
    if report.program is None or not report.ok:
        raise ExecutionPlanRejected(report.diagnostics, report.config)
    program = report.program
    if goal is not None:
        program = evolve(program, plan=evolve(program.plan, goal=goal))
    return CompiledPlan(program, report.diagnostics, path and path.absolute())
