"""Real engines, each driven by the one stepper. Each needs its extra: `langgraph` or `temporal`."""
