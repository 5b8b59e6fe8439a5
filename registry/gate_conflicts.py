"""Find gates that no plan could meet, together or with what their kinds take. Only what is certain is reported."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from plan_compiler.base.conditions import FieldTest, is_met
from plan_compiler.base.words import listing, literal
from plan_compiler.registry.gate import Gate
from plan_compiler.registry.kinds import Kind
from plan_compiler.registry.shapes import Shape


def conflicts(gates: Sequence[Gate], kinds: Mapping[str, Kind]) -> Iterator[str]:
    """Yield a message for each set of gates that bars what it guards for good."""

    def told(culprits: Iterable[Gate], reason: str) -> str:
        places = sorted({gates.index(gate) for gate in culprits})
        named = (f"gates[{n}]" + (f" ({literal(gates[n].name)})" if gates[n].name else "") for n in places)
        return f"{listing(named)}: no plan could meet {'these together' if len(places) > 1 else 'this gate'}: {reason}"

    for gate in gates:
        yield from (told([gate], reason) for reason in _not_taken(gate, kinds))
        rivals = sharing_a_check(gate, gates)
        if gate.kind and not can_all_hold([g.test("") for g in rivals], kinds[gate.kind].schema.shape):
            # A subject that every one of them spares needs no check, and so meets no objection.
            exemptions = [test for rival in rivals if (test := rival.exemption(""))]
            if len(exemptions) < len(rivals) or not can_all_hold(exemptions, subject_shape(gate, kinds)):
                yield told(rivals, f"no answer of `{gate.kind}` passes them all, and one that objects bars the way")
    unavoidable = [gate for gate in gates if gate.kind and gate.after is None and gate.unless is None]
    for gate in unavoidable:
        if chain := [gate] if gate.kind == gate.before else _chain(gate.kind, gate.before, unavoidable):
            yield told([gate, *chain], f"each `{gate.kind}` stage would need another one before it")
    for ban in (gate for gate in gates if gate.never):
        if chain := _chain(ban.before, ban.after, unavoidable):
            yield told([ban, *chain], f"`{ban.before or 'done'}` needs `{ban.after}`, and is barred once that has run")
        for gate in (gate for gate in gates if gate.kind and (gate.after, gate.kind) == (ban.after, ban.before)):
            yield told([ban, gate], f"`{gate.after}` needs `{gate.kind}` after it, and bars that too")


def sharing_a_check(gate: Gate, gates: Iterable[Gate]) -> list[Gate]:
    """Return the gates that judge the very answers that this one does, before the same thing, whenever it binds."""
    return [
        other
        for other in gates
        if (other.kind, other.before, other.given, other.items) == (gate.kind, gate.before, gate.given, gate.items)
        and other.after in (None, gate.after)
    ]


def can_all_hold(tests: Sequence[FieldTest], shape: Shape) -> bool:
    """Say whether one value could meet all the tests. Different fields are taken to be independent."""
    for field in {test.field for test in tests}:
        own = [test for test in tests if test.field == field]
        values = [test.value for test in own]
        samples = (sample for branch in shape.branches_at(field) for sample in branch.samples(values))
        if len(own) > 1 and not any(all(is_met(test, sample) for test in own) for sample in samples):
            return False
    return True


def subject_shape(gate: Gate, kinds: Mapping[str, Kind]) -> Shape:
    shape = kinds[gate.given or ""].schema.shape
    return (gate.items and shape.items_of(gate.items)) or shape


def _not_taken(gate: Gate, kinds: Mapping[str, Kind]) -> Iterator[str]:
    seen = gate.given or (None if gate.sees_all else gate.after)
    for name in filter(None, (gate.kind, gate.given and gate.before) if seen else ()):
        takes = kinds[name].takes
        if takes is not None and not any(seen in p.kinds and p.items == gate.items for p in takes.values()):
            wanted = f'{{ kind = "{seen}", items = "{gate.items}" }}' if gate.items else f'"{seen}"'
            other = "" if gate.given else ", or give the gate `sees_all = true`"
            yield f"`{name}` cannot be given what the gate is about; add `{seen} = {wanted}` to its `takes`{other}"


def _chain(guarded: str | None, check: str | None, gates: list[Gate]) -> list[Gate]:
    """Return gates by which `guarded` needs `check` first, or none."""
    chains: dict[str | None, list[Gate]] = {guarded: []}
    reached = [guarded]
    for name in reached:
        for gate in (gate for gate in gates if gate.before == name and gate.kind not in chains):
            chains[gate.kind] = [*chains[name], gate]
            reached.append(gate.kind)
    return chains.get(check, [])
