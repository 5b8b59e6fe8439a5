from plan_compiler.registry.registry import amended as amended
