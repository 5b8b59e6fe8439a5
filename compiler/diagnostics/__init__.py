"""What is wrong with a plan. Checks yield faults, users see diagnostics, and a report holds both."""
