"""This package writes the architect's prompt, and runs the loop that hands each rejection back to it."""
