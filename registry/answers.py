"""Read a fresh answer by its schema, find where its meaning would come from a default, and suggest answers."""

import json
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Final, NamedTuple

from attrs import frozen

from plan_compiler.base.conditions import FieldTest, is_met
from plan_compiler.base.json_values import ABSENT, LENGTH, MAX_VALUES, Json, comparable, is_number, lookup
from plan_compiler.registry.demands import EACH_ITEM, ITEM, Demands, beneath, declares, gate_tests, leads_to
from plan_compiler.registry.gate import Gate
from plan_compiler.registry.kinds import Kind
from plan_compiler.registry.shapes import Shape, Variant
from plan_compiler.registry.validation import (
    NO_BRANCH,
    Problem,
    Refused,
    conform,
    missing,
    stands_for_absent,
    stands_for_empty,
)
from plan_compiler.schemas import validator_for

_AMBIGUOUS: Final = "only a default would tell which of several forms this is; give every field of the one you mean"
#: In a suggested answer, this stands where a person is to write.
FREE_TEXT: Final = "..."
# Past this many suggestions, one is added only if some test tells it from all the others.
_MOST_ALIKE: Final = 12
_LONGEST_SUGGESTED_LIST: Final = 200


class Reading(NamedTuple):
    # Both values have lost the nulls that stand for absent fields, and are still to be validated.
    given: Json
    filled: Json
    problems: tuple[Problem, ...] = ()


@frozen
class _DemandedPaths:
    """The demanded paths beneath one value, each written from that value down."""

    stated: frozenset[str]
    lists: frozenset[str]

    def beneath(self, name: str) -> "_DemandedPaths":
        return (
            _DemandedPaths(beneath(self.stated, name), beneath(self.lists, name)) if self.stated or self.lists else self
        )


def read_answer(shape: Shape, value: Json, demands: Demands) -> Reading:
    """Read a value by the branch of the shape that it means. The result is still to be validated."""
    # The branches of a recursive union share their children; without this the work doubles at each level.
    done: dict[tuple[Shape, int, _DemandedPaths], Reading] = {}
    defaults_left = MAX_VALUES

    def by_shape(shape: Shape, value: Json, paths: _DemandedPaths) -> Reading:
        if not isinstance(value, dict | list) or not shape.parts:
            return Reading(value, value)
        if (key := (shape, id(value), paths)) not in done:
            branches = shape.branches_for(value)
            done[key] = _chosen({branch: by_branch(branch, branches, value, paths) for branch in branches}, value)
        return done[key]

    def by_branch(branch: Variant, union: list[Variant], value: Json, paths: _DemandedPaths) -> Reading:
        nonlocal defaults_left
        if branch.values is not None:
            return Reading(value, value)
        if isinstance(value, list):
            kept, inside = [] if stands_for_empty(branch, value) else value, paths.beneath(ITEM)
            items = [by_shape(branch.item(index), item, inside) for index, item in enumerate(kept)]
            found = [problem for index, item in enumerate(items) for problem in _under(index, item)]
            for index, item in enumerate(kept):
                found += (((index,), _no_list(path)) for path in sorted(inside.lists) if item is None)
            return Reading([item.given for item in items], [item.filled for item in items], tuple(found))
        parts = {
            name: by_shape(branch.child(name), item, paths.beneath(name))
            for name, item in value.items()
            if not stands_for_absent(branch, name, item) and not _skips_listed_key(branch, name, item)
        }
        given = {name: part.given for name, part in parts.items()}
        left_out = {name: branch.child(name) for name in branch.declared if name not in given}
        defaults = {name: conform(s, s.default).value for name, s in left_out.items() if s.default is not ABSENT}
        # A short text of empty objects must not fill the memory with their defaults.
        if (defaults_left := defaults_left - len(defaults)) < 0:
            raise Refused([((), f"with its defaults filled in, there are more than {MAX_VALUES:,} values")])
        own = [
            *(missing(_shown(path)) for path in sorted(paths.stated) if _first_key(path, branch) in defaults),
            *(_no_list(path) for path in sorted(paths.lists) if _lacks_list(path, branch, given)),
            *_stray_keys(branch, value, given, paths.stated),
            *_undecided(branch, union, given, defaults),
        ]
        inner = (problem for name, part in parts.items() for problem in _under(name, part))
        filled = {name: part.filled for name, part in parts.items()} | defaults
        return Reading(given, filled, (*(((), text) for text in dict.fromkeys(own)), *inner))

    return by_shape(shape, value, _DemandedPaths(frozenset(demands.stated), frozenset(demands.lists)))


