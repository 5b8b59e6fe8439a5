"""The words that `plan-run` takes."""

import sys
from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Sequence
from pathlib import Path
from typing import Final

from plan_compiler.base.version import VERSION
from plan_compiler.cli.run import serving

_EPILOG: Final = """\
examples:
  plan-run start monday plan.json
  plan-run start tuesday --goal "Add rate limiting to the API"
  plan-run answer monday 'sign_off#1' '{"summary": "Go", "verdict": "pass"}'

exit status:
  0 done; 1 failed, or the plan was rejected; 2 bad usage; 3 the run waits or has not ended"""


def parse_run_options(arguments: Sequence[str] | None) -> Namespace:
    parser = ArgumentParser(
        prog="plan-run",
        description="Run a plan with the models, commands and people that the config names.",
        epilog=_EPILOG,
        formatter_class=RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"plan-run {VERSION}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, summary: str, *, has_name: bool = True) -> ArgumentParser:
        added = commands.add_parser(name, help=summary, description=f"{summary.capitalize()}.", allow_abbrev=False)
        if has_name:
            added.add_argument("name", metavar="NAME", help="the name of the run")
        return added

    start = command("start", "start a run of a plan, a lock or a goal")
    _add_plan_options(start, "--goal", "have the architect draft a plan for this goal")
    start.add_argument(
        "--input",
        action="append",
        default=[],
        dest="inputs",
        metavar="SLOT=FILE",
        help="fill an input from a file; with --goal, SLOT:KIND=FILE also says its kind",
    )
    start.add_argument("--dry-run", action="store_true", help="list what would happen; call no worker, store nothing")
    start.add_argument("--answers", type=Path, metavar="FILE", help="for --dry-run, answers by step, stage or kind")
    answer = command("answer", "answer a question, and go on with the run")
    _add_question(answer)
    answer.add_argument("answer", metavar="JSON", help="the answer, or - to read it from standard input")
    release = command("release", "say that the try for which a step is held did not act, and go on")
    _add_question(release, "?")
    release.add_argument("--all", action="store_true", help="release each step that is held for an earlier try")
    fail = command("fail", "fail the steps that wait for a question, and go on")
    _add_question(fail)
    fail.add_argument("--why", required=True, metavar="TEXT", help="the reason to record")
    command("status", "say how a run stands, and what it asks").add_argument(
        "--all", action="store_true", dest="every_question", help="show every question, not only the next few"
    )
    command("resume", "go on with a run that was interrupted")
    command("retry", "take back the failures that ended a run, and go on")
    revise = command("revise", "move a run to a revised plan, and go on")
    _add_plan_options(revise, "--why", "have the architect revise the plan for this reason")
    for added in (added for name, added in commands.choices.items() if name != "status"):
        added.add_argument("--allow-fewer-gates", action="store_true", help="take a plan that lacks a rule, on purpose")
    command("cancel", "end a run").add_argument("--why", metavar="TEXT", help="the reason to record")
    command("delete", "remove a run that has ended, and free its name")
    command("show", "write a page that shows a run").add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="where to write it (default: in your state folder)"
    )
    command("list", "list this project's runs", has_name=False)
    ledger = command("ledger", "list the keys that have been acted on, or free one", has_name=False)
    ledger.add_argument("--forget", metavar="KEY", help="let its kind act on this key again")
    ledger.add_argument("--why", metavar="TEXT", help="the reason to record")
    for added in commands.choices.values():
        added.add_argument("--format", choices=("text", "json"), default="text", help="how to print the result")
    audit = command("audit", "list each action, with who passed it and under which rule", has_name=False)
    audit.add_argument("name", nargs="?", metavar="NAME", help="only this run")
    audit.add_argument("--key", help="only the actions on this key")
    audit.add_argument("--format", choices=("text", "csv", "json"), default="text", help="how to print the rows")
    serving.add_commands(commands)

    for added in commands.choices.values():
        added.add_argument("--config", type=Path, help="the config (default: the run's own, or the nearest one)")
    words = list(sys.argv[1:] if arguments is None else arguments)
    if not words or words[0] not in commands.choices:
        return parser.parse_args(words)
    # Only a parser with no subcommands can take flags between NAME and an optional PLAN.
    chosen = commands.choices[words[0]]
    options = chosen.parse_intermixed_args(words[1:], Namespace(command=words[0]))
    if "plan" in options and (options.plan is None) == (options.request is None):
        chosen.error(f"give either PLAN or {'--goal' if options.command == 'start' else '--why'}")
    if options.command == "start" and options.answers and not options.dry_run:
        chosen.error("--answers is for --dry-run; a real run takes each answer with `plan-run answer`")
    if options.command == "start" and options.dry_run and options.request:
        chosen.error("--dry-run calls no model, so it needs PLAN and not --goal")
    if options.command == "release" and options.all == (options.question is not None):
        chosen.error("give either QUESTION or --all")
    if options.command == "ledger" and (options.forget is None) != (options.why is None):
        chosen.error("--forget and --why go together")
    return options


def _add_question(command: ArgumentParser, nargs: str | None = None) -> None:
    command.add_argument("question", nargs=nargs, metavar="QUESTION", help="its id, as `status` gives it")


def _add_plan_options(command: ArgumentParser, flag: str, summary: str) -> None:
    command.add_argument("plan", nargs="?", type=Path, metavar="PLAN", help="a plan or a lock")
    command.add_argument(flag, dest="request", metavar="TEXT", help=summary)
    command.add_argument("-y", "--yes", action="store_true", help="on a terminal, do not ask before running it")
