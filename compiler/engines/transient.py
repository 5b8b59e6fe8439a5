"""Tell which errors may pass by themselves, and how long the other side has asked to be left alone.

It knows the errors of HTTP clients and providers by their attributes and names, so it imports none of those libraries.
Frameworks wrap these errors, so each function follows `__cause__`.
"""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, Final

from plan_compiler.base.errors import TransientError
from plan_compiler.engines.policy import LONGEST_SECONDS

_RATE_LIMIT_STATUSES: Final = frozenset({429, 529})
_TRANSIENT_STATUSES: Final = frozenset({408, 409, 429, *range(500, 600)})

# An error in the middle of a stream has status 200, and AWS throttles with 400, so only these codes tell. They are in
# lower case, since Bedrock spells one code in two ways.
_RATE_LIMIT_CODES: Final = frozenset(
    {
        *("overloaded_error", "rate_limit_error"),  # Anthropic
        *("rate_limit_exceeded", "server_is_overloaded", "slow_down"),  # OpenAI
        *("requestlimitexceeded", "slowdown", "throttling", "throttlingexception", "toomanyrequestsexception"),  # AWS
        "provisionedthroughputexceededexception",
    }
)
_TRANSIENT_CODES: Final = _RATE_LIMIT_CODES | {
    *("api_error", "timeout_error"),  # Anthropic
    *("server_error", "service_unavailable_error"),  # OpenAI
    *("internalserverexception", "modelstreamerrorexception", "modeltimeoutexception"),  # AWS
    *("requesttimeout", "serviceunavailableexception"),
}
# An empty account comes with the status of a rate limit, but no pause mends it.
_PERMANENT_CODES: Final = frozenset({"billing_error", "insufficient_quota"})

_RATE_LIMIT_CLASSES: Final = frozenset({"ModelOverloadedError", "ModelRateLimitError"})  # pydantic-ai, LangChain
_TRANSIENT_CLASSES: Final = _RATE_LIMIT_CLASSES | {
    *("ConnectionError", "TimeoutError"),  # Python, requests, botocore, urllib3
    *("APIConnectionError", "APITimeoutError", "RetryableError"),  # openai, anthropic
    *("NetworkError", "RemoteProtocolError", "TimeoutException"),  # httpx
    *("ChunkedEncodingError", "Timeout", "requests.RetryError"),  # requests
    *("ClientConnectionError", "ClientPayloadError"),  # aiohttp
    *("ConnectionClosedError", "ReadTimeoutError", "ResponseStreamingError", "urllib3.ProtocolError"),  # botocore
    *("ModelConnectionError", "ModelRequestTimeout", "ModelServerError", "ModelUnavailableError"),  # pydantic-ai
    *("IncompleteRead", "gaierror"),  # urllib
}
_PERMANENT_CLASSES: Final = frozenset({"ModelQuotaExceededError"})  # pydantic-ai

# Once urllib3 has used up its own retries, only its message has the status.
_STATUS_IN_TEXT: Final = re.compile(r"too many (\d{3}) error responses")


def is_transient(error: BaseException) -> bool:
    """Return whether another try may succeed. Of an error and its causes, the first that says anything decides."""
    if isinstance(error, TransientError):
        return True
    causes = list(_causes(error))
    # A wrapper often goes by the status alone, so the provider's own refusal comes first.
    if any(map(_is_permanent, causes)):
        return False
    return next((verdict for verdict in map(_verdict, causes) if verdict is not None), False)


def is_rate_limit(error: BaseException) -> bool:
    """Return whether a transient error says that the other side has too much to do."""
    return any(
        _status(cause) in _RATE_LIMIT_STATUSES
        or _codes(cause) & _RATE_LIMIT_CODES
        or _classes(cause) & _RATE_LIMIT_CLASSES
        for cause in _with_members(error)
    )


def retry_after(error: BaseException) -> float:
    """Return the seconds that the other side asked for, or 0."""
    asked = (seconds for cause in _with_members(error) for seconds in map(_seconds, _stated_waits(cause)))
    return min(next((seconds for seconds in asked if seconds > 0), 0.0), LONGEST_SECONDS)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        # urllib keeps the cause as `reason`.
        reason = _part(error, "reason")
        error = error.__cause__ or (reason if isinstance(reason, BaseException) else None)


