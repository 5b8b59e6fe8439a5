"""What a project keeps beside each of its runs. It is a stored format, so a new field needs a default."""

import json
from contextlib import suppress

import attrs
from attrs import frozen

from plan_compiler.engines.store import StoredLog


@frozen
class RunNote:
    #: The name of the config that the run was started with. It has no folder, so that the project can move.
    config: str | None = None
    #: The fingerprint of the rules that the run may lack, and who said so.
    waiver: str | None = None
    waived_by: str | None = None

    @classmethod
    def of(cls, log: StoredLog) -> "RunNote":
        """A run that a program has put in the store has an empty note."""
        with suppress(ValueError, TypeError):
            return cls(**json.loads(log.config or "{}"))
        return cls()

    def to_text(self) -> str:
        return json.dumps(attrs.asdict(self, filter=lambda _, value: value is not None))
