"""Decide what may enter a slot. Each public function returns a copy, or raises `Refused`.

Whatever is admitted fresh, `admit_stored` returns unchanged, so a run replays as it ran.
"""

import json
from itertools import chain, islice
from typing import Final, TypeAlias

from plan_compiler.base.files import MAX_BYTES, unique_keys
from plan_compiler.base.json_values import MAX_DEPTH, Json, NotJson, plain_copy
from plan_compiler.base.replies import Sought, UnreadableReply, find_list_or_scalar, find_object, require_alone
from plan_compiler.registry.answers import Reading, read_answer, with_listed_case
from plan_compiler.registry.demands import Demands, read_numbers
from plan_compiler.registry.pydantic_models import as_data, validated
from plan_compiler.registry.schema import Schema
from plan_compiler.registry.validation import MOST_PROBLEMS, NO_BRANCH, Refused, problems
from plan_compiler.schemas import published

# Admission holds several copies of each object and list, so `{},` takes 200 times the memory of its text.
MAX_CONTAINERS: Final = 1_000_000

# The stage keys that only a config declares, by the index of their stage.
_ExtraKeys: TypeAlias = dict[int, dict[str, Json]]


def admit_reply(schema: Schema, answer: object, demands: Demands) -> Json:
    """Admit a step's answer. A `str`, for a kind that is no string, is read as a model's reply."""
    is_reply = isinstance(answer, str) and not schema.is_string
    return admit_fresh(schema, _value_in(str(answer), schema, demands) if is_reply else answer, demands)


def admit_fresh(schema: Schema, artifact: object, demands: Demands) -> Json:
    """Admit an answer or an input that is given now."""
    never_defaulted = demands.stated + demands.lists
    data = as_data(artifact, never_defaulted)
    _require_few_containers(data)
    data, extra_keys = _without_extra_keys(schema, _copy(data))
    try:
        answer = _read(schema, data, demands)
    except Refused:
        # Letter case is mended only in a refused answer, so that a valid one is never changed.
        if (mended := with_listed_case([schema.unicode_shape], data)) == data:
            raise
        answer = _read(schema, mended, demands)
    if schema.model is not None:
        made = validated(schema.model, answer.given)
        # An object of the class has been through its validators, and a second pass must not change it again.
        if not isinstance(artifact, schema.model):
            answer = _read(schema, _copy(as_data(made, never_defaulted, answer.given)), demands)
    read_numbers(schema.shape, answer.filled, demands)
    # Reading back adds and drops values but alters none, so it does not matter here that Python takes 1 for true.
    if admit_stored(schema, answer.filled) != answer.filled:
        raise Refused([((), "it fits several forms of a union, so it would not be read back as it was given")])
    return _with_extra_keys(answer.filled, extra_keys)


def admit_stored(schema: Schema, artifact: object) -> Json:
    """Admit an entry of a saved run. Saved runs always open, so this must never refuse or change more than it does."""
    data, extra_keys = _without_extra_keys(schema, _copy(artifact), is_stored=True)
    value, found = schema.admit(data)
    if found:
        raise Refused(found)
    return _with_extra_keys(value, extra_keys)


def _value_in(reply: str, schema: Schema, demands: Demands) -> Json:
    if len(reply) > MAX_BYTES:
        raise Refused([((), "the reply is over 16 MiB, so it was not read")])
    text, decoder = reply.removeprefix("\ufeff"), json.JSONDecoder(object_pairs_hook=unique_keys)
    objects = [branch for branch in schema.shape.branches if "object" in branch.types]
    keys = ["stages"] if schema.describes_plans else {name for branch in objects for name in branch.declared}
    try:
        sought = Sought.answer_with(keys)
        value = find_object(text, decoder, sought)[0] if objects else find_list_or_scalar(text, decoder)
        if demands.stated:
            require_alone(text, decoder)
        return value
    except UnreadableReply as error:
        raise Refused([((), f"{error.message}; {error.advice}")]) from None
    except ValueError as error:
        raise Refused([((), f"the reply cannot be read: {error}")]) from None
    except RecursionError:
        raise Refused([((), "the reply is nested too deeply")]) from None


def _read(schema: Schema, data: Json, demands: Demands) -> Reading:
    answer = read_answer(schema.unicode_shape, data, demands)
    filled = _copy(answer.filled)
    invalid = list(islice(problems(schema.unicode_shape, filled), MOST_PROBLEMS))
    unsound = [problem for problem in answer.problems[:MOST_PROBLEMS] if not (invalid and problem[1] == NO_BRANCH)]
    if invalid or unsound:
        raise Refused(dict.fromkeys(invalid + unsound))
    return answer._replace(filled=filled)


def _require_few_containers(data: object) -> None:
    level, left = [data] if isinstance(data, dict | list) else [], MAX_CONTAINERS
    for _ in range(MAX_DEPTH):
        if (left := left - len(level)) < 0:
            raise Refused([((), f"it has more than {MAX_CONTAINERS:,} objects and lists")])
        members = chain.from_iterable(each.values() if isinstance(each, dict) else each for each in level)
        if not (level := list(islice((each for each in members if isinstance(each, dict | list)), left + 1))):
            return


def _copy(data: object) -> Json:
    try:
        return plain_copy(data)
    except NotJson as error:
        raise Refused([(error.keys, str(error))]) from None


def _without_extra_keys(schema: Schema, plan: Json, is_stored: bool = False) -> tuple[Json, _ExtraKeys]:
    """Take a config's own stage keys out of an artifact that is a plan. Only compiling that plan can judge them."""
    if not (schema.describes_plans and isinstance(plan, dict) and isinstance(plan.get("stages"), list)):
        return plan, {}
    known = set(published("execution_plan")["$defs"]["stage"]["properties"])
    if is_stored:
        # A config could once declare `at_least` as a key of its own, with any value, and saved runs may hold that.
        known.remove("at_least")
    elif stage_shape := schema.shape.items_of("stages"):
        # An edge can test whatever the kind declares, so the analysis trusts the schema on it.
        known.update(key for branch in stage_shape.branches for key in branch.declared)
    stages = ((index, stage) for index, stage in enumerate(plan["stages"]) if isinstance(stage, dict))
    return plan, {index: {key: stage.pop(key) for key in list(stage) if key not in known} for index, stage in stages}


def _with_extra_keys(plan: Json, extra_keys: _ExtraKeys) -> Json:
    for index, keys in extra_keys.items():
        plan["stages"][index] |= keys
    return plan
