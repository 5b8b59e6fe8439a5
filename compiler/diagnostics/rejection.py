"""A plan with errors raises `ExecutionPlanRejected`, which also words the feedback for the architect."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any, Final

from attrs import frozen

from plan_compiler.base.errors import MOST_TOLD, PlanCompilerError
from plan_compiler.base.words import clipped, counted, listing
from plan_compiler.diagnostics.diagnostic import Diagnostic, for_output

_MOST_WARNINGS_TOLD: Final = 3


@frozen
class Attempt:
    reply: str
    #: None for the reply that compiled.
    rejection: "ExecutionPlanRejected | None"


class ExecutionPlanRejected(PlanCompilerError):
    def __init__(
        self,
        diagnostics: Iterable[Diagnostic],
        config: str | None = None,
        look_ahead: Callable[[], Iterable[Diagnostic]] = tuple,
    ) -> None:
        super().__init__()
        #: The errors and warnings, in source order.
        self.diagnostics = tuple(diagnostics)
        #: The name of the registry that the plan was judged against.
        self.config = config
        #: The rejection that ends a draft holds every attempt here, its own last.
        self.attempts: tuple[Attempt, ...] = ()
        self._look_ahead = look_ahead

    def feedback(self) -> str:
        """Return the text to hand back to the architect.

        It adds the errors that the reported ones keep out of sight.
        """
        parts = [str(self)]
        if self._later:
            parts += ["Once that is corrected, the plan would still be rejected for this:", *_paragraphs(self._later)]
        if warnings := [found for found in self.diagnostics if found.severity == "warning"]:
            parts += ["These are only warnings:", *_paragraphs(warnings, _MOST_WARNINGS_TOLD)]
        return "\n\n".join([*parts, "Correct every error, and send the whole plan again as one JSON object."])

    def __str__(self) -> str:
        errors = [found for found in self.diagnostics if found.severity == "error"]
        return "\n\n".join([f"The plan was rejected with {counted(len(errors), 'error')}.", *_paragraphs(errors)])

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(dict.fromkeys(found.code for found in self.diagnostics))})"

    def __reduce__(self) -> tuple[Any, ...]:
        state = {"attempts": self.attempts, "_later": list(for_output(self._later))}
        return type(self), (tuple(for_output(self.diagnostics)), self.config), state

    @cached_property
    def _later(self) -> list[Diagnostic]:
        return list(self._look_ahead())


def _paragraphs(diagnostics: list[Diagnostic], most: int = MOST_TOLD) -> Iterator[str]:
    told = _varied(diagnostics, most)
    yield from ("\n".join(_told(found)) for found in told)
    if untold := Counter(found.code for found in diagnostics) - Counter(found.code for found in told):
        yield f"Not shown: {listing(f'{count:,} more {code}' for code, count in untold.items())}."


def _varied(errors: list[Diagnostic], most: int) -> list[Diagnostic]:
    """Pick the first error of each code, then the second of each, and so on. Return those picked in source order."""
    seen: Counter[str] = Counter()
    ranks = []
    for place, found in enumerate(errors):
        seen[found.code] += 1
        ranks.append((seen[found.code], place))
    return [errors[place] for place in sorted(place for _, place in sorted(ranks)[:most])]


def _told(found: Diagnostic) -> Iterator[str]:
    place = found.pointer or (found.line and f"line {found.line}, column {found.column}")
    yield f"{found.code}{f' at {clipped(place)}' if place else ''}: {found.message}"
    if found.run:
        yield f"  run: {'; '.join(found.run)}"
    yield f"  help: {found.help}"
    if found.fix:
        yield f"  fix: {found.fix.description}"
