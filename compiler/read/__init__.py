"""Text into data into a plan. Readers check the shape once; past them a plan is trusted."""
