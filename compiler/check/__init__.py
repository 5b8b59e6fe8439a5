"""From a plan in any format to its report. Checks yield faults; they never print or raise."""