def with_listed_case(shapes: Collection[Shape], value: Json) -> Json:
    """Return the value with "Pass" changed to "pass" wherever the shapes list just one string that can be meant.

    Some providers hold a model to an enum only up to letter case.
    """
    branches = [branch for shape in shapes for branch in shape.branches]
    if isinstance(value, dict):
        objects = [branch for branch in branches if "object" in branch.types]
        return {name: with_listed_case(_shapes_of_field(objects, name), item) for name, item in value.items()}
    if isinstance(value, list):
        lists = [branch for branch in branches if branch.is_list]
        return [with_listed_case({branch.item(place) for branch in lists}, item) for place, item in enumerate(value)]
    if not isinstance(value, str) or any(branch.allows(value) for branch in branches):
        return value
    listed = {choice for branch in branches for choice in branch.values or () if isinstance(choice, str)}
    meant = [choice for choice in listed if choice.casefold() == value.casefold()]
    return meant[0] if len(meant) == 1 else value


def _shapes_of_field(objects: list[Variant], name: str) -> set[Shape]:
    declaring = [branch for branch in objects if name in branch.declared]
    return {branch.child(name) for branch in declaring or objects}


def _under(key: str | int, answer: Reading) -> Iterator[Problem]:
    return (((key, *keys), text) for keys, text in answer.problems)


def _first_key(path: str, branch: Variant) -> str | None:
    """Return the first key of a path, if this branch of a union declares the whole path."""
    name, _, rest = path.partition(".")
    return name if name in branch.declared and (not rest or declares(branch.child(name), rest)) else None


def _lacks_list(path: str, branch: Variant, given: dict[str, Json]) -> bool:
    """Say whether the path to a list breaks off at this object. A branch that does not declare the list needs none."""
    if (name := _first_key(path, branch)) is None:
        return False
    is_last = name == path or path.startswith(f"{name}{EACH_ITEM}")
    return given.get(name) is None or not (is_last or isinstance(given[name], dict))


def _no_list(path: str) -> str:
    return (
        f"the list {json.dumps(_shown(path))} is missing or null, and the plan goes through it; write [] if it is empty"
    )


def _shown(path: str) -> str:
    return path.partition(EACH_ITEM)[0]


def _skips_listed_key(branch: Variant, name: str, value: Json) -> bool:
    """Say whether a null skips a key of a map. A response format spells out every key that the map's schema lists."""
    is_optional = value is None and name in branch.listed_keys and name not in branch.required
    return is_optional and not branch.child(name).validator.is_valid(None)


def _stray_keys(
    branch: Variant, value: dict[str, Json], given: dict[str, Json], stated: frozenset[str]
) -> Iterator[str]:
    stray = [name for name in value if not _knows(branch, name)] if branch.declared else []
    if not stray:
        return
    expected = ", ".join(map(json.dumps, branch.declared))
    if len(stray) == len(value):
        yield f"none of its keys is a declared field; the fields are {expected}"
    elif "properties" in stray and value.get("type") == "object" and isinstance(value["properties"], dict):
        yield f"this is a schema, not an answer; give values for {expected}"
    left_out = {_letters(name): name for name in branch.declared if name not in given}
    deciding = {_letters(name): name for name in branch.declared if name in given and leads_to(stated, name)}
    for name in stray:
        if meant := left_out.get(_letters(name)):
            yield f"the key {json.dumps(name)} must be spelt {json.dumps(meant)}"
        elif (meant := deciding.get(_letters(name))) and comparable(value[name]) != comparable(value[meant]):
            yield f"the keys {json.dumps(name)} and {json.dumps(meant)} disagree; give only {json.dumps(meant)}"


