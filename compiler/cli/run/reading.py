"""The subcommands that tell of runs and of the ledger. Each returns the command's exit status."""

import json
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Final

import attrs

from plan_compiler.base.errors import RegistryError, RunError
from plan_compiler.base.files import read_capped
from plan_compiler.base.json_values import Json
from plan_compiler.base.words import printable, quote
from plan_compiler.cli.console import UsageError
from plan_compiler.cli.output import config_files, write_output
from plan_compiler.cli.run.callers import login_name
from plan_compiler.cli.run.named_runs import NamedRun, runs_elsewhere
from plan_compiler.cli.run.progress import tell
from plan_compiler.cli.run.summaries import answer_commands, headline, items_left_out, rules_advice, status_lines
from plan_compiler.engines.ledger import Entry
from plan_compiler.engines.status import Status
from plan_compiler.engines.store import StoredLog, Summary
from plan_compiler.engines.stored_runs import as_it_stands
from plan_compiler.runtime.run import state_of
from plan_compiler.workers import RulesChanged
from plan_compiler.workers.hindrances import hindrances
from plan_compiler.workers.project_runs import ProjectRuns

DONE: Final = 0
FAILED: Final = 1
_NOT_ENDED: Final = 3


def status(run: NamedRun, log: StoredLog, options: Namespace) -> int:
    tell(map(printable, run.runs.gathering.notices))
    stored = as_it_stands(log.state, is_live=log.is_live)
    state = state_of(stored.run)
    if options.format == "json":
        hindered = hindrances(run.runs, run.name, state)
        stopped = hindered.stopped or (None if state.has_ended else _obstacle(run, log))
        rest = {"artifacts": state.artifacts, **attrs.asdict(hindered), "stopped": stopped}
        print(json.dumps({"name": run.name, **stored.status, **items_left_out(state), **rest}))
    else:
        every_question, obstacle = getattr(options, "every_question", False), _obstacle(run, log)
        print(*status_lines(run, state, stored.status, every_question=every_question, obstacle=obstacle), sep="\n")
    return exit_status(stored.status)


def exit_status(stands: Status) -> int:
    return {"done": DONE, "failed": FAILED}.get(stands["status"], _NOT_ENDED)


def show(run: NamedRun, log: StoredLog, options: Namespace) -> int:
    # Only this command draws.
    from plan_compiler.workers.run_page import HowToAnswer, run_page

    if (output := options.output) is None:
        output = run.own_file("run.html")
    elif output.is_file() and output.stat().st_size and not _is_a_page(output):
        raise UsageError(f"{output} exists and is no page, so it is not replaced; give -o another file")
    stored = as_it_stands(log.state, is_live=log.is_live)
    state = state_of(stored.run)
    page = run_page(stored, run.name, lambda asked: HowToAnswer(answer_commands(run, state, state.record.asked[asked])))
    write_output(page, output, config_files(None, None, output))
    tell([printable(f"wrote {output}")])
    return status(run, log, options)


def list_runs(runs: ProjectRuns, options: Namespace) -> int:
    rows = [_row(runs, summary) for summary in runs.store.summaries()]
    rows += (_unreadable(name, error) for name, error in runs.gathering.stuck.items())
    for other in runs_elsewhere(runs):
        summaries = (each for each in other.runs.store.summaries() if each.name == other.name)
        rows += (_row(other.runs, each) | {"config": str(other.named_config)} for each in summaries)
    rows.sort(key=lambda row: row["name"])
    tell(map(printable, runs.gathering.notices))
    if options.format == "json":
        print(json.dumps(rows))
        return DONE
    for row in rows:
        counts = (row[key] for key in ("status", "finished", "failed", "spent", "failed_items"))
        told = headline(*counts) if "goal" in row else f"unreadable: {row['reason']}"
        print(printable(f"{row['name']}: {told}" + (f" (of {row['config']})" if "config" in row else "")))
    tell([printable(f"{'These runs' if rows else 'No runs'} are kept in {runs.store.database.place}")])
    return DONE


def ledger(runs: ProjectRuns, options: Namespace) -> int:
    if (book := runs.ledger) is None:
        raise UsageError(f"{runs.registry.source} has no ledger; state `store` or `ledger` under [project]")
    if options.forget is None:
        entries = book.entries()
    else:
        entries = [book.forget(options.forget, runs.workers.redacted(options.why), by=login_name())]
    if options.format == "json":
        print(json.dumps(list(map(attrs.asdict, entries))))
    else:
        print(*(printable(" ".join(_entry_words(entry))) for entry in entries), sep="\n", end="\n" * bool(entries))
        tell([] if entries else [printable(f"No keys are kept in {book.database.place}")])
    return DONE


def _entry_words(entry: Entry) -> Iterator[str]:
    yield f"{entry.kind} {entry.label}: {entry.state.replace('_', ' ')};"
    yield f"step {quote(entry.step)} of run {quote(entry.run_name or entry.run)},"
    yield f"{datetime.fromtimestamp(entry.at).astimezone():%Y-%m-%d %H:%M:%S %Z}"
    if entry.forgotten_why:
        yield f"({entry.forgotten_by or 'a program'}: {entry.forgotten_why})"


def _row(runs: ProjectRuns, summary: Summary) -> dict[str, Json]:
    """Only a run in which a deadline has passed unnoticed is replayed, since its summary no longer holds."""
    row = attrs.asdict(summary)
    if summary.deadline is not None and summary.deadline <= time.time():
        try:
            log = runs.log(summary.name)
            now = as_it_stands(log.state, is_live=log.is_live).status
        except RunError as error:
            return _unreadable(summary.name, error)
        counts = {"finished": len(now["finished"]), "failed": len(now["failed"]), "waiting": len(now["waiting"])}
        return row | {"status": now["status"], "reason": now["reason"]} | counts
    return row | {"status": "running"} if summary.is_live else row


def _unreadable(name: str, error: Exception) -> dict[str, Json]:
    return {"name": name, "status": "unreadable", "reason": str(error)}


def _obstacle(run: NamedRun, log: StoredLog) -> str | None:
    try:
        with suppress(RegistryError):
            run.runs.require_current_rules(log)
    except RulesChanged as changed:
        return rules_advice(run, changed)
    return None


def _is_a_page(path: Path) -> bool:
    return read_capped(path, 100).lstrip().lower().startswith((b"<!doctype html", b"<html"))
