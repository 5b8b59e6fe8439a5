"""One call at a time may start a thread's steps. Its lease tells other calls whether it is still at work."""

import platform
from typing import Final, TypedDict
from uuid import NAMESPACE_OID, uuid5

import psutil

#: A call renews its lease at this interval, and a lease that has not been renewed lapses.
RENEWAL_SECONDS: Final = 10
LAPSE_SECONDS: Final = 60

#: The ids of the calls of this process that may hold a lease.
live_calls: Final[set[str]] = set()


class Lease(TypedDict):
    """Names the call that is at work."""

    call: str
    #: A copy of a thread has the lease of the original, which does not hold for it. These two are hashes, since
    #: a copy may have the original's id replaced wherever it stands.
    thread: str
    machine: str
    process: int
    renewed: float


def new_lease(call: str, thread: str, now: float) -> Lease:
    machine, process = _hashed(platform.node()), psutil.Process().pid
    return Lease(call=call, thread=_hashed(thread), machine=machine, process=process, renewed=now)


def is_remote(lease: Lease) -> bool:
    """A holder on another machine is remote, and only its renewals show that it lives."""
    return lease["machine"] != _hashed(platform.node())


def is_held(lease: Lease, thread: str, now: float) -> bool:
    """A lease is held for as long as its call may still be at work on this thread."""
    is_fresh = now < lease["renewed"] + LAPSE_SECONDS
    if lease["thread"] != _hashed(thread):
        return False
    if is_remote(lease):
        return is_fresh
    if lease["process"] == psutil.Process().pid:
        return lease["call"] in live_calls
    try:
        return is_fresh and psutil.Process(lease["process"]).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
    except psutil.AccessDenied:
        return is_fresh


def _hashed(name: str) -> str:
    return uuid5(NAMESPACE_OID, name).hex
