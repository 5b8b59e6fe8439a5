from collections.abc import Sequence

import cattrs
from attrs import evolve

from plan_compiler.base.json_values import Json, plain_copy
from plan_compiler.diagnostics.document import Document
from plan_compiler.diagnostics.faults import Fault
from plan_compiler.read.dependencies import WorkGraph
from plan_compiler.read.v3.feature_rules import chunks_as_work, v3_faults
from plan_compiler.read.v3.feature_types import FeaturePlan

_CONVERTER = cattrs.Converter()


def read_v3(document: Document) -> tuple[WorkGraph, Sequence[Fault]]:
    if faults := (*document.repeated_keys, *v3_faults(document.data)):
        return WorkGraph(), faults
    # cattrs coerces, so it sees only data whose shape has passed.
    plan = _CONVERTER.structure(document.data, FeaturePlan)
    whole: Json = plain_copy(_CONVERTER.unstructure(plan))
    chunks = whole.pop("chunks")
    for check in [*whole["acceptance"], *(check for chunk in chunks for check in chunk["checks"])]:
        if "run" in check:
            check["expect_exit"] = check["expect_exit"] or 0
    work = tuple(
        evolve(item, prompt=chunk.pop("brief"), details={"chunk": chunk})
        for item, chunk in zip(chunks_as_work(document.data), chunks, strict=True)
    )
    goal = f"Build the feature {plan.feature.slug}"
    return WorkGraph(goal, work, {"feature": whole.pop("feature") | whole}), ()
