"""Workers do the steps of a run: models, commands and people."""
