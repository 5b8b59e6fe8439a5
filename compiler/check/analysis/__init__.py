"""The run analysis is a symbolic model checker: it explores every run of a plan at once. Start at `reachability`.

The promise: in every run of a plan with no fault in the runs phase, each stage has what it needs, no gate is bypassed,
and the run ends. The converse: each fault is one that some run has, or a part that no run uses.

Three things are approximated, all by allowing more runs than there are. Schema keywords beyond those that
`registry.shapes` follows allow any value. Visits are not counted: a stage with a limit may be exhausted once it has
run, and may always run again. Nor are items: a list that has any may have any number.

| Step | Modules |
|---|---|
| Lower the plan to a sequential program, and add a gate's effects | `ir`, `lowering`, `work_gates`, `subject_gates` |
| Choose its variables, and slice it to the live ones | `value_classes`, `variable_order`, `liveness` |
| Compute the reachable states as a least fixpoint | `zdd`, `transition_system`, `fixpoint`, `state_space` |
| Read the faults off them | `reachability`, `bypasses` |
| Show a run to each fault | `counterexample`, `interleaving`, `trace_builder` |
| Skip work, each under a stated condition | `definite_assignment`, `stateless`, `abstract_interpretation`, `pruning` |

`docs/architecture.md` follows one plan through these steps, and says why they are sound.
"""
