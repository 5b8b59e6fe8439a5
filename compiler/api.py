"""What an orchestrator calls."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Final, TypeAlias

from attrs import frozen

from plan_compiler.architect.drafting import Attempt, Conversation, Message
from plan_compiler.architect.prompt import architect_prompt
from plan_compiler.base.words import one_of, quote
from plan_compiler.check.external.baseline import baseline_faults
from plan_compiler.check.pipeline import compiled_from, examine
from plan_compiler.diagnostics.diagnostic import Diagnostic
from plan_compiler.diagnostics.document import Document
from plan_compiler.diagnostics.faults import Fault
from plan_compiler.diagnostics.rejection import ExecutionPlanRejected
from plan_compiler.diagnostics.report import Criteria, Format
from plan_compiler.registry import Registry, RegistryError
from plan_compiler.registry.plan_format import plan_format
from plan_compiler.runtime.compiled import CompiledPlan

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
        report = examine(plan, Criteria(self.registry, self._offered(inputs), self.strict), format)
        return compiled_from(report, plan if isinstance(plan, Path) else None)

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
        while (plan := conversation.take_reply(ask(conversation.messages()))) is None:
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
        while (plan := conversation.take_reply(await ask(conversation.messages()))) is None:
            pass
        return Draft(plan, tuple(conversation.attempts))

    def _conversation(self, goal: str, inputs: Inputs | None, attempts: int) -> Conversation:
        if not goal.strip():
            raise ValueError("the goal is blank")
        try:
            goal.encode()
        except UnicodeEncodeError:
            raise ValueError("the goal holds a lone surrogate, which no lock can store") from None
        criteria = Criteria(self.registry, self._offered(inputs or {}), self.strict)

        def compile_reply(reply: str) -> CompiledPlan:
            # Native only: no gate binds the other formats, and the architect must not choose that.
            return compiled_from(examine(reply, criteria, "native"), None, goal)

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


def check_baseline(plan: CompiledPlan, live: Mapping[str, object]) -> None:
    """Raise `ExecutionPlanRejected` unless a live snapshot is known to match a v3 plan's baseline."""
    _warnings(baseline_faults(plan, live))


def check_scope(
    plan: CompiledPlan, task: str, since: str, repository: str | Path | None = None
) -> tuple[Diagnostic, ...]:
    """Raise `ExecutionPlanRejected` if the changes since a git revision break a task's or chunk's file lists.

    Returns the warnings. Raises `ValueError` for an unknown task, revision or repository.
    """
    # It brings in Markdown and YAML, which compiling a native plan should not wait for.
    from plan_compiler.check.external.scope import scope_faults

    return _warnings(scope_faults(plan, task, since, None if repository is None else Path(repository)))


def _warnings(faults: Iterable[Fault]) -> tuple[Diagnostic, ...]:
    diagnostics = tuple(Diagnostic(fault, Document(None)) for fault in faults)
    if any(found.severity == "error" for found in diagnostics):
        raise ExecutionPlanRejected(diagnostics)
    return diagnostics
