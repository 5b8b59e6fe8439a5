"""The architect's side: its prompt, and the loop that hands back each rejection."""
