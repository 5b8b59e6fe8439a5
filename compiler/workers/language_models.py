"""A model does a step or drafts a plan."""

from __future__ import annotations

import asyncio
import os
import re
import time
from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Final

import attrs
from attrs import frozen

from plan_compiler.base.errors import AskAgain, TransientError
from plan_compiler.base.spelling import Misspelling
from plan_compiler.base.words import clipped, quote
from plan_compiler.engines.transient import is_rate_limit, is_transient, retry_after
from plan_compiler.runtime.step import Step
from plan_compiler.workers.failures import WorkerError, WorkerSetupError
from plan_compiler.workers.model_requests import Reply, in_shared_loop, request
from plan_compiler.workers.redaction import Secrets

if TYPE_CHECKING:
    from pydantic_ai.models import Model

# These providers name their own models, so a word that is a slip away from one of theirs is a mistake.
_MAKERS: Final = ("anthropic", "google", "openai")
_WORD: Final = re.compile(r"[a-z]{4,}")
_LONGEST_REASON: Final = 1000
# Anthropic's and Bedrock's words for a reply that they could not hold to the response format.
_MISSED_FORMAT: Final = ("schema_enforcement_failed", "malformed_model_output")
# No engine tries the architect again, so `ask` does.
_ARCHITECT_RETRIES: Final = 4
_ARCHITECT_FIRST_PAUSE: Final = 0.5
_ARCHITECT_LONGEST_PAUSE: Final = 60


def model_work(
    model: str | Model, settings: Mapping[str, Any] | None = None
) -> Callable[[Step], Coroutine[None, None, str]]:
    """Return a handler that has one model do every step, and charges each try what it cost in US dollars."""
    return ModelWorker(model, settings or {}).work


def model_ask(
    model: str | Model,
    response_format: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    on_cost: Callable[[float], object] = lambda _: None,
) -> Callable[[list[dict[str, str]]], str]:
    """Return an `ask` for `draft` and `redraft`. It calls `on_cost` with each reply's known cost."""
    worker = ModelWorker(model, settings or {})
    return lambda messages: worker.ask(messages, response_format, on_cost)


@frozen
class ModelWorker:
    """One model with its settings. Making one checks all that can be checked without a request."""

    model: str | Model
    settings: Mapping[str, Any] = attrs.field(repr=False)
    secrets: Secrets = attrs.field(factory=Secrets)

    def __attrs_post_init__(self) -> None:
        if isinstance(self.model, str):
            _require_usable(self.model)
        _require_no_misspelt_key(self.settings)

    @property
    def name(self) -> str:
        return quote(self.model if isinstance(self.model, str) else self.model.model_name)

    async def work(self, step: Step) -> str:
        if not step.kind.llm_emitted:
            raise WorkerError(f"the kind {quote(step.stage.kind)} has `llm_emitted = false`, so no model may do it")
        # The engine counts and spaces the tries, so the SDK must not make more of its own.
        asking = self._request(step.messages, step.response_format, {"max_retries": 0, **self.settings})
        reply = await asyncio.wrap_future(in_shared_loop(asking))
        # With no charge a try costs what its kind does, except that a transient failure is free.
        if (price := reply.price) is not None or not reply.is_whole:
            step.charge(step.kind.cost if price is None else price)
        return self._answer_in(reply)

    def ask(
        self,
        messages: Sequence[Mapping[str, str]],
        schema: Mapping[str, Any] | None,
        charge: Callable[[float], object],
        before_request: Callable[[], object] = lambda: None,
    ) -> str:
        """Block until there is a reply. One with no answer in it is empty, which has the architect asked again."""
        retries = 0
        while True:
            before_request()
            pending = in_shared_loop(self._request(messages, schema, {**self.settings, "max_retries": 0}))
            try:
                if (price := (reply := pending.result()).price) is not None:
                    charge(price)
                return self._answer_in(reply)
            except AskAgain:
                return ""
            except TransientError as error:
                pause = error.retry_after or _ARCHITECT_FIRST_PAUSE * 2**retries
                if retries >= self.settings.get("max_retries", _ARCHITECT_RETRIES) or pause > _ARCHITECT_LONGEST_PAUSE:
                    raise
            finally:
                # Ctrl-C ends the wait, and must end the request too.
                pending.cancel()
            time.sleep(pause)
            retries += 1

    async def _request(
        self, messages: Sequence[Mapping[str, str]], schema: Mapping[str, Any] | None, settings: Mapping[str, Any]
    ) -> Reply:
        from pydantic_ai.exceptions import ModelSchemaTooComplexError

        try:
            try:
                return await request(self.model, messages, schema, settings)
            except ModelSchemaTooComplexError:
                # The messages describe the answer too, and the reply is checked just the same.
                return await request(self.model, messages, None, settings)
        except Exception as error:  # An SDK also raises plain errors, as for a setting of the wrong type.
            raise self._without_keys(error) from None

    def _answer_in(self, reply: Reply) -> str:
        """Return the answer of a whole reply. Any other raises."""
        response, ending = reply.response, clipped(str(reply.ending or "no reason given"))
        if response.finish_reason == "content_filter":
            written = f", after writing: {response.text}" if response.text else ""
            reason = (response.provider_details or {}).get("refusal") or f"the provider says {ending}{written}"
            raise WorkerError(f"{self.name} refused: {clipped(self.secrets.in_error(str(reason)), _LONGEST_REASON)}")
        if response.finish_reason == "length":
            raise WorkerError(
                f"the reply of {self.name} was cut off after {response.usage.output_tokens:,} tokens; "
                "raise `max_tokens` in its `settings`, or the server's context size"
            )
        if reply.ending in _MISSED_FORMAT:
            raise AskAgain("The reply did not fit the response format. Send the whole answer again.")
        if response.finish_reason == "error":
            raise WorkerError(f"{self.name} stopped with an error: {ending}")
        if response.state == "suspended":
            # The provider may still be at work on it, so another try would be paid for twice.
            raise WorkerError(f"{self.name} left its reply to be finished later ({ending}), which no worker waits for")
        if not reply.is_whole:
            raise TransientError(f"the reply of {self.name} may not be whole ({ending})")
        if (answer := reply.answer) is None:
            raise AskAgain("The reply had no answer, or its reasoning never ended. Send the whole answer again.")
        return str(self.secrets.in_answer(answer))

    def _without_keys(self, error: Exception) -> Exception:
        """Return an error that an engine treats like the given one, whose text may hold the key."""
        from pydantic_ai.exceptions import ModelHTTPError

        text = str(error)
        # A gateway may send its error with status 200, and then only the body says what went wrong.
        match None if isinstance(error, ModelHTTPError) else getattr(error, "body", None):
            case {"error": {"message": str(text), "code": int(status)}}:
                error = ModelHTTPError(status, self.name)
            case {"error": {"message": str(text)} | str(text)}:
                pass
        reason = f"{self.name}: {clipped(' '.join(self.secrets.in_error(text).split()), _LONGEST_REASON)}"
        if not is_transient(error):
            return WorkerError(reason)
        return (RateLimitError if is_rate_limit(error) else TransientError)(reason, retry_after=retry_after(error))


