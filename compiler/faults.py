"""What a reader or a check yields. Lines, nearest names, runs and fixes are worked out later, on demand."""

from collections.abc import Callable, Hashable, Mapping
from enum import StrEnum

from attrs import frozen

from plan_compiler.registry.json_values import Json, Keys
from plan_compiler.source import Span
from plan_compiler.spelling import Misspelling
from plan_compiler.types import Edge, Outcome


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

    MISSING_INPUT = "missing-input"
    UNHANDLED_OUTCOME = "unhandled-outcome"
    DEAD_EDGE = "dead-edge"
    ENDLESS_LOOP = "endless-loop"
    NEVER_DONE = "never-done"
    GATE_BYPASSED = "gate-bypassed"

    IMPLICIT_FAILURE = "implicit-failure"
    UNBOUNDED_LOOP = "unbounded-loop"
    DONE_AFTER_FAILURE = "done-after-failure"
    IGNORED_VERDICT = "ignored-verdict"
    FRAGILE_LIMIT = "fragile-limit"
    NO_RESPONSE_FORMAT = "no-response-format"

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
    BASELINE_MISMATCH = "baseline-mismatch"
    OUT_OF_SCOPE = "out-of-scope"
    NOT_VERIFIABLE = "not-verifiable"

    def __repr__(self) -> str:
        return repr(self.value)


@frozen
class TraceInput:
    input: str
    fields: Mapping[str, Json]
    # The tested fields that the artifact lacks.
    absent: tuple[str, ...]


@frozen
class TraceStep:
    stage: str
    outcome: Outcome
    fields: Mapping[str, Json]
    absent: tuple[str, ...]
    # The edge that the run then takes; None if no edge is true.
    edge: Edge | None


@frozen
class Trace:
    steps: tuple[TraceInput | TraceStep, ...]
    # The stage whose real visit count this run disregards, if any.
    miscounted: str | None


@frozen
class Fault:
    code: Code
    keys: Keys | None
    message: str
    help: str
    stage: str | None = None
    # Printed under the marked spot.
    label: str = ""
    # Mark the key rather than its value.
    at_key: bool = False
    # For a fault that `keys` cannot place.
    span: Span | None = None
    # With the code and the stage, what tells this fault from others once a patch has moved things.
    subject: Hashable = None
    misspelling: Misspelling | None = None
    trace: Callable[[], Trace | None] | None = None
    # How the traced run goes wrong.
    ending: str | Callable[[Trace], str] = ""
    is_warning: bool = False

    @property
    def place(self) -> Keys:
        return self.keys or ()


@frozen
class Name:
    """An id or a path, and where it is written."""

    text: str
    keys: Keys | None = None
    span: Span | None = None

    def fault(self, code: Code, message: str, advice: str, *, stage: str | None = None, warning: bool = False) -> Fault:
        return Fault(code, self.keys, message, advice, stage, span=self.span, is_warning=warning)


class Refusal(Exception):
    """A fault after which nothing more can be said about the plan."""

    def __init__(self, fault: Fault) -> None:
        self.fault = fault
