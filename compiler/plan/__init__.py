"""A plan as frozen values, to and from plain data, in words, and as a graph."""
