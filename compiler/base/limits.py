"""A plan that is past one of these limits is refused with `limit-exceeded`.

Size and nesting are limited where text is read.
"""

from typing import Final

MAX_STAGES: Final = 20_000
MAX_EDGES: Final = 100_000
# Groups may nest this deep. Each level nests the results of its items one list deeper.
MAX_GROUP_DEPTH: Final = 100
# The limit for a router or a group on a cycle with no step, which the stepper goes round without a pause.
MAX_IDLE_VISITS: Final = 10_000
# Such cycles multiply where they nest, so this limits the visits of all of them together.
MAX_IDLE_MOVES: Final = 100_000
# Items multiply them again, and an older lock was never held to that, so a run ends after this many in a row.
MAX_MOVES_WITHOUT_A_STEP: Final = 1_000_000

# The limit for a lock or a saved run. Written out in full, a plan is several times the size of its text.
MAX_STORED_BYTES: Final = 256 * 1024 * 1024

# The run analysis may take this many steps on any machine, which is a few seconds and a few hundred megabytes.
ANALYSIS_BUDGET: Final = 1_500_000
# Added for each stage and edge in each pass, so that size alone never exhausts the budget.
BUDGET_PER_PART: Final = 25

# Trying the fixes of one plan may take this many steps. Past that, a fault has help and no fix.
FIX_BUDGET: Final = 1_500_000

# Traces, fixes and nearest names each cost a pass over the plan, so only this many are printed.
MOST_DETAILED: Final = 20
