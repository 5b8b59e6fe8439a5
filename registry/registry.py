"""A `Registry` is a config once it has been checked, whether it came from a file or from Python."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any, Final

from plan_compiler.base.codes import WARNINGS
from plan_compiler.base.errors import RegistryError, concerning
from plan_compiler.base.files import read_capped
from plan_compiler.base.json_values import ABSENT
from plan_compiler.registry.config import BUNDLED_CONFIG, checked_workers, find_config, read_config, read_file
from plan_compiler.registry.gate import Gate, checked_gate
from plan_compiler.registry.gate_conflicts import conflicts
from plan_compiler.registry.kind_checks import check_kind, check_worker
from plan_compiler.registry.kinds import Kind, require_amount
from plan_compiler.registry.project import Person, Project, checked_people, checked_project
from plan_compiler.registry.python_config import PythonConfig
from plan_compiler.registry.schema import Schema, SchemaLike
from plan_compiler.schemas import published

_MOST_REMEMBERED: Final = 32


class Registry:
    """A registry holds everything that a plan is judged against. It is read-only, and safe across threads.

    Each kind is a `Kind`, a JSON Schema or a pydantic model class. A plan of which a run might pass `max_steps` or
    `max_cost` is rejected.
    """

    def __init__(
        self,
        kinds: Mapping[str, Kind | SchemaLike],
        *,
        gates: Iterable[Gate] = (),
        stage_fields: Mapping[str, SchemaLike] = MappingProxyType({}),
        required_stage_fields: Iterable[str] = (),
        warnings: Mapping[str, str] = MappingProxyType({}),
        max_steps: int | None = None,
        max_cost: float | None = None,
        workers: Mapping[str, Any] = MappingProxyType({}),
        people: Mapping[str, Person | Mapping[str, Any]] = MappingProxyType({}),
        project: Project | Mapping[str, Any] = MappingProxyType({}),
        input_only: Iterable[str] = (),
        source: str = "<registry built in Python>",
    ) -> None:
        if not kinds:
            raise RegistryError("kinds: at least one kind must be registered")
        self.source: Final = source
        self.kinds: Final = MappingProxyType({name: _kind(name, kind) for name, kind in kinds.items()})
        #: Only an input may have one of these kinds, since nobody is there to do a stage's work.
        self.input_only: Final = frozenset(input_only)
        stated = [checked_gate(*pair, self.kinds) for pair in enumerate(gates)]
        self.gates: Final = tuple(dict.fromkeys(stated))
        self.stage_fields: Final = MappingProxyType(
            {name: _stage_field(name, schema) for name, schema in stage_fields.items()}
        )
        self.required_stage_fields: Final = tuple(dict.fromkeys(required_stage_fields))
        self.warnings: Final = MappingProxyType(dict(warnings))
        self.max_steps: Final = max_steps
        self.max_cost: Final = max_cost
        #: The `[workers]` table says who does each kind. It has no bearing on a verdict or a digest.
        self.workers: Final = MappingProxyType(checked_workers(workers, self.kinds))
        self.people: Final = MappingProxyType(checked_people(people))
        self.project: Final = checked_project(project)
        for name in self.kinds:
            check_kind(name, self.kinds, self.gates)
        for conflict in conflicts(stated, self.kinds):
            raise RegistryError(conflict)
        for name, worker in self.workers.get("kinds", {}).items():
            check_worker(name, worker, self.kinds, self.gates)
        if max_steps is not None and (type(max_steps) is not int or max_steps < 1):
            raise RegistryError("plan.max_steps: it must be a whole number, 1 or more")
        if max_cost is not None:
            require_amount("plan.max_cost", max_cost)
        for name in self.required_stage_fields:
            if name not in self.stage_fields:
                raise RegistryError(f"plan.required_stage_fields: `{name}` is not under plan.stage_fields")
        for code, level in self.warnings.items():
            if code not in WARNINGS:
                raise RegistryError(f"warnings.{code}: only a warning can be set: {', '.join(WARNINGS)}")
            if level not in ("error", "off"):
                raise RegistryError(f'warnings.{code}: {level!r} is neither "error" nor "off"')

    @property
    def stage_kinds(self) -> Mapping[str, Kind]:
        """Return the kinds that a stage may have."""
        if not self.input_only:
            return self.kinds
        return {name: kind for name, kind in self.kinds.items() if name not in self.input_only}

    @property
    def roles(self) -> Mapping[str, tuple[str, ...]]:
        """Return the names of the people who have each role."""
        people = self.people.items()
        roles = dict.fromkeys(role for _, person in people for role in person.roles)
        return {role: tuple(name for name, person in people if role in person.roles) for role in roles}

    def limited_to(self, kinds: Iterable[str]) -> Registry:
        """Return the same registry, in which a stage may have only one of these kinds. An input may have any."""
        allowed = set(kinds)
        if unknown := sorted(allowed - self.kinds.keys()):
            raise RegistryError(f"`{unknown[0]}` is not a kind; use one of {', '.join(self.kinds)}")
        if not (allowed := allowed - self.input_only):
            raise RegistryError("at least one kind must be left for stages")
        return amended(self, input_only=self.kinds.keys() - allowed, workers=self.workers)

    @classmethod
    def load(cls, path: str | Path) -> Registry:
        """Read a TOML config, or import a registry named as `team.py`, `team.py:name` or `module:name`.

        While a TOML config's files hold the same bytes, the registry built from them is reused.
        """
        if reference := PythonConfig.parse(str(path)):
            with concerning(str(path)):
                arguments = reference.value(Registry).__getstate__()
                arguments["source"] = str(path)
                return cls(**arguments)
        path = Path(path)
        with concerning(str(path)):
            # The project's paths start at the config, so equal bytes in another folder are another registry.
            key = path, path.parent.resolve()
            registry, files = _remembered.get(key, (None, {}))
            if registry is None or not _unchanged(files):
                files = {}
                arguments = read_config(path, lambda file: files.setdefault(file, read_file(file)))
                registry = cls(**arguments, source=str(path))
                if len(_remembered) >= _MOST_REMEMBERED:
                    _remembered.clear()
                _remembered[key] = registry, files
            return registry

    @classmethod
    def bundled(cls) -> Registry:
        return cls.load(BUNDLED_CONFIG)

    @classmethod
    def discover(cls, plan: Path | None = None) -> Registry:
        """Load the registry that applies to a plan's file, or to the working directory, when none is given."""
        return cls.load(find_config(plan))

    def __getstate__(self) -> dict[str, Any]:
        return {key: dict(value) if isinstance(value, Mapping) else value for key, value in vars(self).items()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Registry.__init__(self, **state)


_remembered: dict[tuple[Path, Path], tuple[Registry, dict[Path, bytes]]] = {}


def amended(registry: Registry, **changes: Any) -> Registry:
    """Return a registry to judge plans by, with some settings changed. It has no workers, as its kinds may differ."""
    changes.setdefault("workers", {})
    return Registry(**registry.__getstate__() | changes)


def _unchanged(files: dict[Path, bytes]) -> bool:
    try:
        return all(read_capped(file, len(content)) == content for file, content in files.items())
    except OSError:
        return False


def _kind(name: str, stated: Kind | SchemaLike) -> Kind:
    if isinstance(stated, Kind):
        return stated
    with concerning(f"kinds.{name}"):
        schema = Kind(stated).schema
    description = schema.shape.annotation("description")
    return Kind(schema, description="" if description is ABSENT else description)


def _stage_field(name: str, stated: SchemaLike) -> Schema:
    with concerning(f"plan.stage_fields.{name}"):
        if name in published("execution_plan")["$defs"]["stage"]["properties"]:
            advice = "rename yours, in the config and in plans; locks that have it still open"
            raise RegistryError(f"the plan format has this stage key itself; {advice}")
        return Schema(stated)
