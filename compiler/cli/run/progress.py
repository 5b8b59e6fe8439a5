"""Show a run as it goes: a line for each event and, on a terminal, a live list of the open steps."""

import sys
import time
from collections.abc import Iterable
from datetime import timedelta
from typing import Final, Self

from rich.console import Console, Group
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from plan_compiler.base.words import clipped, printable
from plan_compiler.engines.local import Event
from plan_compiler.render.phrases import cost_in_words

_MOST_LISTED: Final = 10
_LONGEST_REASON: Final = 300
_STYLES: Final = {"started": "cyan", "retrying": "yellow", "waiting": "magenta", "succeeded": "green", "failed": "red"}


def tell(lines: Iterable[str]) -> None:
    """Progress goes to standard error, so that standard output has only the status."""
    for line in lines:
        print(line, file=sys.stderr, flush=True)


class RunDisplay:
    """A display of a runner's events. On a terminal it is live for as long as it is entered."""

    def __init__(self, ceiling: float | None) -> None:
        self._ceiling, self._spent, self._finished = ceiling, 0.0, 0
        #: Each open step has its latest event here, and the time of that.
        self._open: dict[str, tuple[Event, float]] = {}
        self._spinner = Spinner("dots")
        self._console = Console(stderr=True, force_terminal=sys.stderr.isatty(), highlight=False)
        self._live = Live(self, console=self._console, transient=True, redirect_stdout=False)

    def __enter__(self) -> Self:
        if self._console.is_interactive:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def add(self, event: Event) -> None:
        self._spent = event.spent
        if event.type in ("succeeded", "failed"):
            self._open.pop(event.step, None)
            self._finished += 1
        else:
            self._open[event.step] = event, time.monotonic()
        # The live list already shows what has started.
        if not (self._live.is_started and event.type == "started"):
            self.tell([_line(event)], _STYLES[event.type])

    def tell(self, lines: Iterable[str], style: str = "") -> None:
        if self._live.is_started:
            self._console.print(Text("\n".join(lines), style), soft_wrap=True)
        else:
            tell(lines)

    def __rich__(self) -> Group:
        # Another thread draws this, so it works on a copy. Steps that wait come last, since there may be many.
        entries = sorted(self._open.copy().values(), key=lambda entry: entry[0].type == "waiting")
        ceiling = "" if self._ceiling is None else f" of {cost_in_words(self._ceiling)}"
        totals = f"{len(entries):,} open, {self._finished:,} finished, spent {cost_in_words(self._spent)}{ceiling}"
        self._spinner.update(text=Text(totals))
        return Group(self._spinner, *(_row(*entry) for entry in entries[:_MOST_LISTED]))


def _row(event: Event, since: float) -> Text:
    state = "running" if event.type == "started" else event.type
    elapsed = timedelta(seconds=int(time.monotonic() - since))
    return Text.assemble(f"  {printable(event.step)} ", (state, _STYLES[event.type]), f"{_try(event)} {elapsed}")


def _line(event: Event) -> str:
    line = f"{printable(event.step)} {event.type}{_try(event)}"
    if event.pause:
        line += f" in {event.pause:.1f} s"
    if event.type in ("retrying", "failed"):
        return f"{line}: {clipped(' '.join(str(event.detail).split()), _LONGEST_REASON)}"
    return f"{line}; spent {cost_in_words(event.spent)} so far" if event.type == "succeeded" and event.spent else line


def _try(event: Event) -> str:
    return f" (try {event.attempt})" if event.type == "started" and (event.attempt or 1) > 1 else ""
