"""A project's runs, as `plan-run`, the audit and the inbox read and change them."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Final, NoReturn

from attrs import evolve

from plan_compiler.base.errors import RegistryError, RunError
from plan_compiler.base.json_values import Json
from plan_compiler.base.words import names, quote
from plan_compiler.engines.actions import shared_kinds
from plan_compiler.engines.commands import Adopt, Answer, Cancel, Command, Release, Retry, SetCeiling
from plan_compiler.engines.ledger import Ledger
from plan_compiler.engines.local import Event, Runner
from plan_compiler.engines.roles import Roles
from plan_compiler.engines.store import Store, StoredLog
from plan_compiler.registry import Registry
from plan_compiler.registry.config import find_config
from plan_compiler.registry.python_config import PythonConfig
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.runtime.events import Charged, Failed, FailureCause
from plan_compiler.runtime.retry import last_failures
from plan_compiler.runtime.run import state_of
from plan_compiler.runtime.state import OtherPlan, RunState
from plan_compiler.runtime.step import Step
from plan_compiler.workers.configured import Workers, without_secrets
from plan_compiler.workers.current_rules import require_current_rules, rules_fingerprint, with_settings_of
from plan_compiler.workers.earlier_actions import enter_earlier_actions
from plan_compiler.workers.gathering import DEFAULT_STORE, Gathering
from plan_compiler.workers.places import is_module, make_database_file, make_state_folder, project_of, state_folder
from plan_compiler.workers.redaction import Secrets
from plan_compiler.workers.run_notes import RunNote


class NoSuchRun(RunError):
    """The project has no run of that name."""


class NameTaken(RunError):
    """The project has a run of that name already."""


class ProjectRuns:
    """The runs of the project of a config, by default the nearest one.

    A run keeps to the config that it was started with, so that no other brings its workers or gates, unless `config` is
    given. `load` imports a config that is written in Python.
    """

    def __init__(self, config: str | Path | None = None, *, load: Callable[[Path], Registry] = Registry.load) -> None:
        found = find_config(None) if config is None else Path(config)
        self.config: Final = found if is_module(found) else found.absolute()
        self.folder: Final = project_of(found)
        #: The user's own folder for the project. It has the default store, drafts and pages.
        self.state_folder: Final = state_folder(self.folder)
        self._is_named, self.load = config is not None, load
        self._workers: dict[Path, Workers] = {}

    @property
    def workers(self) -> Workers:
        """The workers of the config as it is now."""
        return self._workers_in(self.config)

    @property
    def registry(self) -> Registry:
        return self.workers.registry

    @property
    def store(self) -> Store:
        """The project's store. Its first use moves in the runs that were kept elsewhere."""
        return self.gathering.store

    @property
    def ledger(self) -> Ledger | None:
        return self._ledger_of(self.workers)

    @cached_property
    def gathering(self) -> Gathering:
        default, fault = self.state_folder / DEFAULT_STORE, None
        try:
            stated = self.registry.project.store
        except RegistryError as error:
            stated, fault = None, error
        gathering = Gathering(Store(stated or default), self.config)
        gathering.gather()
        # Runs in the default store can be read and cancelled with no config. If it has none, they may be anywhere.
        if fault and not (gathering.store.names() or gathering.stuck):
            raise fault
        return gathering

    def has(self, name: str) -> bool:
        return name in self.gathering.stuck or name in self.store.names()

    def log(self, name: str) -> StoredLog:
        """Return a run as it stands now, or raise `RunError`."""
        if error := self.gathering.stuck.get(name):
            raise RunError(str(error))
        if name.strip() and name.isprintable():
            (log := self.store.log(name)).read()
            if log.saved:
                return log
        others = self.store.names()
        advice = f"it has {names(others)}" if others else "go to the run's project, or name that with --config"
        raise NoSuchRun(f"this project has no run {quote(name)}; {advice}")

    def workers_of(self, log: StoredLog) -> Workers:
        own = None if self._is_named else RunNote.of(log).config
        if own is None:
            return self.workers
        return self._workers_in(Path(own) if is_module(Path(own)) else self.folder / own)

    def plan_of(self, log: StoredLog) -> CompiledPlan:
        """Return the run's plan, with the settings of its config."""
        return under_config(log.state.plan, self.workers_of(log).registry, log.state.record.ceiling)

    def start(self, name: str, plan: CompiledPlan, inputs: Mapping[str, Json], drafting_cost: float = 0) -> StoredLog:
        """Store a new run, and start no step. Of two that take one name, one gets `NameTaken`."""
        registry, log = self.registry, self.store.log(name)
        plan = under_config(plan, registry, plan.ceiling)
        state = state_of(plan.start(inputs))
        if drafting_cost:
            state.add(Charged(drafting_cost, "drafting", time.time()))
        if registry.project.store:
            make_database_file(registry.project.store, self.folder)
        else:
            make_state_folder(self.state_folder)
        with log.transaction(plan):
            if log.saved or name in self.gathering.stuck:
                raise NameTaken(f"the name {quote(name)} is taken")
            log.config = RunNote(self.config.name).to_text()
            log.put(state)
        return log

    def apply(self, run: str | StoredLog, command: Command) -> None:
        """Carry out a command, and start no step. This needs no worker and no key."""
        log = self.log(run) if isinstance(run, str) else run
        while True:
            try:
                return self._apply(log, command)
            except OtherPlan:
                # Another process has revised the run. A question that has changed by that has another id.
                log.read()

    def retry(self, log: StoredLog, by: str | None) -> float | None:
        """Take back the failures that ended a run. Return its new ceiling, if one of them has lifted that."""
        state = log.state
        ceiling = ceiling_for(state.record.ceiling, self.workers_of(log).registry, was_reached=is_at_ceiling(state))
        is_lifted = ceiling is not None and ceiling > (state.record.ceiling or ceiling)
        self.apply(log, Retry(by))
        if is_lifted:
            self.apply(log, SetCeiling(ceiling, by))
        return ceiling if is_lifted else None

    def waive_rules(self, log: StoredLog, by: str | None = None) -> None:
        """Let the run go on without the rules that its plan lacks today."""
        waiver = rules_fingerprint(log.state.plan, self.workers_of(log).registry)
        log.set_config(evolve(RunNote.of(log), waiver=waiver, waived_by=by).to_text())

    def require_current_rules(self, log: StoredLog) -> None:
        """Raise `RulesChanged` if the run may start no step until it is revised."""
        require_current_rules(log.state.plan, self.workers_of(log).registry, RunNote.of(log).waiver)

    async def go_on(
        self,
        run: str | StoredLog,
        on_event: Callable[[Event], object] | None = None,
        allow_fewer_gates: bool = False,
    ) -> None:
        """Work on a run until it is at rest. `RunInUse` means that another process does, with all that was applied.

        After `RulesChanged` or `WorkerSetupError` the step that was due has neither started nor failed.
        """
        log = self.log(run) if isinstance(run, str) else run
        log.read()
        if allow_fewer_gates:
            self.waive_rules(log)
        while not log.state.has_ended:
            workers, plan = self.workers_of(log), self.plan_of(log)
            workers.require_a_ledger(plan)
            is_waived = RunNote.of(log).waiver == rules_fingerprint(plan, workers.registry)
            options = {"file": log, "ledger": (ledger := self._ledger_of(workers)), "on_event": on_event}
            if ledger and shared_kinds(plan):
                enter_earlier_actions(ledger, self.store, workers.registry)
            with suppress(OtherPlan):
                return await workers.runner(
                    plan, name=log.name, check=(), allow_fewer_gates=is_waived, **options
                ).work()
            log.read()
        return None

    def _apply(self, log: StoredLog, command: Command) -> None:
        if isinstance(command, Cancel):
            # Nothing that is wrong with the config may keep a run from being stopped.
            secrets = Secrets()
            with suppress(RegistryError):
                secrets = Secrets.of(self.workers_of(log).registry)
            Runner(log.state.plan, _no_work, file=log).apply(without_secrets(command, secrets.in_answer))
            return
        workers, plan = self.workers_of(log), self.plan_of(log)
        if isinstance(command, Adopt):
            command = evolve(command, plan=under_config(command.plan, workers.registry, command.plan.ceiling))
        if isinstance(command, Answer | Release) and (question := log.state.record.questions.get(command.question)):
            name = log.state.stage_of(question.step).kind
            # A revision would keep this answer, though the config may no longer take it from this one person.
            old, new = plan.kinds[name], workers.registry.kinds.get(name)
            if new and (new.role not in (None, old.role) or new.people > old.people):
                self.require_current_rules(log)
        workers.require_a_ledger(command.plan if isinstance(command, Adopt) else plan)
        ledger, policies = self._ledger_of(workers), workers.policies_for(plan)
        runner = Runner(plan, _no_work, file=log, ledger=ledger, roles=workers.roles, policies=policies)
        runner.apply(without_secrets(command, workers.redacted))

    def _workers_in(self, config: Path) -> Workers:
        is_python, known = PythonConfig.parse(str(config)) is not None, self._workers.get(config)
        if known is None or known.registry_now() is not known.registry:
            known = self._workers[config] = Workers(self.load(config) if is_python else config)
        return known

    def _ledger_of(self, workers: Workers) -> Ledger | None:
        # With one connection, a try's start and its key are one transaction.
        place = workers.ledger_place
        is_the_store = isinstance(place, Path) and place.resolve() == self.store.database.path
        return Ledger(self.store.database) if is_the_store else workers.ledger


