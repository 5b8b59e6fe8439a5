"""Compare a compiled plan with what is outside it: a lock, a run, a baseline or a repository."""
