"""`--print` shows the config in use: to an architect, who writes a plan for it, or to its own author."""

import json
from collections.abc import Iterator

from plan_compiler.api import ExecutionPlanCompiler
from plan_compiler.architect.prompt import describe_gates, describe_kind, describe_stage_fields
from plan_compiler.base.words import printable
from plan_compiler.cli.checking import criteria_of
from plan_compiler.cli.options import Options
from plan_compiler.diagnostics.rules import rules_page
from plan_compiler.read.native import plan_schema
from plan_compiler.registry import Registry, RegistryError
from plan_compiler.registry.formats import kind_format
from plan_compiler.render.policy_table import policy


def printed(options: Options) -> str:
    registry = options.registry_for(None)
    match options.print:
        case "prompt":
            offered = criteria_of(registry, dict(options.input), options.strict).offered
            goal = options.goal or "(The goal follows this message.)"
            return ExecutionPlanCompiler(registry).prompt(goal, inputs=offered)
        case "kinds":
            return "".join(f"{printable(line)}\n" for line in _kinds(registry))
        case "policy":
            return policy(registry)
        case "rules":
            return rules_page()
    schema = plan_schema(registry) if options.print == "schema" else ExecutionPlanCompiler(registry).response_format()
    return json.dumps(schema, indent=2) + "\n"


def _kinds(registry: Registry) -> Iterator[str]:
    yield from (f"config: {registry.source}", "", "Kinds:")
    for name, kind in registry.kinds.items():
        yield from describe_kind(name, kind, for_architect=False)
        try:
            if kind.llm_emitted:
                kind_format(name, kind.schema)
        except RegistryError as error:
            yield f"  Note: {error}"
    for title, lines in (("Gates:", describe_gates(registry)), ("Extra stage keys:", describe_stage_fields(registry))):
        if listed := list(lines):
            yield from ("", title, *listed)
