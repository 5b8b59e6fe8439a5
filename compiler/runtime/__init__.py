"""Run an accepted plan, and store it. Nothing here reads or judges a plan."""
