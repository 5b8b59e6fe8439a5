from plan_compiler.runtime.compiled import Lock as Lock
