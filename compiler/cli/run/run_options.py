"""This module defines the words that `plan-run` takes."""

import sys
from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Sequence
from pathlib import Path
from typing import Final

from plan_compiler.base.version import VERSION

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

    def command(name: str, summary: str) -> ArgumentParser:
        added = commands.add_parser(name, help=summary, description=f"{summary.capitalize()}.", allow_abbrev=False)
        if name != "list":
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
    answer = command("answer", "answer a question, and go on with the run")
    answer.add_argument("question", metavar="QUESTION", help="its id, as `status` gives it")
    answer.add_argument("answer", metavar="JSON", help="the answer, or - to read it from standard input")
    command("status", "say how a run stands, and what it asks")
    command("resume", "go on with a run that was interrupted")
    command("retry", "take back the failures that ended a run, and go on")
    revise = command("revise", "move a run to a revised plan, and go on")
    _add_plan_options(revise, "--why", "have the architect revise the plan for this reason")
    command("cancel", "end a run").add_argument("--why", metavar="TEXT", help="the reason to record")
    command("show", "write a page that shows a run").add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="where to write it (default: beside the run)"
    )
    command("list", "list this project's runs")

    for added in commands.choices.values():
        added.add_argument("--config", type=Path, help="the config (default: the run's own, or the nearest one)")
        added.add_argument("--format", choices=("text", "json"), default="text", help="how to print the status")
    words = list(sys.argv[1:] if arguments is None else arguments)
    if not words or words[0] not in commands.choices:
        return parser.parse_args(words)
    # Only a parser with no subcommands can take flags between NAME and an optional PLAN.
    chosen = commands.choices[words[0]]
    options = chosen.parse_intermixed_args(words[1:], Namespace(command=words[0]))
    if "plan" in options and (options.plan is None) == (options.request is None):
        chosen.error(f"give either PLAN or {'--goal' if options.command == 'start' else '--why'}")
    return options


def _add_plan_options(command: ArgumentParser, flag: str, summary: str) -> None:
    command.add_argument("plan", nargs="?", type=Path, metavar="PLAN", help="a plan or a lock")
    command.add_argument(flag, dest="request", metavar="TEXT", help=summary)
    command.add_argument("-y", "--yes", action="store_true", help="on a terminal, do not ask before running it")
    command.add_argument("--allow-fewer-gates", action="store_true", help="take a plan that lacks a gate, on purpose")
