"""The baseline gate of plan.json v3. It fails closed: what cannot be shown to match does not match."""

import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Final

from plan_compiler.base.codes import Code
from plan_compiler.base.words import literal
from plan_compiler.diagnostics.faults import Fault
from plan_compiler.runtime.compiled import CompiledPlan

_COMMIT: Final = re.compile(r"[0-9a-fA-F]{40}|[0-9a-fA-F]{64}")
_NUMBER: Final = "(0|[1-9][0-9]*)"
_RUSTC: Final = re.compile(
    rf"\s*rustc\s+{_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:-[0-9A-Za-z.-]+)?(?:\+[0-9A-Za-z.-]+)?(?:\s|\Z)"
)
_COMPARED: Final = (
    "ref",
    "commit_oid",
    "toolchain",
    "test_passlist_hash",
    "clippy_warnings_hash",
    "enumerated_targets_hash",
)


def baseline_faults(plan: CompiledPlan, live: object) -> Iterator[Fault]:
    """Yield the first way, in the format's own order, in which a live snapshot fails to match the plan's baseline."""
    feature = plan.stages[-1].extra.get("feature")
    if not isinstance(feature, dict) or "baseline" not in feature:
        raise ValueError("only a plan.json v3 has a baseline")
    if not isinstance(live, Mapping):
        raise ValueError("the live snapshot must be an object with the keys of `baseline`")
    for key, problem in islice(_problems(feature["baseline"], live), 1):
        message = f"{problem}, so the plan's checks cannot be compared with its baseline"
        yield Fault(
            Code.BASELINE_MISMATCH, ("baseline", key), message, "return to the baseline, or plan again from a new one"
        )


def _problems(planned: Mapping[str, str], snapshot: Mapping[str, object]) -> Iterator[tuple[str, str]]:
    live = {key: value if isinstance(value := snapshot.get(key), str) else "" for key in _COMPARED}
    sides = {"the plan": planned, "the live snapshot": live}
    for key in ("commit_oid", "toolchain"):
        yield from ((key, f"{name} has no `{key}`") for name, side in sides.items() if not side[key])
    for name, side in sides.items():
        if side["toolchain"] == "unknown":
            yield "toolchain", f"the toolchain of {name} is unknown"
    for name, side in sides.items():
        if not _COMMIT.fullmatch(side["commit_oid"]):
            yield "commit_oid", f"the `commit_oid` of {name} is not 40 or 64 hex digits"
    for key in _COMPARED:
        if planned[key] != live[key] and not (key == "toolchain" and _same_release(planned[key], live[key])):
            yield key, f"`{key}` is {literal(planned[key])} in the plan but {literal(live[key])} in the live snapshot"


def _same_release(one: str, other: str) -> bool:
    first, second = _RUSTC.match(one), _RUSTC.match(other)
    return first is not None and second is not None and first.group(1, 2) == second.group(1, 2)
