"""Read a v3 plan into a graph of chunks. Its types give the keys, their order and their defaults."""

from collections.abc import Sequence
from typing import Literal

import cattrs
from attrs import evolve, frozen

from plan_compiler.base.json_values import Json, plain_copy
from plan_compiler.diagnostics.document import Document
from plan_compiler.diagnostics.faults import Fault
from plan_compiler.read.dependencies import WorkGraph
from plan_compiler.read.v3.feature_rules import chunks_as_work, v3_faults

_CONVERTER = cattrs.Converter()


@frozen
class Feature:
    slug: str
    source_branch: str
    integration_branch: str


@frozen
class Baseline:
    ref: str
    commit_oid: str
    toolchain: str
    test_passlist_hash: str
    clippy_warnings_hash: str
    enumerated_targets_hash: str


@frozen
class Check:
    desc: str
    run: str
    cwd: str | None = None
    expect_exit: int | None = None


@frozen
class AcceptanceCheck(Check):
    kind: Literal["check"] = "check"


@frozen
class Assertion:
    desc: str
    kind: Literal["assertion"] = "assertion"


@frozen
class Chunk:
    id: str
    title: str
    brief: str
    tier: Literal["code", "mid", "high"]
    files_touched: tuple[str, ...]
    checks: tuple[Check, ...]
    deps: tuple[str, ...] = ()
    assertions: tuple[str, ...] = ()
    requires_tests: bool = False


@frozen
class FeaturePlan:
    schema_version: int
    plan_rev: int
    intent_rev: int
    feature: Feature
    baseline: Baseline
    acceptance: tuple[AcceptanceCheck | Assertion, ...]
    chunks: tuple[Chunk, ...]


def read_v3(document: Document) -> tuple[WorkGraph, Sequence[Fault]]:
    """Return the plan's chunks with their defaults filled in, or else an empty graph and every fault."""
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
