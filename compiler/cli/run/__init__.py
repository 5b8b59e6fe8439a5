"""The `plan-run` command runs plans on the local runner."""
