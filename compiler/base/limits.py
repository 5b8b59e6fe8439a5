"""Past these a plan is refused with `limit-exceeded`. Size and nesting are limited where text is read."""

from typing import Final

MAX_STAGES: Final = 20_000
MAX_EDGES: Final = 100_000
# Groups within groups. Each level nests the results of its items one list deeper.
MAX_GROUP_DEPTH: Final = 100
# For a router or a group on a cycle with no step, which the stepper goes round without a pause.
MAX_IDLE_VISITS: Final = 10_000

# A lock or a saved run. Written out in full, the largest plan that compiles is several times the size of its text.
MAX_STORED_BYTES: Final = 256 * 1024 * 1024

# Steps of the run analysis: a few seconds and a few hundred megabytes, whatever the machine.
ANALYSIS_BUDGET: Final = 1_500_000
# Added for each stage and edge in each pass, so that size alone never exhausts the budget.
BUDGET_PER_PART: Final = 25

# For trying the fixes of one plan, in the same steps. Past it, a fault has help and no fix.
FIX_BUDGET: Final = 1_500_000

# Traces, fixes and nearest names each cost a pass over the plan, so only this many are printed.
MOST_DETAILED: Final = 20
