"""OpenPlanr spec directories: a spec, its stories and their tasks, as Markdown with YAML frontmatter."""
