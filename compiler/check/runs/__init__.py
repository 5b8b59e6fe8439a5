"""The runs phase: the rules that read their faults off the analysis."""
