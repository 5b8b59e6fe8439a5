"""The runtime monitor, which stops a run before a stage starts without a need or gets past a gate.

The compiler proves that neither can happen, so this is a second line of defence, and the only one for an older lock.
It takes from `plan/` what the wiring alone decides, and shares nothing else with the analysis. It follows the one order
of steps that a run really has: `WorkWatcher` for the gates without `given`, and `SubjectWatcher` for those with it.

A step counts as started from the moment that it is offered. It may really start later, so the monitor also stops a run
in which a gate closes on a guarded step that is still open. That takes a `race`, which the compiler rejects.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

from plan_compiler.base.codes import Code
from plan_compiler.base.words import names, quote
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.gate_wiring import miswirings
from plan_compiler.plan.model import Stage
from plan_compiler.registry import Gate, Kind
from plan_compiler.runtime.stores import SlotStore
from plan_compiler.runtime.subject_watcher import SubjectWatcher
from plan_compiler.runtime.watching import Clearance, WatchedLoop, WatchedStep
from plan_compiler.runtime.work_watcher import WorkWatcher


class Monitor:
    """The interpreter tells the monitor what happens, and asks it before it starts a stage or ends `done`."""

    def __init__(self, flow: Flow, kinds: Mapping[str, Kind], gates: Sequence[Gate], inputs: SlotStore) -> None:
        self._watchers = [
            SubjectWatcher(gate, flow, kinds, inputs) if gate.given else WorkWatcher(gate, flow, inputs)
            for gate in gates
            if gate.before is None or gate.before in flow.slots.kinds.values()
        ]
        self._miswired = {found.stage.id: found.message for found in miswirings(flow, kinds, gates)}

    def refusal(self, stage: Stage, store: SlotStore) -> str | None:
        """Return why the stage may not start, or None if it may."""
        if missing := dict.fromkeys(slot for slot in stage.required_slots if not store.is_filled(slot)):
            return (
                f"{Code.MISSING_INPUT}: stage {quote(stage.id)} needs {names(missing)}, which this run has not filled"
            )
        if stage.id in self._miswired:
            return f"{Code.WRONG_INPUT}: {self._miswired[stage.id]}"
        for watcher in self._watchers:
            if watcher.gate.before == stage.kind and (cause := next(watcher.causes(stage, store), None)):
                return f"{Code.GATE_BYPASSED}: a gate bars stage {quote(stage.id)}, because {cause}"
        return None

    def refusal_of_done(self) -> str | None:
        """Return why the run may not end `done`, or None if it may."""
        for watcher in self._watchers:
            if isinstance(watcher, WorkWatcher) and watcher.gate.before is None and (cause := watcher.main.cause()):
                return f"{Code.GATE_BYPASSED}: a gate bars the end `done`, because {cause}"
        return None

    def barring(self, stage: Stage | None, store: SlotStore) -> tuple[Gate, ...]:
        """Return the gates that would bar a stage or, for None, the end `done`, if the run came to it now."""
        if stage is None:
            ending = (w for w in self._watchers if isinstance(w, WorkWatcher) and w.gate.before is None)
            return tuple(watcher.gate for watcher in ending if watcher.main.cause())
        return tuple(w.gate for w in self._watchers if w.gate.before == stage.kind and any(w.causes(stage, store)))

    def clearances(self, stage: Stage, store: SlotStore) -> tuple[Clearance, ...]:
        """Return what lets a step start now, for each gate that guards its kind."""
        guarding = (watcher for watcher in self._watchers if watcher.gate.before == stage.kind)
        return tuple(clearance for watcher in guarding for clearance in watcher.clearances(stage, store))

    def start_step(self, step: WatchedStep) -> None:
        for watcher in self._watchers:
            watcher.start_step(step)

    def end_step(self, step: WatchedStep, has_succeeded: bool) -> str | None:
        """Take the result of a step whose slot is already written or emptied. Return why the run must stop, if so."""
        for watcher in self._watchers:
            watcher.end_step(step, has_succeeded)
        return _closed_gate(watcher.overtaken(step.store, step.stage) for watcher in self._watchers)

    def enter_loop(self, loop: WatchedLoop) -> None:
        for watcher in self._watchers:
            watcher.enter_loop(loop)

    def start_item(self, loop: WatchedLoop, item: SlotStore) -> None:
        for watcher in self._watchers:
            watcher.start_item(loop, item)

    def end_loop(self, loop: WatchedLoop, items: Sequence[SlotStore]) -> str | None:
        """Count the items that were started as one from here on. Return why the run must stop, if so."""
        for watcher in self._watchers:
            watcher.end_loop(loop, items)
        return _closed_gate(watcher.overtaken(loop.store, None) for watcher in self._watchers)


def _closed_gate(overtaken: Iterable[Iterable[str]]) -> str | None:
    """Return the reason for stopping at the first of the open steps that a gate now bars, if there is any."""
    if (step := next(chain.from_iterable(overtaken), None)) is None:
        return None
    return f"{Code.GATE_BYPASSED}: a gate has closed on step {quote(step)}, which was offered beside a check or work"
