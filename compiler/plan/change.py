"""One difference between two plans."""

from attrs import frozen

from plan_compiler.base.json_values import Keys


@frozen
class Change:
    text: str
    #: Its place in the later plan, or None if it is in the registry. What was removed has only the list that it was in.
    keys: Keys | None
    #: The stage that was added or changed.
    stage: str | None
    #: Only the stage's default limit on visits has changed, which follows from a change to its loop.
    is_default_limit: bool = False

    def __str__(self) -> str:
        return self.text
