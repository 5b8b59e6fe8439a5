"""Three engines, each driven by the one stepper. `langgraph` and `temporal` need the extras of those names."""
