"""The names phase checks that each stage, slot, kind and field that a plan mentions exists."""
