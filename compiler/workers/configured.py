"""The config's `[workers]` table becomes a handler, policies and an architect."""

import os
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
from plan_compiler.engines.actions import shared_kinds
from plan_compiler.engines.commands import Answer, Cancel, Command, Fail
from plan_compiler.engines.ledger import Ledger
from plan_compiler.engines.local import Runner
from plan_compiler.engines.policy import Policies, Policy
from plan_compiler.registry import Registry
from plan_compiler.registry.python_config import PythonConfig
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.runtime.run import Run
from plan_compiler.runtime.step import Step
from plan_compiler.workers.architect import Architect, OnRound
from plan_compiler.workers.command_worker import CommandWorker
from plan_compiler.workers.current_rules import require_current_rules, rules_fingerprint, with_settings_of
from plan_compiler.workers.failures import WorkerSetupError
from plan_compiler.workers.language_models import ModelWorker
from plan_compiler.workers.places import make_database_file
from plan_compiler.workers.redaction import Secrets

_Work: TypeAlias = Callable[[Step], Awaitable[Json]]

# Every other key of a worker is one of `Policy`.
_WORKER_KEYS: Final = ("model", "settings", "command", "answer", "person")


class Workers:
    """The workers that a config names. Making them checks no key or program. Commands run in the config's folder."""

    def __init__(self, registry: Registry | str | Path | None = None) -> None:
        self.registry: Final = ExecutionPlanCompiler(registry).registry
        self.folder: Final = Path(self.registry.source).absolute().parent
        is_file = not isinstance(registry, Registry) and PythonConfig.parse(self.registry.source) is None
        self._file = Path(self.registry.source).absolute() if is_file else None
        self._tables: Mapping[str, Mapping[str, Any]] = self.registry.workers.get("kinds", {})
        self._secrets: Final = Secrets.of(self.registry)
        #: The architect's replies have cost this many US dollars, as far as its prices are known.
        self.drafting_cost = 0.0

    @property
    def roles(self) -> Mapping[str, tuple[str, ...]]:
        """An engine's `roles`, from `[people]`."""
        return self.registry.roles

    @property
    def ledger_place(self) -> Path | str | None:
        return self.registry.project.ledger or self.registry.project.store

    @cached_property
    def ledger(self) -> Ledger | None:
        """An engine's `ledger`: the `ledger` of `[project]`, or else its `store`."""
        if isinstance(place := self.ledger_place, Path):
            make_database_file(place, self.folder)
        return None if place is None else Ledger(place)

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
        self,
        plan: CompiledPlan,
        *,
        name: str | None = None,
        check: Iterable[str] | None = None,
        allow_fewer_gates: bool = False,
        **options: Any,
    ) -> Runner:
        """Return a local runner with these workers, policies, roles and ledger. The options are those of `Runner`.

        It starts no step while the plan lacks a rule of the config. `allow_fewer_gates` waives today's rules only.
        """
        work = self._checked_handler(plan, name, check)
        if "ledger" not in options:
            self.require_a_ledger(plan)
            options["ledger"] = self.ledger
        waiver = rules_fingerprint(plan, self.registry) if allow_fewer_gates else None
        options = {"roles": self.roles, "policies": self.policies_for(plan)} | options
        return _ConfiguredRunner(with_settings_of(self.registry, plan), work, self, waiver, name=name, **options)

    def work_for(
        self,
        plan: CompiledPlan,
        *,
        name: str | None = None,
        check: Iterable[str] | None = None,
        allow_fewer_gates: bool = False,
    ) -> _Work:
        """Return a handler for any engine, once the plan is known to have the config's rules and each stage a worker.

        The keys and programs of the kinds in `check`, by default all of the plan's, are checked now. Any other worker
        is checked at its first step. Commands are told the `name` of the run.
        """
        if not allow_fewer_gates:
            require_current_rules(plan, self.registry_now())
        return self._checked_handler(plan, name, check)

    def check(self, kinds: Iterable[str]) -> None:
        """Raise `WorkerSetupError` unless each of these kinds has a worker that can start."""
        for kind in kinds:
            self._handler(kind, None)

    def redacted(self, value: Json) -> Json:
        """Return a text, or a copy of a JSON value, with the name of its variable in the place of each secret."""
        return self._secrets.in_answer(value)

    def is_for_a_person(self, kind: str) -> bool:
        return bool(self._tables.get(kind, {}).get("person"))

    def require_a_ledger(self, plan: CompiledPlan) -> None:
        """Raise `WorkerSetupError` if the plan must remember its actions, and the config says nowhere."""
        if self.ledger_place is None and (kinds := shared_kinds(plan)):
            raise WorkerSetupError(
                f"{self.registry.source}: the kind {quote(kinds[0])} has `once` or a daily limit, which must be "
                'remembered across runs; say where, as with `store = "runs.db"` under [project]'
            )

    def registry_now(self) -> Registry:
        """Return the config as its file now has it. One that was given as a `Registry` or in Python cannot change."""
        return Registry.load(self._file) if self._file else self.registry

    def policies_for(self, plan: CompiledPlan) -> dict[str, Policy]:
        """Return an engine's `policies`. It covers the kinds that a revision might bring, too."""
        policies = {}
        for kind, table in self._tables.items():
            try:
                stated = {key: value for key, value in table.items() if key not in _WORKER_KEYS}
                policy = Policy(**{"has_effects": "command" in table} | stated, worker=self._name_of(table))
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

    def _checked_handler(self, plan: CompiledPlan, name: str | None, check: Iterable[str] | None) -> "_Handler":
        kinds = {stage.id: stage.kind for stage in plan.stages if stage.is_step}
        if lacking := {stage: kind for stage, kind in kinds.items() if kind not in self._tables}:
            advice = f"give {names(dict.fromkeys(lacking.values()))} a worker under [workers.kinds]"
            raise WorkerSetupError(f"{self.registry.source}: nobody would do {names(lacking)}; {advice}")
        work = _Handler(lambda kind: self._handler(kind, name))
        for kind in kinds.values() if check is None else check:
            work.worker_of(kind)
        return work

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

    def _name_of(self, table: Mapping[str, Any]) -> str | None:
        """Name a command by its program and its scripts alone, since any other word may be a secret."""
        if words := table.get("command"):
            # `Path.is_file` raises for a word that is too long for a path.
            scripts = (word for word in words[1:] if os.path.isfile(self.folder / word))  # noqa: PTH113
            return f"command {' '.join([Path(words[0]).name, *scripts])}"
        return f"model {table['model']}" if "model" in table else None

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
    # A failure may quote the plan, of which a kind with `instructions` is shown nothing.
    is_told = step.last_failure and step.kind.instructions is None
    raise WaitForAnswer(question | ({"last_failure": step.last_failure} if is_told else {}))


