"""Plans written in the forms of other tools: each gets help that leads somewhere, and a fix where one is certain."""

import jsonpatch
import pytest
from groups import REGISTRY, TODO, for_each, parallel
from plans import FAILS, compare, equals, errors, plan, stage

from plan_compiler import compile

A, B, C = stage("a"), stage("b", needs=["a"]), stage("c", needs=["a"])
D = stage("d", needs=["b", "c"])
WORK, SUM = stage("work", needs=["task"]), stage("sum", needs=["work"])
EACH = for_each("each", "work")


def listed(*edges, each=EACH, work=WORK):
    return plan([each, work, SUM], *edges or [("each", "sum")], ("sum", "done"), inputs=TODO)


def forked(*edges):
    return plan([A, parallel("all", "b", "c"), B, C, D], ("a", "all"), *edges, ("d", "done"))


def graph(*edges):
    return plan([parallel("all", "a", "b", "c", "d"), A, B, C, D], ("all", "done"), *edges)


def branching(condition):
    return plan([stage("a", "work_list")], ("a", "done", condition), ("a", "failed"))


FORK, JOIN = [("all", "b"), ("all", "c")], [("b", "d"), ("c", "d")]
ENDED = [("b", "done"), ("c", "done")]
NOT_EMPTY = branching(compare("tasks.length", "gt", 0))
REPAIRS = [
    (forked(*FORK, *JOIN), forked(("all", "d"), *ENDED)),
    (forked(*FORK, ("all", "d")), forked(("all", "d"))),
    (forked(*FORK, ("all", "d"), *JOIN), forked(("all", "d"), *ENDED)),
    (listed(("each", "work"), ("each", "sum")), listed()),
    (listed(("each", "work"), ("each", "sum"), ("work", "each")), listed(("each", "sum"), ("work", "done"))),
    (listed(("each", "work"), ("each", "sum"), ("work", "sum")), listed(("each", "sum"), ("work", "done"))),
    (graph(("a", "b"), ("a", "c"), *JOIN), graph(("a", "done"), *ENDED)),
    (
        plan([A, B, parallel("all", "a", "b")], ("all", "done")),
        plan([A, B, parallel("all", "a", "b")], ("all", "done"), start="all"),
    ),
    (listed(each=EACH | {"for_each": {"artifact": "todo", "field": "tasks"}, "as": "task", "start": "work"}), listed()),
    (
        listed(each=for_each("each", "work", max_items="5", in_order="true")),
        listed(each=for_each("each", "work", max_items=5, in_order=True)),
    ),
    (listed(work=WORK | {"needs": "task"}), listed()),
    *(
        (listed(each=for_each("each", "work", field=path)), listed())
        for path in ("todo.tasks", "$.tasks[*]", ".tasks[]")
    ),
    (branching(compare("a.tasks.length", "gt", 0)), NOT_EMPTY),
    (branching(compare("tasks", "gt", 0)), NOT_EMPTY),
    (branching(compare("tasks.length", "gt", "0")), NOT_EMPTY),
    (branching(compare("tasks.length", "==", 2)), branching(equals("tasks.length", 2))),
]


@pytest.mark.parametrize(("written", "meant"), REPAIRS)
def test_the_fixes_lead_to_what_was_meant(written, meant):
    assert errors(written, REGISTRY)
    while fixes := [found.fix for found in errors(written, REGISTRY) if found.fix]:
        written = jsonpatch.apply_patch(written, fixes[0].patch)
    assert compile(written, registry=REGISTRY) == compile(meant, registry=REGISTRY)


@pytest.mark.parametrize(
    "written",
    [
        forked(("all", "b", compare("x", "gt", 1, artifact="a")), ("all", "c"), *JOIN),
        forked(*FORK, *JOIN, ("b", "d", FAILS)),
        forked(*FORK, ("b", "done", equals("summary", "s")), *JOIN),
        listed(each=EACH | {"as": "other"}),
        listed(each=for_each("each", "work", max_items="1,000")),
        listed(work=WORK | {"needs": "task, todo"}),
    ],
)
def test_what_could_mean_two_things_has_no_fix(written):
    assert errors(written, REGISTRY)[0].fix is None


@pytest.mark.parametrize(
    ("written", "advice"),
    [
        *((listed(work=WORK | {"parallel": value}), "has no `parallel`") for value in (True, False, [])),
        (listed(each={"id": "each", "parallel": [WORK]}), "list its stages under `stages`"),
        (listed(("each", ["sum", "work"])), "lead it to a group"),
        (listed((["each", "work"], "sum")), "to wait for several"),
        (listed(("each", "work"), ("each", "sum")), "remove the edge from `each` to `work`"),
        (listed(work=WORK | {"needs": ["task.size"]}), "name only the slot, `task`"),
        (listed(each=for_each("each", "work", field="tasks.files")), "cannot lead into the list `tasks`"),
        (branching(equals("tasks[0].size", "small")), "cannot lead into the list `tasks`"),
        (branching(equals("tasks", "small")), "test its length, `tasks.length`"),
    ],
)
def test_one_error_says_how_it_is_written_here(written, advice):
    (found,) = errors(written, REGISTRY)
    assert advice in found.help
