"""A store holds the local runner's one run, in memory or in a file that several processes share.

Two file locks lie beside the file. `.NAME.lock` is held for each transaction, in which a process reads what others have
appended, decides, and appends its own events. So an answer is checked against the latest run, and counts once.
`.NAME.claim` is held by the one runner that calls handlers. That runner has the whole run in memory, and writes the
file again if a handler removes or replaces it.
"""

import os
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Final

from attrs import evolve, frozen
from filelock import FileLock, Timeout

from plan_compiler.base.errors import InvalidArtifact, LockError, RunError, RunInUse
from plan_compiler.base.json_values import Json
from plan_compiler.base.words import clipped
from plan_compiler.engines.driver import Driver
from plan_compiler.engines.policy import Policies
from plan_compiler.engines.run_file import Line, RunFile
from plan_compiler.engines.status import Status, status_of
from plan_compiler.runtime.compiled import CompiledPlan, Lock
from plan_compiler.runtime.run import Run
from plan_compiler.runtime.saved_runs import SavedRun

# A runner at work looks at its file this often.
_POLL_SECONDS: Final = 0.05
_LOCK_POLL_SECONDS: Final = 0.002
# A runner that is suspended confirms nothing. It finds the lines when it goes on.
_CONFIRM_SECONDS: Final = 10
# Within this time, a runner has put back a claim that a handler removed.
_RECLAIM_SECONDS: Final = 5 * _POLL_SECONDS


class RunStore:
    """This store keeps its run in memory. Read and change the run only inside a `transaction`."""

    place = "this runner"

    def __init__(self, plan: CompiledPlan) -> None:
        self.plan = plan
        self._run: Run | None = None
        #: The file holds this run, which is of another plan.
        self._foreign: SavedRun | None = None

    @property
    def held(self) -> Run | SavedRun | None:
        """It is the stored run, whichever plan that is of, or None if no run has been started."""
        return self._run or self._foreign

    @property
    def run(self) -> Run:
        if self._foreign is not None:
            owner = f"plan {clipped(self._foreign.digest)}, not to {self.plan.digest}"
            advice = "to carry it over, call `adopt` on a runner of its own plan"
            raise RunError(f"the run in {self.place} belongs to {owner}; {advice}")
        if self._run is None:
            raise RunError(f"no run has been started in {self.place}")
        return self._run

    def replace(self, run: Run) -> None:
        self.plan, self._run, self._foreign = run.plan, run, None

    def transaction(self) -> AbstractContextManager[list[Json]]:
        """Bring the run up to date, and store its changes at the end. It gives the events that others have added."""
        return nullcontext([])

    def claim(self) -> None:
        """Make this the only runner that may call handlers, until `release`. Call it inside a transaction."""

    def release(self) -> None:
        """Give up the claim. Inside a transaction, no answer can slip in between a last look and this."""

    def watched(self, on_change: Callable[[], None]) -> AbstractContextManager[None]:
        """Meanwhile a thread calls `on_change` whenever somebody else has touched the file or the claim."""
        return nullcontext()

    def confirm(self) -> bool:
        """Wait until a runner at work elsewhere has the last transaction, and return False if that was lost."""
        return True


