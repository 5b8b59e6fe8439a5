"""Write diagnostics for a terminal."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Final

from plan_compiler.base.limits import MOST_DETAILED
from plan_compiler.base.words import counted, listing, printable
from plan_compiler.diagnostics.diagnostic import Diagnostic, for_output
from plan_compiler.diagnostics.report import Report

if TYPE_CHECKING:
    from plan_compiler.render.plan_view import PlanView

_STYLES: Final = {"error": "1;31", "warning": "1;33", "ok": "1;32", "frame": "1;34", "strong": "1"}
_JOINED_EMOJI: Final = re.compile("\u200d[\u2600-\u27bf\U0001f000-\U0001faff]|[\U0001f3fb-\U0001f3ff]")


def painted(text: str, style: str, colour: bool) -> str:
    return f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if colour else text


def diagnostics_text(diagnostics: Sequence[Diagnostic], source: str, colour: bool = False) -> str:
    """Return the diagnostics, each followed by a blank line."""
    blocks = ["\n".join(_lines(found, source, colour)) for found in for_output(diagnostics)]
    if len(blocks) > MOST_DETAILED:
        blocks.insert(MOST_DETAILED, f"note: only the first {MOST_DETAILED} faults are shown with a run and a fix")
    return "".join(f"{block}\n\n" for block in blocks)


def report_text(report: Report, colour: bool = False) -> str:
    verdict = painted("accepted", "ok", colour) if report.ok else painted("rejected", "error", colour)
    closing = f"{printable(report.source)}: {verdict}{tally(report)} (config: {printable(report.config)})"
    return f"{diagnostics_text(report.diagnostics, report.source, colour)}{closing}\n"


def tally(report: "Report | PlanView") -> str:
    counts = Counter(found.severity for found in report.diagnostics)
    return f" with {listing(counted(counts[name], name) for name in sorted(counts))}" if counts else ""


def notes(found: Diagnostic) -> list[tuple[str, str]]:
    """Return the run, the help and the fix, each with its title."""
    parts = [("run", "\n".join(found.run)), ("help", found.help), ("fix", found.fix.description if found.fix else "")]
    config = f"or, if the plan is right, add this to the config:\n{found.config}" if found.config else ""
    return [(title, text) for title, text in (*parts, ("config", config)) if text]


def in_full(found: Diagnostic) -> str:
    return "\n".join([found.message, *(f"{title}: {text}" for title, text in notes(found))])


def _lines(found: Diagnostic, source: str, colour: bool) -> Iterator[str]:
    yield painted(f"{found.severity}[{found.code}]", found.severity, colour) + painted(
        f": {found.message}", "strong", colour
    )
    place = found.location
    gutter = " " * len(str(place.line if place else 0))
    arrow = painted(f"{gutter}-->", "frame", colour)
    if place is None:
        yield f"{arrow} {printable(source)}" + (f" at {printable(found.pointer)}" if found.pointer else "")
    else:
        yield f"{arrow} {printable(place.file or source)}:{place.line}:{place.column}"
        before, marked, after = (
            printable(part.replace("\t", "    ")) for part in (place.before, place.marked, place.after)
        )
        if before or marked or after:
            # The line is escaped once more, since a command for a CI runner could span the three parts.
            yield f"{painted(f'{place.line} |', 'frame', colour)} {printable(before + marked + after)}"
            marker = painted(f"{'^' * max(_width(marked), 1)} {found.label}".rstrip(), found.severity, colour)
            yield f"{painted(f'{gutter} |', 'frame', colour)} {' ' * _width(before)}{marker}"
    for title, text in notes(found):
        indented = text.replace("\n", "\n" + " " * len(f"{gutter} = {title}: "))
        yield f"{painted(f'{gutter} =', 'frame', colour)} {painted(title, 'strong', colour)}: {indented}"


def _width(text: str) -> int:
    """Count a text's columns. Marks and joiners take none, and neither does an emoji joined to the one before."""
    spaced = (char for char in _JOINED_EMOJI.sub("", text) if unicodedata.category(char) not in ("Mn", "Me", "Cf"))
    return sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in spaced)
