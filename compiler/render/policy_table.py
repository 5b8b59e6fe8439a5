"""Show a config's author what its rules come to: what each action needs and from whom, and what is still open."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Final, NamedTuple

from plan_compiler.base.conditions import FieldTest, is_met
from plan_compiler.base.json_values import ABSENT, Json, comparable, is_number
from plan_compiler.base.words import counted, listing, literal, names, printable, quote
from plan_compiler.plan.model import DONE
from plan_compiler.plan.rule_wording import rules_in_words
from plan_compiler.plan.wording import in_words
from plan_compiler.registry import Gate, Parameter, Registry, is_action
from plan_compiler.registry.gate_conflicts import can_all_hold, sharing_a_check, subject_shape
from plan_compiler.registry.shapes import Shape

_HEADINGS: Final = ("When", "Needs", "From", "Gate")


class _Range(NamedTuple):
    """Values of one field of a subject that the gates do not tell apart, and the gates that do not spare them."""

    words: str
    binding: list[Gate]
    has_no_top: bool = False


def policy(registry: Registry) -> str:
    """Return what `--print policy` prints."""
    actions = [name for name in registry.stage_kinds if is_action(name, registry.kinds, registry.gates)]
    inputs = [name for name in actions if _is_only_an_input(name, registry)]
    actions = [name for name in actions if name not in inputs]
    lines = [f"config: {registry.source}"]
    for given in inputs:
        lines += ["", quote(given), "  It has no worker, so under `plan-run` it can only be an input."]
    for name in (*actions, None):
        lines += ["", quote(name or DONE), *(f"  {line}" for line in _section(name, registry))]
    gaps = [*(gap for name in actions for gap in _gaps_of_action(name, registry)), *_gaps_of_people(registry)]
    lines += ["", "Still open:", *(f"- {gap}" for gap in gaps or ["nothing that this list looks for"])]
    return "".join(f"{printable(line)}\n" for line in lines)


def _is_only_an_input(name: str, registry: Registry) -> bool:
    """Say whether the config has the kind only for others to take: it has no rules, and others have workers."""
    kind, workers = registry.kinds[name], registry.workers.get("kinds", {})
    has_rules = kind.requires or kind.once or kind.limits or any(gate.before == name for gate in registry.gates)
    is_taken = any(name in taken.kinds for other in registry.kinds.values() for taken in (other.takes or {}).values())
    return bool(workers) and name not in workers and is_taken and not has_rules


def _section(name: str | None, registry: Registry) -> Iterator[str]:
    gates = [gate for gate in registry.gates if gate.before == name]
    rows = [
        (f"after {quote(gate.after)}" if gate.after else "always", *_demand(gate, registry))
        for gate in gates
        if gate.unless is None
    ]
    for tested in _by_field(gates):
        nothing = "no check" if len(tested) == len(gates) else "no further check"
        for found in _ranges(tested, registry):
            demands = [_demand(gate, registry) for gate in found.binding] or [(nothing, "", "")]
            rows += (("" if place else found.words, *demand) for place, demand in enumerate(demands))
    yield from _table([_HEADINGS, *rows]) if rows else ["No gate guards it."]
    for check in dict.fromkeys(gate.kind for gate in gates if gate.kind):
        if role := registry.kinds[check].escalate:
            seconds = _worker(check, registry).get("wait_seconds")
            when = f"for {counted(seconds, 'second')}" if seconds else "at its deadline"
            yield f"If {quote(check)} is unanswered {when}, the role {quote(role)} may answer it too."
    if name is None:
        return
    kind = registry.kinds[name]
    if any(gate.unless for gate in gates):
        keys = ", or in the `once` key" if kind.once else ", since there is no `once`"
        yield f"A check is spared only if no model had a hand in the subject{keys}."
    yield from (f"It {words}." for _, words in rules_in_words(kind))
    if kind.idempotent:
        yield "It may be repeated on equal inputs."


def _demand(gate: Gate, registry: Registry) -> tuple[str, str, str]:
    title = gate.name or f"gates[{registry.gates.index(gate)}]"
    if gate.kind is None:
        return "never allowed", "", title
    tests = [rival.test("") for rival in sharing_a_check(gate, registry.gates)]
    if not can_all_hold(tests, registry.kinds[gate.kind].schema.shape):
        return f"never allowed: no {quote(gate.kind)} passes all its gates", "", title
    return f"{quote(gate.kind)} with {in_words(gate.test(''), '')}", _who(gate.kind, registry), title


def _who(name: str, registry: Registry) -> str:
    kind, worker = registry.kinds[name], _worker(name, registry)
    if _is_a_models(name, registry):
        return f"the model {worker['model']}" if worker else "a model"
    if "command" in worker:
        return "a command"
    if kind.role is None and kind.people == 1 and not worker:
        return "a tool"
    return counted(kind.people, "person", "people") + (f" as {quote(kind.role)}" if kind.role else " of any role")


def _worker(name: str, registry: Registry) -> Json:
    return registry.workers.get("kinds", {}).get(name, {})


def _table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ("   ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _by_field(gates: list[Gate]) -> list[list[Gate]]:
    """Group the gates that have an `unless` by the field that it tests."""
    groups: dict[tuple[str | None, ...], list[Gate]] = {}
    for gate in gates:
        if gate.unless:
            groups.setdefault((gate.given, gate.items, gate.unless.field), []).append(gate)
    return list(groups.values())


def _ranges(gates: list[Gate], registry: Registry) -> Iterator[_Range]:
    """Divide all that one field can hold by the gates that spare it: numbers in rising order, and then the rest."""
    tests: list[FieldTest] = [test for gate in gates if (test := gate.exemption(""))]
    shape, field, tested = subject_shape(gates[0], registry.kinds), tests[0].field, [test.value for test in tests]
    path = quote(".".join(filter(None, (gates[0].given, gates[0].items and f"{gates[0].items}[]", field))))
    branches = shape.branches_at(field)
    samples = {comparable(value): value for branch in branches for value in branch.samples(tested)}.values()

    def binding(value: Json) -> list[Gate]:
        return [gate for gate, test in zip(gates, tests, strict=True) if not is_met(test, value)]

    cuts = list(filter(is_number, tested))
    runs = [list(run) for _, run in groupby(sorted(filter(is_number, samples)), key=binding)]
    for place, run in enumerate(runs):
        is_last = place == len(runs) - 1
        words = _interval(cuts, run[0] if place else None, None if is_last else run[-1])
        yield _Range(f"{path} {words}", binding(run[0]), is_last and place > 0)
    others = [value for value in samples if not is_number(value)]
    spared = [value for value in others if binding(value) != gates]
    yield from (_Range(f"{path} = {literal(value)}", binding(value)) for value in spared)
    rest = ["anything else"] if len(others) > len(spared) else []
    if rest := rest + ([] if _is_required(shape, field) else ["absent"]):
        yield _Range(f"{path} is {listing(rest, 'or')}", binding(ABSENT))


def _interval(cuts: list[Json], least: Json, greatest: Json) -> str:
    """Name an interval by the gates' own numbers, from its least and greatest samples. None is an open end."""
    if least is not None and least == greatest and least in cuts:
        return f"= {literal(least)}"
    ends = []
    if least is not None:
        low = max(cut for cut in cuts if cut <= least)
        ends.append(f"{'>=' if low == least else '>'} {literal(low)}")
    if greatest is not None:
        high = min(cut for cut in cuts if cut >= greatest)
        ends.append(f"{'<=' if high == greatest else '<'} {literal(high)}")
    return " and ".join(ends) or "is any number"