class FileRunStore(RunStore):
    """This store keeps its run in a file."""

    def __init__(self, plan: CompiledPlan, path: Path) -> None:
        super().__init__(plan)
        self._file, self.place = RunFile(path), str(path)
        self._lock, self._claim = _lock_beside(path, "lock"), _lock_beside(path, "claim")
        self._claimed_as: object = None
        self._last_seen: object = None
        # The file has this many of the run's events, and these were the last that this store wrote.
        self._stored, self._stored_plan = 0, plan
        self._last_written: list[dict[str, Json]] = []
        self._needs_rewriting = self._is_format_1 = False

    def replace(self, run: Run) -> None:
        super().replace(run)
        self._needs_rewriting = True

    @contextmanager
    def transaction(self) -> Iterator[list[Json]]:
        if not self._claim.is_locked:
            if not self._file.path.parent.is_dir():
                raise RunError(f"{self.place} cannot be written: there is no folder {self._file.path.parent}")
            # Most of the reading is done before the lock is taken, so that it holds up no runner.
            self._catch_up()
        with self._lock:
            lines = self._keep_up() if self._claim.is_locked else self._catch_up()
            try:
                yield [event for line in lines for event in self._file.events_in(line)]
            finally:
                self._save(must_confirm=bool(lines))

    def claim(self) -> None:
        try:
            self._claim.acquire(blocking=False)
        except Timeout:
            raise RunInUse(f"{self.place} is in use by another runner") from None
        self._claimed_as = _identity(self._claim.lock_file)

    def release(self) -> None:
        self._claim.release(force=True)

    @contextmanager
    def watched(self, on_change: Callable[[], None]) -> Iterator[None]:
        is_over = threading.Event()

        def watch() -> None:
            while not is_over.wait(_POLL_SECONDS):
                found = self._look()
                # Git fails if a file comes back while it is at work, so a missing one is left for a moment.
                if found is None and is_over.wait(_POLL_SECONDS):
                    return
                if found is None or found != self._last_seen:
                    on_change()

        watcher = threading.Thread(target=watch, name="plan_compiler.run_store", daemon=True)
        watcher.start()
        try:
            yield
        finally:
            is_over.set()
            watcher.join()

    def confirm(self) -> bool:
        """A line that went into a file that a handler had replaced, or was about to, never reaches the runner."""
        if not (written := self._last_written) or self._claim.is_locked:
            return True
        started = time.monotonic()
        while (waited := time.monotonic() - started) < _CONFIRM_SECONDS:
            with self._lock:
                if self._has_been_seen():
                    break
                if not self._is_live_elsewhere() and (_identity(self._claim.lock_file) or waited > _RECLAIM_SECONDS):
                    break
            time.sleep(_POLL_SECONDS / 5)
        return self._run is not None and written[-1] in self._run.events_since(0)

    def _is_live_elsewhere(self) -> bool:
        return not self._claim.is_locked and _is_taken(self._claim)

    def _has_been_seen(self) -> bool:
        """If the file is another one by now, an empty line asks the runner to confirm that one."""
        if self._run and (lines := self._file.read_new_lines()) is not None:
            self._apply(lines)
            return any("seen" in line for line in lines)
        with suppress(RunError):
            self._catch_up()
        if self._run and not self._is_format_1:
            self._file.append({"events": []})
        return False

    def _catch_up(self) -> list[Line]:
        """Without the claim, the file is right and the run in memory follows it."""
        if self._run is not None and not (self._needs_rewriting or self._is_format_1):
            lines = self._file.read_new_lines()
            if lines is not None:
                return self._apply(lines)
        self.plan, self._run, self._foreign, self._needs_rewriting = self._stored_plan, None, None, False
        if contents := self._file.read(self.plan):
            self._is_format_1 = contents.lock is None
            if contents.saved.digest == self.plan.digest:
                # The digest leaves the ceiling out, so a plan that was compiled with the wrong config could lift it.
                if self.plan.ceiling is None and contents.lock and contents.lock.get("max_cost") is not None:
                    self.plan = evolve(self.plan, ceiling=_plan_in(contents.lock, self.place).ceiling)
                self._run = _replayed(self.plan, contents.saved, self.place)
                self._stored = self._run.event_count
            else:
                self._foreign = contents.saved
        return []

    def _keep_up(self) -> list[Line]:
        """With the claim, the run in memory is right, and the file is written again if it no longer matches."""
        if _identity(self._claim.lock_file) != self._claimed_as:
            self._claim_again()
        lines = self._file.read_new_lines()
        self._needs_rewriting |= lines is None
        return self._apply(lines or [])

    def _claim_again(self) -> None:
        self.release()
        try:
            self.claim()
        except RunInUse:
            path = self._file.path
            rescue = path.with_name(f"{path.stem}.{secrets.token_hex(4)}{path.suffix}")
            self._file, self._claim, self.place = RunFile(rescue), _lock_beside(rescue, "claim"), str(rescue)
            self.claim()
            self._file.write(self.run)
            self._stored = self.run.event_count
            raise RunError(f"{path} was removed and another runner has taken it; this run is now in {rescue}") from None

    def _apply(self, lines: list[Line]) -> list[Line]:
        try:
            events = [event for line in lines for event in self._file.events_in(line)]
            for event in events:
                self.run.apply(event)
        except (InvalidArtifact, RunError) as error:
            self._needs_rewriting = True
            raise RunError(f"{self.place}: {error}") from None
        self._stored += len(events)
        return lines

    def _save(self, *, must_confirm: bool) -> None:
        new = self._last_written = self._run.events_since(self._stored) if self._run else []
        line: Line = {"events": new} if new else {}
        if must_confirm and self._claim.is_locked:
            line["seen"] = True
        if self._run and (line or self._needs_rewriting):
            must_rewrite, self._needs_rewriting = self._needs_rewriting or self._is_format_1, True
            if must_rewrite or not self._file.append(line):
                if self._is_live_elsewhere():
                    raise RunInUse(f"{self.place} is in use by another runner")
                self._file.write(self._run)
            # If writing has failed, the flag stays set, since nobody knows how much of it is on disk.
            self._stored, self._needs_rewriting, self._is_format_1 = self._run.event_count, False, False
            self._stored_plan = self.plan
        self._last_seen = self._look()

    def _look(self) -> object:
        """Return a value that changes whenever the file or the claim does, or None if either is missing."""
        with suppress(OSError):
            found, claim = self._file.path.stat(), _identity(self._claim.lock_file)
            return claim and (claim, found.st_ino, found.st_size, found.st_mtime_ns)
        return None


