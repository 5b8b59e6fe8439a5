"""`plan-run`, which runs plans on the local runner with the workers that the config names."""
