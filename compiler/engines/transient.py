"""Which errors may pass by themselves. Clients' errors are known by their attributes and names, so none is imported."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, Final

from plan_compiler.base.errors import TransientError
from plan_compiler.engines.policy import LONGEST_SECONDS

_STATUSES: Final = frozenset({408, 409, 429, *range(500, 600)})
_CLASSES: Final = frozenset(
    {
        *("APIConnectionError", "APITimeoutError"),  # openai, anthropic
        *("NetworkError", "RemoteProtocolError", "TimeoutException"),  # httpx
        *("ChunkedEncodingError", "ConnectionError", "Timeout"),  # requests, botocore
        *("ClientConnectionError", "ClientPayloadError"),  # aiohttp
        *("ConnectionClosedError", "ReadTimeoutError"),  # botocore
        *("IncompleteRead", "gaierror"),  # urllib
    }
)


def is_transient(error: BaseException) -> bool:
    if isinstance(error, TransientError | TimeoutError | ConnectionError):
        return True
    if isinstance(error, BaseExceptionGroup):
        return all(map(is_transient, error.exceptions))
    if (status := _status(error)) is not None:
        return status in _STATUSES
    classes = {base.__name__ for base in type(error).__mro__}
    if "URLError" in classes and isinstance(reason := _part(error, "reason"), OSError):
        return is_transient(reason)
    return not classes.isdisjoint(_CLASSES)


def is_rate_limit(error: BaseException) -> bool:
    return _status(error) == 429


def retry_after(error: BaseException) -> float:
    """The seconds that the other side asked for, or 0."""
    headers = _part(error, "response", "headers") or _part(error, "headers")
    stated = _part(error, "retry_after") or _part(headers, "Retry-After") or _part(headers, "retry-after")
    seconds = _seconds(_part(headers, "retry-after-ms")) / 1000 or _seconds(stated)
    return min(seconds, LONGEST_SECONDS) if seconds > 0 else 0.0


def _status(error: BaseException) -> int | None:
    paths = ("status_code", "response.status_code", "response.ResponseMetadata.HTTPStatusCode", "status", "code")
    found = (_part(error, *path.split(".")) for path in paths)
    return next((status for status in found if isinstance(status, int) and 400 <= status < 600), None)


def _seconds(stated: Any) -> float:
    with suppress(TypeError, ValueError, OverflowError):
        return float(stated)
    with suppress(TypeError, ValueError, OverflowError):
        moment = parsedate_to_datetime(str(stated))
        return (moment.replace(tzinfo=moment.tzinfo or UTC) - datetime.now(UTC)).total_seconds()
    return 0.0


def _part(holder: Any, *names: str) -> Any:
    """By attribute or key. A client's property may raise when it has nothing to give."""
    try:
        for name in names:
            is_keyed = isinstance(holder, Mapping) or hasattr(holder, "get_all")
            holder = holder.get(name) if is_keyed else getattr(holder, name)
    except Exception:
        return None
    return holder
