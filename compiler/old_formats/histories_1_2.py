"""Replay a Temporal history of format 1 or 2, and then hand the run to a new execution.

A history replays only if the workflow asks for the same activities and timers in the same order. So this is those
releases' loop, with their rules and with no monitor, and nothing in it may change. It decides nothing new: where the
history ends, it waits for the activities under way and continues as new.

Format 1 took one step at a time, and format 2 took several. A history of format 1 may go on in format 2.
"""

import asyncio
import json
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from typing import Any, Final, cast

from temporalio import workflow
from temporalio.exceptions import ActivityError, ApplicationError, CancelledError

from plan_compiler.base.errors import InvalidArtifact, RunError
from plan_compiler.base.json_values import Json
from plan_compiler.base.words import names, quote
from plan_compiler.engines.commands import Answer, Fail, Release
from plan_compiler.engines.policy import Policy
from plan_compiler.engines.temporal.activity_calls import execute, refusal_of
from plan_compiler.engines.temporal.execution import Signals, continue_as_new, history_size
from plan_compiler.engines.temporal.payloads import ACTIVITY, fits, pack_step, quoted_size, require_fit
from plan_compiler.engines.temporal.plan_request import Carried, PlanRequest, carried_by, plan_in
from plan_compiler.engines.tries import TryResult
from plan_compiler.old_formats.histories_payloads import format_2_text, old_job
from plan_compiler.registry.admission import admit_stored
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.runtime.interpreter import Interpreter, ReadyStep
from plan_compiler.runtime.record import Record
from plan_compiler.runtime.saved_runs import NO_RESULT, SavedRun
from plan_compiler.runtime.step import Step, refusals_for
from plan_compiler.runtime.stores import Gathered

_FORMAT_2: Final = "steps-at-once"
FORMAT_3: Final = "run-record"


class _OldRun:
    """A run with only a log, which hands out its steps oldest first."""

    def __init__(self, plan: CompiledPlan, head: str) -> None:
        self.plan, self.head, self.lines, self.size = plan, json.loads(head), list[str](), len(head)
        if self.head["digest"] != plan.digest:
            raise RunError(f"the saved run belongs to plan {self.head['digest']}, not to {plan.digest}")
        self.open: dict[str, ReadyStep] = {}
        self.queues: dict[str, deque[tuple[int, ReadyStep]]] = {}
        self.failures: dict[str, str | None] = {}
        self.interpreter = Interpreter(plan.flow, plan.kinds, self.head["inputs"], self._offer, gates=None)

    @property
    def end(self) -> str | None:
        return self.interpreter.main.end

    def record(self, step_id: str, outcome: Mapping[str, Any]) -> None:
        step, key = self.open.pop(step_id), "failure" if "failure" in outcome else "artifact"
        self.lines.append(json.dumps({"step": step_id, key: outcome[key]}))
        self.size += len(self.lines[-1])
        self.failures[step_id] = outcome.get("failure")
        (self.interpreter.fail if key == "failure" else self.interpreter.succeed)(step, outcome[key])

    def head_with(self, started: Iterable[str]) -> str:
        """Return the first line, which names these steps as started unless it tells of them already."""
        kept = [entry for entry in self.head["retried"] if entry["failure"] != NO_RESULT or entry["step"] in self.open]
        told = {entry["step"] for entry in kept}
        more = [{"step": step, "failure": NO_RESULT} for step in started if step in self.open and step not in told]
        return json.dumps(self.head | {"retried": kept + more})

    def job(self, step_id: str, **changes: Any) -> dict[str, Any]:
        ready, plan = self.open[step_id], self.plan
        kind, demands = plan.kinds[ready.stage.kind], plan.demands[ready.stage.produces]
        step = Step(step_id, ready.stage, ready.inputs, ready.last_failure, kind, demands, ready.owner.item)
        # An answer is given now, so all of today's demands apply to it.
        return old_job(step, 2) | ({"demands": pack_step(step)["demands"]} if "answer" in changes else {}) | changes

    def _offer(self, step: ReadyStep) -> None:
        self.open[step.id] = step
        self.queues.setdefault(step.stage.kind, deque()).append((len(self.open) + len(self.lines), step))


