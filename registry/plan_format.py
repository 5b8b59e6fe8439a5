from plan_compiler.registry.formats import plan_format as plan_format