def _knows(branch: Variant, name: str) -> bool:
    if name in branch.declared or name in branch.required or name in branch.listed_keys:
        return True
    patterns = (pattern for patterns in branch.stated("patternProperties") for pattern in patterns)
    return any(validator_for({"pattern": pattern}).is_valid(name) for pattern in patterns)


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold())) or name


def _undecided(
    branch: Variant, union: list[Variant], given: dict[str, Json], defaults: dict[str, Json]
) -> Iterator[str]:
    """Yield a problem for each tag that would come from a default, unless a given tag rules the other branches out."""
    if not defaults:
        return
    rivals = [rival for rival in union if rival is not branch and not _is_ruled_out(rival, given)]
    tags = [name for name in defaults if any(_is_tag(name, branch, rival) for rival in rivals)]
    yield from map(missing, tags)
    if rivals and not given and not tags:
        yield _AMBIGUOUS


def _is_ruled_out(branch: Variant, given: dict[str, Json]) -> bool:
    return any(
        _is_listed(branch, name) and not branch.child(name).validator.is_valid(item) for name, item in given.items()
    )


def _is_listed(branch: Variant, name: str) -> bool:
    return name in branch.declared and all(inner.values is not None for inner in branch.child(name).branches)


def _is_tag(name: str, branch: Variant, rival: Variant) -> bool:
    return _is_listed(branch, name) and _is_ruled_out(rival, {name: branch.child(name).default})


def _chosen(answers: dict[Variant, Reading], value: Json) -> Reading:
    """Choose among the readings of a value by each branch of a union. The branches are given likeliest first."""
    if len(answers) < 2:
        return next(iter(answers.values()), Reading(value, value))
    fitting = {branch: answer for branch, answer in answers.items() if branch.shape.validator.is_valid(answer.filled)}
    if not fitting:
        first = next(iter(answers.values()))
        return first._replace(problems=first.problems or (((), NO_BRANCH),))
    # A branch that ignores some of the keys does not take an answer away from one that declares them.
    known = {branch: sum(name in value for name in branch.declared) for branch in fitting}
    closest = [answer for branch, answer in fitting.items() if known[branch] == max(known.values())]
    sound = [answer for answer in closest if not answer.problems]
    if len(sound) < 2:
        return (sound or closest)[0]
    if whole := next((answer for answer in sound if comparable(answer.filled) == comparable(answer.given)), None):
        return whole
    is_agreed = len({comparable(answer.filled) for answer in sound}) == 1
    return sound[0] if is_agreed else sound[0]._replace(problems=(((), _AMBIGUOUS),))


@frozen
class Suggestion:
    """An answer that a person could give."""

    answer: Json
    #: Whether it passes the kind's gates. With no gate it is None, as an edge does not say which way is good.
    passes: bool | None


def suggested_answers(
    name: str, kind: Kind, gates: Collection[Gate], edge_tests: Iterable[FieldTest] = ()
) -> list[Suggestion]:
    """Return answers that meet and that miss each test of the kind, as far as its schema allows both.

    The simplest that passes comes first. Each is valid, unless the schema asks for what cannot be made up, such as text
    that fits a pattern. Of gates that no answer can pass together, it is enough to pass as many as can be.
    """
    shape = kind.schema.shape
    checks = [gate.test(name) for gate in gates if gate.kind == name]
    tests = [test for test in (*gate_tests(name, gates), *edge_tests) if shape.declaring(test.field)]
    fields = [field for field in (kind.decides, *(test.field for test in tests)) if field]
    fields = fields or [field for field in shape.fields() if len(_choices(shape, field, ())) > 1][:1]
    choices = {field: _choices(shape, field, [test for test in tests if test.field == field]) for field in fields}
    drafts = [
        variation
        for blank in _blank_answers(kind)
        for wanted in (True, False)
        for variation in _variations(shape, _aimed(kind, blank, choices, checks, wanted), choices)
    ]
    answers = list({comparable(each): each for each in drafts if _is_valid(kind, each)}.values()) or drafts
    passed = [_tests_met(checks, answer) for answer in answers]
    best = {met for met in set(passed) if met and not any(met < other for other in set(passed))}
    suggestions = [
        Suggestion(answer, met in best if checks else None) for answer, met in zip(answers, passed, strict=True)
    ]
    listed = [field for field in choices if _choices(shape, field, ())]
    return _distinct(sorted(suggestions, key=lambda each: not each.passes), tests, listed)


