"""Check the shape of a native plan, with advice for the forms that other tools use."""

import copy
import json
from collections.abc import Iterator
from functools import lru_cache
from typing import Final

from attrs import evolve

from plan_compiler.base.codes import Code
from plan_compiler.base.json_values import ABSENT, Json, Keys, at, is_number
from plan_compiler.base.limits import MAX_EDGES, MAX_STAGES
from plan_compiler.base.spelling import Misspelling
from plan_compiler.base.words import MOST_LISTED, literal, printable, quote
from plan_compiler.diagnostics.faults import Fault, Refusal
from plan_compiler.plan.model import DEFAULT_MAX_ITEMS
from plan_compiler.plan.structure import SCHEMA_VERSION, objects_under, start_edges
from plan_compiler.read.shape import ShapeChecker
from plan_compiler.registry import Registry
from plan_compiler.registry.shapes import allowed_values
from plan_compiler.schemas import published

_ORDER_BY_EDGES: Final = "stages are ordered by `edges`; `needs` lists the slots that a stage reads"
_ROLES: Final = {"router": bool, "parallel": list, "for_each": dict}
FOR_EACH_KEYS: Final = ("artifact", "field", "as", "start", "max_items", "in_order")
_WAIT_BY_READING: Final = (
    f"{_ORDER_BY_EDGES}. For a dependency graph, list the stages in one group, "
    '{"id": ..., "parallel": [...]}: each then waits for those whose slots it needs'
)
_A_GROUP: Final = 'a group, {"id": ..., "parallel": [...]}'
_QUORUM: Final = "for a group that succeeds once enough of its branches or items are done, use `at_least`"
_MISPLACED: Final = {
    **{("stage", key): _WAIT_BY_READING for key in ("depends_on", "dependsOn", "dependencies", "wait_for", "join")},
    **{("stage", key): f"`{key}` belongs inside `for_each`" for key in FOR_EACH_KEYS[1:]},
    ("`for_each`", "at_least"): "`at_least` belongs beside `for_each`, on the stage",
    **{("stage", key): _QUORUM for key in ("quorum", "min_success", "min_successes", "min_done", "required_successes")},
    ("stage", "branches"): "list the first stage of each branch under `parallel`",
    ("plan", "plan"): "do not wrap the plan: `goal`, `stages` and `edges` belong at the top",
    ("stage", "max_retries"): "use `max_visits`, which counts the first try too, and an edge that leads back",
    ("stage", "condition"): "a condition belongs on the edge that leads to this stage",
    ("stage", "inputs"): "list the slots that a stage reads under `needs`",
    ("stage", "next"): _ORDER_BY_EDGES,
    ("edge", "max_visits"): "`max_visits` belongs on the stage that this edge leads to",
}


def shape_faults(data: Json, registry: Registry) -> Iterator[Fault]:
    if isinstance(data, dict):
        if "lock_version" in data:
            message, advice = (
                "this is a lock, not a plan",
                "give the plan, and check it against the lock with `--locked`",
            )
            raise Refusal(Fault(Code.INVALID_SHAPE, ("lock_version",), message, advice, at_key=True))
        _refuse_other_versions(data.get("schema_version"))
        refuse_too_many(data, {"stages": MAX_STAGES, "inputs": MAX_STAGES, "edges": MAX_EDGES})
    for fault in _checker(tuple(registry.stage_fields)).faults(data):
        if not _stands_beside_for_each(data, fault):
            yield evolve(fault, stage=_stage_at(data, fault.place), help=_group_advice(data, fault) or fault.help)
    if isinstance(data, dict):
        yield from _kind_conflicts(data)
        yield from _role_conflicts(data, registry)
        yield from _quorum_faults(data)
        yield from _start_conflicts(data)
        if registry.stage_fields:
            yield from _extra_key_faults(data, registry)


def plan_schema(registry: Registry) -> Json:
    """Return the published schema for an editor, with the kinds and the stage keys that the config declares."""
    schema = copy.deepcopy(published("execution_plan"))
    stage, kinds = schema["$defs"]["stage"], list(registry.kinds)
    schema["$defs"]["input"]["properties"]["kind"]["enum"] = kinds
    for holder in (stage, stage["properties"]["produces"]):
        holder["properties"]["kind"]["enum"] = [*kinds, None]
    # With no kind stated, the slot's name is the kind, unless the stage inherits one by `overwrites`.
    stage["else"]["if"] = {"properties": {"kind": {"type": "null"}, "overwrites": {"enum": [False, None]}}}
    by_name = {"if": {"properties": {"kind": {"type": "null"}}}, "then": {"properties": {"name": {"enum": kinds}}}}
    stage["else"]["then"] = {
        "properties": {"produces": {"if": {"type": "string"}, "then": {"enum": kinds}, "else": by_name}}
    }
    for index, (name, field) in enumerate(registry.stage_fields.items()):
        # Its own `$id` keeps its references pointing into itself.
        own = field.to_dict()
        own = own | {"$id": f"urn:stage-field:{index}"} if "$ref" in json.dumps(own) else own
        is_required = name in registry.required_stage_fields
        stage["properties"][name] = True if is_required else {"anyOf": [own, {"type": "null"}]}
        stage["then"]["properties"][name] = {"type": "null"}
        stage["else"]["properties"] |= {name: own} if is_required else {}
    stage["else"]["required"] += registry.required_stage_fields
    return schema


