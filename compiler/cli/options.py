"""The flags of `plan-compile`, and which of them go together."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Final

from plan_compiler.base.version import VERSION
from plan_compiler.base.words import quote
from plan_compiler.cli.file_arguments import LoadedConfig, load_config
from plan_compiler.cli.output import config_files
from plan_compiler.diagnostics.report import FORMAT_TITLES, Format
from plan_compiler.read.load import spec_directory_of
from plan_compiler.registry import Registry

PROGRAM: Final = "plan-compile"
STANDARD_INPUT: Final = "-"
ONE_PLAN_ONLY: Final = "--emit, --fix, --locked, --baseline, --scope, --continuing and --format feedback take one plan"

_DESCRIPTION: Final = """\
Check every run of an execution plan before anything is spent on it.

  plan-compile --init                          start a project here
  plan-compile --explain plan.json             check a plan and read it in words
  plan-compile --fix plan.json -o plan.json    repair it
  plan-compile --emit html plan.json >p.html   draw it"""
_EPILOG: Final = """\
Exit status: 0 if every plan is accepted, 1 if one is rejected, and 2 for bad
usage, a bad config or an unreadable file."""


class Options(argparse.Namespace):
    """The parser fills in one attribute for each flag."""

    #: The arguments as they were given.
    arguments: Sequence[str]
    plans: list[str]
    explain: bool
    fix: bool
    emit: str | None
    output: Path | None
    config: Path | None
    strict: bool
    format: str
    init: bool
    print: str | None
    goal: str | None
    input: list[tuple[str, str]]
    mcp: bool
    locked: Path | None
    parent: Path | None
    run: Path | None
    continuing: Path | None
    allow_fewer_gates: bool
    input_format: Format | None
    parallel: bool
    baseline: Path | None
    scope: str | None
    since: str | None
    repository: Path | None
    pre_commit: bool

    @property
    def has_external_check(self) -> bool:
        return bool(self.locked or self.baseline or self.scope or self.continuing)

    @property
    def takes_one_plan(self) -> bool:
        return bool(self.emit or self.fix or self.has_external_check or self.format == "feedback")

    @property
    def takes_locks(self) -> bool:
        """A lock may stand in for a plan that is only to be shown, since a lock is never judged again."""
        is_shown = self.emit != "lock" and not self.fix and bool(self.emit or self.explain)
        return is_shown and not (self.strict or self.input or self.has_external_check) and self.format == "text"

    @cached_property
    def loaded_config(self) -> LoadedConfig | None:
        return load_config(self.config) if self.config else None

    def registry_for(self, plan: Path | None) -> Registry:
        return self.loaded_config.registry if self.loaded_config else Registry.discover(plan)

    def protected_files(self, plan: Path | None) -> Iterator[tuple[str, Path | int]]:
        """Yield the files that `-o` must not replace. A plan without a path is whatever standard input reads."""
        yield from config_files(self.loaded_config, plan, self.output)
        yield from (("the saved run", run) for run in (self.continuing, self.run) if run)
        if self.baseline:
            yield "the baseline", self.baseline
        if self.emit:
            yield "the plan", plan or 0
            if plan and (spec := spec_directory_of(plan)):
                for pattern in ("SPEC-*.md", "stories/*.md", "tasks/*.md"):
                    yield from (("a part of the plan", page) for page in spec.glob(pattern))


def parse_options(arguments: Sequence[str] | None) -> Options:
    """Parse the command line. Flags that do not go together end the command with status 2."""
    parser, options = _parser(), Options(arguments=sys.argv[1:] if arguments is None else arguments)
    parser.parse_intermixed_args(options.arguments, options)
    for problem in _conflicts(options):
        parser.error(problem)
    return options


def _conflicts(options: Options) -> Iterator[str]:
    needs_no_plan = options.init or options.print or options.mcp
    if sum(map(bool, (options.emit, options.fix, options.print, options.init, options.mcp))) > 1:
        yield "give only one of --emit, --fix, --print, --init and --mcp"
    if needs_no_plan and (options.plans or options.explain or options.takes_one_plan):
        yield "--init, --print and --mcp take no plan"
    if not (needs_no_plan or options.plans or options.pre_commit):
        yield "give a plan, or - for standard input; --init writes a sample"
    if options.takes_one_plan and len(options.plans) > 1 and not options.pre_commit:
        yield ONE_PLAN_ONLY
    if options.plans.count(STANDARD_INPUT) > 1:
        yield "standard input can be read only once"
    if options.output and not (options.emit or options.fix or options.print):
        yield "-o goes with --emit, --fix or --print"
    if options.parent and options.emit not in ("lock", "html") and not options.continuing:
        yield "--parent goes with --emit lock, --emit html or --continuing"
    if options.run and options.emit != "html":
        yield "--run goes with --emit html"
    if options.continuing and not options.parent:
        yield "--continuing needs --parent, the lock that the run was started on"
    if options.allow_fewer_gates and not options.continuing:
        yield "--allow-fewer-gates goes with --continuing"
    if options.explain and options.format != "text":
        yield "--explain goes with --format text"
    if options.fix and options.has_external_check:
        yield "--fix goes with no other check"
    if (options.scope is None) != (options.since is None):
        yield "--scope and --since go together"
    if options.repository and not options.scope:
        yield "--repository goes with --scope"
    if options.goal is not None and options.print != "prompt":
        yield "--goal goes with --print prompt"
    if options.input and (options.init or options.print not in (None, "prompt")):
        yield "--input goes with a plan, --print prompt or --mcp"
    if len(dict(options.input)) < len(options.input):
        yield "--input names one slot twice"


def _slot_and_kind(text: str) -> tuple[str, str]:
    slot, _, kind = map(str.strip, text.partition("="))
    if not slot or not kind:
        raise argparse.ArgumentTypeError(f"{quote(text)} is not SLOT=KIND, as in `ticket=analysis`")
    return slot, kind


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=PROGRAM,
        usage="%(prog)s [options] [PLAN ...]",
        description=_DESCRIPTION,
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
        add_help=False,
    )

    add = parser.add_argument_group("every day").add_argument
    add("plans", nargs="*", metavar="PLAN", help="a JSON or TOML file, an OpenPlanr directory, a lock, or - for stdin")
    add("--explain", action="store_true", help="also show the stages, groups, edges, loops and ends in words")
    add("--fix", action="store_true", help="write the repaired plan; the changes go to standard error")
    add("--emit", choices=["html", "mermaid", "dot", "lock"], help="write a picture of the plan, or its lock")
    add("-o", "--output", type=Path, metavar="FILE", help="write to this file, whole or not at all")
    add("--config", type=Path, help="FILE.toml, FILE.py[:NAME] or MODULE:NAME (default: nearest artifacts.config.toml)")
    add("--strict", action="store_true", help="reject a plan for warnings too")
    styles = ["text", "json", "feedback", "sarif", "github", "envelope"]
    add("--format", choices=styles, default="text", help="how to print diagnostics; feedback is for the architect")
    add("--init", action="store_true", help="write a config and a sample plan here; overwrite nothing")

    add = parser.add_argument_group("having a model write the plan").add_argument
    topics = ["prompt", "schema", "response-format", "kinds", "policy", "rules"]
    add("--print", choices=topics, help="what an architect needs; policy is what your rules come to")
    add("--goal", metavar="TEXT", help="with --print prompt: the goal to put in it")
    add(
        "--input",
        action="append",
        default=[],
        type=_slot_and_kind,
        metavar="SLOT=KIND",
        help="an input that you will supply; a plan may ask for no other (repeatable)",
    )
    add("--mcp", action="store_true", help="serve the prompt, the check and the explanation to a coding agent")

    add = parser.add_argument_group("locks and runs").add_argument
    add("--locked", type=Path, metavar="LOCK", help="the plan and the registry must still match this lock")
    add("--parent", type=Path, metavar="LOCK", help="the revision before, for --emit lock, --emit html or --continuing")
    add("--run", type=Path, metavar="FILE", help="with --emit html: a run of the plan, to show on the page")
    add("--continuing", type=Path, metavar="RUN", help="the plan must be able to take over this run of --parent")
    add("--allow-fewer-gates", action="store_true", help="with --continuing: a gate or ceiling was dropped on purpose")

    add = parser.add_argument_group("plan.json v3 and OpenPlanr").add_argument
    add("--input-format", choices=list(FORMAT_TITLES), help="the plan's format (default: told from its keys)")
    add("--parallel", action="store_true", help="let independent tasks run at once")
    add("--baseline", type=Path, metavar="FILE", help="a v3 plan's baseline must match this live snapshot (JSON)")
    add("--scope", metavar="ID", help="the real changes must fit this task's or chunk's file lists")
    add("--since", metavar="REVISION", help="with --scope: the git revision that the work started from")
    add("--repository", type=Path, metavar="DIR", help="with --scope: the repository (default: the plan's)")

    add = parser.add_argument_group("other").add_argument
    add("--pre-commit", action="store_true", help="for the hook: check all plans if a config or schema has changed")
    add("--version", action="version", version=f"{PROGRAM} {VERSION}")
    add("-h", "--help", action="help", help="show this help and exit")
    return parser
