"""A slot is trusted if no model could have written or multiplied what it holds. Only such work earns an `unless`."""

from collections.abc import Mapping

from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import Input, Stage
from plan_compiler.plan.parameters import bind
from plan_compiler.registry import Kind


def trusted_slots(flow: Flow, kinds: Mapping[str, Kind]) -> set[str]:
    """Return the inputs that no stage overwrites, the slots of trusted kinds, and the items of either."""
    slots, trusted = flow.slots, trusted_kinds(kinds)
    sources = {slot: source_of(flow, slot) for slot in slots.declarers}
    return {
        slot
        for slot, source in sources.items()
        if slots.kinds.get(source) in trusted
        or (isinstance(slots.declarers.get(source), Input) and source not in slots.writers)
    }


def trusted_kinds(kinds: Mapping[str, Kind]) -> set[str]:
    """Return the kinds that no model emits, and that state `takes` with only such kinds.

    A lock holds only the kinds of its plan's slots. No stage can be given any other, so those spoil nothing.
    """
    taken = {
        name: {other for parameter in kind.takes.values() for other in parameter.kinds if other in kinds}
        for name, kind in kinds.items()
        if not kind.llm_emitted and kind.takes is not None
    }
    trusted = set(taken)
    while spoilt := {name for name in trusted if not taken[name] <= trusted}:
        trusted -= spoilt
    return trusted


def has_a_trusted_key(flow: Flow, kinds: Mapping[str, Kind], name: str, trusted: set[str]) -> bool:
    """Return whether the kind has a `once` that each of its stages fills from trusted slots."""
    if (kind := kinds.get(name)) is None or not kind.once or kind.takes is None:
        return False
    bindings = (bind(flow, stage, kind.takes).slots for stage in flow.plan.stages if stage.kind == name)
    keys = (slots[path.partition(".")[0]] for slots in bindings for path in kind.once)
    return all(key and trusted.issuperset(key) for key in keys)


def source_of(flow: Flow, slot: str) -> str:
    """Return the slot whose artifact holds an item, however deeply. Any other slot is its own source."""
    for _ in flow.slots.origin(slot)[1]:
        if isinstance(owner := flow.slots.declarers[slot], Stage) and owner.for_each:
            slot = owner.for_each.artifact
    return slot
