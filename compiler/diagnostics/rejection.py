"""The exception for a plan with errors, and what it tells the architect."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from plan_compiler.base.errors import MOST_TOLD, PlanCompilerError
from plan_compiler.base.words import clipped, counted, listing
from plan_compiler.diagnostics.diagnostic import Diagnostic, for_output


class ExecutionPlanRejected(PlanCompilerError):
    def __init__(self, diagnostics: Iterable[Diagnostic], config: str | None = None) -> None:
        super().__init__()
        #: Errors and warnings, in source order.
        self.diagnostics = tuple(diagnostics)
        #: The registry that the plan was judged against.
        self.config = config

    def feedback(self) -> str:
        """Text to hand back to the architect."""
        return f"{self}\n\nCorrect every error, and send the whole plan again as one JSON object."

    def __str__(self) -> str:
        errors = [found for found in self.diagnostics if found.severity == "error"]
        told = _varied(errors)
        parts = [f"The plan was rejected with {counted(len(errors), 'error')}."]
        parts += ("\n".join(_told(found)) for found in told)
        if untold := Counter(found.code for found in errors) - Counter(found.code for found in told):
            parts.append(f"Not shown: {listing(f'{count:,} more {code}' for code, count in untold.items())}.")
        return "\n\n".join(parts)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(dict.fromkeys(found.code for found in self.diagnostics))})"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (tuple(for_output(self.diagnostics)), self.config)


def _varied(errors: list[Diagnostic]) -> list[Diagnostic]:
    """The first of each code, then the second of each, and so on, back in source order."""
    seen: Counter[str] = Counter()
    ranks = []
    for place, found in enumerate(errors):
        seen[found.code] += 1
        ranks.append((seen[found.code], place))
    return [errors[place] for place in sorted(place for _, place in sorted(ranks)[:MOST_TOLD])]


def _told(found: Diagnostic) -> Iterator[str]:
    place = found.pointer or (found.line and f"line {found.line}, column {found.column}")
    yield f"{found.code}{f' at {clipped(place)}' if place else ''}: {found.message}"
    if found.run:
        yield f"  run: {'; '.join(found.run)}"
    yield f"  help: {found.help}"
    if found.fix:
        yield f"  fix: {found.fix.description}"
