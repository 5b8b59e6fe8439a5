"""The types of a v3 plan whose shape has been checked."""

from typing import Literal

from attrs import frozen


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
