"""Work on a run for a command, with a display and with regard for signals."""

import asyncio
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Final

from plan_compiler.cli.run.named_runs import NamedRun
from plan_compiler.cli.run.progress import RunDisplay, tell
from plan_compiler.cli.run.summaries import MOST_QUESTIONS, question_lines
from plan_compiler.engines.local import Event
from plan_compiler.engines.store import StoredLog

# If other steps keep the run going for this long after a question, it is shown at once and not only at the end.
_SECONDS_BEFORE_A_QUESTION: Final = 1.0


def run_to_rest(run: NamedRun, log: StoredLog) -> None:
    """Go on until the run is at rest. A signal stops the steps under way, and then ends the command."""
    display, signals = RunDisplay(run.runs.plan_of(log).ceiling), list[int]()
    # The questions that have been shown, or soon will be, and are still open.
    shown: set[str] = set()

    def on_event(event: Event) -> None:
        display.add(event)
        if event.question:
            shown.intersection_update([name for name in shown if name in log.state.record.questions])
            if event.question not in shown and len(shown) < MOST_QUESTIONS:
                shown.add(event.question)
                asyncio.get_running_loop().call_later(_SECONDS_BEFORE_A_QUESTION, show, event.question)

    def show(name: str) -> None:
        if log.saved and (question := log.state.record.questions.get(name)):
            display.tell([*question_lines(run, log.state, question), ""])

    async def run_until_stopped() -> None:
        task = asyncio.create_task(run.runs.go_on(log, on_event))

        def stop(number: int, _: object) -> None:
            signals.append(number)
            task.get_loop().call_soon_threadsafe(task.cancel)

        with stopping_by(stop):
            await task

    try:
        with display:
            asyncio.run(run_until_stopped())
    except asyncio.CancelledError:
        tell(["Interrupted.", f"Go on with: {run.command('resume')}"])
        sys.exit(128 + signals[0])


@contextmanager
def stopping_by(stop: Callable[[int, object], None]) -> Iterator[None]:
    """Have `stop` handle those signals to end that this system has. One that is ignored, as by nohup, stays so."""
    numbers = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
    before = {number: signal.signal(number, stop) for number in numbers if signal.getsignal(number) != signal.SIG_IGN}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
