"""The command's flags, and which of them go together."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from plan_compiler.base.version import VERSION
from plan_compiler.diagnostics.report import FORMAT_TITLES

STANDARD_INPUT = "-"
ONE_PLAN_ONLY = "--emit, --fix, --locked, --baseline, --scope and --continuing take one plan"


class UsageError(Exception):
    """Ends the command with status 2."""


def parse_options(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = _parser()
    options = parser.parse_intermixed_args(arguments)
    options.arguments = sys.argv[1:] if arguments is None else arguments
    needs_no_plan = options.init or options.print
    options.takes_one_plan = bool(
        options.emit or options.fix or options.locked or options.baseline or options.scope or options.continuing
    )
    is_judged = options.strict or options.locked or options.baseline or options.scope or options.continuing
    is_shown = options.emit != "lock" and not options.fix and bool(options.emit or options.explain)
    options.takes_locks = is_shown and not is_judged and options.format == "text"
    problems = (
        (
            needs_no_plan and (options.plans or options.explain or options.takes_one_plan),
            "--init and --print take no plan",
        ),
        (
            not (needs_no_plan or options.plans or options.pre_commit),
            "give a plan, or - for standard input; --init writes a sample",
        ),
        (options.takes_one_plan and len(options.plans) > 1 and not options.pre_commit, ONE_PLAN_ONLY),
        (options.plans.count(STANDARD_INPUT) > 1, "standard input can be read only once"),
        (
            options.output and not (options.emit or options.fix or options.print),
            "-o goes with --emit, --fix or --print",
        ),
        (
            options.parent and options.emit not in ("lock", "html") and not options.continuing,
            "--parent goes with --emit lock, --emit html or --continuing",
        ),
        (options.run and options.emit != "html", "--run goes with --emit html"),
        (
            options.continuing and not options.parent,
            "--continuing needs --parent, the lock that the run was started on",
        ),
        (options.explain and options.format != "text", "--explain goes with --format text"),
        (
            options.fix and (options.continuing or options.locked or options.baseline or options.scope),
            "--fix goes with no other check",
        ),
        ((options.scope is None) != (options.since is None), "--scope and --since go together"),
        (options.repository and not options.scope, "--repository goes with --scope"),
        (options.goal is not None and options.print != "prompt", "--goal goes with --print prompt"),
    )
    for is_present, message in problems:
        if is_present:
            parser.error(message)
    return options


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="plan-compile",
        usage="%(prog)s [options] [PLAN ...]",
        description="Check every run of an execution plan before anything is spent on it.",
        epilog="Exit status: 0 if every plan is accepted, 1 if one is rejected, 2 for bad usage, config or files.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add(
        "plans",
        nargs="*",
        metavar="PLAN",
        help="a JSON or TOML file, an OpenPlanr directory, a lock to show, or - for standard input",
    )
    add("--explain", action="store_true", help="also show the stages, groups, edges, loops and ends in words")
    add(
        "--config",
        type=Path,
        metavar="CONFIG",
        help="the registry: FILE.toml, FILE.py[:NAME] or MODULE:NAME (default: the nearest artifacts.config.toml)",
    )
    add("--strict", action="store_true", help="reject a plan for warnings too")
    add(
        "--format",
        choices=["text", "json", "sarif", "github", "envelope"],
        default="text",
        help="how to print diagnostics",
    )
    add("--input-format", choices=list(FORMAT_TITLES), help="the plan's format (default: told from its keys)")
    add("--parallel", action="store_true", help="let the independent tasks of a v3 or OpenPlanr plan run at once")
    add("--pre-commit", action="store_true", help="for the hook: check all plans if a config or schema has changed")
    add("--version", action="version", version=f"plan-compile {VERSION}")

    writing = parser.add_argument_group("writing something else")
    add = writing.add_mutually_exclusive_group().add_argument
    add("--emit", choices=["lock", "mermaid", "dot", "html"], help="write this; diagnostics go to standard error")
    add("--fix", action="store_true", help="write the repaired plan; the changes go to standard error")
    add("--print", choices=["prompt", "schema", "response-format", "kinds", "rules"], help="what an architect needs")
    add("--init", action="store_true", help="write a config, its schemas and a sample plan here; overwrite nothing")
    add = writing.add_argument
    add("-o", "--output", type=Path, metavar="FILE", help="write to this file, whole or not at all")
    add(
        "--parent",
        type=Path,
        metavar="LOCK",
        help="with --emit lock, --emit html or --continuing: the revision that this one follows",
    )
    add("--run", type=Path, metavar="FILE", help="with --emit html: a saved run of the plan, to show on the page")
    add("--goal", metavar="TEXT", help="with --print prompt: the goal to put in it")

    add = parser.add_argument_group("further checks").add_argument
    add("--locked", type=Path, metavar="LOCK", help="the plan and the registry must still match this lock")
    add("--continuing", type=Path, metavar="RUN", help="the plan must be able to take over this saved run of --parent")
    add("--baseline", type=Path, metavar="FILE", help="a v3 plan's baseline must match this live snapshot (JSON)")
    add("--scope", metavar="ID", help="the real changes must fit this task's or chunk's file lists")
    add("--since", metavar="REVISION", help="with --scope: the git revision that the work started from")
    add("--repository", type=Path, metavar="DIR", help="with --scope: the repository (default: the plan's)")
    return parser