def extra_keys(stage: Json, registry: Registry) -> str:
    """Return the keys of a checked stage that the config declares, with their defaults, as JSON text."""
    values = {}
    for name, schema in registry.stage_fields.items():
        value = stage[name] if _is_given(stage, name, registry) else schema.shape.default
        if value is not ABSENT:
            values[name] = schema.admit(value)[0]
    return json.dumps(values)


def refuse_too_many(data: dict[str, Json], limits: dict[str, int]) -> None:
    for key, most in limits.items():
        if isinstance(data.get(key), list) and len(data[key]) > most:
            message = f"the plan has {len(data[key]):,} {key}, over the limit of {most:,}, so it was not checked"
            advice = "split the work into smaller plans"
            raise Refusal(Fault(Code.LIMIT_EXCEEDED, (key,), message, advice, at_key=True))


@lru_cache(maxsize=32)
def _checker(extra_keys: tuple[str, ...]) -> ShapeChecker:
    schema = copy.deepcopy(published("execution_plan"))
    schema["$defs"]["stage"]["properties"] |= dict.fromkeys(extra_keys, True)
    # `_role_conflicts` and `_quorum_faults` say the same in better words.
    del schema["$defs"]["stage"]["then"], schema["$defs"]["stage"]["dependentSchemas"]
    return ShapeChecker(schema, _MISPLACED)


def _refuse_other_versions(version: Json) -> None:
    if is_number(version) and version != SCHEMA_VERSION:
        message = f"`schema_version` is {literal(version)}, and only version {SCHEMA_VERSION} can be read"
        advice = f"write the plan in version {SCHEMA_VERSION}, or use a newer compiler"
        raise Refusal(Fault(Code.UNSUPPORTED_VERSION, ("schema_version",), message, advice))


def _stands_beside_for_each(data: Json, fault: Fault) -> bool:
    """Say whether a key is missing from `for_each` because it stands one level up, where it has a fault of its own."""
    match fault.place, fault.subject:
        case ("stages", int(index), "for_each"), ("missing", key):
            return key in data["stages"][index]
    return False


def _group_advice(data: Json, fault: Fault) -> str | None:
    """Return advice for a fan-out or a join that is written as other tools write it."""
    if fault.code != Code.INVALID_SHAPE:
        return None
    match fault.place:
        case ("stages", _, "parallel") if not isinstance(value := at(data, fault.place), list) or not value:
            return f"a stage that does work has no `parallel`; to run stages at once, list their ids in {_A_GROUP}"
        case ("stages", _, "parallel", _) | ("stages", _, "for_each", "start") if isinstance(
            at(data, fault.place), dict | list
        ):
            return "write only the id of the branch's first stage; list its stages under `stages`, joined by `edges`"
        case ("edges", _, "to") if isinstance(at(data, fault.place), list):
            return f"an edge leads to one stage; to run several at once, lead it to {_A_GROUP}"
        case ("edges", _, "from") if isinstance(at(data, fault.place), list):
            return f"an edge leads from one stage; to wait for several, list them in {_A_GROUP}, and lead on from that"
    return None


def _stage_at(data: Json, keys: Keys) -> str | None:
    if len(keys) < 2 or keys[0] not in ("stages", "edges") or not isinstance(part := data[keys[0]][keys[1]], dict):
        return None
    name = part.get("id" if keys[0] == "stages" else "from")
    return name if isinstance(name, str) else None


def _invalid(data: Json, keys: Keys, message: str, advice: str) -> Fault:
    return Fault(Code.INVALID_SHAPE, keys, message, advice, stage=_stage_at(data, keys), subject=message)


def _kind_conflicts(data: dict[str, Json]) -> Iterator[Fault]:
    for index, stage in objects_under(data, "stages"):
        if type(produces := stage.get("produces")) is dict:
            outer, inner = stage.get("kind"), produces.get("kind")
            if isinstance(outer, str) and isinstance(inner, str) and outer != inner:
                message = f"`kind` is {quote(outer)} but `produces.kind` is {quote(inner)}; a stage has one kind"
                yield _invalid(data, ("stages", index, "kind"), message, "keep one of the two")