class Format2Execution:
    """The members of `Execution`, for a history of format 1 or 2."""

    _run: _OldRun

    def __init__(self, request: PlanRequest, signals: Signals) -> None:
        self._request, self._signals, self._carried = request, signals, carried_by(request)
        self.limit: int | None = request.max_payload_bytes
        self.has_run = self.is_open = self._is_closing = False
        self._running: dict[str, str] = {}
        self._started: dict[str, None] = {}
        self._waiting: dict[str, Json] = {}
        self._pauses = self._carried.get("pauses", {})
        self._tasks: list[asyncio.Task[None]] = []
        self._outcomes = self._task = self._spent = 0
        self._history_when_full: tuple[int, int] | None = None
        self._history_has_ended = False

    @property
    def text(self) -> bytearray:
        work = {gate.after for gate in self._run.plan.gates}
        asked = (step for step in self._waiting if self._run.open[step].stage.kind in work)
        head = self._run.head_with(self._started | dict.fromkeys([*asked, *self._running]))
        return bytearray("\n".join([head, *self._run.lines]).encode())

    def status(self) -> Mapping[str, Any]:
        run, running = self._run, list(self._running)
        waiting = {} if run.end else self._waiting
        at_rest = run.end or ("waiting" if len(waiting) == len(run.open) else "running")
        return {
            "status": "running" if running else at_rest,
            "reason": None if running else run.interpreter.main.reason or None,
            "running": running,
            "waiting": waiting,
            "finished": list(run.failures),
            "failed": {step: reason for step, reason in run.failures.items() if reason is not None},
            "interrupted": [step for step in self._started if step in run.open],
        }

    async def open(self) -> None:
        is_format_1 = not workflow.patched(_FORMAT_2)
        plan, carried = plan_in(self._request.lock), self._carried
        if is_format_1:
            carried = await self._replay_format_1(plan)
        request = self._request
        request.check()
        self._policies = request.policies_for(plan)
        if "limit" in carried:
            self.limit, text = carried["limit"], carried["run"]
        else:
            given = (
                {}
                if "run" in carried
                else {"lock": request.lock, "inputs": request.inputs, "saved": carried.get("saved")}
            )
            limit, _, text = (await self._send({"limit": self.limit, **given}, "(start)")).partition("\n")
            self.limit, text = json.loads(limit), text or carried["run"]
        head, *lines = text.split("\n")
        run = _OldRun(plan, head)
        for line in lines:
            await self._spend(len(line))
            run.record((entry := json.loads(line))["step"], entry)
        self._run, self._waiting = run, dict(carried.get("status", {}).get("waiting", {}))
        self.has_run = self.is_open = True

    async def run(self) -> bytes:
        try:
            await self._drive()
        except asyncio.CancelledError:
            self._is_closing = True
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            raise
        self._is_closing = True
        if not self._has_caught_up() and self._is_over():
            result = await self._join(self._result())
            if fits(len(result), self.limit):
                await self._spend(len(result))
                await self._spend(len(result))
            if not self._has_caught_up():
                require_fit("the run", len(result), self.limit)
                return result.encode()
        more: Carried = {"pauses": self._pauses}
        if not self._has_caught_up() and self.limit is not None:
            carried = {"run": self.text.decode(), "limit": self.limit, "status": self.status(), **more}
            request = replace(self._request, inputs={}, carried=carried)
            require_fit("the run", workflow.payload_converter().to_payloads([request])[0].ByteSize(), self.limit)
        more |= self._signals.to_carry()
        return continue_as_new(self._request, self.text, self.limit, self.status(), more)

    async def apply(self, command: Answer | Release | Fail) -> None:
        if isinstance(command, Release):
            raise RunError(f"{quote(command.question)} is no held step, so it cannot be released; answer it or fail it")
        if isinstance(command, Answer):
            await self._answer(command.question, command.artifact)
        else:
            await self._fail(command.question, command.reason)

    async def _answer(self, step_id: str, answer: Json) -> None:
        try:
            await self._await_question(step_id)
            outcome = await self._outcome(self._run.job(step_id, inputs={}, answer=answer), f"{step_id} (answer)")
            self._require_waiting(step_id)
            self._settle(step_id, outcome)
        finally:
            self._outcomes += 1

    async def _fail(self, step_id: str, reason: str) -> None:
        await self._await_question(step_id)
        self._settle(step_id, {"failure": reason.encode(errors="replace").decode()})
        self._outcomes += 1

    def _has_caught_up(self) -> bool:
        """Tell whether the old history has ended by this workflow task. The marker makes a replay agree."""
        self._history_has_ended = self._history_has_ended or workflow.patched(f"{FORMAT_3} from {history_size()[0]}")
        return self._history_has_ended

    async def _replay_format_1(self, plan: CompiledPlan) -> Carried:
        request = self._request
        head, *lines = _format_1_text(plan, request).split("\n")
        run = self._run = _OldRun(plan, head)
        for entry in map(json.loads, lines):
            run.record(entry["step"], entry)
        self.has_run = True
        while not run.end and not workflow.patched(f"{_FORMAT_2} from {(step := next(iter(run.open.values()))).id}"):
            if len(run.lines) > len(lines) and workflow.info().is_continue_as_new_suggested():
                workflow.continue_as_new()
            self._running = {step.id: step.stage.kind}
            outcome, self._running = await _format_1_outcome(plan, step), {}
            if not outcome:
                self._started[step.id] = None
                break
            run.record(step.id, outcome)
        # That release took 0 for "no limit".
        self._request = replace(
            request, policy=request.policy or Policy(tries=3), heartbeat_seconds=request.heartbeat_seconds or 30
        )
        has_returned = run.end and not workflow.patched(f"{_FORMAT_2} for the result")
        return {"run": self.text.decode(), "limit": None} if has_returned else {"run": self.text.decode()}

    async def _drive(self) -> None:
        def state() -> tuple[object, ...]:
            signals = self._signals
            return self._outcomes, signals.is_stopping, signals.cancel_reason, workflow.all_handlers_finished()

        while True:
            is_large = "status" not in self._carried and self._run.size > 4_000_000
            if self._history_when_full is None and (is_large or workflow.info().is_continue_as_new_suggested()):
                self._history_when_full = history_size()
            is_idle = self._history_when_full is not None and not self._tasks and self._outcomes > 0
            if not (self._has_caught_up() or self._is_over() or self._is_overdue() or is_idle):
                self._tasks += [asyncio.create_task(self._do(step)) for step in self._take()]
            elif not self._tasks and workflow.all_handlers_finished():
                return
            before = state()
            await workflow.wait_condition(lambda: state() != before or any(task.done() for task in self._tasks))  # noqa: B023
            for task in self._tasks:
                if task.done():
                    task.result()
            self._tasks = [task for task in self._tasks if not task.done()]

    def _take(self) -> Iterator[ReadyStep]:
        load, policies = Counter(self._running.values()), self._policies
        while len(self._running) < policies.max_concurrency:
            caps = {kind: policies.of(kind).max_concurrency for kind, queue in self._run.queues.items() if queue}
            if not (queues := [self._run.queues[kind] for kind, cap in caps.items() if not cap or load[kind] < cap]):
                return
            _, step = min(queues, key=lambda queue: queue[0][0]).popleft()
            if step.id in self._run.open and step.id not in self._waiting:
                self._running[step.id] = step.stage.kind
                load[step.stage.kind] += 1
                yield step

    async def _do(self, step: ReadyStep) -> None:
        policy, attempt, feedback, failure = self._policies.of(step.stage.kind), 1, None, None
        seconds = policy.seconds or self._request.step_seconds
        while True:
            if pause := self._pauses.get(step.id):
                if not await self._sit_out(pause["until"]):
                    break
                attempt, feedback = pause["attempt"], self._pauses.pop(step.id)["feedback"]
            job = self._run.job(step.id, attempt=attempt, feedback=feedback, seconds=seconds, limit=self.limit)
            try:
                outcome = await self._outcome(job, step.id)
            except ApplicationError as error:
                outcome = {"failure": error.message}
            self._outcomes += 1
            if "is_stopped" in outcome:
                break
            is_hopeful = "feedback" in outcome or outcome.get("retry_after", float("inf")) <= 3600
            if not is_hopeful or attempt >= (policy.tries or 3):
                self._settle(step.id, outcome)
                return
            backoff = policy.backoff_seconds * policy.backoff_factor ** min(attempt - 1, 30)
            wait = 0 if "feedback" in outcome else max(min(backoff, policy.max_backoff_seconds), outcome["retry_after"])
            failure, feedback = outcome["failure"], outcome.get("feedback", feedback)
            self._pauses[step.id] = {"until": workflow.time() + wait, "attempt": attempt + 1, "feedback": feedback}
        is_fatal = not (self._run.plan.flow.exits[step.stage.id].failure or step.owner.branch.is_caught)
        if failure is not None and self._run.end and is_fatal:
            self._run.record(step.id, {"failure": failure})
        self._started[step.id] = None
        del self._running[step.id]

    async def _sit_out(self, until: float) -> bool:
        """Wait for a step's next try, and tell whether it is for this execution to make."""

        def is_off() -> bool:
            return bool(self._run.end) or self._is_closing or self._is_overdue() or self._history_has_ended

        if (seconds := until - workflow.time()) > 0 and not (self._has_caught_up() or is_off()):
            with suppress(TimeoutError):
                await workflow.wait_condition(is_off, timeout=seconds)
        return not (self._has_caught_up() or is_off())

    def _settle(self, step_id: str, outcome: TryResult) -> None:
        self._running.pop(step_id, None)
        if "question" in outcome:
            self._waiting[step_id] = outcome["question"]
        else:
            self._waiting.pop(step_id, None)
            self._run.record(step_id, outcome)

    async def _await_question(self, step_id: str) -> None:
        """The first new update may come in one task with the history's last outcome, and is then handled first."""
        if self._has_caught_up():
            await workflow.wait_condition(lambda: step_id not in self._running)
        self._require_waiting(step_id)

    def _require_waiting(self, step_id: str) -> None:
        if self._run.end or self._is_closing or step_id not in self._waiting or self._signals.cancel_reason is not None:
            raise RunError(f"step {quote(step_id)} is not waiting for an answer")

    def _is_over(self) -> bool:
        return bool(self._run.end) or self._signals.is_stopping or not fits(self._run.size, self.limit)

    def _is_overdue(self) -> bool:
        if not (self._history_when_full and self._outcomes) or self._signals.is_stopping:
            return False
        return any(now > 2 * then for now, then in zip(history_size(), self._history_when_full, strict=True))

    def _result(self) -> Iterator[str]:
        status = self.status()
        yield json.dumps({"status": status["status"], "reason": status["reason"]}).removesuffix("}") + ',"artifacts":'
        yield from _pieces(self._run.interpreter.slots(), 1)
        yield f',"run":{self._run.head_with(self._started).removesuffix("}")},"log":['
        for place, line in enumerate(self._run.lines):
            yield "," * bool(place) + line
        yield "]}}"

    async def _outcome(self, job: dict[str, Any], summary: str) -> TryResult:
        text = await self._join(_pieces(job, 2))
        subject = "the answer" if "answer" in job else f"step {job['id']}, with its inputs,"
        require_fit(subject, size := quoted_size(text), self.limit)
        await self._spend(size)
        return cast(TryResult, json.loads(await self._send(text, summary)))

    async def _send(self, job: object, summary: str) -> str:
        try:
            return await execute(self._request, job, summary, 3, waits=True)
        except ActivityError as error:
            raise refusal_of(error) from None

    async def _join(self, pieces: Iterable[str]) -> str:
        made = []
        for piece in pieces:
            made.append(piece)
            await self._spend(len(piece))
        return "".join(made)

    async def _spend(self, size: int) -> None:
        """Wait for a workflow task that has room for this many more bytes."""
        while True:
            if (task := history_size()[0]) != self._task:
                self._task, self._spent = task, 0
            if not self._spent or self._spent + size <= 3_000_000:
                self._spent += size
                return
            await workflow.sleep(0.001)


