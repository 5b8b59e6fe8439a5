from collections.abc import Iterator
from contextlib import contextmanager


class RegistryError(Exception):
    """The registry cannot be used as it stands. The message names the file and the key."""


@contextmanager
def concerning(subject: str) -> Iterator[None]:
    """Put a file or a key in front of any `RegistryError` raised inside."""
    try:
        yield
    except RegistryError as error:
        raise RegistryError(f"{subject}: {error}") from None