def _blank_answers(kind: Kind) -> Iterator[Json]:
    """Yield the simplest answer of each branch of the kind, with its free text left to be written."""
    for branch in kind.schema.shape.branches:
        if (blank := next(branch.samples(), ABSENT)) is ABSENT:
            continue
        for key in blank if isinstance(blank, dict) else ():
            if _is_valid(kind, reworded := blank | {key: FREE_TEXT}):
                blank = reworded
        yield FREE_TEXT if isinstance(blank, str) and _is_valid(kind, FREE_TEXT) else blank


def _choices(shape: Shape, field: str, tests: Sequence[FieldTest]) -> list[Json]:
    """Return a field's listed values, and others on each side of its tests."""
    tested = [test.value for test in tests]
    values = shape.listed_values(field)
    for branch in shape.branches_at(field) if tests else ():
        steps = [(cut, step) for cut in filter(is_number, tested) for step in branch.stated("multipleOf")]
        multiples = [(cut // step + offset) * step for cut, step in steps for offset in (-1, 0, 1)]
        values += (*branch.samples(tested), *multiples)
    return sorted(values, key=lambda value: value is None) if tests else [v for v in values if v is not None]


def _aimed(
    kind: Kind, answer: Json, choices: Mapping[str, list[Json]], checks: Sequence[FieldTest], wanted: bool
) -> Json:
    """Give each field in turn the value with which most of the checks come out as wanted."""

    def merit(answer: Json) -> tuple[bool, int]:
        return _is_valid(kind, answer), len(_tests_met(checks, answer)) * (1 if wanted else -1)

    for field, values in choices.items():
        answer = max([*(with_field(kind.schema.shape, answer, field, value) for value in values), answer], key=merit)
    return answer


def _variations(shape: Shape, answer: Json, choices: Mapping[str, list[Json]]) -> Iterator[Json]:
    yield answer
    yield from (with_field(shape, answer, field, value) for field, values in choices.items() for value in values)


def with_field(shape: Shape, holder: Json, field: str, value: Json) -> Json:
    """Return the holder with that value at a dotted path. What is missing on the way to it is made up."""
    if field == LENGTH and shape.is_length(field):
        (items, *_) = (branch for branch in shape.branches if branch.is_list)
        return [items.item(place).example for place in range(min(int(value), _LONGEST_SUGGESTED_LIST))]
    key, _, rest = field.partition(".")
    if not isinstance(holder, dict):
        samples = (sample for branch in shape.branches if key in branch.declared for sample in branch.samples())
        holder = next((sample for sample in samples if isinstance(sample, dict)), {})
    if rest:
        inner = next(inner for inner in shape.declaring(key) if inner.declaring(rest))
        value = with_field(inner, holder.get(key), rest, value)
    return holder | {key: value}


def _distinct(
    suggestions: Iterable[Suggestion], tests: Sequence[FieldTest], listed: Collection[str]
) -> list[Suggestion]:
    """Keep the first answer for each outcome of the tests, and for each value of the `listed` fields."""
    kept: dict[Hashable, Suggestion] = {}
    outcomes = set()
    for each in suggestions:
        met = _tests_met(tests, each.answer)
        if met not in outcomes or len(kept) < _MOST_ALIKE:
            kept.setdefault((met, *(comparable(lookup(each.answer, field)) for field in listed)), each)
        outcomes.add(met)
    return list(kept.values())


def _tests_met(tests: Iterable[FieldTest], answer: Json) -> frozenset[FieldTest]:
    return frozenset(test for test in tests if is_met(test, lookup(answer, test.field, lengths=True)))


def _is_valid(kind: Kind, answer: Json) -> bool:
    return not kind.schema.admit(answer)[1]
