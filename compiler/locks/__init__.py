"""The lock file: its format, where it came from, and how a plan has drifted from it."""
