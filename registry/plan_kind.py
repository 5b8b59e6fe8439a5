from plan_compiler.registry.formats import planning_in as planning_in
from plan_compiler.registry.formats import stored_format as stored_format
from plan_compiler.registry.formats import stored_kind as stored_kind
