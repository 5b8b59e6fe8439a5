"""Check that stage ids are unique, that edges join real stages, and that a path leads to each stage."""

import re
from collections.abc import Iterator
from typing import Final

import networkx as nx

from plan_compiler.base.codes import Code
from plan_compiler.base.json_values import Keys
from plan_compiler.base.spelling import Misspelling
from plan_compiler.base.words import names, one_of, quote
from plan_compiler.check.names.namespace import Scope
from plan_compiler.diagnostics.faults import Fault
from plan_compiler.plan.model import DONE, ENDS, FAILED, START, Stage

_UNDOING: Final = re.compile(r"roll.?back|revert|undo|restore|recover|compensat|fail|error", re.IGNORECASE)


def clashing_stage_ids(scope: Scope) -> Iterator[Fault]:
    if scope.stage_ids_are_sound:
        return
    seen: set[str] = set()
    for index, stage in enumerate(scope.plan.stages):
        keys = ("stages", index, "id")
        if stage.id in (START, *ENDS):
            role = "where a run begins" if stage.id == START else "an end of the run"
            message = f"a stage is called {quote(stage.id)}, but in an edge that name means {role}"
            advice = "rename the stage, and the edges that mean it; `start`, `done` and `failed` need no stage"
            yield Fault(Code.RESERVED_NAME, keys, message, advice, stage.id, "reserved")
        elif stage.id in seen:
            message = f"two stages are called {quote(stage.id)}, so an edge cannot tell them apart"
            advice = "give each stage its own id; to run one again, lead an edge back to it"
            yield Fault(Code.DUPLICATE_STAGE, keys, message, advice, stage.id, "used above")
        seen.add(stage.id)


def unknown_stages(scope: Scope) -> Iterator[Fault]:
    if scope.stage_ids_are_sound:
        return
    stages = scope.flow.stages
    targets = [*ENDS, *stages]
    if scope.plan.start not in stages:
        openings = (index for index, edge in enumerate(scope.data["edges"]) if edge["from"] == START)
        keys: Keys = ("start",) if scope.data.get("start") is not None else ("edges", next(openings), "to")
        message = f"the plan starts at {quote(scope.plan.start)}, which is not a stage, so no run can begin"
        yield _unknown(keys, message, f"start at {one_of(stages)}", Misspelling(scope.plan.start, stages))
    for index, group in enumerate(scope.plan.stages):
        for place, start in enumerate(group.starts):
            if start not in stages:
                keys = (
                    ("stages", index, "for_each", "start") if group.for_each else ("stages", index, "parallel", place)
                )
                message = f"a branch of {quote(group.id)} starts at {quote(start)}, which is not a stage"
                advice = f"name the first stage of the branch: {one_of(stages)}"
                yield _unknown(keys, message, advice, Misspelling(start, stages), group.id)
    for edge in scope.plan.edges:
        if edge.source in ENDS and edge.source not in stages:
            message = f"an edge leads from {quote(edge.source)}, but a run is over once it gets there"
            advice = "remove the edge; to handle a stage's failure, give that stage a `stage_failed` edge"
            yield _unknown(("edges", edge.index, "from"), message, advice, Misspelling(edge.source, ()))
        elif edge.source not in stages:
            message = f"an edge leads from {quote(edge.source)}, which is not a stage, so no run takes it"
            advice = f"`from` is a stage id: {one_of(stages)}"
            yield _unknown(("edges", edge.index, "from"), message, advice, Misspelling(edge.source, stages))
        if edge.target not in stages and edge.target not in ENDS:
            message = f"an edge leads to {quote(edge.target)}, which is not a stage, so a run would be stranded"
            advice = f"`to` is `done` to end in success, `failed` to give up, or a stage id: {one_of(stages)}"
            source = edge.source if edge.source in stages else None
            yield _unknown(("edges", edge.index, "to"), message, advice, Misspelling(edge.target, targets), source)


def _unknown(keys: Keys, message: str, advice: str, spelling: Misspelling, stage: str | None = None) -> Fault:
    return Fault(
        Code.UNKNOWN_STAGE,
        keys,
        message,
        advice,
        stage,
        "no such stage",
        subject=spelling.written,
        misspelling=spelling,
    )


def stages_without_a_path(scope: Scope) -> Iterator[Fault]:
    flow = scope.flow
    if len(flow.order) == len(flow.stages) or not scope.stage_ids_are_sound or scope.has_shared_stages or flow.too_deep:
        return
    finishers = [name for name in flow.main.order if any(edge.target == DONE for edge in flow.outgoing[name])]
    effect = f"a run would report success after {one_of(finishers)} without it" if finishers else "it never runs"
    before_the_start = nx.ancestors(flow.graph, scope.plan.start)
    groups = {start: stage.id for stage in scope.plan.stages for start in stage.starts}
    parallels = [name for name in flow.branches if flow.stages[name].parallel]
    for index, stage in enumerate(scope.plan.stages):
        if stage.id in flow.position:
            continue
        sources = [name for name in (*flow.sources[stage.id], groups.get(stage.id)) if name and name != stage.id]
        cause = f"no edge leads to stage {quote(stage.id)}"
        if not sources and scope.plan.start in stage.starts:
            advice = f'the run starts at {quote(scope.plan.start)}, inside this group: set "start": "{stage.id}"'
        elif sources:
            cause = f"stage {quote(stage.id)} follows only {names(sources)}, which no run reaches"
            advice = f"lead an edge from a stage that runs to {one_of(sources)}, or to this stage"
            if stage.id in groups:
                advice = f"it runs with its group, so have a run start at {quote(groups[stage.id])} or reach it"
        elif stage.id in before_the_start:
            advice = (
                f"the run starts at {quote(scope.plan.start)}, which this stage leads to: "
                f'to start here instead, set "start": "{stage.id}"; otherwise lead an edge to it'
            )
        elif handles_failure(scope, stage):
            workers = (other for other in reversed(scope.plan.stages[:index]) if other.id in flow.position)
            risky = next((other.id for other in workers if not _is_check(scope, other)), scope.plan.start)
            advice = (
                "if it is to run when a stage fails, lead a `stage_failed` edge to it, as in "
                f'{{"from": "{risky}", "to": "{stage.id}", "condition": {{"type": "stage_failed"}}}}, '
                "and lead it on to `failed`; otherwise lead an edge to it from the stage that it follows"
            )
        else:
            before = scope.plan.stages[index - 1].id if index else scope.plan.start
            advice = (
                "stages run only where edges lead, not in listed order: chain them, as in "
                f'{{"from": "{before}", "to": "{stage.id}"}}, and let only the last one lead to `done`'
            )
            if parallels:
                advice += f"; or, to run it as a branch, add it to `parallel` of {one_of(parallels)}"
        keys = ("stages", index, "id")
        yield Fault(Code.UNREACHABLE_STAGE, keys, f"{cause}, so {effect}", advice, stage.id, "never runs")


def handles_failure(scope: Scope, stage: Stage) -> bool:
    """Say whether the stage looks like a rollback or the like, which no success should lead to."""
    targets = {edge.target for edge in scope.flow.edges(stage.id)}
    is_dead_end = any(gate.never and gate.after == stage.kind for gate in scope.registry.gates)
    return targets == {FAILED} or is_dead_end or bool(_UNDOING.search(f"{stage.id} {stage.kind}"))


def _is_check(scope: Scope, stage: Stage) -> bool:
    return stage.kind in scope.registry.kinds and bool(scope.registry.kinds[stage.kind].decides)
