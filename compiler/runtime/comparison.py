"""Say in words how two compiled plans differ."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from attrs import asdict, evolve

from plan_compiler.base.conditions import ALWAYS
from plan_compiler.base.json_values import ABSENT, COMPARISONS, Json, Keys, comparable, pointer
from plan_compiler.base.words import clipped, counted, literal, names, quote
from plan_compiler.plan.change import Change
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import DONE, Edge
from plan_compiler.plan.rule_wording import rules_in_words
from plan_compiler.plan.structure import unstructure
from plan_compiler.plan.wording import gate_in_words, in_words
from plan_compiler.registry import Gate, Kind, Registry
from plan_compiler.registry.class_validators import has_validators
from plan_compiler.registry.gate import Exemption
from plan_compiler.runtime.executable import ExecutablePlan

_Key = TypeVar("_Key", bound=Hashable)


def changes_between(old: ExecutablePlan, new: ExecutablePlan) -> Iterator[Change]:
    """Yield each difference in what the digest covers, in the config's stage keys, and in the settings of a lock."""
    found = list(_changes(old, new))
    if not found and old.digest != new.digest:
        found = [((), "the stages, inputs or edges are listed in another order")]
    defaults = _changed_defaults(old.flow, new.flow)
    for keys, text in found:
        stage = new.stages[int(keys[1])].id if keys and keys[0] == "stages" and len(keys) > 1 else None
        if keys and keys[2:] == ("max_visits",) and stage in defaults:
            yield Change(defaults[stage], keys, stage, is_default_limit=True)
        else:
            yield Change(text, keys, stage)
    if old.binds_settings and new.binds_settings:
        yield from _setting_changes(old, new)


def _setting_changes(old: ExecutablePlan, new: ExecutablePlan) -> Iterator[Change]:
    """Yield each difference in the ceiling and the kinds' settings, none of which the digest covers."""
    for _, change in _differences({"max_cost": old.ceiling}, {"max_cost": new.ceiling}):
        yield Change(f"in the config, {change}", None, None)
    for name in (name for name in old.kinds if name in new.kinds):
        was, now = old.kinds[name], new.kinds[name]
        before, after = ({"cost": kind.cost, "idempotent": kind.idempotent} for kind in (was, now))
        for _, change in _differences(before, after):
            yield Change(f"in kind {quote(name)}, {change}", None, None)
        if has_validators(was.schema) != (has_some := has_validators(now.schema)):
            yield Change(f"kind {quote(name)} has {'gained' if has_some else 'lost its'} validators", None, None)


def rules_lacking(plan: ExecutablePlan, other: ExecutablePlan | Registry) -> list[str]:
    """Name each gate, and each rule of the kinds of the plan's stages, that `other` has and the plan lacks."""
    is_unwatched = isinstance(other, ExecutablePlan) and other.gates_are_watched and not plan.gates_are_watched
    lacking = [gate_title(gate) for gate in other.gates if is_unwatched or not _is_kept(gate, plan.gates)]
    for name in dict.fromkeys(stage.kind for stage in plan.stages if stage.is_step and stage.kind in other.kinds):
        lacking += _rules_only_in(other.kinds[name], plan.kinds[name], name)
    return lacking


def _is_kept(gate: Gate, gates: Iterable[Gate]) -> bool:
    """Tell whether one of the gates is this one, or differs only in that its `unless` spares less."""
    bare = evolve(gate, unless=None)
    return any(evolve(each, unless=None) == bare and _spares_no_more(each.unless, gate.unless) for each in gates)


def _spares_no_more(new: Exemption | None, old: Exemption | None) -> bool:
    if new is None or new == old:
        return True
    if old is None or new.op is None or (new.field, new.op) != (old.field, old.op):
        return False
    bounds: tuple[Json, Json] = new.value, old.value
    return COMPARISONS[new.op](*bounds)


def _rules_only_in(kind: Kind, other: Kind, name: str) -> list[str]:
    shared = [rule for rule, _ in rules_in_words(other)]
    # A lower maximum keeps a limit, and more people keep a number of them.
    shared += (old for old in kind.limits for new in other.limits if old == evolve(new, max=max(old.max, new.max)))
    shared += [("people", kind.people)] * (other.people > kind.people)
    return [f"the rule that {quote(name)} {words}" for rule, words in rules_in_words(kind) if rule not in shared]


def gate_title(gate: Gate) -> str:
    if gate.name:
        return f"the gate {literal(gate.name)}"
    return f"the gate that demands {gate_in_words(gate)} before {quote(gate.before or DONE)}"


