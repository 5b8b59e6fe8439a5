"""Find the one fix that a fault has, by judging each patched plan."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from itertools import islice, takewhile
from typing import Final

from plan_compiler.checks.scope import Scope
from plan_compiler.faults import Code, Fault
from plan_compiler.fixes import names, wiring
from plan_compiler.fixes.fix import Fix
from plan_compiler.judge import Phase, Verdict, judge
from plan_compiler.limits import FIX_BUDGET
from plan_compiler.readers.document import Document

# Each try judges the whole plan.
_MOST_TRIES: Final = 8

# The proposals of one function are equally likely: if two of them work, neither is offered.
_RIVALS: Final[Mapping[Code, Callable[[Fault, Scope], Iterable[Fix]]]] = {
    Code.UNKNOWN_KIND: names.respell_kind,
    Code.UNKNOWN_STAGE: names.respell_stage,
    Code.UNKNOWN_SLOT: names.respell_slot,
    Code.UNDECLARED_FIELD: names.declare_field,
    Code.IMPOSSIBLE_VALUE: lambda fault, _: names.respell(fault),
    Code.DUPLICATE_SLOT: names.rename_unread_slot,
    Code.UNREACHABLE_STAGE: wiring.chain_stages,
    Code.MISSING_INPUT: wiring.make_need_optional,
    Code.UNHANDLED_OUTCOME: wiring.add_missing_edge,
    Code.IMPLICIT_FAILURE: wiring.add_missing_edge,
    Code.UNBOUNDED_LOOP: wiring.state_limit,
}


class Fixer:
    def __init__(self, verdict: Verdict, budget: int = FIX_BUDGET) -> None:
        self._verdict = verdict
        #: The steps that are left, for all the faults of the plan together.
        self.budget = budget
        # Several faults often share one patch.
        self._outcomes: dict[tuple[Phase, str], Counter[Hashable] | None] = {}

    def fix_for(self, phase: Phase, fault: Fault) -> Fix | None:
        scope = self._verdict.scope
        # With a key repeated, the data has lost a value that the text has.
        if self._verdict.document.repeated_keys or fault.keys is None or self.budget <= 0:
            return None
        # Even a look that proposes nothing may take a pass over the plan.
        self.budget -= (self._verdict.cost - self._verdict.analysis_steps) // 10
        if scope and fault.code == Code.DEAD_EDGE:
            ranked = list(wiring.catch_failure(fault, scope)) or wiring.move_shadowed_edge(fault, scope)
            affordable = takewhile(lambda _: self.budget > 0, islice(ranked, _MOST_TRIES))
            return next(self._working(phase, fault, affordable), None)
        if scope is None:
            rivals = list(names.respell(fault))
        else:
            rivals = list(_RIVALS[fault.code](fault, scope)) if fault.code in _RIVALS else []
        working = list(islice(self._working(phase, fault, rivals), 2)) if len(rivals) <= _MOST_TRIES else []
        return working[0] if len(working) == 1 else None

    def _working(self, phase: Phase, fault: Fault, proposals: Iterable[Fix]) -> Iterator[Fix]:
        before = None
        for fix in proposals:
            if (key := (phase, repr(fix.patch))) not in self._outcomes:
                self._outcomes[key] = self._faults_after(fix, phase)
            before = before or _census(self._verdict, phase)
            after = self._outcomes[key]
            if after is not None and after[_mark(fault)] < before[_mark(fault)]:
                yield fix

    def _faults_after(self, fix: Fix, phase: Phase) -> Counter[Hashable] | None:
        """None if the patch does harm."""
        verdict = self._verdict
        patched = judge(Document(fix.applied_to(verdict.document.data)), verdict.terms, phase)
        self.budget -= patched.cost
        if _census(patched, phase, errors_only=True) - _census(verdict, phase) or len(patched.phases) <= phase:
            return None
        if verdict.scope and patched.scope:
            gates = verdict.terms.registry.gates
            gated = {kind for gate in gates for kind in (gate.kind, gate.after, gate.before)}
            pairs = zip(verdict.scope.plan.stages, patched.scope.plan.stages, strict=True)
            if any(old.kind in gated and old.kind != new.kind for old, new in pairs):
                return None
        return _census(patched, phase)


def _mark(fault: Fault) -> Hashable:
    return fault.code, fault.stage, fault.subject


def _census(verdict: Verdict, last: Phase, errors_only: bool = False) -> Counter[Hashable]:
    faults = (fault for faults in verdict.phases[: last + 1] for fault in faults)
    return Counter(_mark(fault) for fault in faults if not (errors_only and fault.is_warning))
