"""Random `takes`, `once` and `llm_emitted` for a plan's kinds. They are made to fit the plan, with slips thrown in."""

from differential.outline import Outline, listed_by, needs_of
from differential.wiring import is_gathered, type_of
from differential.world import ITEM_KINDS

#: A field of each type that can be a key.
KEY_FIELDS = {
    ("refund",): "amount",
    ("review",): "verdict",
    ("measure",): "flag",
    ("agenda", "tasks"): "size",
    ("agenda", "musts"): "size",
}


def draw_keys(rng, plan, gates):
    """Return the keys of each kind that states any."""
    outline = Outline(plan, ITEM_KINDS)
    of_gates = {gate[key] for gate in gates if "given" in gate for key in ("kind", "before", "given")}
    slip_rate, keys = rng.choice([0, 0, 0, 0.1]), {}
    for kind in dict.fromkeys(filter(None, map(outline.kind_of, outline.stages))):
        stated = keys[kind] = {"llm_emitted": False} if rng.random() < 0.5 else {}
        if rng.random() < (0.9 if kind in of_gates else 0.4):
            stages = [name for name in outline.stages if outline.kind_of(name) == kind]
            stated["takes"] = _parameters(rng, outline, stages, slip_rate)
            stated["takes"] |= _for_the_gates(kind, stated["takes"], gates)
            paths = [path for name, parameter in stated["takes"].items() if (path := _key_path(name, parameter))]
            if paths and rng.random() < 0.6:
                stated["once"] = rng.sample(paths, rng.choice([1, 1, len(paths)]))
    return {kind: stated for kind, stated in keys.items() if stated}


def _parameters(rng, outline, stages, slip_rate):
    lists = {name: list(dict.fromkeys(listed_by(outline.stages[name]))) for name in stages}
    takes = {}
    for sort in dict.fromkeys(type_of(outline, slot) for slots in lists.values() for slot in slots):
        own = {name: [slot for slot in slots if type_of(outline, slot) == sort] for name, slots in lists.items()}
        pairs = [(name, slot) for name, slots in own.items() for slot in slots]
        wanted = {
            "optional": not all(own.values()) or any(slot not in needs_of(outline.stages[n]) for n, slot in pairs),
            "many": any(len(own[name]) > 1 or is_gathered(outline, name, slot) for name, slot in pairs),
        }
        parameter = {"kind": [sort[0]]} | ({"items": sort[1]} if sort[1:] else {})
        parameter["kind"] += ["union"] * (sort[0] != "union" and not sort[1:] and rng.random() < 0.04)
        for key, is_wanted in wanted.items():
            parameter |= {key: True} if (rng.random() >= slip_rate if is_wanted else rng.random() < 0.1) else {}
        if len(pairs) > 1 and rng.random() < 0.15:
            # Parameters of one type are told apart by the names of the slots.
            takes |= {slot: parameter | {"optional": True} for _, slot in pairs if rng.random() >= slip_rate}
        elif rng.random() >= slip_rate:
            takes["_".join(sort)] = parameter
    return takes


def _for_the_gates(kind, takes, gates):
    """Return an optional parameter for each thing that a gate is about, since a config without one is refused."""
    wanted = [
        (gate["given"], gate.get("items"))
        for gate in gates
        if "given" in gate and kind in (gate["kind"], gate["before"])
    ]
    wanted += [(gate["after"], None) for gate in gates if "after" in gate and gate.get("kind") == kind]
    return {
        f"spare_{owner}_{items}": {"kind": [owner], "optional": True} | ({"items": items} if items else {})
        for owner, items in wanted
        if not any(owner in parameter["kind"] and parameter.get("items") == items for parameter in takes.values())
    }


def _key_path(name, parameter):
    sort = *parameter["kind"], *filter(None, [parameter.get("items")])
    return f"{name}.{KEY_FIELDS[sort]}" if sort in KEY_FIELDS and not parameter.get("many") else None
