"""This module has the errors of workers, and keeps keys out of the text that a run stores."""

import os
import re
from typing import Final

from plan_compiler.base.errors import PlanCompilerError

_SECRET_NAME: Final = re.compile(r"(API_?KEY|ACCESS_KEY|PRIVATE_KEY|SECRET(_KEY)?|TOKEN|PASSWORD)$", re.IGNORECASE)
# A short value may be an ordinary word, such as `postgres`. Replacing that is harmless in an error, not in an answer.
_SHORTEST_IN_AN_ERROR: Final = 6
_SHORTEST_IN_AN_ANSWER: Final = 16


class WorkerError(PlanCompilerError):
    """A model or a command gave no answer, and trying again would not help."""

    def __init__(self, reason: str) -> None:
        super().__init__(redacted_error(reason))


class WorkerSetupError(WorkerError):
    """A worker cannot start, for want of a package, a key, a model or a program. Nothing has been spent on it."""


def redacted_error(text: str) -> str:
    return _redacted(text, _SHORTEST_IN_AN_ERROR)


def redacted_answer(text: str) -> str:
    return _redacted(text, _SHORTEST_IN_AN_ANSWER)


def _redacted(text: str, shortest: int) -> str:
    """The value of each environment variable that is named like a secret gives way to the variable's name."""
    secrets = {value.strip(): name for name, value in os.environ.items() if _SECRET_NAME.search(name)}
    # The longest goes first, since one secret may hold another.
    for value in sorted(secrets, key=len, reverse=True):
        if len(value) >= shortest:
            text = text.replace(value, f"[{secrets[value]}]")
    return text
