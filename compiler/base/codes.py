"""Each rule has a code. Those in `WARNINGS` only warn."""

from enum import StrEnum
from typing import Final


class Code(StrEnum):
    INVALID_SYNTAX = "invalid-syntax"
    DUPLICATE_KEY = "duplicate-key"
    UNKNOWN_KEY = "unknown-key"
    INVALID_SHAPE = "invalid-shape"
    UNSUPPORTED_VERSION = "unsupported-version"
    LIMIT_EXCEEDED = "limit-exceeded"

    DUPLICATE_STAGE = "duplicate-stage"
    RESERVED_NAME = "reserved-name"
    DUPLICATE_SLOT = "duplicate-slot"
    UNKNOWN_KIND = "unknown-kind"
    UNKNOWN_STAGE = "unknown-stage"
    UNKNOWN_SLOT = "unknown-slot"
    UNDECLARED_FIELD = "undeclared-field"
    IMPOSSIBLE_VALUE = "impossible-value"
    UNREACHABLE_STAGE = "unreachable-stage"
    SHARED_STAGE = "shared-stage"
    RACE = "race"
    DEADLOCK = "deadlock"
    PER_ITEM_SLOT = "per-item-slot"
    NOT_A_LIST = "not-a-list"
    WRONG_INPUT = "wrong-input"

    MISSING_INPUT = "missing-input"
    UNHANDLED_OUTCOME = "unhandled-outcome"
    DEAD_EDGE = "dead-edge"
    ENDLESS_LOOP = "endless-loop"
    NEVER_DONE = "never-done"
    GATE_BYPASSED = "gate-bypassed"
    OVER_BUDGET = "over-budget"

    IMPLICIT_FAILURE = "implicit-failure"
    UNBOUNDED_LOOP = "unbounded-loop"
    DONE_AFTER_FAILURE = "done-after-failure"
    IGNORED_VERDICT = "ignored-verdict"
    FRAGILE_LIMIT = "fragile-limit"
    NO_RESPONSE_FORMAT = "no-response-format"
    LOST_REVISION = "lost-revision"
    UNREAD_FEEDBACK = "unread-feedback"
    REROLLED_CHECK = "rerolled-check"
    UNUSED_INPUT = "unused-input"
    UNREPAIRED_FAILURE = "unrepaired-failure"
    TEMPLATE_VALUE = "template-value"

    MISSING_PROVENANCE = "missing-provenance"
    BLANK_PROVENANCE = "blank-provenance"
    UNKNOWN_DEPENDENCY = "unknown-dependency"
    DUPLICATE_DEPENDENCY = "duplicate-dependency"
    DEPENDENCY_CYCLE = "dependency-cycle"
    UNSAFE_PATH = "unsafe-path"
    INVALID_LAYOUT = "invalid-layout"
    UNKNOWN_REFERENCE = "unknown-reference"
    PRESERVED_FILE_CHANGED = "preserved-file-changed"
    UNORDERED_WRITES = "unordered-writes"
    SCHEMA_DRIFT = "schema-drift"
    INCOMPLETE_SPEC = "incomplete-spec"
    ALREADY_RUN = "already-run"

    LOCK_DRIFT = "lock-drift"
    HISTORY_CHANGED = "history-changed"
    BASELINE_MISMATCH = "baseline-mismatch"
    OUT_OF_SCOPE = "out-of-scope"
    NOT_VERIFIABLE = "not-verifiable"

    def __repr__(self) -> str:
        return repr(self.value)


WARNINGS: Final = (
    Code.IMPLICIT_FAILURE,
    Code.UNBOUNDED_LOOP,
    Code.DONE_AFTER_FAILURE,
    Code.IGNORED_VERDICT,
    Code.FRAGILE_LIMIT,
    Code.NO_RESPONSE_FORMAT,
    Code.LOST_REVISION,
    Code.UNREAD_FEEDBACK,
    Code.REROLLED_CHECK,
    Code.UNUSED_INPUT,
    Code.UNREPAIRED_FAILURE,
    Code.TEMPLATE_VALUE,
    Code.UNORDERED_WRITES,
    Code.SCHEMA_DRIFT,
    Code.INCOMPLETE_SPEC,
    Code.ALREADY_RUN,
    Code.NOT_VERIFIABLE,
)
