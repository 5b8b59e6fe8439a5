"""What the ledger is told of a try that would act on the world, and what it rules. Both can be sent as JSON."""

from enum import StrEnum

from attrs import frozen

from plan_compiler.base.json_values import Json
from plan_compiler.runtime.events import Hold


class EntryState(StrEnum):
    """What is known of an action."""

    AT_WORK = "at_work"
    MAY_HAVE_ACTED = "may_have_acted"
    SUCCEEDED = "succeeded"
    NOT_ACTED = "not_acted"
    #: An operator has freed its key.
    FORGOTTEN = "forgotten"


@frozen
class Amount:
    """What an action adds to one limit's sum."""

    #: Names the sum. All the actions that share it add up.
    sum: str
    #: The next two are fractions as text, so that they are exact.
    amount: str
    max: str
    is_daily: bool
    #: The hold for an action that would pass the maximum, and what is added up, in words.
    hold: Hold
    words: str


@frozen
class Settlement:
    """A person's word on a try that may have acted."""

    try_id: str
    has_acted: bool
    result: Json = None


@frozen(kw_only=True)
class Action:
    """One try of a step that acts."""

    #: Unique among the tries of all runs.
    try_id: str
    at: float
    run: str
    #: What people call the run.
    run_name: str
    step: str
    kind: str
    item: str
    #: Its key, but for the number that tells it from earlier ones.
    base: str
    #: Its `once` key as people write it.
    label: str | None
    #: Equal for all the steps that are about the same thing.
    thing: str
    #: Equal for steps with equal inputs.
    inputs: str
    #: One name for each subject that may be acted on only once in its run.
    subjects: tuple[str, ...] = ()
    amounts: tuple[Amount, ...] = ()
    is_idempotent: bool = False
    #: Its worker was given another key than the present rules would give, as before a revision added `once`.
    has_other_key: bool = False
    #: A try that gives no result has done nothing, as when its worker is a model.
    is_harmless: bool = False
    settlements: tuple[Settlement, ...] = ()
    #: The tries whose result a person has given for this step.
    answered: tuple[str, ...] = ()
    #: The tries on equal subjects from which a person has said that this one differs.
    waived: tuple[str, ...] = ()


@frozen
class PastAction:
    """An action that a run made before it came to this ledger, or to its present rules."""

    action: Action
    state: EntryState
    result: Json = None


class Verdict(StrEnum):
    GO = "go"
    WAIT = "wait"
    REUSE = "reuse"
    REFUSE = "refuse"
    HOLD = "hold"


@frozen
class Ruling:
    """What is to happen in place of a try, or `GO`."""

    verdict: Verdict
    #: For `REFUSE` and `HOLD` the reason, and for `REUSE` the step that has the result, unless it is this one.
    why: str = ""
    #: For `GO`, the key to act under.
    key: str = ""
    #: For `REUSE`, the result and the try that gave it.
    result: Json = None
    try_id: str = ""
    hold: Hold | None = None
    #: For a limit, its maximum and the sum that this action would bring.
    max: float = 0
    needed: float = 0
