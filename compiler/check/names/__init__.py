"""The names phase: whether each stage, slot, kind and field that a plan mentions exists."""