def _with_members(error: BaseException) -> Iterator[BaseException]:
    """Yield an error and its causes, and those of each member of an exception group."""
    for cause in _causes(error):
        yield cause
        if isinstance(cause, BaseExceptionGroup):
            yield from (inner for member in cause.exceptions for inner in _causes(member))
            return


def _is_permanent(error: BaseException) -> bool:
    is_refused = _header(error, "x-should-retry") == "false"
    return is_refused or bool(_codes(error) & _PERMANENT_CODES or _classes(error) & _PERMANENT_CLASSES)


def _verdict(error: BaseException) -> bool | None:
    """Return None if this error by itself does not tell whether it is transient."""
    if isinstance(error, BaseExceptionGroup):
        return all(map(is_transient, error.exceptions))
    if isinstance(error, TransientError) or _header(error, "x-should-retry") == "true":
        return True
    for stated in (_part(error, "is_retryable"), _part(error, "retryable")):
        if isinstance(stated, bool):
            return stated
    if _codes(error) & _TRANSIENT_CODES:
        return True
    if (status := _status(error)) is not None:
        return status in _TRANSIENT_STATUSES
    return True if _classes(error) & _TRANSIENT_CLASSES else None


def _classes(error: BaseException) -> set[str]:
    """Return the name of each base class, both alone and after that of its package."""
    bases = type(error).__mro__
    return {name for base in bases for name in (base.__name__, f"{base.__module__.split('.')[0]}.{base.__name__}")}


def _status(error: BaseException) -> int | None:
    paths = ("status_code", "response.status_code", "response.ResponseMetadata.HTTPStatusCode", "status", "code")
    found = [_part(error, path) for path in paths]
    if "requests.RetryError" in _classes(error):
        found += map(int, _STATUS_IN_TEXT.findall(str(error)))
    return next((status for status in found if isinstance(status, int) and 400 <= status < 600), None)


def _codes(error: BaseException) -> set[str]:
    found = [_part(body, key) for body in _bodies(error) for key in ("type", "code")]
    return {code.lower() for code in (*found, _part(error, "response.Error.Code")) if isinstance(code, str)}


def _bodies(error: BaseException) -> Iterator[Any]:
    """Yield each object in which the provider may have described the error."""
    bodies = [_part(error, "body"), _part(error, "details")]
    if _status(error):
        with suppress(TypeError, ValueError, RecursionError):
            bodies.append(json.loads(_part(error, "response.text")))
    for body in bodies:
        yield from (body, _part(body, "error"))


def _stated_waits(error: BaseException) -> Iterator[object]:
    yield _part(error, "retry_after")
    yield _seconds(_header(error, "retry-after-ms")) / 1000
    yield _header(error, "retry-after")
    # Gemini gives its wait among the details in the body, as text such as "37s".
    for details in (_part(body, "details") for body in _bodies(error)):
        if isinstance(details, list):
            yield from (str(_part(detail, "retryDelay")).removesuffix("s") for detail in details)


def _header(error: BaseException, name: str) -> Any:
    paths = ("response.headers", "response.ResponseMetadata.HTTPHeaders", "headers")
    found = (_part(error, f"{path}.{spelling}") for path in paths for spelling in (name, name.title()))
    return next((value for value in found if value is not None), None)


def _seconds(stated: Any) -> float:
    """Read a number of seconds or an HTTP date, and give 0 for anything else."""
    with suppress(TypeError, ValueError, OverflowError):
        return float(stated)
    with suppress(TypeError, ValueError, OverflowError):
        moment = parsedate_to_datetime(str(stated))
        return (moment.replace(tzinfo=moment.tzinfo or UTC) - datetime.now(UTC)).total_seconds()
    return 0.0


def _part(holder: Any, path: str) -> Any:
    """Follow a dotted path of attributes or keys. A client's property may raise when it has nothing to give."""
    try:
        for name in path.split("."):
            is_keyed = isinstance(holder, Mapping) or hasattr(holder, "get_all")
            holder = holder.get(name) if is_keyed else getattr(holder, name)
    except Exception:
        return None
    return holder
