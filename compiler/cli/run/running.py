"""This module drives the local runner for a command, with a display and with regard for signals."""

import asyncio
import signal
import sys
from collections.abc import Mapping
from typing import Final

from plan_compiler.base.json_values import Json
from plan_compiler.cli.run.progress import RunDisplay, tell
from plan_compiler.cli.run.run_folders import RunFolder
from plan_compiler.cli.run.summaries import question_lines, resume_lines
from plan_compiler.engines.local import Event
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.workers import Workers

# If other steps keep the run going for this long after a question, it is shown at once and not only at the end.
_SECONDS_BEFORE_A_QUESTION: Final = 1.0


def run_to_rest(
    plan: CompiledPlan, workers: Workers, folder: RunFolder, inputs: Mapping[str, Json] | None = None
) -> None:
    """This runs the plan until it is at rest. A signal stops the steps under way, and then ends the command."""
    display, unshown, signals = RunDisplay(plan.ceiling), list[str](), list[int]()

    def on_event(event: Event) -> None:
        display.add(event)
        if event.question:
            if not unshown:
                asyncio.get_running_loop().call_later(_SECONDS_BEFORE_A_QUESTION, show_questions)
            unshown.append(event.question)

    def show_questions() -> None:
        # Questions are shown in batches, since `current` copies the whole run.
        run = runner.current
        for question in filter(run.questions.__contains__, unshown):
            display.tell([*question_lines(folder, run, question), ""])
        unshown.clear()

    async def run_until_stopped() -> None:
        task = asyncio.create_task(runner.arun(inputs))
        for number in handlers:
            asyncio.get_running_loop().add_signal_handler(number, stop, task, number)
        await task

    def stop(task: asyncio.Task[object], number: int) -> None:
        signals.append(number)
        task.cancel()

    runner = workers.runner(plan, name=folder.name, file=folder.file, on_event=on_event)
    # A signal that is ignored, as SIGHUP is under nohup, stays so.
    stops = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    handlers = {number: signal.getsignal(number) for number in stops if signal.getsignal(number) != signal.SIG_IGN}
    try:
        with display:
            asyncio.run(run_until_stopped())
    except asyncio.CancelledError:
        tell(["Interrupted.", *resume_lines(folder, runner.current, runner.status()["interrupted"])])
        sys.exit(128 + signals[0])
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
