"""The plans that the benchmark times. The tests compile the hard ones too, for their verdicts."""

import random
from functools import partial

from attrs import evolve

from plan_compiler import Gate, Kind, Registry

FLAGS = [f"flag{number}" for number in range(40)]
FAILS = {"type": "stage_failed"}
ROUTES = [f"route{number}" for number in range(500)]


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def money_gates():
    """A refund over 500 needs an approval, and so does each invoice over 1,000. A draft needs a score of 8."""
    approved = {"kind": "approval", "field": "approved", "value": True}
    return [
        Gate(before="payment", given="refund", unless={"field": "amount", "op": "le", "value": 500}, **approved),
        Gate(
            before="transfer",
            given="batch",
            items="invoices",
            unless={"field": "amount", "op": "le", "value": 1000},
            **approved,
        ),
        Gate(before="publication", given="draft", kind="judgement", field="score", op="ge", value=8),
    ]


def large_registry():
    """It has three gates on changes to code, and three on values."""
    amount = record(amount={"type": "integer", "minimum": 0})
    schemas = dict.fromkeys(
        ["deployment", "payment", "transfer", "draft", "publication"], record(id={"type": "string"})
    )
    schemas |= {
        "refund": amount,
        "batch": record(invoices={"type": "array", "items": amount}),
        "approval": record(approved={"type": "boolean"}),
        "judgement": record(score={"type": "integer", "minimum": 0, "maximum": 10}),
    }
    kinds = {**registry().kinds, **{name: Kind(schema, concurrent=True) for name, schema in schemas.items()}}
    # Tools fetch these, since `unless` spares nothing that a model wrote.
    kinds |= {name: Kind(schemas[name], concurrent=True, llm_emitted=False, takes={}) for name in ("refund", "batch")}
    reviewed = {"after": "code_change", "kind": "review_report", "field": "verdict", "value": "pass"}
    tested = Gate(after="code_change", kind="test_report", field="passed", value=True, sees_all=True)
    return Registry(kinds, gates=[Gate(**reviewed), tested, Gate(**reviewed, before="deployment"), *money_gates()])


def registry(gated=False):
    kinds = dict(Registry.bundled().kinds)
    kinds |= {
        "switches": record(**{flag: {"type": "boolean"} for flag in FLAGS}),
        "routing": record(route={"enum": ROUTES}),
        "tree": record(parts={"type": "array", "items": {"$ref": "#"}}),
        "code_change": evolve(kinds["code_change"], concurrent=True),
    }
    gate = Gate(kind="review_report", field="verdict", value="pass", after="code_change")
    return Registry(kinds, gates=[gate] if gated else [])


def stage(name, kind="analysis", **keys):
    return {"id": name, "prompt": "Do the work.", "produces": name, "kind": kind} | keys


def edge(source, target, condition=None):
    return {"from": source, "to": target} | ({"condition": condition} if condition else {})


def equals(slot, field, value):
    return {"type": "artifact_field_equals", "artifact": slot, "field": field, "value": value}


def compared(slot, field, op, value):
    return {"type": "artifact_field_compare", "artifact": slot, "field": field, "op": op, "value": value}


def passed(slot):
    return equals(slot, "verdict", "pass")


def plan(stages, edges):
    return {"goal": "Measure the compiler", "stages": stages, "edges": edges}


def review_chain(size):
    """A chain in which every fifth stage is a review that can send the run one stage back."""
    names = [*(f"s{number}" for number in range(size)), "done"]
    stages, edges = [], []
    for number, name in enumerate(names[:-1]):
        needs = [names[number - 1]] if number else []
        if number % 5 == 4:
            stages.append(stage(name, "review_report", needs=needs))
            stages[-2]["optional_needs"] = [name]
            edges += [edge(name, names[number + 1], passed(name)), edge(name, names[number - 1])]
        else:
            stages.append(
                stage(name, "code_change", needs=needs, max_visits=3) if number % 5 == 3 else stage(name, needs=needs)
            )
            edges.append(edge(name, names[number + 1]))
    return plan(stages, edges)


def with_one_fault(size):
    chain = review_chain(size)
    chain["stages"][-2]["needs"].append(f"s{size - 1}")
    return chain


def with_a_wrong_name_in_each_stage(size):
    chain = review_chain(size)
    for entry in chain["stages"]:
        entry["needs"].append(f"{entry['id']}_typo")
    return chain


def with_a_missing_input_in_each_stage(size):
    chain = review_chain(size)
    for entry in chain["stages"]:
        entry["needs"].append(f"s{size - 1}")
    return chain