def ceiling_for(own: float | None, registry: Registry, *, was_reached: bool = False) -> float | None:
    """Decide a run's ceiling: the lower of its own and the config's, or the config's once its own has stopped it."""
    if was_reached and registry.max_cost is not None:
        return registry.max_cost
    return min((ceiling for ceiling in (own, registry.max_cost) if ceiling is not None), default=None)


def is_at_ceiling(state: RunState) -> bool:
    """Tell whether a retry would take back a failure that the ceiling has caused."""
    results = (state.record.steps[step].result for step in last_failures(state))
    return any(isinstance(result, Failed) and result.cause is FailureCause.CEILING for result in results)


def require_startable(plan: CompiledPlan, workers: Workers) -> None:
    """Raise an error unless the plan has its people, its ledger, and a worker for each stage."""
    Roles(workers.roles).require_enough(plan)
    workers.require_a_ledger(plan)
    workers.policies_for(plan)
    workers.work_for(plan, check=(), allow_fewer_gates=True)


def under_config(plan: CompiledPlan, registry: Registry, own_ceiling: float | None) -> CompiledPlan:
    """Return the plan with the config's settings, and the ceiling that is to hold."""
    plan, ceiling = with_settings_of(registry, plan), ceiling_for(own_ceiling, registry)
    return plan if plan.ceiling == ceiling else evolve(plan, ceiling=ceiling)


def _no_work(step: Step) -> NoReturn:
    raise AssertionError(f"{step.id} was started")
