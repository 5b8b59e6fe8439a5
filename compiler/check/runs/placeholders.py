"""Warn of a prompt that holds a placeholder for a slot which its stage is not given."""

import re
from collections.abc import Iterator
from typing import Final

from plan_compiler.base.codes import Code
from plan_compiler.base.words import literal, quote
from plan_compiler.check.analysis.reachability import Runs
from plan_compiler.diagnostics.faults import Fault
from plan_compiler.plan.flow import Flow

# The head of `{{a.b}}`, `${a.b}`, `${{ a.b }}` or `{a}`. Braces are common in code, so it must also name something.
_PLACEHOLDER: Final = re.compile(r"\$?\{\{? ?\$?\.?(\w[\w.-]{0,200}+)[^{}\n:=,;]{0,200}+}}?")
# Workflow languages put these before a name, as in `steps.fetch.output`.
_NAMESPACE: Final = re.compile(r"\A(?:steps?|stages?|tasks?|nodes?|inputs?|outputs?|artifacts?|slots?|needs)\.")
_NUMBERED_STEP: Final = re.compile(r"(?:step|stage)_?[0-9]+\b")


def placeholders_in_prompts(runs: Runs) -> Iterator[Fault]:
    for index, stage in enumerate(runs.flow.plan.stages):
        if "{" not in stage.prompt or runs.registry.kinds[stage.kind].instructions is not None:
            continue
        known = {*stage.listed, stage.produces}
        for found in _PLACEHOLDER.finditer(stage.prompt):
            slot = _slot_named(runs.flow, found[1])
            if slot in known or not (slot or _NUMBERED_STEP.match(found[1])):
                continue
            known.add(slot)
            wanted = quote(slot) if slot else "the slot that it stands for"
            yield Fault(
                Code.TEMPLATE_VALUE,
                ("stages", index, "prompt"),
                f"the prompt of stage {quote(stage.id)} reaches its worker with the very text {literal(found[0])}, "
                f"and without {wanted}",
                f"nothing in a prompt is filled in, and a worker gets only the slots that its stage lists: add "
                f"{wanted} to `needs`, and speak of it by name",
                stage.id,
                "never filled in",
                subject=slot,
            )


def _slot_named(flow: Flow, path: str) -> str:
    """Return the slot that the path starts with, by its own name or its stage's, or else an empty string."""
    for rest in (path, _NAMESPACE.sub("", path)):
        parts = rest.split(".")
        for name in (".".join(parts[:length]) for length in range(len(parts), 0, -1)):
            if name in flow.slots.declarers:
                return name
            if name in flow.stages and flow.stages[name].is_step:
                return flow.stages[name].produces
    return ""
