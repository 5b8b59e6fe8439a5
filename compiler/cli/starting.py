"""`--print` and `--init`: what it takes to write a first plan."""

import json
from collections.abc import Iterator
from pathlib import Path

import tomli

from plan_compiler.architect.prompt import architect_prompt, describe_gates, describe_kind, describe_stage_fields
from plan_compiler.base.files import write_atomically
from plan_compiler.base.words import printable
from plan_compiler.diagnostics.rules import rules_page
from plan_compiler.prompts import bundled_text
from plan_compiler.read.native import plan_schema
from plan_compiler.registry import Registry, RegistryError
from plan_compiler.registry.config import BUNDLED_CONFIG, CONFIG_NAME
from plan_compiler.registry.kind_format import kind_format
from plan_compiler.registry.plan_format import plan_format

_SAMPLE_PLAN = "plan.json"


def printed(subject: str, registry: Registry, goal: str | None) -> str:
    match subject:
        case "prompt":
            return architect_prompt(registry, goal or "(The goal follows this message.)", {})
        case "kinds":
            return "".join(f"{printable(line)}\n" for line in _kinds(registry))
        case "rules":
            return rules_page()
    return json.dumps(plan_schema(registry) if subject == "schema" else plan_format(registry), indent=2) + "\n"


def init() -> Iterator[str]:
    config = BUNDLED_CONFIG.read_text(encoding="utf-8")
    schemas = [kind["schema"] for kind in tomli.loads(config)["kinds"].values()]
    contents = {name: (BUNDLED_CONFIG.parent / name).read_bytes() for name in schemas}
    # The config comes after its schemas, so that it never names one that is not there.
    contents |= {CONFIG_NAME: config.encode(), _SAMPLE_PLAN: bundled_text("sample_plan.json").encode()}
    for name, content in contents.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        try:
            write_atomically(Path(name), content, replace=False)
            yield f"wrote {name}"
        except FileExistsError:
            yield f"kept {name}, which exists"
    yield f"next: plan-compile --explain {_SAMPLE_PLAN}"


def _kinds(registry: Registry) -> Iterator[str]:
    yield from (f"config: {registry.source}", "", "Kinds:")
    for name, kind in registry.kinds.items():
        yield from describe_kind(name, kind)
        try:
            if kind.llm_emitted:
                kind_format(name, kind.schema)
        except RegistryError as error:
            yield f"  Note: {error}"
    for title, lines in (("Gates:", describe_gates(registry)), ("Extra stage keys:", describe_stage_fields(registry))):
        if listed := list(lines):
            yield from ("", title, *listed)
