"""Error recovery finds the errors of later phases that an early fault keeps out of a report.

An architect can then mend them all in one round. As a parser does, it repairs or skips the faulty parts, goes on, and
reports only what stands however those parts are really mended.
"""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Final

from attrs import evolve

from plan_compiler.base.codes import Code
from plan_compiler.base.conditions import ALWAYS, FieldEquals
from plan_compiler.base.json_values import Json, Keys, at, is_number, plain_copy
from plan_compiler.base.limits import MOST_DETAILED
from plan_compiler.check.fixes.batches import Batch, patched
from plan_compiler.check.fixes.verify import Fixer
from plan_compiler.check.phases import judge
from plan_compiler.diagnostics.diagnostic import Diagnostic
from plan_compiler.diagnostics.document import Document
from plan_compiler.diagnostics.faults import Fault, TraceStep
from plan_compiler.diagnostics.report import Criteria, Phase, Report
from plan_compiler.plan.model import ENDS, FAILED
from plan_compiler.plan.structure import objects_under
from plan_compiler.registry import Kind
from plan_compiler.registry.registry import amended

_MOST_ROUNDS: Final = 8
# With more faults than this, an architect will write another plan anyway.
_MOST_FAULTS: Final = 5 * MOST_DETAILED

# The name of an input, and its kind, whose fields stand in for conditions that cannot be read.
_STAND_IN: Final = "_stand_in_"

# The faults that rest on one name or one test, wherever the edges lead.
_LOCAL: Final = frozenset(
    {
        *(Code.DUPLICATE_STAGE, Code.RESERVED_NAME, Code.UNKNOWN_KIND, Code.UNKNOWN_STAGE, Code.UNKNOWN_SLOT),
        *(Code.UNDECLARED_FIELD, Code.IMPOSSIBLE_VALUE, Code.NOT_A_LIST),
    }
)
# The faults that one run shows. They stand if that run does not rest on a guess.
_WITNESSED: Final = frozenset({Code.MISSING_INPUT, Code.GATE_BYPASSED, Code.UNHANDLED_OUTCOME, Code.IMPLICIT_FAILURE})
_OF_LIMITS: Final = frozenset(
    {Code.UNBOUNDED_LOOP, Code.ENDLESS_LOOP, Code.FRAGILE_LIMIT, Code.OVER_BUDGET, Code.DEAD_EDGE}
)
_OF_THE_GRAPH: Final = frozenset(
    {Code.DUPLICATE_SLOT, Code.UNREACHABLE_STAGE, Code.SHARED_STAGE, Code.UNBOUNDED_LOOP, Code.OVER_BUDGET}
)
_BESIDE_A_GUESS: Final = _LOCAL | _WITNESSED | _OF_THE_GRAPH | {Code.DEAD_EDGE}


def later_errors(report: Report) -> Iterator[Diagnostic]:
    """Yield the hidden errors. Each round applies the verified fixes, or else takes the faulty parts out."""
    if report.format != "native" or not isinstance(report.document.data, dict) or report.document.repeated_keys:
        return
    remainder, known = Remainder(report), {fault.code for _, fault in report.faults}
    for _ in range(_MOST_ROUNDS):
        if len(report.phases) > Phase.RUNS or not _clear_the_way(report, remainder):
            return
        report = judge(Document(remainder.data), remainder.criteria)
        fresh = [f for phase, f in report.faults if phase > Phase.READ and f.code not in known and not f.is_warning]
        standing = [fault for fault in islice(fresh, _MOST_FAULTS) if remainder.stands(fault, report)]
        known |= {fault.code for fault in standing}
        yield from (_without_a_place(fault, remainder) for fault in standing)


def _clear_the_way(report: Report, remainder: "Remainder") -> bool:
    # A stage that nothing leads to does not hold the next phase back.
    blocking = [(phase, fault) for phase, fault in report.faults if fault.code != Code.UNREACHABLE_STAGE]
    if not 0 < len(blocking) <= _MOST_FAULTS:
        return False
    find, batch = report.find_fix or Fixer(report).fix_for, Batch()
    for fix in filter(None, (find(*entry) for entry in blocking)):
        batch.admits(fix)
    if not batch.fixes:
        return remainder.set_aside([fault for _, fault in blocking], report)
    remainder.data = patched(remainder.data, batch.fixes)
    return True


