"""A v3 or OpenPlanr plan is a dependency graph. This module checks the graph, and lowers it to a native plan."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count, groupby, pairwise, takewhile
from typing import Final

import networkx as nx
from attrs import evolve, frozen

from plan_compiler.base.codes import Code
from plan_compiler.base.json_values import Json
from plan_compiler.base.spelling import Misspelling
from plan_compiler.base.words import MOST_LISTED, clipped, one_of, quote
from plan_compiler.diagnostics.faults import Fault, Name
from plan_compiler.diagnostics.report import Task
from plan_compiler.plan.model import DONE, ENDS, START

# Every lowered stage has this kind, and these stage keys carry what the native format has no place for.
WORK_KIND: Final = "code_change"
DETAIL_KEYS: Final = ("chunk", "feature", "task")
_LONGEST_ID: Final = 64


@frozen
class Work:
    """A piece of work is a chunk of a v3 plan, or a task of an OpenPlanr spec."""

    name: Name
    depends_on: tuple[Name, ...]
    prompt: str = ""
    #: A task whose file could not be read has none.
    details: Mapping[str, Json] | None = None
    #: The task may change the paths in `writes`, and must not change those in `preserves`.
    writes: tuple[Name, ...] = ()
    preserves: tuple[Name, ...] = ()
    #: The name of its spec, if there are several. Specs are taken in turn, even when tasks run at once.
    part: str = ""


@frozen
class WorkGraph:
    """Both readers give a plan in this form. It may be lowered only if its reader found no error."""

    goal: str = ""
    work: tuple[Work, ...] = ()
    # These keys go on the last stage, after which the whole is judged.
    closing_details: Mapping[str, Json] | None = None


def dependency_graph(work: Sequence[Work]) -> "nx.DiGraph[str]":
    """Return the graph with an edge from each piece of work to what it depends on, in listed order."""
    graph: nx.DiGraph[str] = nx.DiGraph()
    graph.add_nodes_from(item.name.text for item in work)
    graph.add_edges_from((item.name.text, need.text) for item in work for need in item.depends_on if need.text in graph)
    return graph


def as_tasks(work: Sequence[Work]) -> dict[str, Task]:
    return {
        item.name.text: Task(
            tuple(dict.fromkeys(need.text for need in item.depends_on)),
            item.prompt,
            next(iter((item.details or {}).values()), {}),
            item.name.span.source.file if item.name.span else None,
            is_read=item.details is not None,
        )
        for item in work
    }


def repeated_ids(ids: Sequence[Name], plural: str) -> Iterator[Fault]:
    seen: set[str] = set()
    for name in ids:
        if name.text in seen:
            message = f"two {plural} have the id {quote(name.text)}, so a reference cannot tell them apart"
            yield name.fault(Code.DUPLICATE_STAGE, message, "give each its own id", stage=name.text)
        seen.add(name.text)


def dependency_faults(work: Sequence[Work], noun: str, *, repeats_are_warnings: bool = False) -> Iterator[Fault]:
    graph = dependency_graph(work)
    yield from repeated_ids([item.name for item in work], f"{noun}s")
    for item in work:
        name, seen = item.name.text, set()
        for need in item.depends_on:
            subject = f"{noun} {quote(name)} depends on {quote(need.text)}"
            if need.text in seen:
                message, advice = f"{subject} twice, so another {noun} may have been meant", "list it once"
                yield need.fault(Code.DUPLICATE_DEPENDENCY, message, advice, stage=name, warns=repeats_are_warnings)
            elif need.text not in graph:
                message = f"{subject}, which is not a {noun}, so it could never start"
                fault = need.fault(Code.UNKNOWN_DEPENDENCY, message, f"name one of {one_of(graph.nodes)}", stage=name)
                yield evolve(fault, misspelling=Misspelling(need.text, graph.nodes))
            seen.add(need.text)
    if len(graph) == len(work):
        yield from _cycles(work, graph, noun)


def in_dependency_order(work: Sequence[Work]) -> list[Work]:
    """Return the work as it is listed, except that dependencies come first. The graph must have no fault."""
    places = {item.name.text: place for place, item in enumerate(work)}
    order = nx.lexicographical_topological_sort(dependency_graph(work).reverse(copy=False), key=places.__getitem__)
    return [work[places[name]] for name in order]


def lower(graph: WorkGraph, parallel: bool = False) -> tuple[Json, dict[str, Name]]:
    """Return a native plan with a stage for each piece of work, and where each stage is written."""
    work = in_dependency_order(graph.work)
    ids = _stage_ids([item.name.text for item in graph.work])
    stages = [
        {
            "id": ids[item.name.text],
            "prompt": item.prompt,
            "produces": ids[item.name.text],
            "kind": WORK_KIND,
            "needs": list(dict.fromkeys(ids[need.text] for need in item.depends_on)),
            **(item.details or {}),
        }
        for item in work
    ]
    stages[-1] |= graph.closing_details or {}
    # In a group, each stage waits for those that it needs.
    taken = set(ids.values())
    free = (name for number in count(1) if (name := f"tasks.{number}") not in taken)
    parts = groupby(work if parallel else (), lambda item: item.part)
    groups = [{"id": next(free), "parallel": [ids[item.name.text] for item in part]} for _, part in parts]
    edges = [{"from": a, "to": b} for a, b in pairwise([*(stage["id"] for stage in groups or stages), DONE])]
    origins = {ids[item.name.text]: item.name for item in work}
    return {"goal": graph.goal, "stages": [*groups, *stages], "edges": edges}, origins


def is_lowered(data: Json) -> bool:
    """Tell whether native data is what `CompiledPlan.to_dict` gives for a v3 or OpenPlanr plan."""
    match data:
        case {"schema_version": _, "start": _, "stages": [_, *_] as stages, "edges": [*edges]}:
            groups = [stage.get("id") for stage in takewhile(_is_group, stages)]
            work = stages[len(groups) :]
            # With groups, only `needs` orders the work, which is what its file lists are checked by.
            is_flat = not groups or (
                all(isinstance(e, dict) and e.get("from") in groups and e.get("to") in (*groups, DONE) for e in edges)
                and not any(name in stage["parallel"] for stage in stages[: len(groups)] for name in groups)
            )
            return bool(work) and is_flat and all(map(_is_work, work))
    return False


def _is_group(stage: Json) -> bool:
    return isinstance(stage, dict) and isinstance(stage.get("parallel"), list)


def _is_work(stage: Json) -> bool:
    return (
        isinstance(stage, dict)
        and stage.get("kind") == WORK_KIND
        and isinstance(stage.get("chunk", stage.get("task")), dict)
    )


def _cycles(work: Sequence[Work], graph: "nx.DiGraph[str]", noun: str) -> Iterator[Fault]:
    places = {item.name.text: place for place, item in enumerate(work)}
    for group in nx.strongly_connected_components(graph):
        first = min(group, key=places.__getitem__)
        if need := next((need for need in work[places[first]].depends_on if need.text in group), None):
            # The arrows point as they do in a picture, from a task to one that depends on it.
            cycle = [*map(str, nx.shortest_path(graph, need.text, first)[::-1]), first]
            shown = cycle if len(cycle) <= 2 * MOST_LISTED else [*cycle[:MOST_LISTED], "...", *cycle[-MOST_LISTED:]]
            chain = " -> ".join(map(clipped, shown))
            message = f"{noun}s depend on each other in a cycle, so none of them could start"
            message += f"; each must end before the next: {chain}"
            yield need.fault(Code.DEPENDENCY_CYCLE, message, "remove one of these dependencies", stage=first)


def _stage_ids(names: list[str]) -> dict[str, str]:
    """Map each name to a stage id. A name that a native plan does not allow gets a near one that is free."""
    legal = {name: "".join(c if c.isascii() and (c.isalnum() or c in "_.-") else "_" for c in name) for name in names}
    ids = {
        name: name
        for name in names
        if name == legal[name].lstrip(".-")[:_LONGEST_ID] and name not in ("", START, *ENDS)
    }
    number = 0
    for name in names:
        stem = f"_{legal[name]}"[: _LONGEST_ID - 8]
        while name not in ids:
            number += 1
            if (candidate := f"{stem}.{number}") not in legal:
                ids[name] = candidate
    return ids