def branches_in_a_row(count=200):
    stages, edges = [], []
    for n in range(count):
        onward = f"pick{n + 1}" if n + 1 < count else "done"
        stages += [stage(f"pick{n}", "review_report"), stage(f"left{n}", needs=[f"pick{n}"]), stage(f"right{n}")]
        edges += [edge(f"pick{n}", f"left{n}", passed(f"pick{n}")), edge(f"pick{n}", f"right{n}")]
        edges += [edge(f"left{n}", onward), edge(f"right{n}", onward)]
    return plan(stages, edges)


def router():
    edges = [edge("pick", route, equals("pick", "route", route)) for route in ROUTES]
    return plan([stage("pick", "routing"), *map(stage, ROUTES)], edges + [edge(route, "done") for route in ROUTES])


def any_of_many_fields():
    condition = {"type": "any_of", "conditions": [equals("pick", flag, True) for flag in FLAGS]}
    edges = [edge("pick", "extra", condition), edge("pick", "done"), edge("extra", "done")]
    return plan([stage("pick", "switches"), stage("extra")], edges)


def switched_stages_in_a_loop():
    """Each stage can lead to any later one, so the plan needs no stage that only routes."""
    edges = []
    for place, source in enumerate(["work", *FLAGS]):
        edges += [edge(source, flag, equals("pick", flag, True)) for flag in FLAGS[place:]] + [edge(source, "review")]
    edges += [edge("pick", "work"), edge("review", "done", passed("review")), edge("review", "work")]
    stages = [
        stage("pick", "switches"),
        stage("work", max_visits=3),
        *map(stage, FLAGS),
        stage("review", "review_report"),
    ]
    return plan(stages, edges)


def guarded_optional_stages(count=30):
    stages, edges = [], []
    for n in range(count):
        onward, later = (f"pick{n + 1}", f"guard{n + 1}") if n + 1 < count else ("guard0", "done")
        stages += [stage(f"pick{n}", "review_report"), stage(f"extra{n}")]
        stages += [stage(f"guard{n}"), stage(f"use{n}", needs=[f"extra{n}"])]
        edges += [
            edge(f"pick{n}", f"extra{n}", passed(f"pick{n}")),
            edge(f"pick{n}", onward),
            edge(f"extra{n}", onward),
        ]
        edges += [edge(f"guard{n}", f"use{n}", {"type": "artifact_validated", "artifact": f"extra{n}"})]
        edges += [edge(f"guard{n}", later), edge(f"use{n}", later)]
    return plan(stages, edges)


def all_of_many_verdicts(count=30):
    stages, edges = [], []
    for n in range(count):
        onward = f"review{n + 1}" if n + 1 < count else "last"
        stages += [stage(f"review{n}", "review_report"), stage(f"note{n}")]
        edges += [
            edge(f"review{n}", onward, passed(f"review{n}")),
            edge(f"review{n}", f"note{n}"),
            edge(f"note{n}", onward),
        ]
    condition = {"type": "all_of", "conditions": [passed(f"review{n}") for n in range(count)]}
    return plan([*stages, stage("last")], [*edges, edge("last", "done", condition), edge("last", "failed")])


def bounded_loops_in_a_loop(count=30):
    stages, edges = [stage("first", max_visits=3)], [edge("first", "work0")]
    for n in range(count):
        onward = f"work{n + 1}" if n + 1 < count else "last"
        stages += [
            stage(f"work{n}", "code_change", max_visits=9),
            stage(f"review{n}", "review_report", needs=[f"work{n}"]),
        ]
        edges += [edge(f"work{n}", f"review{n}"), edge(f"work{n}", onward, {"type": "visits_exhausted"})]
        edges += [edge(f"review{n}", onward, passed(f"review{n}")), edge(f"review{n}", f"work{n}")]
    return plan(
        [*stages, stage("last", "review_report")], [*edges, edge("last", "done", passed("last")), edge("last", "first")]
    )


def supervisor(pairs):
    """One stage sends the run to a worker and its reviewer, until all the verdicts pass."""
    stages, edges = [stage("pick", "routing", max_visits=10 * pairs)], []
    edges.append(edge("pick", "last", {"type": "all_of", "conditions": [passed(f"review{n}") for n in range(pairs)]}))
    for n in range(pairs):
        stages += [stage(f"work{n}", "code_change"), stage(f"review{n}", "review_report", needs=[f"work{n}"])]
        edges += [edge("pick", f"work{n}", equals("pick", "route", ROUTES[n]))]
        edges += [edge(f"work{n}", f"review{n}"), edge(f"review{n}", "pick")]
    last = stage("last", needs=[f"work{n}" for n in range(pairs)])
    return plan([*stages, last], [*edges, edge("pick", "pick"), edge("last", "done")])


