"""What may enter a slot. Both functions return a copy, or raise `Refused`.

Whatever `admit_fresh` returns, `admit_stored` returns unchanged, so a run replays as it ran.
"""

from itertools import islice

from plan_compiler.base.json_values import Json, NotJson, comparable, plain_copy
from plan_compiler.registry.answers import Answer, read_answer
from plan_compiler.registry.demands import Demands
from plan_compiler.registry.models import as_data, validated
from plan_compiler.registry.numbers import read_numbers
from plan_compiler.registry.plan_kind import with_own_keys, without_own_keys
from plan_compiler.registry.problems import MOST_PROBLEMS, NO_BRANCH, Refused, problems
from plan_compiler.registry.schema import Schema


def admit_fresh(schema: Schema, artifact: object, demands: Demands) -> Json:
    """An answer or an input that is given now."""
    data = as_data(artifact, demands.stated)
    data, own_keys = without_own_keys(schema, _copy(data)) if schema.describes_plans else (data, {})
    answer = _read(schema, data, demands)
    if schema.model is not None:
        made = validated(schema.model, answer.given)
        # An object of the class has been through its validators, and a second pass must not change it again.
        if not isinstance(artifact, schema.model):
            answer = _read(schema, as_data(made, demands.stated, answer.given), demands)
    read_numbers(schema.shape, answer.filled, demands)
    if comparable(admit_stored(schema, answer.filled)) != comparable(answer.filled):
        raise Refused([((), "it fits several forms of a union, so it would not be read back as it was given")])
    return with_own_keys(answer.filled, own_keys)


def admit_stored(schema: Schema, artifact: object) -> Json:
    """An entry of a saved run. Saved runs always open, so this must never refuse more, or change more, than now."""
    data, own_keys = without_own_keys(schema, _copy(artifact))
    value, found = schema.admit(data)
    if found:
        raise Refused(found)
    return with_own_keys(value, own_keys)


def _read(schema: Schema, data: object, demands: Demands) -> Answer:
    answer = read_answer(schema.unicode_shape, _copy(data), frozenset(demands.stated))
    filled = _copy(answer.filled)
    invalid = list(islice(problems(schema.unicode_shape, filled), MOST_PROBLEMS))
    unsound = [problem for problem in answer.problems[:MOST_PROBLEMS] if not (invalid and problem[1] == NO_BRANCH)]
    if invalid or unsound:
        raise Refused(dict.fromkeys(invalid + unsound))
    return answer._replace(filled=filled)


def _copy(data: object) -> Json:
    try:
        return plain_copy(data)
    except NotJson as error:
        raise Refused([(error.keys, str(error))]) from None
