"""This package is the lowest layer. It holds JSON values, source text, files, git, limits, codes and errors."""
