"""The model's view of a plan's graph: its branches, who waits for whom, and the faults that need no run."""

from collections import defaultdict
from itertools import combinations, product, starmap

from differential.conditions import field_tests, outcome_of, slot_tests


def closure(firsts, following):
    found = list(dict.fromkeys(firsts))
    for entry in found:
        found += [other for other in dict.fromkeys(following(entry)) if other not in found]
    return found


def firsts_of(stage):
    return [stage["for_each"]["start"]] if "for_each" in stage else stage.get("parallel", [])


def slot_of(stage):
    return stage["for_each"]["as"] if "for_each" in stage else stage.get("produces")


def needs_of(stage):
    return [stage["for_each"]["artifact"]] if "for_each" in stage else stage.get("needs", [])


def listed_by(stage):
    return needs_of(stage) + stage.get("optional_needs", [])


class Outline:
    """A branch is the pair of its group and its first stage. A stage's home is the branches around it, outside in."""

    def __init__(self, plan, item_kinds, keys=None):
        #: `keys` has what the config says of each kind, besides its schema.
        self.plan, self.keys = plan, keys or {}
        self.stages = {stage["id"]: stage for stage in plan["stages"]}
        self.start = plan.get("start", plan["stages"][0]["id"])
        self.edges, self.targets = defaultdict(list), defaultdict(list)
        for number, edge in enumerate(plan["edges"]):
            self.edges[edge["from"], outcome_of(edge)].append((number, edge))
            self.targets[edge["from"]] += [edge["to"]] if edge["to"] in self.stages else []
        self.homes, self.has_shared_stage = {}, False
        self._settle(self.start, ())
        #: Each stage has the `for_each` groups around it, and each slot has those in which it is per item.
        self.lists_around = {name: self._lists(home) for name, home in self.homes.items()}
        self.lists_of = {entry["name"]: () for entry in plan["inputs"]}
        self.kinds = {entry["name"]: entry["kind"] for entry in plan["inputs"]}
        for name, stage in self.stages.items():
            if slot_of(stage) and not stage.get("overwrites"):
                own = (name,) if "for_each" in stage else ()
                self.lists_of[slot_of(stage)] = self.lists_around[name] + own if name in self.homes else ()
                self.kinds[slot_of(stage)] = stage.get("kind")
        each_list = [stage["for_each"] for stage in plan["stages"] if "for_each" in stage]
        for each in each_list * len(each_list):
            self.kinds[each["as"]] = item_kinds.get((self.kinds[each["artifact"]], each["field"]))
        self.loop_of = {slot_of(stage): name for name, stage in self.stages.items() if "for_each" in stage}
        self._kinds_of_steps = {name: self.kinds.get(stage.get("produces")) for name, stage in self.stages.items()}
        self.has_groups = any(map(firsts_of, plan["stages"]))
        branches = {branch for home in self.homes.values() for branch in home}
        self.waits = {branch: self._awaited(branch) for branch in branches}

    def kind_of(self, name):
        """Return the kind of a step. A router, a group and an end have none."""
        return self._kinds_of_steps.get(name)

    def subjects_of(self, gate):
        """Return each subject of a gate with `given`, with its source: the slot of its list, or else itself."""
        given = [slot for slot, kind in self.kinds.items() if kind == gate["given"] and slot not in self.loop_of]
        if "items" not in gate:
            return {slot: slot for slot in given}
        loops = [self.stages[group]["for_each"] for group in self.loop_of.values()]
        return {e["as"]: e["artifact"] for e in loops if e["artifact"] in given and e["field"] == gate["items"]}

    def catches(self, group):
        return "at_least" in self.stages[group] or bool(self.edges[group, "failed"])

    def conditions_of(self, name):
        return [edge["condition"] for edge in self.plan["edges"] if edge["from"] == name]

    def leads_to(self, first, name):
        return first in self.stages and name in closure([first], self.targets.__getitem__)

    def is_limited(self, name):
        """Return whether a run can come back to the stage, and find a limit there: its own, or that of a free cycle."""
        is_stated = "max_visits" in self.stages[name]

        def onward(source):
            return [other for other in self.targets[source] if is_stated or "max_visits" not in self.stages[other]]

        return name in closure(onward(name), onward)

    def is_handled(self, name):
        return any(self.catches(group) for group, _ in self.homes[name])

    def forks(self, one, other):
        """Yield each group whose branches or items can run the two stages at the same time."""
        for mine, theirs in zip(self.homes[one], self.homes[other], strict=False):
            if mine != theirs:
                if mine[0] == theirs[0] and not (
                    theirs in self._all_awaited(mine) or mine in self._all_awaited(theirs)
                ):
                    yield mine[0]
                return
            if self._is_at_once(mine[0]):
                yield mine[0]

    def are_concurrent(self, one, other):
        return any(self.forks(one, other))

    def rival_uses(self, gates):
        """Return a fault for each guarded stage that can run beside one whose subject has the same source."""
        return {("gate-bypassed", name, None) for gate in gates if "given" in gate for name in self._rivals_under(gate)}

    def faults(self, gates, concurrent_kinds):
        """Return the codes of the names phase that are about groups."""
        if self.has_shared_stage:
            return {"shared-stage"}
        groups = [name for name in self.homes if "parallel" in self.stages[name]]
        clashing = {group for group in groups if self._branches_write_one_slot(group)}
        found = {
            "race": clashing or self._items_write_one_slot() or self._steps_race(gates, concurrent_kinds),
            "deadlock": any(branch in self._all_awaited(branch) for branch in self.waits if branch[0] not in clashing),
            "per-item-slot": any(map(self._misuses_a_per_item_slot, self.homes)),
        }
        return {code for code, is_found in found.items() if is_found}

    def _rivals_under(self, gate):
        subjects = self.subjects_of(gate)
        guarded = [name for name in self.homes if self.kind_of(name) == gate["before"]]
        sources = {name: {subjects.get(slot) for slot in listed_by(self.stages[name])} - {None} for name in guarded}
        pairs = product(guarded, repeat=2)
        return [one for one, other in pairs if sources[one] & sources[other] and self.are_concurrent(one, other)]

    def _settle(self, first, home):
        for name in closure([first], self.targets.__getitem__):
            if name in self.homes:
                self.has_shared_stage = True
                continue
            self.homes[name] = home
            for inner in firsts_of(self.stages[name]):
                self._settle(inner, (*home, (name, inner)))

    def _lists(self, home):
        return tuple(group for group, _ in home if "for_each" in self.stages[group])

    def _is_at_once(self, group):
        return "for_each" in self.stages[group] and not self.stages[group]["for_each"].get("in_order")

    def _written_in(self, branch):
        return {slot_of(self.stages[name]) for name, home in self.homes.items() if branch in home} - {None}

    def _awaited(self, branch):
        read = set()
        for name in (name for name, home in self.homes.items() if branch in home):
            read |= set(listed_by(self.stages[name]))
            read |= {test["artifact"] for condition in self.conditions_of(name) for test in slot_tests(condition)}
        siblings = [(branch[0], first) for first in firsts_of(self.stages[branch[0]]) if first != branch[1]]
        return [sibling for sibling in siblings if read & self._written_in(sibling)]

    def _all_awaited(self, branch):
        return closure(self.waits[branch], self.waits.__getitem__)

    def _branches_write_one_slot(self, group):
        written = [self._written_in((group, first)) for first in self.stages[group]["parallel"]]
        return any(one & other for one, other in combinations(written, 2))

    def _items_write_one_slot(self):
        return any(
            self._is_at_once(group) and group not in self.lists_of[self.stages[name]["produces"]]
            for name, groups in self.lists_around.items()
            for group in groups
            if "produces" in self.stages[name]
        )

    def _steps_race(self, gates, concurrent_kinds):
        steps = [name for name in self.homes if "produces" in self.stages[name]]
        for one, other in product(steps, repeat=2):
            for fork in self.forks(one, other):
                if self.kind_of(one) not in concurrent_kinds or any(
                    self.kind_of(one) == gate.get("before") and self._gate_races(gate, one, other, fork)
                    for gate in gates
                ):
                    return True
        return False

    def _gate_races(self, gate, guarded, other, fork):
        if "given" not in gate:
            is_apart = gate.get("per_item") and "for_each" in self.stages[fork]
            return not is_apart and self.kind_of(other) in (gate.get("kind"), gate.get("after"))
        subjects = self.subjects_of(gate)

        def is_one_thing(mine, theirs):
            if mine == theirs and fork not in self.lists_of[mine]:
                return True
            is_one_list = "items" in gate and subjects[mine] == subjects[theirs]
            is_one_visit = mine == theirs and fork == self.loop_of.get(mine)
            return is_one_list and not is_one_visit and fork not in self.lists_of[subjects[mine]]

        listed = ([slot for slot in listed_by(self.stages[name]) if slot in subjects] for name in (guarded, other))
        return self.kind_of(other) == gate["kind"] and any(starmap(is_one_thing, product(*listed)))

    def _misuses_a_per_item_slot(self, name):
        stage = self.stages[name]
        used = [test["artifact"] for condition in self.conditions_of(name) for test in field_tests(condition)]
        used += needs_of(stage) if "for_each" in stage else []
        if stage.get("overwrites"):
            used.append(stage["produces"])
            if any(slot_of(self.stages[group]) == stage["produces"] for group in self.lists_around[name]):
                return True
        return any(not set(self.lists_of[slot]) <= set(self.lists_around[name]) for slot in used)
