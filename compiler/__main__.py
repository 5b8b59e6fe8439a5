"""The commands' entry points. They load nothing slow until a signal can end a command quietly."""

import gc
import os
import signal
import sys
from collections.abc import Callable
from importlib import import_module


def main() -> int:
    return _enter("plan_compiler.cli.main")


def plan_run() -> int:
    return _enter("plan_compiler.cli.run.subcommands")


def _enter(module: str) -> int:
    # Nothing needs undoing yet, and an exception raised inside an import can be swallowed or come out as another.
    _when_stopped(os._exit)
    # What the imports make lasts until the end, so searching it for garbage, now or at exit, only takes time.
    gc.disable()
    run: Callable[[], int] = import_module(module).main
    gc.freeze()
    gc.enable()

    # Unwinding removes a file that is half written.
    _when_stopped(sys.exit)
    try:
        return run()
    finally:
        _when_stopped(os._exit)


def _when_stopped(leave: Callable[[int], object]) -> None:
    """Leave with the status that a shell reports for the signal. One that is ignored, as under nohup, stays so."""
    for stop in signal.Signals:
        if stop.name in ("SIGINT", "SIGTERM", "SIGHUP") and signal.getsignal(stop) != signal.SIG_IGN:
            signal.signal(stop, lambda number, _: leave(128 + number))


if __name__ == "__main__":
    sys.exit(main())
