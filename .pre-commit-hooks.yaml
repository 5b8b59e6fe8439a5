- id: plan-compile
  name: Compile execution plans
  description: Reject a plan whose wiring can go wrong in some run.
  entry: plan-compile --pre-commit
  language: python
  files: '(^|/|\.)plan\.(json|toml)$|(^|/)\.planr/specs/[^/]+/(SPEC-|stories/US-|tasks/T-)[^/]*\.md$|(^|/)artifacts\.config\.toml$'
  # A schema may have any name, so the command itself looks for a changed one.
  always_run: true
  require_serial: true