def _changes(earlier: ExecutablePlan, later: ExecutablePlan) -> Iterator[tuple[Keys | None, str]]:
    old, new = unstructure(earlier.normalised), unstructure(later.normalised)
    flow = later.flow
    for key in ("goal", "start", "inputs"):
        for _, change in _differences(old[key], new[key], (key,)):
            yield (key,), change
    for name, before, after in _paired(*({stage["id"]: stage for stage in plan["stages"]} for plan in (old, new))):
        if after is ABSENT:
            yield ("stages",), f"stage {quote(name)} was removed"
        elif before is ABSENT:
            yield ("stages", flow.index[name], "id"), f"stage {quote(name)} was added"
        else:
            for keys, change in _differences(before, after):
                yield ("stages", flow.index[name], keys[0]), f"in stage {quote(name)}, {change}"
    yield from _edge_changes(earlier.flow, flow)
    for name, before, after in _paired(earlier.kinds, later.kinds):
        if before is not ABSENT and after is not ABSENT:
            was, now = ({"llm_emitted": kind.llm_emitted} | kind.schema.to_dict() for kind in (before, after))
            yield from ((None, f"in kind {quote(name)}, {change}") for _, change in _differences(was, now))
            yield from ((None, f"{rule} was removed") for rule in _rules_only_in(before, after, name))
            yield from ((None, f"{rule} was added") for rule in _rules_only_in(after, before, name))
    fields = [{name: schema.to_dict() for name, schema in side.stage_fields.items()} for side in (earlier, later)]
    yield from ((None, f"in the config's stage keys, {change}") for _, change in _differences(fields[0], fields[1]))
    yield from ((None, change) for change in _gate_changes(earlier.gates, later.gates))


def _changed_defaults(earlier: Flow, later: Flow) -> dict[str, str]:
    """Return a sentence for each stage whose limit has changed, and is either a default or none in both plans."""
    was, now = _stated_limits(earlier), _stated_limits(later)
    told = {}
    for name in (later.stages.keys() & earlier.stages.keys()) - was.keys() - now.keys():
        if limit := later.limits.get(name):
            told[name] = f"stage {quote(name)} is on a loop, and now has the default limit of {counted(limit, 'visit')}"
        else:
            told[name] = f"stage {quote(name)} no longer has a default limit on its visits"
    return told


def _stated_limits(flow: Flow) -> dict[str, int]:
    """A compiled plan has its default limits written out. They are those that would come back if they were removed."""
    highest = {loop[0]: max(flow.limits.get(name, 0) for name in loop) for loop in flow.loops}
    suspects = {name for name, loop in flow.loop_of.items() if flow.limits.get(name) == highest[loop[0]]}
    stages = tuple(evolve(stage, max_visits=None) if stage.id in suspects else stage for stage in flow.plan.stages)
    restored = Flow(evolve(flow.plan, stages=stages)).limits
    return {name: limit for name, limit in flow.limits.items() if name not in suspects or restored.get(name) != limit}


def _gate_changes(earlier: Sequence[Gate], later: Sequence[Gate]) -> Iterator[str]:
    """Pair each new gate with a removed one on the same check and the same stages, and name the keys that differ."""

    def purpose(gate: Gate) -> tuple[str | None, ...]:
        return gate.kind, gate.field, gate.after, gate.before

    def rule(gate: Gate) -> Json:
        return asdict(evolve(gate, name=None))

    def whole(gate: Gate) -> str:
        switches = [key for key in ("sees_all", "per_item", "repeatable") if getattr(gate, key)]
        return f"{gate_title(gate)}, with {names(switches)}," if switches else gate_title(gate)

    removed = [gate for gate in earlier if gate not in later]
    for gate in (gate for gate in later if gate not in earlier):
        if old := next((old for old in removed if purpose(old) == purpose(gate)), None):
            removed.remove(old)
            yield from (f"in {gate_title(gate)}, {change}" for _, change in _differences(rule(old), rule(gate)))
        else:
            yield f"{whole(gate)} was added"
    yield from (f"{whole(gate)} was removed" for gate in removed)


def _edge_changes(earlier: Flow, later: Flow) -> Iterator[tuple[Keys, str]]:
    def told(edge: Edge) -> str:
        condition = "" if edge.condition is ALWAYS else f" ({clipped(in_words(edge.condition), 200)})"
        return f"the edge from {quote(edge.source)} to {quote(edge.target)}{condition}"

    for name in {**later.outgoing, **earlier.outgoing}:
        old, new = earlier.outgoing.get(name, []), later.outgoing.get(name, [])
        before, after = set(old), set(new)
        yield from ((("edges",), f"{told(edge)} was removed") for edge in old if edge not in after)
        yield from ((("edges", edge.index), f"{told(edge)} was added") for edge in new if edge not in before)
        # Only the order among the edges for one outcome decides anything.
        for outcome in dict.fromkeys(edge.outcome for edge in new):
            was = dict.fromkeys(edge for edge in old if edge in after and edge.outcome == outcome)
            now = dict.fromkeys(edge for edge in new if edge in before and edge.outcome == outcome)
            places = {edge: place for place, edge in enumerate(was)}
            for place, edge in enumerate(now):
                if place != places[edge]:
                    when = "earlier" if place < places[edge] else "later"
                    yield ("edges", edge.index), f"{told(edge)} is now tried {when}"


def _paired(old: Mapping[_Key, Json], new: Mapping[_Key, Json]) -> Iterator[tuple[_Key, Json, Json]]:
    return ((key, old.get(key, ABSENT), new.get(key, ABSENT)) for key in {**new, **old})


def _differences(old: Json, new: Json, keys: Keys = ()) -> Iterator[tuple[Keys, str]]:
    place = quote(pointer(keys)[1:])
    if isinstance(old, dict) and isinstance(new, dict):
        for key, before, after in _paired(old, new):
            yield from _differences(before, after, (*keys, key))
    elif old is ABSENT or new is ABSENT:
        yield keys, f"{place} was {'added' if old is ABSENT else 'removed'}"
    elif comparable(old) != comparable(new):
        yield keys, f"{place} changed from {literal(old)} to {literal(new)}"
