"""The readers turn text into data, and data into a plan. They check the shape once; past them a plan is trusted."""
