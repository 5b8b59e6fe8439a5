"""A diagnostic is a fault as users see it. Whatever takes a pass over the plan is worked out when it is first read."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any, Final, Literal

from plan_compiler.base.json_values import Json, pointer
from plan_compiler.base.limits import MOST_DETAILED
from plan_compiler.base.source import Location
from plan_compiler.base.words import MOST_LISTED, clipped, listing, literal, quote
from plan_compiler.diagnostics.document import Document
from plan_compiler.diagnostics.faults import Fault, Trace, TraceInput, TraceStep
from plan_compiler.diagnostics.fix import Fix

_MOST_STEPS_TOLD: Final = 12


class Diagnostic:
    """A diagnostic describes one fault of a plan. An attribute that does not apply is None."""

    def __init__(self, fault: Fault, document: Document, find_fix: Callable[[], Fix | None] | None = None) -> None:
        self.code: Final[str] = fault.code.value
        self.severity: Final[Literal["error", "warning"]] = "warning" if fault.is_warning else "error"
        self.message: Final = fault.message
        self.stage: Final = fault.stage
        self.label: Final = fault.label
        self.related: Final = fault.related
        #: Lines that a person could add to the config, if the plan is right as it is.
        self.config: Final = fault.config or None
        self._fault, self._document, self._find_fix = fault, document, find_fix
        self._root, self._keys, self._plain_help = document.root, fault.keys, fault.help

    @property
    def pointer(self) -> str | None:
        """Return a JSON Pointer into the text as written. It starts with the key that the plan stands under, if any."""
        return None if self._keys is None else pointer((*self._root, *self._keys))

    @property
    def pointer_in_plan(self) -> str | None:
        return None if self._keys is None else pointer(self._keys)

    @cached_property
    def help(self) -> str:
        text, spelling = self._plain_help, self._fault.misspelling
        if spelling and (nearest := spelling.nearest()):
            text = (
                f"did you mean {listing(map(literal if spelling.is_value else quote, nearest), 'or')}? If not, {text}"
            )
        if self._trace and self._trace.miscounted and self._trace.miscounts_items:
            text += (
                f". This run rests on an item count: items are not counted, so a list of "
                f"{quote(self._trace.miscounted)} that is not empty is taken to have any number or too many, "
                "and to hold other items in each pass"
            )
        elif self._trace and self._trace.miscounted:
            text += (
                f". This run rests on a visit count: visits are not counted, so {quote(self._trace.miscounted)} "
                "is taken to be able to run again, or to be exhausted, whenever it has run"
            )
        return text

    @cached_property
    def location(self) -> Location | None:
        span = self._document.span_of(self._fault)
        return span.location() if span else None

    @property
    def file(self) -> str | None:
        return self.location.file if self.location else None

    @property
    def line(self) -> int | None:
        return self.location.line if self.location else None

    @property
    def column(self) -> int | None:
        return self.location.column if self.location else None

    @cached_property
    def trace(self) -> tuple[TraceInput | TraceStep, ...] | None:
        """Return a shortest run that shows the fault."""
        return self._trace.steps if self._trace else None

    @cached_property
    def run(self) -> tuple[str, ...]:
        """Return the trace in words, with a numbered sentence for each step."""
        if self.trace is None:
            return ()
        steps = [step_in_words(step) for step in self.trace] or [f"the run starts at {quote(self.stage or '')}"]
        told = [f"{number}. {text}" for number, text in enumerate([*steps, self.ending], 1)]
        half = _MOST_STEPS_TOLD // 2
        return tuple(told if len(told) <= _MOST_STEPS_TOLD else [*told[:half], "...", *told[-half:]])

    @cached_property
    def ending(self) -> str:
        """Say in words how the traced run goes wrong."""
        ending = self._fault.ending
        if isinstance(ending, str):
            return ending
        return ending(self._trace) if self._trace else ""

    @cached_property
    def fix(self) -> Fix | None:
        """Return a patch that has been shown to remove the fault, if there is one."""
        fix = self._find_fix() if self._find_fix else None
        return fix and fix.under(self._root)

    def to_dict(self) -> dict[str, Json]:
        plain = ("code", "severity", "message", "help", "pointer", "stage", "file", "line", "column")
        return {key: getattr(self, key) for key in plain} | {
            "trace": None if self.trace is None else [_step_data(step) for step in self.trace],
            "fix": self.fix and {"description": self.fix.description, "patch": self.fix.patch},
        }

    def brief(self) -> "Diagnostic":
        """Return a copy that has no trace, no fix and no nearest names."""
        return _restore({**vars(self), "help": self._plain_help, "trace": None, "run": (), "ending": "", "fix": None})

    def __repr__(self) -> str:
        return f"<{self.severity}[{self.code}] {self.message}>"

    def __reduce__(self) -> tuple[Any, ...]:
        state = vars(self) | {key: getattr(self, key) for key in ("help", "location", "trace", "run", "ending", "fix")}
        return _restore, (state | dict.fromkeys(("_fault", "_document", "_find_fix")),)

    @cached_property
    def _trace(self) -> Trace | None:
        return self._fault.trace() if self._fault.trace else None


def for_output(diagnostics: Iterable[Diagnostic]) -> Iterator[Diagnostic]:
    """Yield the diagnostics with details for only the first, since details for thousands would take quadratic time."""
    return (found if number < MOST_DETAILED else found.brief() for number, found in enumerate(diagnostics))


def step_in_words(step: TraceInput | TraceStep) -> str:
    values = [f"{clipped(field)} = {literal(value)}" for field, value in step.fields.items()]
    values += (f"{clipped(field)} absent" for field in step.absent)
    if len(values) > MOST_LISTED:
        values[MOST_LISTED:] = [f"{len(values) - MOST_LISTED} more fields"]
    item = f"item {'.'.join(map(str, step.item))}"
    having = f" with {listing(values)}" if values else ""
    if isinstance(step, TraceInput):
        opening = f"{item} starts, as {quote(step.input)}{having}"
        return opening if step.item else f"the input {quote(step.input)} has {listing(values)}"
    event = {"failed": "fails", "exhausted": "has used up its visits"}.get(step.outcome, f"succeeds{having}")
    goes = (
        f", and {'its branch' if step.is_in_branch else 'the run'} goes to {quote(step.edge.target)}"
        if step.edge
        else ""
    )
    return f"{f'in {item}, ' if step.item else ''}{quote(step.stage)} {event}{goes}"


def _step_data(step: TraceInput | TraceStep) -> dict[str, Json]:
    subject = {"input": step.input} if isinstance(step, TraceInput) else {"stage": step.stage, "outcome": step.outcome}
    return {**subject, "fields": dict(step.fields), **({"item": list(step.item)} if step.item else {})}


def _restore(state: dict[str, Any]) -> Diagnostic:
    diagnostic = Diagnostic.__new__(Diagnostic)
    vars(diagnostic).update(state)
    return diagnostic