def _format_1_text(plan: CompiledPlan, request: PlanRequest) -> str:
    if saved := carried_by(request).get("saved"):
        return format_2_text(SavedRun.from_dict(saved))
    if missing := [entry.name for entry in plan.inputs if entry.name not in request.inputs]:
        raise RunError(f"the plan needs the input {names(missing)}, which was not given")
    inputs = {}
    for entry in plan.inputs:
        with refusals_for(entry.name, entry.kind):
            inputs[entry.name] = admit_stored(plan.kinds[entry.kind].schema, request.inputs[entry.name])
    return format_2_text(SavedRun("", plan.digest, inputs, Record()))


async def _format_1_outcome(plan: CompiledPlan, step: ReadyStep) -> TryResult:
    """Return the result of a step, or nothing if a later release's worker gave none. A replay compares no arguments."""
    try:
        text = await workflow.execute_activity(ACTIVITY, activity_id=step.id, start_to_close_timeout=timedelta(hours=1))
    except ActivityError as error:
        if isinstance(error.cause, CancelledError):
            raise
        return {"failure": str(error.cause)}
    outcome, stage = json.loads(text), step.stage
    if "artifact" not in outcome:
        return {"failure": outcome["failure"]} if "failure" in outcome else {}
    try:
        with refusals_for(stage.produces, stage.kind):
            return {"artifact": admit_stored(plan.kinds[stage.kind].schema, outcome["artifact"])}
    except InvalidArtifact as error:
        return {"failure": str(error)}


def _pieces(value: Json, depth: int) -> Iterator[str]:
    """Yield JSON text, cut at the keys of the outer `depth` objects and at each item of a per-item slot."""
    if isinstance(value, Gathered):
        yield "["
        for place, item in enumerate(value):
            yield "," * bool(place)
            yield from _pieces(item, 0)
        yield "]"
    elif depth and isinstance(value, dict):
        yield "{"
        for place, (key, item) in enumerate(value.items()):
            yield "," * bool(place) + json.dumps(key) + ":"
            yield from _pieces(item, depth - 1)
        yield "}"
    else:
        yield json.dumps(value)
