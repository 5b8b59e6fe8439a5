"""What is wrong with a plan: faults as checks yield them, diagnostics as users see them, and the report."""