def reviewed(name):
    """A change and its review, in a loop that ends its branch."""
    stages = [
        stage(name, "code_change", optional_needs=[f"{name}_review"], max_visits=3),
        stage(f"{name}_review", "review_report", needs=[name]),
    ]
    onward = edge(f"{name}_review", "done", passed(f"{name}_review"))
    return stages, [edge(name, f"{name}_review"), onward, edge(f"{name}_review", name)]


def reviewers_at_once(count=30):
    names = [f"review{n}" for n in range(count)]
    stages = [stage("docs", "code_change"), stage("work", "code_change", optional_needs=names, max_visits=3)]
    stages += [{"id": "panel", "parallel": names}, *(stage(n, "review_report", needs=["docs", "work"]) for n in names)]
    onward = edge("panel", "done", {"type": "all_of", "conditions": list(map(passed, names))})
    return plan(stages, [edge("docs", "work"), edge("work", "panel"), onward, edge("panel", "work")])


def workstreams(count=20):
    names = [f"work{n}" for n in range(count)]
    parts = list(map(reviewed, names))
    stages = [{"id": "all", "parallel": names}, *(entry for found, _ in parts for entry in found)]
    edges = [edge("all", "last"), edge("last", "done"), *(entry for _, found in parts for entry in found)]
    return plan([*stages, stage("last", needs=names)], edges)


def dependency_graph(count=200, is_handled=False):
    rng, names = random.Random(0), [f"task{n}" for n in range(count)]
    tasks = [stage(name, "code_change", needs=rng.sample(names[:n], min(n, 3))) for n, name in enumerate(names)]
    stages = [{"id": "all", "parallel": names}, *tasks, stage("review", "review_report", needs=names)]
    edges = [edge("all", "review"), edge("review", "done", passed("review")), edge("review", "failed")]
    if is_handled:
        stages.append(stage("explain", optional_needs=names))
        edges += [edge("all", "explain", {"type": "stage_failed"}), edge("explain", "failed")]
    return plan(stages, edges)


def nested_lists(depth=3):
    stages, edges = [stage("part0", "tree")], [edge("part0", "each0"), edge("each0", "done")]
    for n in range(depth):
        each = {"artifact": f"part{n}", "field": "parts", "as": f"part{n + 1}", "start": f"work{n}"}
        own_stages, own_edges = reviewed(f"work{n}")
        own_edges[1]["to"] = f"each{n + 1}" if n + 1 < depth else "done"
        stages += [{"id": f"each{n}", "for_each": each}, *own_stages]
        edges += own_edges
    return plan(stages, edges)


def one_step_for_each(in_order):
    each = {"artifact": "whole", "field": "parts", "as": "part", "start": "study", "in_order": in_order}
    stages = [{"id": "each", "for_each": each | {"max_items": 10_000}}, stage("study", needs=["part"])]
    return plan(stages, [edge("each", "done")]) | {"inputs": [{"name": "whole", "kind": "tree"}]}


def groups_in_a_row(count=200):
    stages, edges = [], []
    for n in range(count):
        own_stages, own_edges = reviewed(f"work{n}")
        stages += [{"id": f"group{n}", "parallel": [f"work{n}", f"notes{n}"]}, *own_stages, stage(f"notes{n}")]
        edges += [*own_edges, edge(f"group{n}", f"group{n + 1}" if n + 1 < count else "done")]
    return plan(stages, edges)


def released(stages, edges, tasks):
    """The group `all` is run again when it fails, or when the tests or the last review do."""
    stages = [*stages, stage("test", "test_report"), stage("last", "review_report", needs=tasks)]
    stages += [stage("deploy", "deployment"), stage("explain", optional_needs=tasks)]
    edges = [*edges, edge("all", "test"), edge("all", "explain", FAILS), edge("explain", "all")]
    edges += [edge("test", "last", equals("test", "passed", True)), edge("test", "all")]
    return plan(stages, [*edges, edge("last", "deploy", passed("last")), edge("last", "all"), edge("deploy", "done")])


def graph_that_runs_again(size):
    group, *tasks, _ = dependency_graph(size - 5)["stages"]
    return released([group | {"max_visits": 3}, *tasks], [], group["parallel"])


