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

import attrs
from attrs import frozen

from plan_compiler.base.errors import TransientError
from plan_compiler.base.files import MAX_BYTES, NotText, decode, unique_keys
from plan_compiler.base.json_values import ABSENT, Json, lookup, plain_copy
from plan_compiler.base.words import quote
from plan_compiler.runtime.step import Step
from plan_compiler.workers.failures import WorkerError, WorkerSetupError
from plan_compiler.workers.redaction import Secrets

#: The variable that holds the step's id in a command's environment.
STEP_VARIABLE: Final = "PLAN_RUN_STEP"
# A command says by this status, `EX_TEMPFAIL` in sysexits.h, that it did nothing and may be tried again.
_TRY_AGAIN: Final = 75
# A command's group has this long between SIGTERM and SIGKILL.
_GRACE_SECONDS: Final = 2.0
_POLL_SECONDS: Final = 0.1
# A process that has left the group may hold the pipes open for ever, so they get this long after the exit.
_DRAIN_SECONDS: Final = 2.0
# More of standard error is kept than is shown, so that a key at the cut is still whole when it is redacted.
_KEPT_ERROR_BYTES: Final = 64 * 1024
_SHOWN_ERROR_CHARACTERS: Final = 2000
# This does what `_end_group` does.
_WATCHDOG: Final = f"""
read _
kill -s TERM -- "-$0"
polls={round(_GRACE_SECONDS / _POLL_SECONDS)}
while [ $((polls -= 1)) -ge 0 ] && kill -s 0 -- "-$0"; do sleep {_POLL_SECONDS}; done
kill -s KILL -- "-$0"
"""


