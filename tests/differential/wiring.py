"""The model's reading of what kinds take, and of the rules of gates that need no run.

In an outline's `keys`, a parameter is always a table, with a list of kinds.
"""

from itertools import product

from differential.outline import listed_by, needs_of, slot_of


def type_of(outline, slot):
    """Return the slot's kind, followed by the list fields that lead to it if it is an item."""
    if slot not in outline.loop_of:
        return (outline.kinds[slot],)
    each = outline.stages[outline.loop_of[slot]]["for_each"]
    return *type_of(outline, each["artifact"]), each["field"]


def is_gathered(outline, name, slot):
    return name in outline.homes and not set(outline.lists_of[slot]) <= set(outline.lists_around[name])


class Wiring:
    def __init__(self, outline):
        self.outline, self.keys = outline, outline.keys

    def takes(self, name):
        return self.keys.get(self.outline.kind_of(name), {}).get("takes")

    def filling(self, name):
        """Return the slots of each parameter. Those that have no place are under None."""
        takes, found = self.takes(name) or {}, {}
        for slot in dict.fromkeys(listed_by(self.outline.stages[name])) if self.takes(name) is not None else ():
            fitting = [key for key, parameter in takes.items() if self._fits(name, slot, parameter)]
            found.setdefault(slot if slot in fitting else fitting[0] if len(fitting) == 1 else None, []).append(slot)
        return found

    def has_wrong_input(self, gates):
        return any(map(self._breaks_its_takes, self.outline.stages)) or any(
            self._is_given_more(name, gates) or any(self._breaks(name, gate) for gate in gates)
            for name in self.outline.homes
        )

    def passed_by(self, gate, name):
        """Return the subjects that a pass of this check counts for."""
        listed = self._subjects(gate, name)
        many = {slot for key, slots in self.filling(name).items() if self._is_many(name, key) for slot in slots}
        return {
            slot for slot in listed if slot in many or (len(listed) == 1 and not is_gathered(self.outline, name, slot))
        }

    def spared(self, gate):
        """Return the subjects that `unless` spares whoever wrote them."""
        paths = self.keys.get(gate["before"], {}).get("once", [])
        guarded = [name for name in self.outline.stages if self.outline.kind_of(name) == gate["before"]]
        keys = [self.filling(name).get(path.split(".")[0], []) for name in guarded for path in paths]
        is_keyed = paths and all(key and all(map(self._is_trusted, key)) for key in keys)
        return {slot for slot in self.outline.subjects_of(gate) if is_keyed or self._is_trusted(slot)}

    def companions(self, gate):
        """Return each subject with each slot that a pass of it also rests on."""
        outline, subjects = self.outline, self.outline.subjects_of(gate)
        return {
            (subject, slot)
            for name in outline.homes
            for subject, _, mine, theirs in self._shared_parameters(name, gate)
            for slot in (mine & theirs) - subjects.keys()
            if outline.kinds[slot] != gate["kind"] or slot in outline.loop_of
            if set(outline.lists_of[slot]) <= set(outline.lists_of[subject]) or not is_gathered(outline, name, slot)
        }

    def _fits(self, name, slot, parameter):
        wanted = [(kind, parameter["items"]) if "items" in parameter else (kind,) for kind in parameter["kind"]]
        return type_of(self.outline, slot) in wanted and (
            parameter.get("many") or not is_gathered(self.outline, name, slot)
        )

    def _is_many(self, name, key):
        return key is not None and self.takes(name)[key].get("many")

    def _subjects(self, gate, name):
        return set(listed_by(self.outline.stages[name])) & self.outline.subjects_of(gate).keys()

    def _breaks_its_takes(self, name):
        filling, needs = self.filling(name), set(needs_of(self.outline.stages[name]))
        return None in filling or any(
            (len(filling.get(key, [])) > 1 and not parameter.get("many"))
            or not (parameter.get("optional") or (key in filling and needs >= set(filling[key])))
            for key, parameter in (self.takes(name) or {}).items()
        )

    def _is_given_more(self, name, gates):
        outline = self.outline
        own = [gate for gate in gates if gate.get("before", "") == outline.kind_of(name)]
        subjects = [self._subjects(gate, name) for gate in own if "given" in gate]
        if self.takes(name) is not None or not any(subjects):
            return False
        others = set(listed_by(outline.stages[name])).difference(*subjects)
        return any(
            len(slots) > 1 or any(is_gathered(outline, name, slot) for slot in slots) for slots in subjects
        ) or any(type_of(outline, slot) not in [(gate.get("kind"),) for gate in own] for slot in others)

    def _breaks(self, name, gate):
        outline, stage = self.outline, self.outline.stages[name]
        if "given" in gate:
            subjects = outline.subjects_of(gate).keys()
            shared = self._shared_parameters(name, gate)
            return any((mine - subjects if is_many else mine) - theirs for _, is_many, mine, theirs in shared)
        is_followed = outline.kind_of(name) == gate.get("after", "") and not gate.keys() & {"sees_all", "never"}
        if not is_followed or slot_of(stage) in listed_by(stage):
            return False
        return bool(set(outline.lists_around[name]) - set(outline.lists_of[slot_of(stage)]))

    def _shared_parameters(self, name, gate):
        """Yield a subject, whether either takes many, and the slots that a guarded stage and a check give one name."""
        outline = self.outline
        checks = [other for other in outline.homes if outline.kind_of(other) == gate["kind"]]
        for check in checks if outline.kind_of(name) == gate["before"] else ():
            mine, theirs = self.filling(name), self.filling(check)
            subjects = self._subjects(gate, name) & self._subjects(gate, check)
            for subject, key in product(subjects, (mine.keys() & theirs.keys()) - {None}):
                yield subject, self._is_many(name, key) or self._is_many(check, key), set(mine[key]), set(theirs[key])

    def _is_trusted(self, slot):
        outline = self.outline
        if slot in outline.loop_of:
            return self._is_trusted(needs_of(outline.stages[outline.loop_of[slot]])[0])
        return all(slot_of(stage) != slot for stage in outline.stages.values()) or self._is_a_pure_tool(
            outline.kinds[slot]
        )

    def _is_a_pure_tool(self, kind, assumed=()):
        keys = self.keys.get(kind, {})
        if keys.get("llm_emitted", True) or "takes" not in keys:
            return False
        taken = {other for parameter in keys["takes"].values() for other in parameter["kind"]} - {kind, *assumed}
        return all(self._is_a_pure_tool(other, (kind, *assumed)) for other in taken)
