"""Send one request through pydantic-ai, which is imported on first use, and get the reply as the model wrote it."""

from __future__ import annotations

import asyncio
import copy
import ipaddress
import os
import threading
from collections.abc import Coroutine, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Final, TypeVar, cast
from urllib.parse import urlsplit

from attrs import frozen

from plan_compiler.base.json_values import is_number

if TYPE_CHECKING:
    from pydantic_ai import ModelResponse
    from pydantic_ai.models import Model
    from pydantic_ai.settings import ModelSettings

_T = TypeVar("_T")

_DEFAULT_TIMEOUT_SECONDS: Final = 600
# No reply holds these, so pydantic-ai finds no reasoning to cut out.
_NO_TAGS: Final = ("<\0reasoning>", "</\0reasoning>")
_LOCAL_DOMAINS: Final = (".localhost", ".local", ".internal", ".lan")

# By process id, since a forked process has none of its parent's threads.
_loops: dict[int, asyncio.AbstractEventLoop] = {}


def in_shared_loop(work: Coroutine[None, None, _T]) -> Future[_T]:
    """Start some work in the one event loop that all requests share. Cancelling the future cancels the work.

    A model's connections belong to the loop that opened them, while engines call a handler from many loops.
    """
    if (loop := _loops.get(os.getpid())) is None:
        loop = _loops.setdefault(os.getpid(), new := asyncio.new_event_loop())
        if loop is new:
            threading.Thread(target=loop.run_forever, name="model requests", daemon=True).start()
        else:
            new.close()
    return asyncio.run_coroutine_threadsafe(work, loop)


@frozen
class Reply:
    """A response, and the model that gave it."""

    response: ModelResponse
    model: Model

    @property
    def ending(self) -> str | None:
        """The provider's own word for how the reply ended."""
        details = self.response.provider_details or {}
        return cast("str | None", details.get("finish_reason") or details.get("block_reason"))

    @property
    def is_whole(self) -> bool:
        """Whether the reply ended in a way that is known to be good."""
        if self.response.state != "complete" or self.ending == "compaction":
            return False
        if self.response.finish_reason is None:
            # A model that is a function of the user's has no provider to give a reason.
            return self.model.provider is None and self.ending is None
        # For the chat API, pydantic-ai makes up `stop` if the server gave no reason.
        return self.response.finish_reason == "stop" and not (self._uses_chat_api and self.ending is None)

    @property
    def answer(self) -> str | None:
        """The text without commentary, and past any reasoning that opens it. It is None if nothing is left."""
        parts = [part for part in self.response.parts if (part.provider_details or {}).get("phase") != "commentary"]
        text = replace(self.response, parts=parts).text or ""
        opening, closing = self.model.profile.get("thinking_tags", _NO_TAGS)
        # Some models are given the opening tag in their prompt, and so write only the closing one.
        if text.lstrip().startswith(opening) if opening else closing in text:
            text = text.partition(closing)[2].lstrip()
        return text or None

    @property
    def price(self) -> float | None:
        """What the reply cost in US dollars, if that is known. A local model may have a hosted one's name."""
        if self.response.usage.cost is not None:
            return float(self.response.usage.cost)
        if not (self._uses_chat_api and _is_local(self.response.provider_url or "")):
            with suppress(LookupError, ValueError):
                return float(self.response.cost().total_price)
        return None

    @property
    def _uses_chat_api(self) -> bool:
        # By name, since OpenAI's SDK need not be installed.
        return any(base.__name__ == "OpenAIChatModel" for base in type(self.model).__mro__)


async def request(
    stated: str | Model,
    messages: Sequence[Mapping[str, str]],
    schema: Mapping[str, Any] | None,
    settings: Mapping[str, Any],
) -> Reply:
    """Ask a model, with the schema as its response format if it takes one. Call it by `in_shared_loop`."""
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
    model = await asyncio.to_thread(infer_model, stated)
    members = list(_members(model))
    parameters = ModelRequestParameters()
    if schema is not None and all(member.profile.get("supports_json_schema_output") for member in members):
        shape = OutputObjectDefinition(dict(schema), name="answer", strict=True)
        parameters = ModelRequestParameters(output_mode="native", output_object=shape)
    async with _keeping_tags(model) as asked:
        response = await model_request(
            asked, history, model_settings=_with_deadline(model, settings), model_request_parameters=parameters
        )
    # A provider may add a date to the name that it was asked for.
    named = (member for member in members if (response.model_name or "").startswith(member.model_name))
    return Reply(response, max(named, key=lambda member: len(member.model_name), default=members[0]))


def _with_deadline(model: Model, settings: Mapping[str, Any]) -> ModelSettings:
    """Make `timeout` hold for the whole request. By itself it holds only for each chunk of a stream."""
    merged = {**(model.settings or {}), **settings}
    seconds = merged["timeout"] if is_number(merged.get("timeout")) else _DEFAULT_TIMEOUT_SECONDS
    return cast("ModelSettings", {**settings, "request_timeout": merged.get("request_timeout", seconds)})


def _members(model: Model) -> Iterator[Model]:
    """Yield the models that may give the reply, from inside any wrappers and fallbacks."""
    from pydantic_ai.models.fallback import FallbackModel
    from pydantic_ai.models.wrapper import WrapperModel

    if isinstance(model, WrapperModel):
        yield from _members(model.wrapped)
    elif isinstance(model, FallbackModel):
        yield from (inner for member in model.models for inner in _members(member))
    else:
        yield model


def _keeping_tags(model: Model) -> Model:
    """Return a copy of a model that leaves its text alone.

    pydantic-ai cuts out whatever stands between reasoning tags, anywhere in a text, and drops a tag that is never
    closed, which turns a draft into an answer.
    """
    from pydantic_ai.models.fallback import FallbackModel
    from pydantic_ai.models.wrapper import WrapperModel

    if isinstance(model, WrapperModel):
        changes: dict[str, object] = {"wrapped": _keeping_tags(model.wrapped)}
    elif isinstance(model, FallbackModel):
        changes = {"models": list(map(_keeping_tags, model.models))}
    elif model.provider is not None:
        changes = {"profile": {**model.profile, "thinking_tags": _NO_TAGS}}
    else:
        return model
    twin = copy.copy(model)
    vars(twin).update(changes)
    return twin


def _is_local(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith(_LOCAL_DOMAINS)
