"""The `plan-compile` command."""
