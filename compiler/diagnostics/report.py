"""What is known of one plan, accepted or not. Every output format is made from this."""

from collections.abc import Callable, Iterable, Mapping
from enum import IntEnum
from functools import cached_property, partial
from types import MappingProxyType
from typing import Final, Literal, TypeAlias

from attrs import evolve, frozen

from plan_compiler.base.json_values import Json
from plan_compiler.diagnostics.diagnostic import Diagnostic
from plan_compiler.diagnostics.document import Document
from plan_compiler.diagnostics.faults import Fault, Name
from plan_compiler.diagnostics.fix import Fix
from plan_compiler.plan.flow import Flow
from plan_compiler.registry import Registry

Format: TypeAlias = Literal["native", "v3", "openplanr"]
FORMAT_TITLES: Final = {"native": "the native format", "v3": "plan.json v3", "openplanr": "OpenPlanr"}


class Phase(IntEnum):
    READ = 0
    NAMES = 1
    RUNS = 2


@frozen
class Criteria:
    """What a plan is judged against."""

    registry: Registry
    # The inputs that the caller will supply, by kind; None if the caller has not said.
    offered: Mapping[str, str] | None = None
    strict: bool = False

    def graded(self, faults: Iterable[Fault]) -> tuple[Fault, ...]:
        """With each warning dropped, kept or made an error, as the config and `strict` have it."""
        levels = self.registry.warnings
        return tuple(
            evolve(fault, warns=False) if self.strict or levels.get(fault.code) == "error" else fault
            for fault in faults
            if not (fault.is_warning and levels.get(fault.code) == "off")
        )


@frozen
class Reach:
    """What some run does."""

    stages: frozenset[str]
    #: By index.
    edges: frozenset[int]
    #: The stages that can succeed with none of their edges true.
    unhandled: frozenset[str]


@frozen
class Task:
    """A chunk or a task as it was written, whatever its faults."""

    depends_on: tuple[str, ...]
    prompt: str
    details: Mapping[str, Json]
    file: str | None


@frozen(slots=False)
class Report:
    document: Document
    criteria: Criteria
    # The faults of each phase that ran.
    phases: tuple[tuple[Fault, ...], ...]
    # None until the read phase has passed, and until the runs have been explored.
    flow: Flow | None = None
    reach: Reach | None = None
    analysis_steps: int = 0
    # What to call the plan and its registry.
    source: str = ""
    config: str = ""
    format: Format = "native"
    find_fix: Callable[[Phase, Fault], Fix | None] | None = None
    # For a plan that was lowered from another format: where each stage is written.
    origins: Mapping[str, Name] = MappingProxyType({})
    # For a format that is a dependency graph: its tasks, by id.
    tasks: Mapping[str, Task] | None = None
    # From checks against things outside the plan: a lock, a baseline, a repository.
    external: tuple[Fault, ...] = ()

    @property
    def ok(self) -> bool:
        return all(fault.is_warning for faults in (*self.phases, self.external) for fault in faults)

    @cached_property
    def faults(self) -> list[tuple[Phase, Fault]]:
        """Those of the plan itself, in source order."""
        found = [(phase, fault) for phase, faults in zip(Phase, self.phases, strict=False) for fault in faults]
        order = self.document.source_order()
        return sorted(found, key=lambda entry: order(entry[1])) if len(found) > 1 else found

    @cached_property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        document, find = self.document, self.find_fix
        own = (Diagnostic(fault, document, find and partial(find, phase, fault)) for phase, fault in self.faults)
        return (*own, *(Diagnostic(fault, document) for fault in self.external))

    def with_faults(self, faults: Iterable[Fault]) -> "Report":
        return evolve(self, external=(*self.external, *self.criteria.graded(faults)))

    def as_written(self, fault: Fault) -> Fault:
        """A fault that is placed in the native plan, placed in the user's own files."""
        if self.format == "native":
            return fault
        origin = self.origins.get(fault.stage or "", Name(""))
        return evolve(fault, keys=origin.keys, span=origin.span)
