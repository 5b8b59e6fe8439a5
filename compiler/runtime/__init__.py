"""Running an accepted plan, and storing it. Nothing here reads or judges a plan."""
