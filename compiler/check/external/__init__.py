"""A compiled plan against what is outside it: a lock, a baseline, a repository."""