def _roles(stage: dict[str, Json]) -> list[str]:
    """Return the keys that make a stage a router or a group.

    `"parallel": true` does not, so only that value is at fault.
    """
    return [key for key, form in _ROLES.items() if stage.get(key) and isinstance(stage[key], form)]


def _role_conflicts(data: dict[str, Json], registry: Registry) -> Iterator[Fault]:
    work_keys = {*published("execution_plan")["$defs"]["stage"]["then"]["properties"], *registry.stage_fields}
    for index, stage in objects_under(data, "stages"):
        if stage.keys().isdisjoint(_ROLES) or not (roles := _roles(stage)):
            continue
        for key in (key for key in stage if key in roles[1:] or (key in work_keys and stage[key] is not None)):
            message = f"a stage with {quote(roles[0])} does no work of its own, so it cannot have {quote(key)}"
            advice = f"remove {quote(key)}, or give it to a stage of its own; only `id` and limits stay here"
            yield _invalid(data, ("stages", index, key), message, advice)


def _quorum_faults(data: dict[str, Json]) -> Iterator[Fault]:
    for index, stage in objects_under(data, "stages"):
        if not is_number(wanted := stage.get("at_least")):
            continue
        keys, branches, each = ("stages", index, "at_least"), stage.get("parallel"), stage.get("for_each")
        if branches is None and each is None:
            message = "`at_least` counts the branches or items of a group, and this stage is no group"
            yield _invalid(data, keys, message, "move it beside `parallel` or `for_each`, or remove it")
        elif isinstance(branches, list) and 0 < len(branches) < wanted:
            message = f"`at_least` is {literal(wanted)}, but `parallel` lists only {len(branches):,}"
            yield _invalid(data, keys, message, f"write a whole number from 1 to {len(branches):,}, or add branches")
        elif isinstance(each, dict) and is_number(most := each.get("max_items") or DEFAULT_MAX_ITEMS) and most < wanted:
            message = f"`at_least` is {literal(wanted)}, but `max_items` allows only {literal(most)}"
            yield _invalid(data, keys, message, f"write a whole number from 1 to {literal(most)}, or raise `max_items`")


def _start_conflicts(data: dict[str, Json]) -> Iterator[Fault]:
    for number, (index, edge) in enumerate(start_edges(data)):
        start, target = data.get("start"), edge.get("to")
        if number:
            message = "a second edge leads from `start`, but a run starts at one stage"
            advice = 'keep one; to run several at once, start at a group, {"id": ..., "parallel": [...]}'
            yield _invalid(data, ("edges", index), message, advice)
        elif isinstance(condition := edge.get("condition"), dict) and condition.get("type") != "always":
            message = "the edge from `start` has a condition, but a run always starts at one stage"
            yield _invalid(data, ("edges", index, "condition"), message, "branch after the first stage instead")
        elif isinstance(start, str) and isinstance(target, str) and start != target:
            message = f"the edge from `start` leads to {quote(target)}, but the `start` key is {quote(start)}"
            yield _invalid(data, ("edges", index, "to"), message, "keep one of the two")


def _extra_key_faults(data: dict[str, Json], registry: Registry) -> Iterator[Fault]:
    for name, schema in registry.stage_fields.items():
        branches = schema.shape.branches
        advice = f"set {quote(name)} to {printable(allowed_values(branches, MOST_LISTED))}"
        choices = [value for branch in branches for value in branch.values or ()]
        for index, stage in objects_under(data, "stages"):
            keys = ("stages", index, name)
            if any(stage.get(key) for key in _ROLES):
                continue
            if _is_given(stage, name, registry):
                for inner, problem in schema.admit(stage[name])[1][:1]:
                    message = f"{quote(name)} does not fit its schema in the config: {printable(problem)}"
                    spelling = None if inner else Misspelling(stage[name], choices, is_value=True)
                    yield evolve(_invalid(data, keys + inner, message, advice), misspelling=spelling)
            elif name in registry.required_stage_fields and not _misspelt_in(stage, name, registry):
                message = f"this stage is missing {quote(name)}, which the config requires of every stage"
                yield _invalid(data, keys[:2], message, advice)


def _is_given(stage: dict[str, Json], name: str, registry: Registry) -> bool:
    """Say whether a stage has one of the config's keys.

    Null leaves an optional key out, but is a value for a required one.
    """
    return name in stage and (stage[name] is not None or name in registry.required_stage_fields)


def _misspelt_in(stage: dict[str, Json], name: str, registry: Registry) -> bool:
    known = published("execution_plan")["$defs"]["stage"]["properties"].keys() | registry.stage_fields.keys()
    return any(Misspelling(key, [name]).slips() for key in stage.keys() - known)
