"""Lines to add to the config, for a fault that no change to the plan can mend. They are for a person."""

import json
from collections.abc import Collection, Iterable, Mapping

from plan_compiler.base.words import printable, quote
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import Stage
from plan_compiler.plan.parameters import has_type, list_depth
from plan_compiler.plan.trust import source_of, trusted_kinds, trusted_slots
from plan_compiler.registry import Kind, Parameter


def takes_lines(
    flow: Flow, kinds: Mapping[str, Kind], stage: Stage, slots: Iterable[str], optional: Collection[str] = ()
) -> str:
    """Return the TOML by which the stage's kind takes these slots. Those that it takes already are left out."""
    takes = kinds[stage.kind].takes or {}
    by_type: dict[tuple[str, str | None], list[str]] = {}
    for slot in dict.fromkeys(slots):
        kind, lists = flow.slots.origin(slot)
        if kind is None or kind not in kinds or len(lists) > 1:
            return ""
        if not any(has_type(flow, slot, parameter) for parameter in takes.values()):
            by_type.setdefault((kind, next(iter(lists), None)), []).append(slot)
    lines = []
    for (kind, items), alike in by_type.items():
        is_many = len(alike) > 1 or bool(list_depth(flow, stage, alike[0]))
        is_optional = any(slot in optional or slot in stage.optional_needs for slot in alike)
        stated = Parameter((kind,), items, is_optional, is_many).to_dict() | {"kind": kind}
        table = ", ".join(f"{key} = {_value(value)}" for key, value in stated.items())
        written = f"{{ {table} }}" if len(stated) > 1 else _value(kind)
        lines.append(f"takes.{_key(_parameter_name(flow, alike[0]))} = {written}")
    return "\n".join([f"[kinds.{_key(stage.kind)}]", *(lines or ["takes = {}"] * (not takes))])


def lines_to_trust(flow: Flow, kinds: Mapping[str, Kind], guarded: Stage, subject: str) -> str:
    """Return the TOML by which `unless` would spare a subject, if the plan has a source for it that no model wrote.

    That is a tool which does not state what it takes, or else a trusted slot with an `id` to act once on.
    """
    slots, trusted = flow.slots, trusted_slots(flow, kinds)
    writers = [flow.stages[name] for name in slots.writers.get(source_of(flow, subject), ())]
    for writer in writers[:1]:
        kind, is_fed_by_tools = kinds[writer.kind], trusted_kinds(kinds).issuperset
        if not kind.llm_emitted and kind.takes is None and is_fed_by_tools(slots.origin(s)[0] for s in writer.listed):
            return takes_lines(flow, kinds, writer, writer.listed)
    for key in (slot for writer in writers for slot in writer.listed if slot in trusted):
        if (shape := slots.shape(key, kinds)) and shape.declaring("id") and kinds[guarded.kind].takes is None:
            lines = takes_lines(flow, kinds, guarded, [*guarded.listed, key])
            once = f"once = {_value(f'{_parameter_name(flow, key)}.id')}"
            return lines and f"{lines}\n{once}  # {quote(guarded.id)} must then list {quote(key)} too"
    return ""


def _parameter_name(flow: Flow, slot: str) -> str:
    """Return a name for the parameter that takes the slot. It comes from the type, since the architect names slots."""
    kind, lists = flow.slots.origin(slot)
    return f"{lists[-1].rpartition('.')[2]}_item" if lists else kind or slot


def _key(name: str) -> str:
    return name if name.isascii() and name.replace("-", "_").isidentifier() else _value(name)


def _value(value: object) -> str:
    return printable(json.dumps(value, ensure_ascii=False))
