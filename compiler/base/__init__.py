"""The lowest layer: JSON values, source text, files, git, limits, codes and errors."""