def _without_a_place(fault: Fault, remainder: "Remainder") -> Diagnostic:
    """Return the diagnostic with no pointer, since parts have moved, and with no stand-in in its run or its help."""
    name, joint = f"`{_STAND_IN}`", "(?:, | or | and )"
    advice = re.sub(f"{name}{joint}|{joint}{name}", "", fault.help).replace(name, "none")
    trace = None if remainder.has_stand_ins else fault.trace
    return Diagnostic(evolve(fault, keys=None, help=advice, trace=trace), Document(None))


class Remainder:
    """A remainder is a plan's data with the faulty parts taken out, and what can still be said about it."""

    def __init__(self, report: Report) -> None:
        self.data: Json = plain_copy(report.document.data)
        self.criteria: Criteria = report.criteria
        self._tellable = frozenset(Code)
        # The stages whose kind, reads or edges were guessed. The guessed edges of a misrouted one may look at any slot.
        self._unsure: set[str] = set()
        self._misrouted: set[str] = set()
        # A part that was taken out may have declared a mentioned name. An unknown slot is one of unknown kind.
        self._mentioned: set[str] = set()
        self._unknown_slots: set[str] = set()
        self._choices = 0

    @property
    def has_stand_ins(self) -> bool:
        return bool(self._choices)

    def set_aside(self, faults: list[Fault], report: Report) -> bool:
        """Take the faulty parts out. Return False if the rest cannot be judged without one of them."""
        before, self.data = self.data, plain_copy(self.data)
        kinds = dict(self.criteria.registry.kinds)
        # They are taken from the end, so that taking an entry out of a list moves no other fault.
        if not all(self._take_out(fault, before, kinds, report) for fault in reversed(faults)):
            return False
        if self._choices:
            flags = {f"c{number}": {"type": "boolean"} for number in range(self._choices)}
            kinds[_STAND_IN] = Kind({"type": "object", "properties": flags, "required": list(flags)}, llm_emitted=False)
            stated, entry = self.data.get("inputs") or [], {"name": _STAND_IN, "kind": _STAND_IN}
            if not isinstance(stated, list):
                return False
            self.data["inputs"] = stated if entry in stated else [*stated, entry]
            if self.criteria.offered is not None:
                self.criteria = evolve(self.criteria, offered={**self.criteria.offered, _STAND_IN: _STAND_IN})
        self.criteria = evolve(self.criteria, registry=amended(self.criteria.registry, kinds=kinds))
        return True

    def stands(self, fault: Fault, report: Report) -> bool:
        """Return whether a fault of the remainder is one of the plan, however its faulty parts are mended."""
        subjects = fault.subject if isinstance(fault.subject, tuple) else (fault.subject,)
        if fault.code not in self._tellable or _STAND_IN in fault.message or report.flow is None:
            return False
        if fault.code in _LOCAL:
            return self._mentioned.isdisjoint(subjects) and self._unknown_slots.isdisjoint(subjects[:-1])
        if fault.code == Code.DUPLICATE_SLOT and (writer := report.flow.stages.get(fault.stage or "")):
            return writer.produces not in self._unknown_slots
        if not self._unsure:
            return True
        if fault.code == Code.DEAD_EDGE:
            earlier = (edge for edge in report.flow.edges(fault.stage or "") if edge.index < int(fault.place[1]))
            return fault.stage not in self._unsure and any(edge.condition is ALWAYS for edge in earlier)
        return fault.code not in _WITNESSED or self._is_witnessed(fault, report)

    def _is_witnessed(self, fault: Fault, report: Report) -> bool:
        trace, flow = fault.trace() if fault.trace else None, report.flow
        if trace is None or flow is None:
            return False
        passed = {step.stage for step in trace.steps if isinstance(step, TraceStep)}
        guessed = passed & self._unsure
        if fault.code == Code.GATE_BYPASSED or not guessed:
            return not guessed
        if guessed & self._misrouted or (fault.code != Code.MISSING_INPUT and fault.stage in guessed):
            return False
        # A guess about a stage's own answer is as good as any, unless another edge looks at that answer too.
        writers = {flow.stages[name].produces: name for name in guessed}
        edges = (edge for name in passed for edge in flow.outgoing[name])
        return all(writers.get(t.artifact, e.source) == e.source for e in edges for t in flow.tests.get(e.index, ()))

    def _take_out(self, fault: Fault, before: Json, kinds: dict[str, Kind], report: Report) -> bool:
        match fault.code, fault.place:
            case _, ("edges", int(index), "condition", *_):
                return self._guess_condition(index, before["edges"][index]["condition"])
            case Code.UNKNOWN_KEY, keys:
                return self._drop_key(keys)
            case Code.INVALID_SHAPE, keys:
                return self._reshape(fault, keys)
            case Code.UNKNOWN_SLOT, ("stages", int(index), "needs" | "optional_needs" as key, int(place)):
                del self.data["stages"][index][key][place]
                self._guess(fault.stage, _BESIDE_A_GUESS)
            case Code.UNKNOWN_SLOT, ("inputs", _, "name"):
                self.criteria = evolve(self.criteria, offered=None)
                self._tellable &= _BESIDE_A_GUESS
            case Code.UNKNOWN_KIND, _ if report.flow:
                kinds[str(fault.subject)] = Kind({"type": "object"}, llm_emitted=False, concurrent=True)
                self._unknown_slots |= {slot for slot, kind in report.flow.slots.kinds.items() if kind == fault.subject}
                self._unknown_slots |= {s.produces for s in report.flow.plan.stages if s.kind == fault.subject}
                self._guess(fault.stage, _BESIDE_A_GUESS)
            case Code.UNKNOWN_STAGE, ("edges", int(index), "to"):
                self.data["edges"][index]["to"] = FAILED
                self._tellable &= _LOCAL | _WITNESSED
            case _:
                return False
        return True

    def _guess(self, stage: str | None, tellable: frozenset[Code]) -> None:
        self._tellable &= tellable
        self._unsure |= {stage} if stage else set()

    def _guess_condition(self, index: int, written: Json) -> bool:
        edge = self.data["edges"][index]
        if not isinstance(source := edge.get("from"), str):
            return False
        own = [None, *(s.get("produces") for _, s in objects_under(self.data, "stages") if s.get("id") == source)]
        parts = list(_objects_in(written))
        if not any("field" in part for part in parts) or any(part.get("artifact") not in own for part in parts):
            self._misrouted.add(source)
        edge["condition"] = {
            "type": FieldEquals.type,
            "artifact": _STAND_IN,
            "field": f"c{self._choices}",
            "value": True,
        }
        self._choices += 1
        self._guess(source, _BESIDE_A_GUESS)
        return True

    def _drop_key(self, keys: Keys) -> bool:
        """Drop an unknown key. Its value says what it may have meant: a remark, a limit, a condition or wiring."""
        holder = at(self.data, keys[:-1])
        value = holder.pop(keys[-1])
        stages = (stage for _, stage in objects_under(self.data, "stages"))
        names = [*ENDS, *self.criteria.registry.kinds, *(s.get(key) for s in stages for key in ("id", "produces"))]
        if is_number(value):
            self._tellable -= _OF_LIMITS
        elif keys[0] == "edges" and len(keys) == 3 and holder.get("condition") is None:
            return self._guess_condition(int(keys[1]), value)
        elif value is True or isinstance(value, dict) or any(text in names for text in _texts_in(value)):
            self._tellable &= _LOCAL
            self._mentioned |= {*_texts_in(value), *_texts_in(holder.get("produces"))}
        elif isinstance(value, list) and len(keys) == 1:
            self._mentioned |= set(_texts_in(value))
        return True

    def _reshape(self, fault: Fault, keys: Keys) -> bool:
        registry = self.criteria.registry
        match keys:
            case ("goal",) | () if isinstance(self.data, dict) and (keys or fault.subject == ("missing", "goal")):
                self.data["goal"] = "unknown"
            case ("stages", int(index), "prompt"):
                self.data["stages"][index]["prompt"] = "unknown"
            case ("stages", int(index), "max_visits"):
                self.data["stages"][index]["max_visits"] = None
                self._tellable -= _OF_LIMITS
            case ("stages", int(index), "at_least"):
                del self.data["stages"][index]["at_least"]
                self._tellable &= _LOCAL
            case ("stages", int(index), "needs" | "optional_needs" as key) if isinstance(at(self.data, keys), str):
                self.data["stages"][index][key] = [at(self.data, keys)]
            case ("stages", int(index), *rest) if isinstance(stage := self.data["stages"][index], dict):
                lacking = [name for name in registry.required_stage_fields if name not in stage]
                own = [str(key) for key in rest[:1] if key in registry.stage_fields] if rest else lacking
                stage |= {name: registry.stage_fields[name].shape.example for name in own}
                return bool(own)
            case _:
                return False
        return True


def _objects_in(value: Json) -> Iterator[dict[str, Json]]:
    if isinstance(value, dict):
        yield value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _objects_in(inner)


def _texts_in(value: Json) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    for inner in [*value, *value.values()] if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _texts_in(inner)
