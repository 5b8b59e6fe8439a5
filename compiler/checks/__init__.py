"""The names phase and the runs phase. Checks yield faults; they never print, and raise only at a limit."""
