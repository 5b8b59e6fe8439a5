"""What a thread stores. Every version must open in every later release, so a change needs a new one.

A checkpoint holds the whole state, so the state holds only one page of the run's journal: what has happened since
the page before. Version 1 had no journal, and kept the whole run in each checkpoint.
"""

import json
from collections.abc import Mapping
from contextlib import aclosing, closing
from typing import Annotated, Any, Final, NotRequired, TypeAlias, TypedDict

from attrs import Factory, define
from langchain_core.runnables import RunnableConfig
from langgraph.channels import LastValue
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.errors import EmptyChannelError
from langgraph.types import Interrupt

from plan_compiler.base.errors import RunError
from plan_compiler.base.json_values import Json
from plan_compiler.base.words import clipped
from plan_compiler.engines.outcomes import summary_of
from plan_compiler.engines.schedule import note_waiting
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.runtime.run import Run

THREAD_VERSION: Final = 2

Saver: TypeAlias = BaseCheckpointSaver[Any]

_RESERVED: Final = ("configurable", "checkpoint_id", "checkpoint_map", "checkpoint_ns")


class Page(TypedDict):
    """Artifacts are in JSON text, since LangGraph's own encoding has no room for a number such as 2**64."""

    thread_version: int
    id: str
    #: A page has either the id of the one before, or the text of the saved run that the journal starts from.
    after: NotRequired[str]
    base: NotRequired[str]
    #: The text of an object that has the outcome of each step that ended or asked, in order.
    outcomes: str
    #: Of each handler that called `interrupt()`.
    interrupts: dict[str, list[Interrupt]]
    #: The steps that start next, each with the ticket that names its own checkpoints.
    started: dict[str, str]
    #: The stage whose node comes next; None once the run has ended.
    next: str | None


class _Text(LastValue[Any]):
    """Written as JSON text and read as data. Writing None empties it."""

    def update(self, values: Any) -> bool:
        return super().update(values[-1:])

    def is_available(self) -> bool:
        return super().is_available() and self.value is not None

    def get(self) -> Any:
        if not self.is_available():
            raise EmptyChannelError
        return json.loads(self.value) if isinstance(self.value, str) else self.value


class State(TypedDict, total=False):
    status: str
    reason: str | None
    # These three are stored only once the run has ended.
    inputs: Annotated[dict[str, Any], _Text]
    artifacts: Annotated[dict[str, Any], _Text]
    run: Annotated[dict[str, Any], _Text]
    journal: Page


def whole(run: Run) -> dict[str, Any]:
    """The keys of the state that grow with the run."""
    found = summary_of(run)
    return {"inputs": found["run"]["inputs"], "artifacts": found["artifacts"], "run": found["run"]}


def state_update(run: Run, page: Page) -> dict[str, Any]:
    if page["next"] is None:
        texts = {key: json.dumps(value) for key, value in whole(run).items()}
        return {"status": run.status, "reason": run.reason, **texts, "journal": page}
    # Nothing of the thread's last run may show.
    emptied = dict.fromkeys(("reason", "inputs", "artifacts", "run") if "base" in page else ())
    return {"status": "running", **emptied, "journal": page}


def node_name(stage: str) -> str:
    """LangGraph keeps some names for itself. No stage id has a space."""
    return f"stage {stage}" if stage.startswith("__") or stage in _RESERVED else stage


@define
class Journal:
    """What the pages add up to. It needs no plan."""

    #: As `Run.to_dict()` gives it.
    saved: dict[str, Any]
    last_page: str | None = None
    #: Of each step that has started and has no result.
    tickets: dict[str, str] = Factory(dict)
    questions: dict[str, Json] = Factory(dict)
    interrupts: dict[str, list[Interrupt]] = Factory(dict)
    #: The steps that ended with no outcome, since no try could start any more.
    given_up: list[str] = Factory(list)

    @property
    def under_way(self) -> list[str]:
        return [step for step in self.tickets if step not in self.questions]

    def replay(self, plan: CompiledPlan) -> Run:
        if self.saved["digest"] != plan.digest:
            owner = f"plan {self.saved['digest']}, not to {plan.digest}"
            raise RunError(f"this thread's run belongs to {owner}; to carry it over, give `from_run` the adopted run")
        run = plan.resume(self.saved)
        run.note_started([*self.given_up, *self.under_way])
        note_waiting(run, self.questions)
        return run

    def add(self, page: Page) -> None:
        self.last_page = page["id"]
        for step, outcome in json.loads(page["outcomes"]).items():
            self.questions.pop(step, None)
            self.interrupts.pop(step, None)
            if "question" in outcome:
                self.questions[step] = outcome["question"]
                continue
            self.tickets.pop(step, None)
            if result := {key: outcome[key] for key in ("artifact", "failure") if key in outcome}:
                self.saved["log"].append({"step": step, **result})
            else:
                self.given_up.append(step)
        self.interrupts |= page["interrupts"]
        for step, ticket in page["started"].items():
            self.tickets[step] = ticket
            self.questions.pop(step, None)
            self.interrupts.pop(step, None)


class Reader:
    """Follows the pages back from the latest. A thread's checkpoints come newest first, forks among them."""

    def __init__(self, latest: Page | str) -> None:
        self._pages: list[Page] = []
        self._wanted: str | None = latest if isinstance(latest, str) else None
        if not isinstance(latest, str):
            self._keep(latest)

    def read(self, saver: Saver, thread: RunnableConfig) -> Journal:
        if self._wanted:
            listed: Any = saver.list(thread)
            with closing(listed):
                any(map(self._completes, listed))
        return self._journal()

    async def aread(self, saver: Saver, thread: RunnableConfig) -> Journal:
        if self._wanted:
            listed: Any = saver.alist(thread)
            async with aclosing(listed):
                async for stored in listed:
                    if self._completes(stored):
                        break
        return self._journal()

    def _completes(self, stored: CheckpointTuple) -> bool:
        page = stored.checkpoint["channel_values"].get("journal")
        if page and page.get("id") == self._wanted:
            self._keep(page)
        return self._wanted is None

    def _keep(self, page: Page) -> None:
        if (version := page.get("thread_version")) != THREAD_VERSION:
            raise RunError(
                f"this thread has format version {clipped(repr(version))}; 1 to {THREAD_VERSION} can be read"
            )
        self._pages.append(page)
        self._wanted = page.get("after")

    def _journal(self) -> Journal:
        if self._wanted:
            raise RunError("this thread has lost a checkpoint of its unfinished run, which needs all of them")
        journal = Journal(json.loads(self._pages[-1]["base"]))
        for page in reversed(self._pages):
            journal.add(page)
        return journal


def journal_of_version_1(plan: CompiledPlan, state: Mapping[str, Any]) -> Journal:
    """Of an unfinished run. In its first stage only the inputs were saved, perhaps over an earlier run's result."""
    return Journal(state["run"] if state.get("status") == "running" else plan.start(state.get("inputs")).to_dict())
