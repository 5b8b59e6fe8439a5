"""Compare the compiler with the model on a range of seeds, and goes on past a disagreement.

Run it in `tests/`, as in `python -m differential.batches 0 100000`. With `--shrink`, it also prints the smallest part
of each such plan that it can find to disagree in the same way.
"""

import argparse
import gc
import json
import random
import re
import sys
import time
from collections import Counter
from pathlib import Path

from differential.close_calls import Mending, Paying
from differential.comparison import Effort, compare
from differential.flat_plans import flat_plan
from differential.group_plans import group_plan
from differential.kind_keys import draw_keys

TALLY_EVERY = 1000


def draw(seed):
    """Return the plan, the gates and the kinds' keys of a seed. Each author writes a fixed share of the seeds."""
    rng, share = random.Random(seed), seed % 7
    has_keys = rng.random() < (0.85 if share == 3 else 0.4)
    if share in (1, 2, 3):
        plan, gates = (Paying if share == 3 else Mending)(rng).draw()
    else:
        plan, gates = group_plan(rng, has_keys) if share else flat_plan(rng)
    return plan, gates, draw_keys(rng, plan, gates) if has_keys else {}


def effort_for(seed, every):
    """Check everything on one plan in `every`, and traces and the order of branches on ten times as many."""
    return Effort.EVERYTHING if seed % every == 0 else Effort.TRACES if seed % every < 10 else Effort.VERDICT


def disagreement(plan, gates, keys, most_states, effort, seen):
    """Return what the compiler and the model disagree on, if anything, and add what was checked to `seen`."""
    try:
        seen.update(compare(plan, gates, keys, most_states, effort))
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None


def smaller_plans(plan):
    """Yield the plan without each stage, and then without each edge, input, listed slot or optional key."""
    for stage in plan["stages"]:
        targets = [edge["to"] for edge in plan["edges"] if edge["from"] == stage["id"]]
        for target in dict.fromkeys([*targets, *stage.get("parallel", ()), "done"]):
            yield _without_stage(plan, stage, target)
    for key in ("edges", "inputs"):
        for entry in plan[key]:
            yield plan | {key: [other for other in plan[key] if other is not entry]}
    for place, stage in enumerate(plan["stages"]):
        lists = [key for key in ("needs", "optional_needs") if key in stage]
        variants = [stage | {key: [s for s in stage[key] if s != slot]} for key in lists for slot in stage[key]]
        variants += [{k: v for k, v in stage.items() if k != key} for key in ("max_visits", "at_least") if key in stage]
        for variant in variants:
            yield plan | {"stages": [*plan["stages"][:place], variant, *plan["stages"][place + 1 :]]}


def _without_stage(plan, stage, target):
    rest = plan | {
        "stages": [other for other in plan["stages"] if other is not stage],
        "edges": [edge for edge in plan["edges"] if edge["from"] != stage["id"]],
    }
    rest = json.loads(json.dumps(rest).replace(f'"{stage["id"]}"', f'"{target}"'))
    for other in rest["stages"]:
        for key in other.keys() & {"needs", "optional_needs", "parallel"}:
            other[key] = [name for name in other[key] if name not in ("done", "failed", f"{stage['id']}_out")]
    return rest


def shrunk(plan, gates, keys, most_states, problem):
    def sort_of(text):
        return re.sub(r"\[\(.*?\)\]|`.*|: \(.*", "", text or "")[:70]

    def persists(plan, gates, keys):
        return sort_of(disagreement(plan, gates, keys, most_states, effort, Counter())) == sort_of(problem)

    effort = next(level for level in Effort if disagreement(plan, gates, keys, most_states, level, Counter()))

    gates = next((fewer for fewer in [[], *([gate] for gate in gates)] if persists(plan, fewer, keys)), gates)
    keys = {} if persists(plan, gates, {}) else keys
    while smaller := next((each for each in smaller_plans(plan) if persists(each, gates, keys)), None):
        plan = smaller
    return plan, gates, keys


def table(seen):
    """Return the counts as text: first those that are kept for each feature, and then the others."""
    columns = ("drawn", "accepted", "accepted under a gate that binds", "too large to enumerate")
    features = sorted(name.partition(": ")[2] for name in seen if name.startswith("drawn: "))
    rows = [("plans with", columns), ("anything", [seen[column] for column in columns])]
    rows += [(feature, [seen[f"{column}: {feature}"] for column in columns]) for feature in features]
    lines = [
        f"{name:20}" + "".join(f"{cell:>{len(c) + 3}}" for c, cell in zip(columns, cells, strict=True))
        for name, cells in rows
    ]
    others = (name for name in sorted(seen) if not name.startswith(columns))
    return "\n".join([*lines, "", *(f"{name:56}{seen[name]:>8}" for name in others)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("start", type=int, help="the first seed")
    parser.add_argument("stop", type=int, help="the seed after the last")
    parser.add_argument("--states", type=int, default=400, help="the most states to list for one plan")
    parser.add_argument("--every", type=int, default=60, help="make the costly checks on one plan in this many")
    parser.add_argument("--shrink", action="store_true", help="print a small plan for each disagreement")
    parser.add_argument("--tally", type=Path, help="keep the counts in this file, and go on from the seed that it has")
    options = parser.parse_args()
    tally = {"start": options.start, "next": options.start, "seconds": 0, "seen": {}, "disagreeing": []}
    if options.tally and options.tally.exists():
        tally = json.loads(options.tally.read_text())
        if tally["start"] != options.start:
            parser.error(f"{options.tally} counts from seed {tally['start']}")
    seen, disagreeing, earlier = Counter(tally["seen"]), tally["disagreeing"], tally["seconds"]
    # States are many and hold no cycles, so frequent collections would only cost time.
    gc.freeze()
    gc.set_threshold(100_000)
    for seed in range(tally["next"], options.stop):
        drawn = draw(seed)
        if problem := disagreement(*drawn, options.states, effort_for(seed, options.every), seen):
            disagreeing.append(seed)
            print(f"seed {seed}: {problem}", flush=True)
            if options.shrink:
                print(json.dumps(shrunk(*drawn, options.states, problem)), flush=True)
        if (seed + 1) % TALLY_EVERY == 0 or seed + 1 == options.stop:
            tally |= {"next": seed + 1, "seconds": earlier + time.process_time(), "seen": seen}
            print(f"to seed {seed + 1}: {len(disagreeing)} disagree, {tally['seconds']:.0f} s", flush=True)
            if options.tally:
                (draft := options.tally.with_suffix(".draft")).write_text(json.dumps(tally))
                draft.replace(options.tally)
    print(f"{table(seen)}\n\nCPU time: {tally['seconds']:.0f} s\ndisagreeing seeds: {disagreeing or 'none'}")
    return 1 if disagreeing else 0


if __name__ == "__main__":
    sys.exit(main())
