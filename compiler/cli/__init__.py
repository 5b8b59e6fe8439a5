"""The `plan-compile` command, and the console and file helpers that `plan-run` shares with it."""
