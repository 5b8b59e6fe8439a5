"""The architect's side: its prompt, the response formats, and the repair loop."""