@frozen
class StoredRun:
    """This is what a run file holds. The plan is `run.plan`."""

    run: Run
    status: Status


def read_run_file(path: str | os.PathLike[str], plan: CompiledPlan | None = None) -> StoredRun:
    """Read the run in a file as it stands, even while a runner is at work on it. It starts and stores nothing.

    The file has the run's plan, unless it is of format 1. If `plan` is given, the run must belong to it.
    """
    file, claim = RunFile(Path(path).resolve()), _lock_beside(Path(path).resolve(), "claim")
    if (contents := file.read(plan)) is None:
        raise RunError(f"no run has been started in {path}")
    if plan is None:
        if contents.lock is None:
            raise RunError(f"{path} is a run file of format 1, which does not hold its plan; give the plan too")
        plan = _plan_in(contents.lock, str(path))
    run, is_live = _replayed(plan, contents.saved, str(path)), False
    # A reader that may not write to the folder cannot ask whether a runner is at work.
    with ExitStack() as stack, suppress(OSError):
        if _identity(claim.lock_file):
            stack.enter_context(_lock_beside(file.path, "lock"))
            is_live = _is_taken(claim)
            for line in (contents.lock and file.read_new_lines()) or ():
                for event in file.events_in(line):
                    run.apply(event)
    Driver(run, Policies(plan)).expire(time.time())
    return StoredRun(run, status_of(run, is_live=is_live))


def _plan_in(lock: dict[str, Json], place: str) -> CompiledPlan:
    try:
        return Lock.from_dict(lock).plan
    except LockError as error:
        raise RunError(f"{place}: {error}") from None


def _replayed(plan: CompiledPlan, saved: SavedRun, place: str) -> Run:
    try:
        return Run.from_saved(plan, saved)
    except RunError as error:
        raise RunError(f"{place}: {error}") from None


def _lock_beside(path: Path, suffix: str) -> FileLock:
    """The system drops such a lock when its process dies, and the library closes it in a forked child."""
    return FileLock(path.with_name(f".{path.name}.{suffix}"), thread_local=False, poll_interval=_LOCK_POLL_SECONDS)


def _is_taken(claim: FileLock) -> bool:
    """Call it only with the other lock held, so that no runner takes this probe for a claim."""
    if not _identity(claim.lock_file):
        return False
    try:
        with claim.acquire(blocking=False):
            return False
    except Timeout:
        return True


def _identity(path: str) -> tuple[int, int] | None:
    with suppress(OSError):
        found = Path(path).stat()
        return found.st_dev, found.st_ino
    return None
