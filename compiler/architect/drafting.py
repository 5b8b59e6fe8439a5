"""The repair loop, apart from how a model is called."""

from collections.abc import Callable
from typing import TypeAlias

from attrs import frozen

from plan_compiler.diagnostics.rejection import ExecutionPlanRejected
from plan_compiler.runtime.compiled import CompiledPlan

Message: TypeAlias = dict[str, str]


@frozen
class Attempt:
    reply: str
    #: None for the reply that compiled.
    rejection: ExecutionPlanRejected | None


class Conversation:
    def __init__(self, prompt: str, compile_reply: Callable[[str], CompiledPlan], most_attempts: int) -> None:
        if most_attempts < 1:
            raise ValueError("attempts must be 1 or more")
        self.attempts: list[Attempt] = []
        self._messages = [{"role": "user", "content": prompt}]
        self._compile, self._most_attempts = compile_reply, most_attempts

    def messages(self) -> list[Message]:
        return [dict(message) for message in self._messages]

    def take_reply(self, reply: object) -> CompiledPlan | None:
        """The plan, or None if the architect is to be asked again."""
        # A provider gives None for a refusal.
        reply = "" if reply is None else reply
        if not isinstance(reply, str):
            raise TypeError(f"`ask` must return text, not {type(reply).__name__}; an async function needs `adraft`")
        try:
            plan = self._compile(reply)
        except ExecutionPlanRejected as rejection:
            self.attempts.append(Attempt(reply, rejection))
            if len(self.attempts) >= self._most_attempts:
                raise
            # Some providers refuse an empty message.
            self._messages.append({"role": "assistant", "content": reply if reply.strip() else "(no reply)"})
            self._messages.append({"role": "user", "content": rejection.feedback()})
            return None
        self.attempts.append(Attempt(reply, None))
        return plan
