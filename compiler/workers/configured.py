"""The config's `[workers]` table becomes a handler, policies and an architect."""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Final, NoReturn, TypeAlias

from plan_compiler.api import Draft, ExecutionPlanCompiler
from plan_compiler.architect.inputs import Inputs
from plan_compiler.base.errors import WaitForAnswer
from plan_compiler.base.words import names, quote
from plan_compiler.engines.local import Runner
from plan_compiler.engines.policy import Policies, Policy
from plan_compiler.registry import Registry
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.runtime.run import Run
from plan_compiler.runtime.step import Step
from plan_compiler.workers.commands import CommandWorker
from plan_compiler.workers.failures import WorkerError, WorkerSetupError
from plan_compiler.workers.language_models import model_ask, model_work

_Work: TypeAlias = Callable[[Step], Awaitable[str]]

# Every other key of a worker is one of `Policy`.
_WORKER_KEYS: Final = ("model", "settings", "command", "person")


class Workers:
    """These are the workers that a config names. Commands run in the config's folder."""

    def __init__(self, registry: Registry | str | Path | None = None) -> None:
        self.registry: Final = ExecutionPlanCompiler(registry).registry
        self.folder: Final = Path(self.registry.source).absolute().parent
        self._tables: Mapping[str, Mapping[str, Any]] = self.registry.workers.get("kinds", {})
        #: The architect's replies have cost this many US dollars, as far as its prices are known.
        self.drafting_cost = 0.0

    def draft(self, goal: str, *, inputs: Inputs | None = None) -> Draft:
        """The architect drafts a plan from the kinds that have a worker."""
        return self.compiler.draft(goal, self.ask, inputs=inputs)

    def redraft(self, run: Run, why: str, *, allow_fewer_gates: bool = False) -> Draft:
        """The architect drafts the next revision of a run's plan."""
        return self.compiler.redraft(run, why, self.ask, allow_fewer_gates=allow_fewer_gates)

    def runner(self, plan: CompiledPlan, *, name: str | None = None, **options: Any) -> Runner:
        """This returns a local runner with these workers and their policies. The options are those of `Runner`."""
        return Runner(plan, self.work_for(plan, name=name), policies=self.policies_for(plan), **options)

    def work_for(self, plan: CompiledPlan, *, name: str | None = None) -> _Work:
        """This returns a handler for any engine, once each stage of the plan is known to have a usable worker.

        Commands are told the `name` of the run, for use in idempotency keys.
        """
        kinds = {stage.id: stage.kind for stage in plan.stages if stage.is_step}
        if lacking := {stage: kind for stage, kind in kinds.items() if kind not in self._tables}:
            advice = f"give {names(dict.fromkeys(lacking.values()))} a worker under [workers.kinds]"
            raise WorkerSetupError(f"{self.registry.source}: nobody would do {names(lacking)}; {advice}")
        handlers = {kind: self._handler(kind, name) for kind in dict.fromkeys(kinds.values())}

        async def work(step: Step) -> str:
            # A revision may bring kinds that the plan lacked.
            kind = step.stage.kind
            return await (handlers.get(kind) or self._handler(kind, name))(step)

        return work

    def policies_for(self, plan: CompiledPlan) -> dict[str, Policy]:
        """This returns an engine's `policies`. It covers the kinds that a revision might bring, too."""
        policies = {}
        for kind, table in self._tables.items():
            try:
                policy = Policy(**{key: value for key, value in table.items() if key not in _WORKER_KEYS})
            except ValueError as error:
                raise WorkerSetupError(f"{self.registry.source}: workers.kinds.{kind}: {error}") from None
            # An engine refuses a kind that the plan lacks if its name looks like a slip for one of the plan's own.
            with suppress(ValueError):
                Policies(plan, policies={kind: policy})
                policies[kind] = policy
        return policies

    @cached_property
    def compiler(self) -> ExecutionPlanCompiler:
        """This compiler offers the architect only the kinds that have a worker."""
        if not self._tables:
            raise WorkerSetupError(f"{self.registry.source}: no kind has a worker; name them under [workers.kinds]")
        return ExecutionPlanCompiler(self.registry.limited_to(list(self._tables)))

    @cached_property
    def ask(self) -> Callable[[list[dict[str, str]]], str]:
        """This asks the architect. It may use any worker, so each is checked before a draft is paid for."""
        with self._concerning("workers.architect"):
            if not (stated := self.registry.workers.get("architect")):
                raise WorkerSetupError('no model is named; write `architect = "provider:model"` under [workers]')
        response_format = self.compiler.response_format()
        table: Mapping[str, Any] = {"model": stated} if isinstance(stated, str) else stated
        with self._concerning("workers.architect"):
            ask = model_ask(table["model"], response_format, table.get("settings"), self._add_drafting_cost)
        for kind in self._tables:
            self._handler(kind, None)
        return ask

    def _add_drafting_cost(self, cost: float) -> None:
        self.drafting_cost += cost

    def _handler(self, kind: str, run_name: str | None) -> _Work:
        with self._concerning(f"workers.kinds.{kind}"):
            match table := self._tables.get(kind, {}):
                case {"model": model} if self.registry.kinds[kind].llm_emitted:
                    return model_work(model, table.get("settings"))
                case {"model": _}:
                    raise WorkerSetupError("the kind has `llm_emitted = false`, so it needs a command or a person")
                case {"command": words}:
                    return CommandWorker(words, self.folder, run_name)
                case {"person": True}:
                    return _ask_a_person
        raise WorkerError(f"the kind {quote(kind)} has no worker in {self.registry.source}")

    @contextmanager
    def _concerning(self, key: str) -> Iterator[None]:
        try:
            yield
        except WorkerSetupError as error:
            raise WorkerSetupError(f"{self.registry.source}: {key}: {error}") from None


async def _ask_a_person(step: Step) -> NoReturn:
    question = {"prompt": step.stage.prompt, "inputs": dict(step.inputs)}
    raise WaitForAnswer(question | ({"last_failure": step.last_failure} if step.last_failure else {}))
