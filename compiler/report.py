"""What is known of one plan, accepted or not. Every output format is made from this."""

from collections.abc import Iterable, Mapping
from functools import cached_property, partial
from types import MappingProxyType

from attrs import evolve, frozen

from plan_compiler.diagnostics import Diagnostic
from plan_compiler.faults import Fault, Name
from plan_compiler.fixes.verify import Fixer
from plan_compiler.flow import Flow
from plan_compiler.judge import Verdict
from plan_compiler.program import Program
from plan_compiler.readers.load import Format


@frozen(slots=False)
class Report:
    source: str
    config: str
    format: Format
    verdict: Verdict
    # For a plan that was lowered from another format: where each stage is written.
    origins: Mapping[str, Name] = MappingProxyType({})
    # From checks against things outside the plan: a lock, a baseline, a repository.
    outside: tuple[Fault, ...] = ()

    @property
    def ok(self) -> bool:
        return self.verdict.ok and all(fault.is_warning for fault in self.outside)

    @property
    def flow(self) -> Flow | None:
        """None if the plan could not be read."""
        return self.verdict.scope.flow if self.verdict.scope else None

    @cached_property
    def program(self) -> Program | None:
        """None unless the plan itself is accepted."""
        return Program.of(self.flow, self.verdict.terms.registry) if self.flow and self.verdict.ok else None

    @cached_property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        document, fixer = self.verdict.document, Fixer(self.verdict)
        own = (
            Diagnostic(fault, document, partial(fixer.fix_for, phase, fault) if self.format == "native" else None)
            for phase, fault in self.verdict.faults
        )
        return (*own, *(Diagnostic(fault, document) for fault in self.outside))

    def with_faults(self, faults: Iterable[Fault]) -> "Report":
        return evolve(self, outside=(*self.outside, *self.verdict.terms.graded(faults)))

    def as_written(self, fault: Fault) -> Fault:
        """A fault that is placed in the native plan, placed in the user's own files."""
        if self.format == "native":
            return fault
        origin = self.origins.get(fault.stage or "", Name(""))
        return evolve(fault, keys=origin.keys, span=origin.span)
