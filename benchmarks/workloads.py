"""The plans that the benchmark times. The tests compile the hard ones too, for their verdicts."""

from plan_compiler import Gate, Registry

FLAGS = [f"flag{number}" for number in range(40)]
ROUTES = [f"route{number}" for number in range(500)]


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def registry(gated=False):
    kinds = dict(Registry.bundled().kinds)
    kinds |= {
        "switches": record(**{flag: {"type": "boolean"} for flag in FLAGS}),
        "routing": record(route={"enum": ROUTES}),
    }
    gate = Gate(kind="review_report", field="verdict", value="pass", after="code_change")
    return Registry(kinds, gates=[gate] if gated else [])


def stage(name, kind="analysis", **keys):
    return {"id": name, "prompt": "Do the work.", "produces": name, "kind": kind} | keys


def edge(source, target, condition=None):
    return {"from": source, "to": target} | ({"condition": condition} if condition else {})


def equals(slot, field, value):
    return {"type": "artifact_field_equals", "artifact": slot, "field": field, "value": value}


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


HARD_PLANS = {
    "200 two-way branches in a row": branches_in_a_row,
    "A 500-value router": router,
    "An `any_of` over 40 fields": any_of_many_fields,
    "40 optional stages switched by one artifact, in a review loop": switched_stages_in_a_loop,
    "30 optional stages, each later guarded by `artifact_validated`": guarded_optional_stages,
    "An `all_of` over 30 verdicts that were also branched on": all_of_many_verdicts,
    "30 bounded loops with `visits_exhausted` edges, in an outer loop": bounded_loops_in_a_loop,
}
