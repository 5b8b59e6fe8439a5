"""A command does a step: it reads the step as JSON on standard input, and writes its answer to standard output."""

import asyncio
import json
import os
import shutil
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Final

from attrs import frozen

from plan_compiler.base.files import MAX_BYTES, NotText, decode
from plan_compiler.base.json_values import Json
from plan_compiler.base.words import quote
from plan_compiler.runtime.step import Step
from plan_compiler.workers.failures import WorkerError, WorkerSetupError, redacted_answer, redacted_error

# A command has this long between SIGTERM and SIGKILL.
_GRACE_SECONDS: Final = 2.0
# A process that has left the group may hold the pipes open for ever, so they get this long after the exit.
_DRAIN_SECONDS: Final = 2.0
# More of standard error is kept than is shown, so that a key at the cut is still whole when it is redacted.
_KEPT_ERROR_BYTES: Final = 64 * 1024
_SHOWN_ERROR_CHARACTERS: Final = 2000


@frozen
class CommandWorker:
    """This handler runs the same words for every step, in `folder` and with no shell."""

    words: Sequence[str]
    folder: Path
    run_name: str | None = None

    def __attrs_post_init__(self) -> None:
        program = self.words[0]
        if any("\0" in word for word in self.words):
            raise WorkerSetupError("the command holds a NUL character")
        if os.sep not in program and not shutil.which(program):
            advice = "; no shell runs it, so give each word as an item of the list" if " " in program else ""
            raise WorkerSetupError(f"the program {quote(program)} is not on the PATH{advice}")
        if os.sep in program and not shutil.which(self.folder / program):
            raise WorkerSetupError(f"{self.folder / program} is not an executable file")

    async def __call__(self, step: Step) -> str:
        request, output = json.dumps(_step_data(step, self.run_name)).encode() + b"\n", _CommandOutput()
        # A try that passes its time limit costs only what it charges, and this one will have done its work till then.
        step.charge(step.kind.cost)
        # If asyncio were cancelled while it starts the process, it would kill only that, and wait for its children.
        running = asyncio.create_task(self._run(request, output))
        try:
            status = await asyncio.shield(running)
        except asyncio.CancelledError:
            output.must_end.set()
            with suppress(WorkerError):
                await running
            raise
        # The other words stay out of a stored reason, since one of them may be a key.
        name = quote(self.words[0])
        if output.is_too_long:
            raise WorkerError(f"{name} wrote more than {MAX_BYTES // 2**20} MiB to standard output")
        if status != 0:
            ending = f"exited with status {status}" if status > 0 else f"was ended by signal {-status}"
            tail = redacted_error(output.errors.decode(errors="replace")).strip()[-_SHOWN_ERROR_CHARACTERS:]
            raise WorkerError(f"{name} {ending}: {tail}" if tail else f"{name} {ending}")
        try:
            return redacted_answer(decode(bytes(output.answer)).removesuffix("\n"))
        except NotText as error:
            raise WorkerError(f"the output of {name} is not text: {error}") from None

    async def _run(self, request: bytes, output: "_CommandOutput") -> int:
        try:
            process, _ = await asyncio.get_running_loop().subprocess_exec(
                lambda: output, *self.words, cwd=self.folder, start_new_session=True
            )
        except OSError as error:
            raise WorkerError(f"{quote(self.words[0])} cannot be started: {error.strerror}") from None
        with closing(process), _watchdog(process.get_pid()):
            try:
                stdin = process.get_pipe_transport(0)
                assert isinstance(stdin, asyncio.WriteTransport)
                stdin.write(request)
                stdin.close()
                await output.must_end.wait()
            finally:
                await _end_group(process.get_pid(), output.has_exited)
            await _wait_for(output.is_drained, _DRAIN_SECONDS)
        status = process.get_returncode()
        return -signal.SIGKILL if status is None else status


class _CommandOutput(asyncio.SubprocessProtocol):
    """This protocol gathers a command's output in bounded memory, and tells its exit apart from its pipes' closing."""

    def __init__(self) -> None:
        self.answer, self.errors = bytearray(), bytearray()
        self.has_exited, self.is_drained = asyncio.Event(), asyncio.Event()
        #: The command has exited, has written too much, or is no longer wanted.
        self.must_end = asyncio.Event()

    @property
    def is_too_long(self) -> bool:
        return len(self.answer) > MAX_BYTES

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            self.errors = (self.errors + data)[-_KEPT_ERROR_BYTES:]
        elif not self.is_too_long:
            self.answer += data
        if self.is_too_long:
            self.must_end.set()

    def process_exited(self) -> None:
        self.has_exited.set()
        self.must_end.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.is_drained.set()


@contextmanager
def _watchdog(group: int) -> Iterator[None]:
    """If this process is killed, the watchdog's pipe closes and it ends the group, so no step runs beside its rerun."""
    words = ["/bin/sh", "-c", 'read _; kill -s KILL -- "-$0"', str(group)]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True) as watchdog:
        try:
            yield
        finally:
            watchdog.kill()


async def _end_group(group: int, has_exited: asyncio.Event) -> None:
    """Nothing that a command started may act once its step is over, so the group is ended after a normal exit too."""
    try:
        _signal_group(group, signal.SIGTERM)
        await _wait_for(has_exited, _GRACE_SECONDS)
    finally:
        _signal_group(group, signal.SIGKILL)
    await _wait_for(has_exited, _GRACE_SECONDS)


def _signal_group(group: int, number: signal.Signals) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)


async def _wait_for(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


def _step_data(step: Step, run_name: str | None) -> dict[str, Json]:
    stage = step.stage
    return {
        "run": run_name,
        "id": step.id,
        "goal": step.goal,
        "stage": {
            "id": stage.id,
            "kind": stage.kind,
            "produces": stage.produces,
            "prompt": stage.prompt,
            "extra": dict(stage.extra),
        },
        "inputs": dict(step.inputs),
        "item": step.item,
        "attempt": step.attempt,
        "feedback": step.feedback,
        "last_failure": step.last_failure,
        "schema": step.kind.schema.to_dict(),
        "response_format": step.response_format,
        "messages": step.messages,
    }
