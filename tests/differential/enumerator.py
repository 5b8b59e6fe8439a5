"""The enumerator judges a plan by listing its states one by one, in every order of steps that a gate could notice.

Neither this module nor those that it imports share code with the compiler.
"""

from collections import defaultdict
from itertools import combinations_with_replacement, product

from differential.conditions import field_tests, items_at, passes, slot_tests
from differential.doubts import Doubts
from differential.machine import MAIN, Artifact, Gathered, State, item_of
from differential.outline import needs_of, slot_of
from differential.subjects import Subjects

MOST_ITEMS = 2


class TooManyStates(Exception):
    pass


def _sort_of_list(artifact, field):
    items = items_at(artifact, field)
    return None if items is None else bool(items)


def watch_for(gate, outline):
    return gate and (Subjects if "given" in gate else Doubts)(gate, outline)


class Enumeration:
    """Without `reduces`, it keeps every value and tries every order of all moves, even where no fault depends on it."""

    def __init__(self, outline, gates, artifacts, most_states=float("inf"), reduces=True):
        self.outline, self.gates, self._most_states = outline, gates, most_states
        #: Each fault has the number of moves in its shortest run, or None if it has no run.
        self.faults = {}
        self.is_endless, self.states = False, 0
        #: These are the numbers of the gates that bind some run where it comes to what they guard.
        self.binding = set()
        self._entered, self._taken = set(), set()
        # Exhaustion with no edge matters only where a group's handler carries the run on.
        self._exhaustible = {
            name
            for name in outline.homes
            if outline.is_limited(name) and (outline.edges[name, "exhausted"] or outline.is_handled(name))
        }
        # Once its writer has left, an edge or a loop of another stage may still look into these slots, or at these.
        edges = [edge for edge in outline.plan["edges"] if edge["condition"]]
        tests = [(slot_of(outline.stages[e["from"]]), test) for e in edges for test in slot_tests(e["condition"])]
        tests = [test for own, test in tests if test["artifact"] != own or own in outline.loop_of]
        self._inspected = {test["artifact"] for test in tests if "field" in test}
        self._inspected |= {outline.stages[group]["for_each"]["artifact"] for group in outline.loop_of.values()}
        self._used = {test["artifact"] for test in tests}.union(*map(needs_of, outline.stages.values()))
        self._reduces = reduces
        steps = [name for name in outline.homes if outline.kind_of(name)]
        overlapping = {name for name in steps if any(outline.are_concurrent(name, other) for other in steps)}
        for self._gate_number, gate in enumerate(gates or [None]):
            watch = watch_for(gate, outline)
            self._answers = {slot: self._distinct(slot, artifacts[kind], gate) for slot, kind in outline.kinds.items()}
            # For any other step, nothing can tell a start that is a move of its own from one that is not.
            self._lasting = {name for name in overlapping if watch and watch.minds_starts and watch.concerns(name)}
            # Threads share only the gate, so a move that does not touch it may as well be made first.
            self._local = {
                name
                for name in outline.homes
                if reduces and not (watch and (watch.concerns(name) or "for_each" in outline.stages[name]))
            }
            self._explore(watch)
        self._judge()

    def _distinct(self, slot, artifacts, gate):
        edges, stages = self.outline.plan["edges"], self.outline.plan["stages"]
        tests = [test for edge in edges for test in field_tests(edge["condition"]) if test["artifact"] == slot]
        tests += [gate] if gate and gate.get("kind") == self.outline.kinds[slot] else []
        tests += [gate["unless"]] if gate and "unless" in gate and slot in self.outline.subjects_of(gate) else []
        lists = [s["for_each"]["field"] for s in stages if "for_each" in s and s["for_each"]["artifact"] == slot]
        classes = {
            (*(passes(test, artifact) for test in tests), *(_sort_of_list(artifact, f) for f in lists)): artifact
            for artifact in artifacts
        }
        return list(map(Artifact, classes.values()))

    def _explore(self, watch):
        inputs = [entry["name"] for entry in self.outline.plan["inputs"]]
        fillings = product(*(self._answers[slot] for slot in inputs))
        queue = [(State(self.outline, watch, dict(zip(inputs, each, strict=True))), 0) for each in fillings]
        numbers = {state.key(): number for number, (state, _) in enumerate(queue)}
        sources, free = defaultdict(list), set()
        for number, (state, self._depth) in enumerate(queue):
            threads = state.live_threads()
            if not threads:
                free.add(number)
            for thread in sorted(threads, key=lambda thread: state.at[thread] not in self._local):
                known = len(queue)
                for is_way_out, following in self._moves(state, thread):
                    # Whatever the other branches do after a failure that ends the run, they can also do before it.
                    if not is_way_out and following.is_fatal(thread):
                        continue
                    reached = numbers.setdefault(following.key(), len(queue))
                    if reached == len(queue):
                        queue.append((following, self._depth + 1))
                    if is_way_out:
                        sources[reached].append(number)
                # Unless the move finds a new state, a loop of such moves could put the other threads off for ever.
                if state.at[thread] in self._local and len(queue) > known:
                    break
            if self.states + len(queue) > self._most_states:
                raise TooManyStates
        pending = list(free)
        while pending:
            earlier = set(sources[pending.pop()]) - free
            free |= earlier
            pending += earlier
        self.is_endless |= len(free) < len(queue)
        self.states += len(queue)

    def _moves(self, state, thread):
        """Yield each state that the thread's next move can give, and whether a loop may count on that move to end."""
        name, stage = state.at[thread], state.stage(thread)
        if thread in state.busy:
            if "produces" in stage:
                yield from self._endings(state, thread)
            elif state.can_join(thread):
                yield from self._joins(state.copy(), thread)
            return
        self._entered.add(name)
        for need in state.missing(thread):
            self._note(("missing-input", name, need), self._depth)
        if state.is_barred(thread):
            self._note(("gate-bypassed", name, None, self._gate_number), self._depth)
        if state.is_bound(thread):
            self.binding.add(self._gate_number)
        if (thread, name) in state.has_run:
            yield from self._exhaustions(state, thread)
        state = state.copy()
        if name in self._exhaustible:
            state.has_run |= {(thread, name)}
        if "produces" in stage:
            state.start_step(thread)
            yield from [(True, state)] if name in self._lasting else self._endings(state, thread)
        elif "parallel" in stage:
            state.enter(thread)
            yield True, state
        elif "for_each" in stage:
            yield from self._entries(state, thread, stage["for_each"])
        else:
            yield True, self._leave(state, thread, "succeeded")

    def _endings(self, state, thread):
        slot = state.stage(thread)["produces"]
        place, gate = state.place(slot, item_of(thread)), state.watch.gate if state.watch else {}
        is_used = slot in self._used or self.outline.kinds[slot] in (gate.get("after"), gate.get("given"))
        for artifact in [*self._answers[slot], None]:
            ended = state.copy()
            ended.end_step(thread, artifact)
            self._leave(ended, thread, "failed" if artifact is None else "succeeded")
            # States that differ only in what nothing will read again are one state.
            if self._reduces and not is_used:
                ended.slots.pop(place, None)
            elif self._reduces and slot not in self._inspected and place in ended.slots:
                ended.slots[place] = Gathered(is_whole=True, has_any=True)
            yield artifact is not None, ended

    def _joins(self, state, thread):
        stage = state.stage(thread)
        outcome, done = state.join(thread)
        # Items are not counted, so one that is done may stand for enough of them, and all of them may be too few.
        is_uncounted = "for_each" in stage and stage.get("at_least", 1) > 1 and done
        for each in ("succeeded", "failed") if is_uncounted else (outcome,):
            yield True, self._leave(state.copy(), thread, each)

    def _exhaustions(self, state, thread):
        name = state.at[thread]
        edges = self.outline.edges[name, "exhausted"]
        if edges:
            yield True, self._leave(state.copy(), thread, "exhausted")
        # The edge serves once, so a run that comes back after it fails.
        if not edges or self.outline.leads_to(edges[0][1]["to"], name):
            failed = state.copy()
            failed.go(thread, "failed")
            yield False, failed

    def _entries(self, state, thread, each):
        found = items_at(state.read(thread, each["artifact"]), each["field"])
        for count in [] if found is None else range(1, MOST_ITEMS + 1) if found else [0]:
            # Items that run at once are alike but for their values, so one order of the values will do.
            values, in_order = self._answers[each["as"]], each.get("in_order") or not self._reduces
            for items in product(values, repeat=count) if in_order else combinations_with_replacement(values, count):
                entered = state.copy()
                entered.enter(thread, items)
                yield True, entered
        if found != []:
            state.refuse_items(thread)
            yield found is None, self._leave(state, thread, "failed")

    def _leave(self, state, thread, outcome):
        name = state.at[thread]
        number = state.leave(thread, outcome)
        if number is not None:
            self._taken.add(number)
        elif outcome == "succeeded" and state.at[thread] == "failed":
            code = "implicit-failure" if len(self.outline.edges[name, outcome]) == 1 else "unhandled-outcome"
            self._note((code, name, None), self._depth + 1)
        if state.at[MAIN] == "done" and state.is_bound(MAIN):
            self.binding.add(self._gate_number)
        if state.has_passed_the_gate():
            self._note(("gate-bypassed", name, number, self._gate_number), self._depth + 1)
        return state

    def _note(self, fault, depth):
        self.faults[fault] = min(depth, self.faults.get(fault, depth))

    def _judge(self):
        outline, edges = self.outline, self.outline.plan["edges"]
        fillable = {entry["name"] for entry in outline.plan["inputs"]}
        fillable |= {slot_of(outline.stages[name]) for name in self._entered}
        self.faults = {
            fault: depth for fault, depth in self.faults.items() if fault[0] != "missing-input" or fault[2] in fillable
        }
        self.faults |= {("unreachable-stage", name, None): None for name in outline.stages if name not in self._entered}
        for number, edge in enumerate(edges):
            earlier = [other for n, other in outline.edges[edge["from"], "succeeded"] if n < number]
            is_exempt = (edge["to"] == "failed" and not field_tests(edge["condition"])) or (
                edge["condition"] is None and all(field_tests(other["condition"]) for other in earlier)
            )
            if edge["from"] in self._entered and number not in self._taken and not is_exempt:
                self.faults["dead-edge", edge["from"], number] = None
        is_held_back = self.is_endless or any(fault[0] == "unhandled-outcome" for fault in self.faults)
        ends = [edges[number]["to"] for number in self._taken if outline.homes[edges[number]["from"]] == MAIN]
        if not is_held_back and "done" not in ends:
            self.faults["never-done", None, None] = None
