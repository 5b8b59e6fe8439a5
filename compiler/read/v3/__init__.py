"""Read plan.json v3, in which a feature is a graph of chunks that is pinned to a baseline."""
