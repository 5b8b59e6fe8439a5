"""The config's `[workers]` table becomes a handler, policies and an architect."""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Final, NoReturn, TypeAlias

from attrs import evolve

from plan_compiler.api import Draft, ExecutionPlanCompiler
from plan_compiler.architect.inputs import Inputs
from plan_compiler.base.errors import WaitForAnswer
from plan_compiler.base.json_values import Json
from plan_compiler.base.words import names, quote
from plan_compiler.engines.local import Runner
from plan_compiler.engines.policy import Policies, Policy
from plan_compiler.registry import Registry
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.runtime.run import Run
from plan_compiler.runtime.step import Step
from plan_compiler.workers.architect import Architect, OnRound
from plan_compiler.workers.commands import CommandWorker
from plan_compiler.workers.failures import WorkerSetupError
from plan_compiler.workers.language_models import ModelWorker
from plan_compiler.workers.redaction import Secrets

_Work: TypeAlias = Callable[[Step], Awaitable[Json]]

# Every other key of a worker is one of `Policy`.
_WORKER_KEYS: Final = ("model", "settings", "command", "answer", "person")


class Workers:
    """The workers that a config names. Making them checks no key or program. Commands run in the config's folder."""

    def __init__(self, registry: Registry | str | Path | None = None) -> None:
        self.registry: Final = ExecutionPlanCompiler(registry).registry
        self.folder: Final = Path(self.registry.source).absolute().parent
        self._tables: Mapping[str, Mapping[str, Any]] = self.registry.workers.get("kinds", {})
        self._secrets: Final = Secrets.of(self.registry)
        #: The architect's replies have cost this many US dollars, as far as its prices are known.
        self.drafting_cost = 0.0

    def draft(self, goal: str, *, inputs: Inputs | None = None, on_round: OnRound | None = None) -> Draft:
        """Have the architect draft a plan from the kinds that have a worker, within the config's `max_cost`.

        `on_round` is called with each round's number, from 1, before the architect is asked.
        """
        architect = self._architect(0, on_round)
        return evolve(self.compiler.draft(goal, architect, inputs=inputs), spent=architect.spent)

    def redraft(self, run: Run, why: str, *, allow_fewer_gates: bool = False, on_round: OnRound | None = None) -> Draft:
        """Have the architect draft the next revision of a run's plan, within what the run has left of `max_cost`."""
        architect = self._architect(run.spent, on_round)
        draft = self.compiler.redraft(run, why, architect, allow_fewer_gates=allow_fewer_gates)
        return evolve(draft, spent=architect.spent)

    def runner(
        self, plan: CompiledPlan, *, name: str | None = None, check: Iterable[str] | None = None, **options: Any
    ) -> Runner:
        """Return a local runner with these workers and their policies. The options are those of `Runner`."""
        return Runner(plan, self.work_for(plan, name=name, check=check), policies=self.policies_for(plan), **options)

    def work_for(self, plan: CompiledPlan, *, name: str | None = None, check: Iterable[str] | None = None) -> _Work:
        """Return a handler for any engine, once each stage of the plan is known to have a worker.

        The keys and programs of the kinds in `check`, by default all of the plan's, are checked now. Any other worker
        is checked at its first step. Commands are told the `name` of the run.
        """
        kinds = {stage.id: stage.kind for stage in plan.stages if stage.is_step}
        if lacking := {stage: kind for stage, kind in kinds.items() if kind not in self._tables}:
            advice = f"give {names(dict.fromkeys(lacking.values()))} a worker under [workers.kinds]"
            raise WorkerSetupError(f"{self.registry.source}: nobody would do {names(lacking)}; {advice}")
        handler_of = cache(lambda kind: self._handler(kind, name))
        for kind in kinds.values() if check is None else check:
            handler_of(kind)

        async def work(step: Step) -> Json:
            return await handler_of(step.stage.kind)(step)

        return work

    def check(self, kinds: Iterable[str]) -> None:
        """Raise `WorkerSetupError` unless each of these kinds has a worker that can start."""
        for kind in kinds:
            self._handler(kind, None)

    def redacted(self, value: Json) -> Json:
        """Return a text, or a copy of a JSON value, with the name of its variable in the place of each secret."""
        return self._secrets.in_answer(value)

    def policies_for(self, plan: CompiledPlan) -> dict[str, Policy]:
        """Return an engine's `policies`. It covers the kinds that a revision might bring, too."""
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
        """A compiler that offers the architect only the kinds that have a worker."""
        if not self._tables:
            raise WorkerSetupError(f"{self.registry.source}: no kind has a worker; name them under [workers.kinds]")
        return ExecutionPlanCompiler(self.registry.limited_to(list(self._tables)))

    @property
    def ask(self) -> Callable[[list[dict[str, str]]], str]:
        """The architect, as an `ask` that keeps each draft within the config's `max_cost`."""
        return self._architect(0, None)

    def _architect(self, spent_before: float, on_round: OnRound | None) -> Architect:
        with self._concerning("workers.architect"):
            if not (stated := self.registry.workers.get("architect")):
                raise WorkerSetupError('no model is named; write `architect = "provider:model"` under [workers]')
        response_format = self.compiler.response_format()
        with self._concerning("workers.architect"):
            model = self._model({"model": stated} if isinstance(stated, str) else stated)
        # The architect may use any worker, so each is checked before a draft is paid for.
        self.check(self._tables)
        ceiling = self.registry.max_cost
        return Architect(model, response_format, ceiling, spent_before, self._add_drafting_cost, on_round)

    def _model(self, table: Mapping[str, Any]) -> ModelWorker:
        return ModelWorker(table["model"], table.get("settings") or {}, self._secrets)

    def _add_drafting_cost(self, cost: float) -> None:
        self.drafting_cost += cost

    def _handler(self, kind: str, run_name: str | None) -> _Work:
        with self._concerning(f"workers.kinds.{kind}"):
            match table := self._tables.get(kind, {}):
                case {"model": _} if self.registry.kinds[kind].llm_emitted:
                    return self._model(table).work
                case {"model": _}:
                    raise WorkerSetupError("the kind has `llm_emitted = false`, so it needs a command or a person")
                case {"command": words}:
                    return CommandWorker(words, self.folder, run_name, table.get("answer"), self._secrets)
                case {"person": True}:
                    return _ask_a_person
        raise WorkerSetupError(f"the kind {quote(kind)} has no worker in {self.registry.source}")

    @contextmanager
    def _concerning(self, key: str) -> Iterator[None]:
        try:
            yield
        except WorkerSetupError as error:
            raise WorkerSetupError(f"{self.registry.source}: {key}: {error}") from None


async def _ask_a_person(step: Step) -> NoReturn:
    question = {"prompt": step.stage.prompt, "inputs": dict(step.inputs)}
    raise WaitForAnswer(question | ({"last_failure": step.last_failure} if step.last_failure else {}))
