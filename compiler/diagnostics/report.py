"""All that is known of one plan, accepted or not. Every output format is made from it."""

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
    # Maps each input that the caller will supply to its kind. It is None if the caller has not said.
    offered: Mapping[str, str] | None = None
    strict: bool = False

    def graded(self, faults: Iterable[Fault]) -> tuple[Fault, ...]:
        """Return the faults with each warning dropped, kept or made an error, as the config and `strict` have it."""
        levels = self.registry.warnings
        return tuple(
            evolve(fault, warns=False) if self.strict or levels.get(fault.code) == "error" else fault
            for fault in faults
            if not (fault.is_warning and levels.get(fault.code) == "off")
        )


@frozen
class Reach:
    """The stages that some run enters, and the edges that some run takes."""

    stages: frozenset[str]
    #: Each edge is given by its index.
    edges: frozenset[int]
    #: The stages that can succeed with none of their edges true.
    unhandled: frozenset[str]


@frozen
class Task:
    """A v3 chunk or an OpenPlanr task as it was written, whatever its faults."""

    depends_on: tuple[str, ...]
    prompt: str
    details: Mapping[str, Json]
    file: str | None
    #: If its file could not be read, nothing is known of it but the id in the file's name.
    is_read: bool = True


@frozen(slots=False)
class Report:
    document: Document
    criteria: Criteria
    # The faults of each phase that ran.
    phases: tuple[tuple[Fault, ...], ...]
    # The flow is None until the read phase has passed, and the reach until the runs have been explored.
    flow: Flow | None = None
    reach: Reach | None = None
    analysis_steps: int = 0
    # Messages call the plan and its registry by these names.
    source: str = ""
    config: str = ""
    format: Format = "native"
    find_fix: Callable[[Phase, Fault], Fix | None] | None = None
    # For a plan that was lowered from another format, this says where each stage is written.
    origins: Mapping[str, Name] = MappingProxyType({})
    # For a format that is a dependency graph, this holds its tasks by id.
    tasks: Mapping[str, Task] | None = None
    # The faults from checks against something outside the plan: a lock, a baseline or a repository.
    external: tuple[Fault, ...] = ()

    @property
    def ok(self) -> bool:
        return all(fault.is_warning for faults in (*self.phases, self.external) for fault in faults)

    @cached_property
    def faults(self) -> list[tuple[Phase, Fault]]:
        """Return the faults of the plan itself, in source order."""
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
        """Move a fault from its place in the lowered plan to its place in the user's own files."""
        if self.format == "native":
            return fault
        origin = self.origins.get(fault.stage or "", Name(""))
        return evolve(fault, keys=origin.keys, span=origin.span)
