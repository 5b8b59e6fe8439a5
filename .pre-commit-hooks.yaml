- id: plan-compile
  name: Compile execution plans
  description: Reject a plan whose wiring can go wrong in some run.
  entry: plan-compile
  language: python
  files: '(^|/|\.)plan\.(json|toml)$|(^|/)\.planr/specs/[^/]+/(SPEC-|stories/US-|tasks/T-)[^/]*\.md$'
  require_serial: true
