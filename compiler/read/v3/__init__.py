"""plan.json v3: a feature as a graph of chunks, pinned to a baseline."""
