"""What knows nothing of plans: JSON values, text, files, git, limits, codes and errors."""