def without_secrets(command: Command, redacted: Callable[[Json], Json]) -> Command:
    """Return the command with no secret in what a person has typed."""
    if isinstance(command, Answer):
        return evolve(command, artifact=redacted(command.artifact))
    return evolve(command, reason=redacted(command.reason)) if isinstance(command, Fail | Cancel) else command


class _Handler:
    """A handler that passes each step to its kind's worker."""

    # A command that has answered has done its work, however long that took.
    keeps_late_answers: Final = True

    def __init__(self, worker_of: Callable[[str], _Work]) -> None:
        self.worker_of: Final = cache(worker_of)

    async def __call__(self, step: Step) -> Json:
        return await self.worker_of(step.stage.kind)(step)


class _ConfiguredRunner(Runner):
    """A runner that starts no step whose worker cannot start, and none under rules that the config has left behind."""

    def __init__(
        self, plan: CompiledPlan, work: _Handler, workers: Workers, waiver: str | None, **options: Any
    ) -> None:
        super().__init__(plan, work, **options)
        self._work, self._workers, self._waiver = work, workers, waiver
        self._checked: tuple[Registry, str] | None = None

    def apply(self, command: Command) -> None:
        super().apply(without_secrets(command, self._workers.redacted))

    def _before_try(self, plan: CompiledPlan, kind: str) -> None:
        registry = self._workers.registry_now()
        if self._checked != (registry, plan.digest):
            require_current_rules(plan, registry, self._waiver)
            self._checked = registry, plan.digest
        self._work.worker_of(kind)
