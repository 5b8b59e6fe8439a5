"""The conformance suite drives every engine through this interface."""

from scenarios import QUICK

PATIENCE = 60


class Refused(Exception):
    """The engine did not take an answer or a run, for this reason."""


class Engine:
    """An adapter keeps one run in its folder, where a new process can find it.

    `run(inputs)`, `answer(id, artifact)`, `fail(id, reason)`, `cancel(reason)`, `retry()`, `adopt(revised, **keys)` and
    `hand_in(run)` work until the run is at rest, and return its status and result in one dict. `answer`, `fail` and
    `hand_in` may raise `Refused`. `status()` and `current()`, which gives the `Run`, start nothing.
    """

    def __init__(self, folder, address, plan, handler, is_mortal=False, **settings):
        folder.mkdir(exist_ok=True)
        self.folder, self.address, self.plan, self.handler = folder, address, plan, handler
        self.is_mortal, self.settings = is_mortal, {"policy": QUICK} | settings
