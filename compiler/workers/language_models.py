"""A model does a step or drafts a plan. pydantic-ai speaks to its provider, and is imported on first use."""

from __future__ import annotations

import asyncio
import os
import re
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Final, cast

import attrs
from attrs import frozen

from plan_compiler.base.errors import TransientError
from plan_compiler.base.spelling import Misspelling
from plan_compiler.base.words import clipped, quote
from plan_compiler.engines.transient import is_rate_limit, is_transient, retry_after
from plan_compiler.runtime.step import Step
from plan_compiler.workers.failures import WorkerError, WorkerSetupError, redacted_answer, redacted_error

if TYPE_CHECKING:
    from pydantic_ai import ModelResponse
    from pydantic_ai.models import Model
    from pydantic_ai.settings import ModelSettings

# These providers name their own models, so a word that is a slip away from one of theirs is a mistake.
_MAKERS: Final = ("anthropic", "google", "openai")
_WORD: Final = re.compile(r"[a-z]{4,}")
_LONGEST_REASON: Final = 1000
# No engine tries the architect again, so the provider's SDK does.
_ARCHITECT_RETRIES: Final = 4


def model_work(
    model: str | Model, settings: Mapping[str, Any] | None = None
) -> Callable[[Step], Coroutine[None, None, str]]:
    """The handler that this returns has one model do every step, and charges each try what it cost in US dollars."""
    # The engine counts and spaces the tries, so the SDK must not make more of its own.
    client = _ModelClient(model, {"max_retries": 0, **(settings or {})})

    async def work(step: Step) -> str:
        if not step.kind.llm_emitted:
            raise WorkerError(f"the kind {quote(step.stage.kind)} has `llm_emitted = false`, so no model may do it")
        return await client.reply(step.messages, step.response_format, step.charge)

    return work


def model_ask(
    model: str | Model,
    response_format: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    on_cost: Callable[[float], object] = lambda _: None,
) -> Callable[[list[dict[str, str]]], str]:
    """The `ask` that this returns is for `draft` and `redraft`. It calls `on_cost` with each reply's known cost."""
    client = _ModelClient(model, {"max_retries": _ARCHITECT_RETRIES, **(settings or {})})

    def ask(messages: list[dict[str, str]]) -> str:
        # A thread with a loop of its own lets this work in a notebook too, where a loop is already running.
        from anyio.from_thread import start_blocking_portal

        with start_blocking_portal() as portal:
            return str(portal.call(client.reply, messages, response_format, on_cost))

    return ask


@frozen
class _ModelClient:
    """A client asks one model for replies. Making one checks all that can be checked without a request."""

    model: str | Model
    settings: Mapping[str, Any] = attrs.field(repr=False)

    def __attrs_post_init__(self) -> None:
        if isinstance(self.model, str):
            _require_usable(self.model)
        _require_no_misspelt_key(self.settings)

    @property
    def name(self) -> str:
        return quote(self.model if isinstance(self.model, str) else self.model.model_name)

    async def reply(
        self, messages: Sequence[Mapping[str, str]], schema: Mapping[str, Any] | None, charge: Callable[[float], object]
    ) -> str:
        """This returns the text of a whole reply. A refusal and a cut-off reply are charged too, and then raise."""
        from pydantic_ai.exceptions import ModelSchemaTooComplexError

        try:
            try:
                response = await self._request(messages, schema)
            except ModelSchemaTooComplexError:
                # The messages describe the answer too, and the reply is checked just the same.
                response = await self._request(messages, None)
        except Exception as error:  # An SDK also raises plain errors, as for a setting of the wrong type.
            raise self._without_keys(error) from None
        with suppress(LookupError, ValueError):
            charge(float(response.cost().total_price if response.usage.cost is None else response.usage.cost))
        return self._whole_text(response)

    async def _request(self, messages: Sequence[Mapping[str, str]], schema: Mapping[str, Any] | None) -> ModelResponse:
        from pydantic_ai import ModelRequest, ModelResponse, TextPart
        from pydantic_ai.direct import model_request
        from pydantic_ai.models import ModelRequestParameters, infer_model
        from pydantic_ai.output import OutputObjectDefinition

        history = [
            ModelResponse([TextPart(message["content"])])
            if message["role"] == "assistant"
            else ModelRequest.user_text_prompt(message["content"])
            for message in messages
        ]
        # An HTTP client belongs to one event loop, and engines call handlers in several, so each request has its own.
        async with await asyncio.to_thread(infer_model, self.model) as model:
            parameters = ModelRequestParameters()
            if schema is not None and model.profile.get("supports_json_schema_output"):
                shape = OutputObjectDefinition(dict(schema), name="answer", strict=True)
                parameters = ModelRequestParameters(output_mode="native", output_object=shape)
            settings = cast("ModelSettings", self.settings)
            return await model_request(model, history, model_settings=settings, model_request_parameters=parameters)

    def _whole_text(self, response: ModelResponse) -> str:
        details = response.provider_details or {}
        stated = details.get("finish_reason") or details.get("block_reason") or "no reason given"
        match response.finish_reason:
            case "content_filter":
                written = f", after writing: {response.text}" if response.text else ""
                reason = redacted_error(str(details.get("refusal") or f"the provider says {stated}{written}"))
                raise WorkerError(f"{self.name} refused: {clipped(reason, _LONGEST_REASON)}")
            case "length":
                raise WorkerError(
                    f"the reply of {self.name} was cut off after {response.usage.output_tokens:,} tokens; "
                    "raise `max_tokens` in its `settings`, or the server's context size"
                )
            case "error":
                raise WorkerError(f"{self.name} stopped with an error: {clipped(str(stated))}")
        return redacted_answer(response.text or "")

    def _without_keys(self, error: Exception) -> Exception:
        """This returns an error that an engine treats like the given one, whose text may hold the key."""
        from pydantic_ai.exceptions import ModelHTTPError

        text = str(error)
        # A gateway may send its error with status 200, and then only the body says what went wrong.
        match None if isinstance(error, ModelHTTPError) else getattr(error, "body", None):
            case {"error": {"message": str(text), "code": int(status)}}:
                error = ModelHTTPError(status, self.name)
            case {"error": {"message": str(text)} | str(text)}:
                pass
        reason = f"{self.name}: {clipped(' '.join(redacted_error(text).split()), _LONGEST_REASON)}"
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
    """This mends a misspelt word in a model's name. A name that is only unfamiliar may be that of a newer model."""
    from pydantic_ai.models import known_model_names

    maker, _, model = name.partition(":")
    known = {word for each in known_model_names() if each.startswith(f"{maker}:") for word in _WORD.findall(each)}
    for word in _WORD.findall(model) if maker in _MAKERS else ():
        if word not in known and (meant := Misspelling(word, sorted(known)).certain()):
            return name.replace(word, meant[0])
    return None