@frozen
class CommandWorker:
    """A handler that runs the same words for every step, in `folder` and with no shell."""

    words: Sequence[str]
    folder: Path
    run_name: str | None = None
    #: The dotted field of the command's JSON output in which the answer lies.
    answer_field: str | None = None
    secrets: Secrets = attrs.field(factory=Secrets)

    def __attrs_post_init__(self) -> None:
        program = self.words[0]
        if not hasattr(os, "killpg"):
            raise WorkerSetupError("a command needs a POSIX system, on which its process group can be ended")
        if any("\0" in word for word in self.words):
            raise WorkerSetupError("the command holds a NUL character")
        if os.sep not in program and not shutil.which(program):
            advice = "; no shell runs it, so give each word as an item of the list" if " " in program else ""
            raise WorkerSetupError(f"the program {quote(program)} is not on the PATH{advice}")
        if os.sep in program and not shutil.which(self.folder / program):
            raise WorkerSetupError(f"{self.folder / program} is not an executable file")

    @property
    def name(self) -> str:
        # The other words stay out of a stored reason, since one of them may be a key.
        return quote(self.words[0])

    async def __call__(self, step: Step) -> Json:
        """Run the command. Cancelling ends it, but if it answers and exits with 0 even so, the answer is returned."""
        output, cancellation = _CommandOutput(), None
        # If asyncio were cancelled while it starts the process, it would kill only that, and wait for its children.
        running = asyncio.create_task(self._run(step, output))
        # Ending a command takes bounded time, so no number of cancellations is a reason to lose its answer.
        while not running.done():
            try:
                await asyncio.wait([running])
            except asyncio.CancelledError as error:
                cancellation = error
                output.must_end.set()
        has_run = running.cancelled() or not (running.exception() or running.result() == _TRY_AGAIN)
        # A try that passes its time limit costs only what it charges, and this one has done its work till then.
        step.charge(step.kind.cost if has_run else 0)
        if cancellation is None:
            return self._answer(running.result(), output)
        with suppress(WorkerError, TransientError):
            # Many programs exit with 0 on SIGTERM, and silence is then no answer.
            if output.answer.strip():
                return self._answer(running.result(), output)
        raise cancellation

    async def _run(self, step: Step, output: "_CommandOutput") -> int:
        request = json.dumps(_step_data(step, self.run_name)).encode() + b"\n"
        environment = os.environ | {STEP_VARIABLE: step.id}
        try:
            process, _ = await asyncio.get_running_loop().subprocess_exec(
                lambda: output, *self.words, cwd=self.folder, env=environment, start_new_session=True
            )
        except OSError as error:
            raise WorkerSetupError(f"{self.name} cannot be started: {error.strerror}") from None
        with closing(process), _watchdog(process.get_pid()):
            try:
                stdin = process.get_pipe_transport(0)
                assert isinstance(stdin, asyncio.WriteTransport)
                stdin.write(request)
                stdin.close()
                # A loop that shuts down cancels all of its tasks, this one too.
                with suppress(asyncio.CancelledError):
                    await output.must_end.wait()
            finally:
                await _end_group(process.get_pid(), output.has_exited)
            await _wait_for(output.is_drained, _DRAIN_SECONDS)
        status = process.get_returncode()
        return -signal.SIGKILL if status is None else status

    def _answer(self, status: int, output: "_CommandOutput") -> Json:
        if output.is_too_long:
            raise WorkerError(f"{self.name} wrote more than {MAX_BYTES // 2**20} MiB to standard output")
        if status != 0:
            ending = f"exited with status {status}" if status > 0 else f"was ended by signal {-status}"
            failure = TransientError if status == _TRY_AGAIN else WorkerError
            raise failure(f"{self.name} {ending}{self._last_words(output)}")
        try:
            text = decode(bytes(output.answer)).removesuffix("\n")
        except NotText as error:
            raise WorkerError(f"the output of {self.name} is not text: {error}") from None
        if self.answer_field is None:
            return self.secrets.in_answer(text)
        if (answer := _field_of(text, self.answer_field)) is None:
            # The fault is the config's or the wrapper's, so asking the command again would only pay for it again.
            problem = f"is not a JSON object with an answer in {quote(self.answer_field)}"
            raise WorkerError(f"the output of {self.name} {problem}{self._last_words(output)}")
        return self.secrets.in_answer(answer)

    def _last_words(self, output: "_CommandOutput") -> str:
        """Return the ends of standard output and standard error, since programs give their cause on either."""
        printed, errors = (stream.decode(errors="replace") for stream in (output.answer, output.errors))
        if self.answer_field and isinstance(told := _field_of(printed, self.answer_field), str):
            printed = told
        texts = [text for stream in (printed, errors) if (text := self.secrets.in_error(stream).strip())]
        return ": " + "\n".join(text[-_SHOWN_ERROR_CHARACTERS // len(texts) :] for text in texts) if texts else ""


def _field_of(text: str, field: str) -> Json:
    """Return what a JSON text holds at a dotted field, or None."""
    try:
        value = lookup(plain_copy(json.loads(text, object_pairs_hook=unique_keys)), field)
    except (ValueError, RecursionError):
        return None
    return None if value is ABSENT else value


class _CommandOutput(asyncio.SubprocessProtocol):
    """A command's output, gathered in bounded memory. Its exit is told apart from its pipes' closing."""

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


def watched_group(words: Sequence[str]) -> str | None:
    """Return the process group of a step's command, if these words are the command line of its watchdog."""
    return words[-1] if list(words[:-1]) == ["/bin/sh", "-c", _WATCHDOG] else None


@contextmanager
def _watchdog(group: int) -> Iterator[None]:
    """Have the group ended if this process is killed, which closes the watchdog's pipe."""
    words = ["/bin/sh", "-c", _WATCHDOG, str(group)]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True) as watchdog:
        try:
            yield
        finally:
            watchdog.kill()


async def _end_group(group: int, has_exited: asyncio.Event) -> None:
    """End a command's group, after a normal exit too, since nothing that it started may act once its step is over.

    SIGTERM comes first, and every member gets time to act on it: only an agent itself can end the children that it
    has put in groups of their own, and it may be the child of a script.
    """
    try:
        _signal_group(group, signal.SIGTERM)
        for _ in range(round(_GRACE_SECONDS / _POLL_SECONDS)):
            if not _signal_group(group, 0):
                break
            await asyncio.sleep(_POLL_SECONDS)
    finally:
        _signal_group(group, signal.SIGKILL)
    await _wait_for(has_exited, _GRACE_SECONDS)


def _signal_group(group: int, number: int) -> bool:
    """Send a signal, and say whether the group has any member left."""
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


async def _wait_for(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


def _step_data(step: Step, run_name: str | None) -> dict[str, Json]:
    stage = step.stage
    return {
        "run": run_name,
        "id": step.id,
        "key": step.key,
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
