"""The page is one HTML file that works offline, with the graph beside the run, the changes and the faults."""
