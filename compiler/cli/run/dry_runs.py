"""`plan-run start --dry-run`: say what a run would do, whom it would ask and what it would refuse."""

import json
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Final

from plan_compiler.base.json_values import Json
from plan_compiler.base.words import clipped, counted, names, printable, quote
from plan_compiler.cli.console import UsageError
from plan_compiler.cli.file_arguments import json_in
from plan_compiler.cli.run.input_files import inputs_for, read_input_files
from plan_compiler.cli.run.named_runs import new_run
from plan_compiler.cli.run.preparing import plan_in
from plan_compiler.cli.run.progress import tell
from plan_compiler.cli.run.reading import exit_status
from plan_compiler.cli.run.summaries import headline, items_left_out, worker_lines
from plan_compiler.engines.actions import shared_kinds
from plan_compiler.engines.ledger import Ledger
from plan_compiler.engines.questions import roles_asked
from plan_compiler.engines.status import status_of
from plan_compiler.engines.store import Store
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.runtime.events import Succeeded
from plan_compiler.runtime.run import state_of
from plan_compiler.runtime.state import stage_in
from plan_compiler.workers import Workers
from plan_compiler.workers.earlier_actions import enter_earlier_actions
from plan_compiler.workers.gathering import DEFAULT_STORE
from plan_compiler.workers.project_runs import ProjectRuns, require_startable
from plan_compiler.workers.rehearsal import Rehearsal

_LONGEST_VALUE: Final = 300
_HEADINGS: Final = {
    "actions": "Would be done:",
    "reused": "Would get an earlier result, with no new action:",
    "asked": "Would be asked:",
    "held": "Would be held:",
    "refused": "Would be refused:",
}


def dry_run(options: Namespace) -> int:
    run = new_run(options.name, options.config, options.plan)
    workers, files = run.runs.workers, read_input_files(options.inputs)
    plan = plan_in(options.plan, workers.registry, options.allow_fewer_gates)
    state = state_of(plan.start(inputs_for(plan, files)))
    answers = _answers_in(options.answers, plan) if options.answers else {}
    require_startable(plan, workers)
    tell(worker_lines(plan, workers.registry))
    rehearsal = Rehearsal(state, workers, answers, _copy_of_the_ledger(run.runs) if shared_kinds(plan) else None)
    rehearsal.play()
    if rehearsal.unused:
        tell([printable(f"{options.answers}: no step took the answer for {names(rehearsal.unused)}")])
    status, items, found = status_of(state), items_left_out(state), _findings(rehearsal, workers)
    if options.format == "json":
        ending = {"status": status["status"], "reason": status["reason"], "spent": status["spent"]}
        print(json.dumps({"name": run.name, "dry_run": True, **ending, **found, **items, "made_up": rehearsal.made_up}))
        return exit_status(status)
    counts = len(status["finished"]), len(status["failed"]), status["spent"], len(items["failed_items"])
    print(f"{printable(run.name)}: a dry run, which called no worker and stored nothing")
    print(*map(printable, _lines(found, rehearsal)), sep="\n")
    for item in (*items["failed_items"], *items["refused_items"]):
        print(printable(f"Item {item['label']}: {item['why']}"))
    print(
        printable(
            f"It would be {headline(status['status'], *counts)}" + f": {status['reason']}" * bool(status["reason"])
        )
    )
    return exit_status(status)


def _answers_in(path: Path, plan: CompiledPlan) -> Mapping[str, Json]:
    if not isinstance(answers := json_in(path), dict):
        raise UsageError(f"{path}: it must be an object with an answer for each step, stage or kind that it names")
    stages = {stage.id: stage.kind for stage in plan.stages if stage.is_step}
    for key in answers:
        if not (key in stages or key in stages.values() or stage_in(key) in stages):
            raise UsageError(f"{path}: {quote(key)} is no step, stage or kind of the plan; it has {names(stages)}")
    return answers


def _copy_of_the_ledger(runs: ProjectRuns) -> Ledger:
    place = runs.workers.ledger_place
    assert place
    store = Store(runs.registry.project.store or runs.state_folder / DEFAULT_STORE)
    with Ledger(place) as real, closing(store.database):
        enter_earlier_actions(copy := real.copy(), store, runs.registry)
    return copy


def _findings(rehearsal: Rehearsal, workers: Workers) -> dict[str, list[dict[str, Json]]]:
    state = rehearsal.state
    record = state.record

    def entry(step: str, **details: Json) -> dict[str, Json]:
        return {"step": step, "kind": state.stage_of(step).kind, **details}

    def people_in(roles: list[str]) -> dict[str, Json]:
        return {"roles": roles, "people": [name for role in roles for name in workers.roles.get(role, ())]}

    return {
        "actions": [entry(step.id, inputs=dict(step.inputs)) for step in rehearsal.worked if step.is_action],
        "reused": [
            entry(result.step, why=f"{result.reused} has done it")
            for result in record.log
            if isinstance(result, Succeeded) and result.reused
        ],
        "asked": [
            entry(
                step.id,
                **people_in([step.kind.role] if step.kind.role else []),
                needed=step.kind.people,
                inputs=dict(step.inputs),
            )
            for step in rehearsal.asked
        ],
        "held": [
            entry(step, **people_in(roles_asked(state, question)), why=question.value["why"])
            for step, question in ({} if state.has_ended else record.waiting).items()
        ],
        "refused": [entry(step, why=reason) for step, reason in record.failures.items()],
    }


def _lines(found: Mapping[str, list[dict[str, Json]]], rehearsal: Rehearsal) -> Iterator[str]:
    for key, entries in found.items():
        yield _HEADINGS[key] + ("" if entries else " nothing" if key != "asked" else " nobody")
        for entry in entries:
            told = entry.get("why") or _brief(entry["inputs"])
            yield f"  {entry['step']} ({entry['kind']}){_whom(entry) if 'roles' in entry else ''}: {told}"
    made_up: defaultdict[str, list[str]] = defaultdict(list)
    for step, value in rehearsal.made_up.items():
        made_up[rehearsal.state.stage_of(step).id].append(_brief(value))
    yield "Made up, so a real run may differ:" if made_up else "Nothing was made up."
    for stage, values in made_up.items():
        yield f"  {stage}, for {counted(len(values), 'step')}{', such as' * (len(set(values)) > 1)}: {values[0]}"


def _whom(entry: Mapping[str, Json]) -> str:
    count = counted(entry.get("needed", 1), "person", "people")
    return f", {count}" + (
        f" of the role {names(entry['roles'])} ({names(entry['people'], 'or')})" * bool(entry["roles"])
    )


def _brief(value: Json) -> str:
    return clipped(json.dumps(value, ensure_ascii=False), _LONGEST_VALUE)
