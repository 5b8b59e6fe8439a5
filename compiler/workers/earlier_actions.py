"""Tell the ledger what a project's runs did before their kinds had today's `once` and limits."""

import time
from collections.abc import Iterator, Mapping

from attrs import evolve

from plan_compiler.engines.action import PastAction
from plan_compiler.engines.actions import Actions, is_shared
from plan_compiler.engines.ledger import Ledger
from plan_compiler.engines.policy import Policies
from plan_compiler.engines.store import Store
from plan_compiler.registry import Kind, Registry
from plan_compiler.runtime.keys import value_hash
from plan_compiler.workers.places import state_root


def enter_earlier_actions(ledger: Ledger, store: Store, registry: Registry) -> None:
    """Enter the actions of all the store's runs under the present keys and sums.

    It reads them once for each change to those rules, and for each user, who may have brought runs of their own.
    """
    kinds = {name: kind for name, kind in registry.kinds.items() if is_shared(kind)}
    batch = value_hash([{name: kind.rules() for name, kind in kinds.items()}, store.database.place, str(state_root())])
    ledger.enter(f"project {batch}", (each for name in store.names() for each in _actions_of(store, name, kinds)))


def _actions_of(store: Store, name: str, kinds: Mapping[str, Kind]) -> Iterator[PastAction]:
    (log := store.log(name)).read()
    state = log.state
    present = {
        kind: evolve(locked, takes=kinds[kind].takes, once=kinds[kind].once, limits=kinds[kind].limits)
        for kind, locked in state.plan.kinds.items()
        if kind in kinds
    }
    # The run has been replayed on its own plan. The present rules only name its actions.
    state.plan = evolve(state.plan, kinds={**state.plan.kinds, **present})
    yield from Actions(state, Policies(state.plan), None, name).past(time.time()) if present else ()
