"""The analysis, the stepper, its monitor and the model agree on random plans. `batches.py` tries many more."""

from collections import Counter

from differential.batches import draw, effort_for
from differential.comparison import OF_NAMES, OF_RUNS, compare, faults_of_names
from differential.enumerator import Enumeration, TooManyStates
from differential.outline import Outline
from differential.world import ARTIFACTS, ITEM_KINDS

PLANS = 800
MOST_STATES = 1000
CHECKED = (
    "endless-loop",
    "traces replayed",
    "fixes applied",
    "random runs that the monitor stopped",
    "plans with their branches reversed",
    "verdicts with a shortcut forced",
    "runs repeated in other orders",
)
FEATURES = ("parallel", "for_each", "at_least", "op", "given", "items", "unless", "repeatable", "per_item")
FEATURES += ("takes", "takes.items", "takes.optional", "takes.many", "once", "llm_emitted")


def test_random_plans():
    seen = Counter()
    for seed in range(PLANS):
        try:
            seen += compare(*draw(seed), MOST_STATES, effort_for(seed, 10))
        except Exception as error:
            error.add_note(f"In tests/, run: python -m differential.batches {seed} {seed + 1} --every 1 --shrink")
            raise
    # A generator that has gone stale would let the comparison pass on nothing.
    binding = [f"accepted under a gate that binds: {feature}" for feature in FEATURES]
    assert not [name for name in (*OF_NAMES, *OF_RUNS, *CHECKED, *binding) if not seen[name]]
    assert seen["accepted under a gate that binds"] > PLANS / 8 > seen["too large to enumerate"]


def test_the_orders_that_the_enumerator_leaves_out_change_nothing():
    fewer_states = 0
    for plan, gates, keys in map(draw, range(150)):
        outline = Outline(plan, ITEM_KINDS, keys)
        if faults_of_names(outline, gates):
            continue
        try:
            full, reduced = (Enumeration(outline, gates, ARTIFACTS, MOST_STATES, reduces) for reduces in (False, True))
        except TooManyStates:
            continue
        assert (reduced.faults.keys(), reduced.is_endless) == (full.faults.keys(), full.is_endless)
        fewer_states += reduced.states < full.states
    assert fewer_states > 20
