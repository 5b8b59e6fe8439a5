"""One HTML file that works offline: the graph, beside the run, the changes, the faults and the plan."""
