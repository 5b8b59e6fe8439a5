"""The analysis, the stepper and the model agree on random plans.

PLANS sets how many of each sort are tried, and SEED the number of the first, so that shards need not overlap.
With EVERY, only one plan in so many has its fixes applied and is run.
"""

import json
import os
import random
from collections import Counter

from differential.comparison import OF_NAMES, OF_RUNS, compare
from differential.flat_plans import flat_plan
from differential.group_plans import group_plan

PLANS = int(os.environ.get("PLANS", "300"))
SEED = int(os.environ.get("SEED", "0"))
MOST_STATES = int(os.environ.get("STATES", "2000"))
EVERY = int(os.environ.get("EVERY", "1"))
CHECKED = ("endless-loop", "traces replayed", "fixes applied", "accepted under a gate that binds")


def compare_many(draw):
    seen = Counter()
    for seed in range(SEED, SEED + PLANS):
        plan, gates = draw(random.Random(seed))
        try:
            seen += compare(plan, gates, MOST_STATES, seed % EVERY == 0)
        except Exception as error:
            error.add_note(f"SEED={seed} PLANS=1\n{json.dumps(plan)}\n{json.dumps(gates)}")
            raise
    print(draw.__name__, dict(sorted(seen.items())))
    return seen


def assert_varied(seen, expected):
    """A generator that has gone stale would let the comparison pass on nothing. A small sample cannot tell."""
    if PLANS >= 300:
        assert not [name for name in expected if not seen[name]]
        assert seen["accepted"] > PLANS / 8 > seen["too large to enumerate"]


def test_flat_plans():
    assert_varied(compare_many(flat_plan), OF_RUNS + CHECKED)


def test_plans_with_groups():
    assert_varied(compare_many(group_plan), OF_NAMES + OF_RUNS + CHECKED)