def _is_required(shape: Shape, field: str) -> bool:
    return shape.always_has(field.rpartition(".")[0] if shape.is_length(field) else field)


def _gaps_of_action(name: str, registry: Registry) -> Iterator[str]:
    kind, gates = registry.kinds[name], [gate for gate in registry.gates if gate.before == name]
    if not gates:
        yield f"No gate guards {quote(name)}."
    elif not kind.once:
        yield f"{quote(name)} has no `once`, so another run can act on the same thing again."
    for found in (found for tested in _by_field(gates) for found in _ranges(tested, registry)):
        if found.has_no_top and not found.binding:
            yield f"{quote(name)} is spared a check when {found.words}, but not below. Is `op` the wrong way round?"
    if kind.takes is None and not any(gate.given for gate in gates):
        yield f"{quote(name)} has no `takes`, so it can be given anything that a model wrote."
    required = {path.partition(".")[0] for test in kind.requires for path in (test.field, test.other) if path}
    for key, parameter in (kind.takes or {}).items():
        written = (source for source in parameter.kinds if _is_a_models(source, registry))
        if key not in required and any(not _is_checked(key, source, parameter, gates, registry) for source in written):
            yield f"A model writes the parameter {quote(key)} of {quote(name)}, and no check or `requires` sees it."


def _is_checked(key: str, source: str, parameter: Parameter, gates: list[Gate], registry: Registry) -> bool:
    """Say whether a gate's check is sure to be given that parameter, when the kind `source` fills it."""
    for gate in gates:
        if gate.kind is None:
            continue
        # A check of the same subject must fill a parameter of the same name from the same slot.
        namesake = (registry.kinds[gate.kind].takes or {}).get(key) if gate.given else None
        is_subject = gate.given == source and gate.items in (None, parameter.items)
        if is_subject or gate.after == source or (namesake and not namesake.optional):
            return True
    return False


def _is_a_models(name: str, registry: Registry) -> bool:
    kind, worker = registry.kinds[name], _worker(name, registry)
    return "model" in worker if worker else kind.llm_emitted and kind.role is None and kind.people == 1


def _gaps_of_people(registry: Registry) -> Iterator[str]:
    for name in dict.fromkeys(gate.kind for gate in registry.gates if gate.kind):
        if _is_a_models(name, registry) and registry.kinds[name].instructions is None:
            yield f"A model answers the check {quote(name)} on the architect's prompt; give it `instructions`."
    for gate in registry.gates:
        if gate.kind and gate.before and not gate.given and _is_a_models(gate.kind, registry):
            again = f"A plan may ask the model for {quote(gate.kind)} again until it passes unchanged work"
            yield f"{again}; only a gate with `given` keeps its refusal from {quote(gate.before)}."
    for name, kind in registry.kinds.items():
        if kind.escalate and (worker := _worker(name, registry)) and not worker.get("wait_seconds"):
            yield f"{quote(name)} never escalates, since its worker has no `wait_seconds`."
        asked = [(kind.role, kind.people), (kind.escalate, 1), *((limit.role, 1) for limit in kind.limits)]
        for role, needed in dict.fromkeys(asked):
            if role and len(holders := registry.roles.get(role, ())) < needed:
                has = f"only {names(holders)}" if holders else "nobody"
                yield f"{quote(name)} needs {counted(needed, 'person', 'people')} as {quote(role)}; [people] has {has}."
