"""Print each report in the format that `--format` names."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, TextIO

from plan_compiler.base.json_values import Json
from plan_compiler.base.words import counted, printable
from plan_compiler.check.pipeline import compiled_from
from plan_compiler.cli.console import wants_colour
from plan_compiler.diagnostics.rejection import ExecutionPlanRejected
from plan_compiler.diagnostics.report import Report
from plan_compiler.render import for_tools
from plan_compiler.render.terminal import report_text

if TYPE_CHECKING:
    from plan_compiler.render.plan_view import PlanView


def feedback_on(report: Report) -> str | None:
    """Return the text to hand back to the architect of a rejected plan, or None for an accepted one."""
    try:
        compiled_from(report)
    except ExecutionPlanRejected as rejected:
        return rejected.feedback()
    return None


def _explanation(shown: Report | PlanView) -> str:
    from plan_compiler.render.explain import explanation
    from plan_compiler.render.plan_view import PlanView

    return explanation(PlanView.of(shown) if isinstance(shown, Report) else shown)


class Reporter:
    """A reporter prints reports as they come, and counts them for the summary line and the exit status."""

    def __init__(self, style: str, explains: bool, stream: TextIO) -> None:
        self._style, self._explains = style, explains
        # The tools that read the envelope expect it on standard error.
        self._stream = sys.stderr if style == "envelope" else stream
        self._results: list[Json] = []
        self.accepted = self.rejected = self.locked = self.unreadable = 0

    @property
    def status(self) -> int:
        return 2 if self.unreadable else 1 if self.rejected else 0

    @property
    def _shown(self) -> int:
        return self.accepted + self.rejected + self.locked

    def add(self, report: Report) -> None:
        match self._style:
            case "sarif":
                self._results += for_tools.sarif_results(report)
            case "json":
                self._stream.write(for_tools.json_line(report, compiled_from(report).digest if report.ok else None))
            case "feedback":
                self._stream.write("" if report.ok else f"{feedback_on(report)}\n")
            case "github":
                self._stream.write(for_tools.annotations(report))
            case "envelope":
                self._stream.write(for_tools.envelope(report))
            case _:
                gap = "\n" if self._shown and (report.diagnostics or self._explains) else ""
                preface = _explanation(report) if self._explains else ""
                self._stream.write(gap + preface + report_text(report, wants_colour(self._stream)))
        self._stream.flush()
        self.accepted += report.ok
        self.rejected += not report.ok

    def add_lock(self, lock: PlanView) -> None:
        preface = "\n" * bool(self._shown) + _explanation(lock) if self._explains else ""
        print(f"{preface}{printable(lock.source)}: {lock.form}, not judged again", file=self._stream, flush=True)
        self.locked += 1

    def finish(self) -> None:
        total = self._shown + self.unreadable
        if self._style == "sarif":
            self._stream.write(for_tools.sarif_log(self._results))
        if total > 1 and self._style != "envelope":
            others = {"locked": self.locked, "not read": self.unreadable}
            rest = "".join(f", {count:,} {state}" for state, count in others.items() if count)
            summary = f"{counted(total, 'plan')}: {self.accepted:,} accepted, {self.rejected:,} rejected{rest}"
            print(summary, file=self._stream if self._style in ("text", "github") else sys.stderr)
