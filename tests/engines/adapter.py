"""The conformance suite drives every engine through this interface."""

from scenarios import QUICK

from plan_compiler.engines import Ledger

PATIENCE = 60


class Refused(Exception):
    """The engine did not take an answer or a run, for this reason."""


class Engine:
    """An adapter keeps one run in its folder, where a new process can find it.

    `run(inputs)`, `answer(id, artifact)`, `release(id)`, `fail(id, reason)`, `cancel(reason)`, `retry()`,
    `adopt(revised, **keys)` and `hand_in(run)` work until the run is at rest, and return its status and result in one
    dict. All but the first and the last take `by=`. Each raises `Refused` for what the engine does not take. `status()`
    and `current()`, which gives the `Run`, start nothing. The settings are the engine's, but `ledger` is its place.
    """

    def __init__(self, folder, address, plan, handler, is_mortal=False, ledger=None, **settings):
        folder.mkdir(exist_ok=True)
        self.folder, self.address, self.plan, self.handler = folder, address, plan, handler
        self.is_mortal, self.settings = is_mortal, {"policy": QUICK} | settings
        self.ledger_place = ledger

    def ledger(self):
        """A ledger is opened anew for each call, so that an adapter can be sent to another process."""
        return self.ledger_place and Ledger(self.ledger_place)
