"""Every run of a plan, explored at once.

The promise: in every run of a plan with no fault in the runs phase, each stage has what it needs, no gate is bypassed,
and the run ends. The converse: each fault is one that some run has, or a part that no run uses.

Two things are approximated, both by allowing more runs than there are. Schema keywords beyond those that
`registry.shapes` follows allow any value. And visits are not counted: a stage with a limit may be exhausted
once it has run, and may always run again.

A state says which slots are filled and how their fields answer the plan's tests (`values`, `layout`).
Sets of states are decision diagrams (`diagrams`), pushed along the edges (`machine`) until nothing changes
(`exploration`). The rules read their faults off the result, and `tracer` finds a shortest run to each.
"""
