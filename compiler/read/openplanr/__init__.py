"""Read OpenPlanr directories: a spec, its stories and their tasks, as Markdown with frontmatter."""
