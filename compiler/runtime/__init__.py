"""This package runs an accepted plan, and stores it. Nothing here reads or judges a plan."""
