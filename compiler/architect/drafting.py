"""Ask for a plan until one compiles. The caller decides how a model is called."""

from collections.abc import Awaitable, Callable, Iterator
from typing import TypeAlias

from attrs import frozen

from plan_compiler.base.codes import Code
from plan_compiler.base.words import quote
from plan_compiler.diagnostics.faults import Fault
from plan_compiler.diagnostics.rejection import Attempt, ExecutionPlanRejected
from plan_compiler.diagnostics.report import Report
from plan_compiler.plan.structure import objects_under
from plan_compiler.runtime.compiled import CompiledPlan

Message: TypeAlias = dict[str, str]
Ask: TypeAlias = Callable[[list[Message]], str | None]
AsyncAsk: TypeAlias = Callable[[list[Message]], Awaitable[str | None]]


@frozen
class Draft:
    plan: CompiledPlan
    attempts: tuple[Attempt, ...]
    #: What the architect's replies cost in US dollars, if `Workers` drafted the plan and knows the prices.
    spent: float = 0.0


class Conversation:
    def __init__(self, prompt: str, compile_reply: Callable[[str], CompiledPlan], most_attempts: int) -> None:
        if most_attempts < 1:
            raise ValueError("attempts must be 1 or more")
        self.attempts: list[Attempt] = []
        self._messages = [{"role": "user", "content": prompt}]
        self._compile, self._most_attempts = compile_reply, most_attempts

    def hold(self, ask: Ask) -> Draft:
        while (plan := self.take_reply(ask(self.messages()))) is None:
            pass
        return Draft(plan, tuple(self.attempts))

    async def ahold(self, ask: AsyncAsk) -> Draft:
        while (plan := self.take_reply(await ask(self.messages()))) is None:
            pass
        return Draft(plan, tuple(self.attempts))

    def messages(self) -> list[Message]:
        return [dict(message) for message in self._messages]

    def take_reply(self, reply: object) -> CompiledPlan | None:
        """Compile a reply. Return its plan, or None if the architect is to be asked again."""
        # A provider gives None for a refusal.
        reply = "" if reply is None else reply
        if not isinstance(reply, str):
            advice = "return the text of the model's message, or `json.dumps` of a parsed plan"
            if isinstance(reply, Awaitable):
                advice = "an async function needs `adraft` or `aredraft`"
            raise TypeError(f"`ask` must return text, not {type(reply).__name__}; {advice}")
        try:
            plan = self._compile(reply)
        except ExecutionPlanRejected as rejection:
            self.attempts.append(Attempt(reply, rejection))
            if len(self.attempts) >= self._most_attempts:
                rejection.attempts = tuple(self.attempts)
                raise
            # Some providers refuse an empty message.
            self._messages.append({"role": "assistant", "content": reply if reply.strip() else "(no reply)"})
            self._messages.append({"role": "user", "content": rejection.feedback()})
            return None
        self.attempts.append(Attempt(reply, None))
        return plan


def stages_without_a_prompt(report: Report, parent: CompiledPlan | None) -> Iterator[Fault]:
    """Yield a fault for each model's stage that has no prompt.

    It reads the plan as written, so that the first round reports it.
    """
    data, kinds = report.document.data, report.criteria.registry.kinds
    excused = [stage.id for stage in parent.stages if stage.is_step and not stage.prompt.strip()] if parent else []
    tools = [name for name, kind in kinds.items() if not kind.llm_emitted]
    # An unknown key may be the prompt under another name.
    unread = {fault.place[:2] for fault in report.phases[0] if fault.code == Code.UNKNOWN_KEY}
    for index, stage in objects_under(data, "stages") if isinstance(data, dict) else ():
        name, prompt, slot = stage.get("id"), stage.get("prompt"), stage.get("produces")
        if not isinstance(name, str) or slot is None or name in excused or ("stages", index) in unread:
            continue
        kind = report.flow.plan.stages[index].kind if report.flow else stage.get("kind")
        if kind not in tools and (prompt is None or (isinstance(prompt, str) and not prompt.strip())):
            message = f"stage {quote(name)} has no prompt, so its model would not know what to do"
            advice = "give it a `prompt` that says what to do with the slots that it needs"
            yield Fault(Code.INVALID_SHAPE, ("stages", index, "id"), message, advice, name, "has no prompt")