class RateLimitError(TransientError):
    """An engine knows a rate limit by this status, and has more patience with it."""

    status_code = 429


def _require_usable(name: str) -> None:
    try:
        from pydantic_ai.exceptions import UserError
        from pydantic_ai.models import infer_model
    except ImportError:
        raise WorkerSetupError('a model needs the `models` extra: pip install "plan-compiler[models]"') from None
    if not name.partition(":")[2].strip():
        raise WorkerSetupError(
            f"{quote(name)} is no model: write `provider:model`, as in `anthropic:claude-sonnet-5-5`"
        )
    if meant := meant_model(name):
        raise WorkerSetupError(f"{quote(name)} is no model; did you mean {quote(meant)}?")
    try:
        provider = infer_model(name).provider
    except Exception as error:  # Each SDK has errors of its own for a missing key or a bad address.
        # The rest of pydantic-ai's advice is about its own classes.
        advice = (
            re.split(" or pass it via| To try Pydantic AI", str(error))[0] if isinstance(error, UserError) else error
        )
        raise WorkerSetupError(f"{quote(name)} cannot be used: {advice}") from None
    keys = {key: os.environ[key] for key in (provider.credential_env_vars if provider else ()) if key in os.environ}
    for key, value in keys.items():
        if not any(keys.values()) or value != value.strip():
            problem = "has white space around it" if value.strip() else "is empty"
            raise WorkerSetupError(f"{quote(name)} cannot be used: the environment variable `{key}` {problem}")


def _require_no_misspelt_key(settings: Mapping[str, Any]) -> None:
    """pydantic-ai ignores a setting that it does not know, so a slip in `max_tokens` would lift the limit."""
    from pydantic_ai.settings import ModelSettings

    for key in settings.keys() - ModelSettings.__annotations__.keys():
        if meant := Misspelling(key, list(ModelSettings.__annotations__)).slips():
            raise WorkerSetupError(f"{quote(key)} is no setting; did you mean {quote(meant[0])}?")


def meant_model(name: str) -> str | None:
    """Mend a misspelt word in a model's name. A name that is only unfamiliar may be that of a newer model."""
    from pydantic_ai.models import known_model_names

    maker, _, model = name.partition(":")
    known = {word for each in known_model_names() if each.startswith(f"{maker}:") for word in _WORD.findall(each)}
    for word in _WORD.findall(model) if maker in _MAKERS else ():
        if word not in known and (meant := Misspelling(word, sorted(known)).certain()):
            return name.replace(word, meant[0])
    return None
