"""Warn of work, inputs and failures that a run goes on without. No condition is read."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from functools import reduce
from operator import or_

from plan_compiler.base.codes import Code
from plan_compiler.base.words import names, one_of, quote
from plan_compiler.check.analysis.reachability import Runs
from plan_compiler.diagnostics.faults import Fault
from plan_compiler.plan.branches import Branch
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import DONE, Stage


def unused_inputs(runs: Runs) -> Iterator[Fault]:
    inputs = runs.flow.plan.inputs
    read = _read_slots(runs.flow) if inputs else set()
    for index, entry in enumerate(inputs):
        if entry.name not in read:
            yield Fault(
                Code.UNUSED_INPUT,
                ("inputs", index, "name"),
                f"nothing reads the input {quote(entry.name)}, so no stage ever sees it",
                "add it to `needs` of the stages that work from it, or remove it from `inputs`",
                label="never read",
                subject=entry.name,
            )


def lost_revisions(runs: Runs) -> Iterator[Fault]:
    flow, slots = runs.flow, runs.flow.slots
    read = _read_slots(flow)
    unread = [s for s in flow.plan.stages if s.produces not in read and not s.overwrites and s.id in flow.position]
    # A kind that declares nothing serves for any result, so two of it need not be versions of one thing.
    unread = [s for s in unread if s.needs and not runs.registry.kinds[s.kind].schema.declares_nothing]
    # A result for each item is no revision of a slot that the items share.
    revisions = [
        (stage, old)
        for stage in unread
        for old in dict.fromkeys(stage.needs)
        if slots.kinds.get(old) == stage.kind and slots.homes.get(old) is slots.homes.get(stage.produces)
    ]
    if not revisions:
        return
    bits = {old: 1 << place for place, old in enumerate(dict.fromkeys(old for _, old in revisions))}
    later = _needed_later(flow, bits)
    lost: dict[str, list[str]] = {}
    for stage, old in revisions:
        if later[stage.id] & bits[old]:
            lost.setdefault(stage.id, []).append(old)
    for name, olds in lost.items():
        new = quote(flow.stages[name].produces)
        yield Fault(
            Code.LOST_REVISION,
            ("stages", flow.index[name], "produces"),
            f"stage {quote(name)} reworks {names(olds)} into {new}, which nothing reads, so a later stage gets the "
            "work as it was before",
            f'have it produce {one_of(olds)} with `"overwrites": true`, or have the later stages need {new}',
            name,
            "never read",
            subject=tuple(olds),
        )


def unrepaired_failures(runs: Runs) -> Iterator[Fault]:
    flow = runs.flow
    failures = [edge for name in flow.main.order if (edge := flow.exits[name].failure) and edge.target in flow.stages]
    if not failures:
        return
    others = {flow.plan.start, *(edge.target for edge in flow.plan.edges if edge.outcome != "failed")}
    kinds = {name: frozenset(s.kind for s in flow.held(name) if s.is_step) for name in flow.main.order}
    handled = [edge for edge in failures if edge.target not in others and kinds[edge.source]]
    bits = {lost: 1 << place for place, lost in enumerate(dict.fromkeys(kinds[edge.source] for edge in handled))}
    unrepaired = _ways_to_done(flow, kinds, bits)
    failed: dict[str, list[str]] = {}
    for edge in handled:
        if unrepaired[edge.target] & bits[kinds[edge.source]]:
            failed.setdefault(edge.target, []).append(edge.source)
    for handler, sources in failed.items():
        wanted = one_of(sorted({kind for source in sources for kind in kinds[source]}))
        yield Fault(
            Code.UNREPAIRED_FAILURE,
            ("stages", flow.index[handler], "id"),
            f"when {one_of(sources)} fails, the run can go through {quote(handler)} and end `done`, though no "
            f"stage of kind {wanted} has done that work instead",
            f"lead {quote(handler)} to `failed`, or to a stage that does the work another way",
            handler,
            "handles the failure, but does not repair it",
        )


def _read_slots(flow: Flow) -> set[str]:
    given = {slot for stage in flow.plan.stages for slot in stage.required_slots + stage.optional_needs}
    return given | {test.artifact for tests in flow.tests.values() for test in tests}


def _union(bits: Iterable[int]) -> int:
    return reduce(or_, bits, 0)


def _needed_later(flow: Flow, bits: Mapping[str, int]) -> dict[str, int]:
    """Return, for each stage, the slots that are needed as they are after it has succeeded.

    A stage of the slot's own kind that leaves it as it is does not count: it is one more task that builds on it.
    """

    def needs(stages: Iterable[Stage]) -> int:
        wanted = ((stage, slot) for stage in stages for slot in stage.required_slots if slot in bits)
        return _union(bits[slot] for stage, slot in wanted if kinds[slot] != stage.kind or stage.produces == slot)

    kinds = flow.slots.kinds
    later: dict[str, int] = {}
    pending: list[tuple[Branch, int]] = [(flow.main, 0)]
    for branch, outside in pending:
        entering: dict[str, int] = {}
        for name in reversed(branch.order):
            part = flow.loop_of.get(name, (name,))
            if part[0] == name:
                ahead = outside | _union(entering.get(target, 0) for n in part for target in flow.targets[n])
                ahead &= ~bits.get(flow.stages[name].produces, 0)
                entering |= dict.fromkeys(part, ahead | needs(stage for n in part for stage in flow.held(n)))
        for name in branch.order:
            later[name] = outside | _union(entering.get(edge.target, 0) for edge in flow.exits[name].success)
            if name in flow.branches:
                siblings, after = flow.siblings[name], dict[Branch, int]()
                own = {inner: needs(flow.within[inner]) for inner in siblings.order}
                for inner in reversed(siblings.order):
                    after[inner] = later[name] | _union(own[w] | after[w] for w in siblings.waiters[inner])
                pending += after.items()
    return later


def _ways_to_done(
    flow: Flow, kinds: Mapping[str, frozenset[str]], bits: Mapping[frozenset[str], int]
) -> dict[str, int]:
    """Return, for each stage of the main flow, the sets of kinds of which some way from it to `done` writes none."""
    every = _union(bits.values())
    repairs = {kind: _union(bit for lost, bit in bits.items() if kind in lost) for kind in set().union(*bits)}
    ways = dict.fromkeys(kinds, 0)
    pending = deque((edge.source, every) for edge in flow.plan.edges if edge.target == DONE)
    while pending:
        name, offered = pending.popleft()
        if name in ways and (new := offered & ~ways[name] & ~_union(repairs.get(kind, 0) for kind in kinds[name])):
            ways[name] |= new
            pending += ((source, new) for source in flow.sources[name])
    return ways