def streams_that_run_again(size):
    names = [f"work{n}" for n in range((size - 5) // 4)]
    stages, edges = [{"id": "all", "parallel": names, "max_visits": 2}], []
    for name in names:
        checks = review, test = f"{name}_review", f"{name}_test"
        stages += [stage(name, "code_change", optional_needs=list(checks), max_visits=3)]
        stages += [{"id": f"{name}_checks", "parallel": list(checks)}]
        stages += [stage(review, "review_report", needs=[name]), stage(test, "test_report", needs=[name])]
        both = {"type": "all_of", "conditions": [passed(review), equals(test, "passed", True)]}
        edges += [edge(name, f"{name}_checks"), edge(f"{name}_checks", "done", both), edge(f"{name}_checks", name)]
    return released(stages, edges, names)


def panel_with_a_mender_for_each_part(size):
    parts = range((size - 3) // 3)
    stages = [{"id": "all", "parallel": [f"work{n}" for n in parts]}]
    stages += [{"id": "panel", "parallel": [f"review{n}" for n in parts], "max_visits": size}]
    edges = [edge("all", "panel")]
    for n in parts:
        stages += [stage(f"work{n}", "code_change"), stage(f"review{n}", "review_report", needs=[f"work{n}"])]
        stages += [
            stage(f"mend{n}", "code_change", produces=f"work{n}", overwrites=True, needs=[f"work{n}", f"review{n}"])
        ]
        edges += [
            edge("panel", f"mend{n}", {"type": "not", "condition": passed(f"review{n}")}),
            edge(f"mend{n}", "panel"),
        ]
    edges += [edge("panel", "test"), edge("test", "done", equals("test", "passed", True)), edge("test", "failed")]
    return plan([*stages, stage("test", "test_report")], edges)


def approved_if_large(subject, kind, limit):
    """A router, an approval and a payment, which end their branch."""
    size, ask, pay = (f"{subject}_{part}" for part in ("size", "ask", "pay"))
    stages = [{"id": size, "router": True}, stage(ask, "approval", needs=[subject]), stage(pay, kind, needs=[subject])]
    edges = [edge(size, pay, compared(subject, "amount", "le", limit)), edge(size, ask)]
    return stages, [*edges, edge(ask, pay, equals(ask, "approved", True)), edge(ask, "done")]


def refunds_and_invoices(size):
    """Each branch pays a refund or a batch of invoices. If one fails, all are drawn up again."""
    starts, stages, edges = [], [], []
    for n in range((size - 2) // 9):
        each = {"artifact": f"batch{n}", "field": "invoices", "as": f"invoice{n}", "start": f"invoice{n}_size"}
        starts += [f"refund{n}", f"batch{n}"]
        stages += [stage(f"refund{n}", "refund"), stage(f"batch{n}", "batch"), {"id": f"each{n}", "for_each": each}]
        edges += [edge(f"refund{n}", f"refund{n}_size"), edge(f"batch{n}", f"each{n}")]
        for own in approved_if_large(f"refund{n}", "payment", 500), approved_if_large(f"invoice{n}", "transfer", 1000):
            stages, edges = stages + own[0], edges + own[1]
    edges += [edge("all", "done"), edge("all", "explain", FAILS), edge("explain", "all")]
    return plan([{"id": "all", "parallel": starts, "max_visits": 2}, *stages, stage("explain")], edges)


def best_of_many_drafts(size):
    """At least half of the judges must answer, and the first draft that scored 8 or more is published."""
    parts = range((size - 2) // 3)
    stages = [{"id": "write", "parallel": [f"draft{n}" for n in parts], "max_visits": 3}]
    stages += [{"id": "judge", "parallel": [f"score{n}" for n in parts], "at_least": len(parts) // 2}]
    edges = [edge("write", "judge")]
    for n in parts:
        stages += [stage(f"draft{n}", "draft"), stage(f"score{n}", "judgement", needs=[f"draft{n}"])]
        stages += [stage(f"publish{n}", "publication", needs=[f"draft{n}"])]
        edges += [edge("judge", f"publish{n}", compared(f"score{n}", "score", "ge", 8)), edge(f"publish{n}", "done")]
    return plan(stages, [*edges, edge("judge", "write")])


def router_stage(name):
    return {"id": name, "router": True}


def filled(slot):
    return {"type": "artifact_validated", "artifact": slot}


def waiting_tasks(count, seed):
    """Each task after the first few needs two earlier ones."""
    rng, names = random.Random(seed), [f"task{n}" for n in range(count)]
    return [stage(name, needs=rng.sample(names[:n], 2) if n > 3 else []) for n, name in enumerate(names)]


def only_failed_parts_redone(size):
    """Each round writes, and then reviews, only the parts whose review has not passed."""
    parts = range((size - 3) // 4)
    stages = [{"id": "write", "parallel": [f"to_write{n}" for n in parts], "max_visits": 3}]
    stages += [{"id": "panel", "parallel": [f"to_review{n}" for n in parts]}, stage("test", "test_report")]
    every = {"type": "all_of", "conditions": [passed(f"review{n}") for n in parts]}
    edges = [edge("write", "panel"), edge("panel", "test", every), edge("panel", "write")]
    for n in parts:
        work, review = f"work{n}", f"review{n}"
        stages += [router_stage(f"to_write{n}"), stage(work, "code_change", optional_needs=[review])]
        stages += [router_stage(f"to_review{n}"), stage(review, "review_report", needs=[work])]
        for skip, step in (f"to_write{n}", work), (f"to_review{n}", review):
            edges += [edge(skip, "done", passed(review)), edge(skip, step)]
    return plan(stages, [*edges, edge("test", "done", equals("test", "passed", True)), edge("test", "failed")])


def route_around_a_quorum(size, seed=0):
    """A stage before a graph of tasks runs on one route only, and the stage that needs it is on the same route."""
    tasks = waiting_tasks(size - 6, seed)
    names = [task["id"] for task in tasks]
    stages = [stage("pick", "review_report"), stage("extra")]
    stages += [{"id": "all", "parallel": names, "at_least": len(names) * 2 // 3}, *tasks]
    stages += [stage("sum", optional_needs=names), router_stage("again"), stage("use", needs=["extra"])]
    edges = [edge("pick", "extra", passed("pick")), edge("pick", "all"), edge("extra", "all"), edge("all", "sum")]
    edges += [edge("sum", "again"), edge("again", "use", passed("pick")), edge("again", "done"), edge("use", "done")]
    return plan(stages, edges)


def finished_tasks_skipped(size, seed=0):
    """A graph of tasks is run again when it fails, and each task that has its result is passed over."""
    tasks = waiting_tasks((size - 2) // 2, seed)
    names = [task["id"] for task in tasks]
    stages = [{"id": "all", "parallel": [f"to_{name}" for name in names], "max_visits": 3}, *tasks]
    edges = [edge("all", "sum"), edge("all", "all", FAILS), edge("sum", "done")]
    for name in names:
        stages.append(router_stage(f"to_{name}"))
        edges += [edge(f"to_{name}", "done", filled(name)), edge(f"to_{name}", name)]
    return plan([*stages, stage("sum", needs=names[-1:])], edges)


# Each takes a number of stages, and is sound under `large_registry`.
LARGE_PLANS = {
    "A dependency graph that is run again until it passes": graph_that_runs_again,
    "Workstreams with their own checks, then a last review": streams_that_run_again,
    "A panel of reviewers, with a mender for each part": panel_with_a_mender_for_each_part,
    "Refunds and batches of invoices, with thresholds": refunds_and_invoices,
    "The best of many drafts, with `at_least`": best_of_many_drafts,
    "Only the parts that failed review are redone": only_failed_parts_redone,
    "A route around a dependency graph with `at_least`": route_around_a_quorum,
    "A dependency graph whose rerun skips finished tasks": finished_tasks_skipped,
}
# These are sound under the gate too.
GATED_PLANS = {
    "A supervisor of 17 worker and reviewer pairs": partial(supervisor, 17),
    "A supervisor of 50 pairs": partial(supervisor, 50),
    "30 reviewers at once": reviewers_at_once,
    "20 workstreams, each with its own review loop": workstreams,
    "A dependency graph of 200 tasks in one group": dependency_graph,
    "The same, with a handler for the group's failure": partial(dependency_graph, is_handled=True),
    "`for_each` three deep, with loops inside": nested_lists,
    "200 groups in a row": groups_in_a_row,
}
HARD_PLANS = {
    "200 two-way branches in a row": branches_in_a_row,
    "A 500-value router": router,
    "An `any_of` over 40 fields": any_of_many_fields,
    "40 optional stages switched by one artifact, in a review loop": switched_stages_in_a_loop,
    "30 optional stages, each later guarded by `artifact_validated`": guarded_optional_stages,
    "An `all_of` over 30 verdicts that were also branched on": all_of_many_verdicts,
    "30 bounded loops with `visits_exhausted` edges, in an outer loop": bounded_loops_in_a_loop,
}
