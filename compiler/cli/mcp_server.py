"""`--mcp` serves the compiler over standard input and output, so that a coding agent can be the architect.

A plan reaches the server as text or data, never as a path. No tool runs a plan or writes a file.
"""

import json
import signal
from typing import Annotated, Any, Final, TypeAlias

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.shared.exceptions import MCPError
from mcp.types import INVALID_PARAMS, ToolAnnotations
from pydantic import BaseModel, BeforeValidator, Field

from plan_compiler.api import ExecutionPlanCompiler
from plan_compiler.base.errors import RegistryError
from plan_compiler.base.limits import MOST_DETAILED
from plan_compiler.base.version import VERSION
from plan_compiler.check.fixes.repair import Repair
from plan_compiler.check.pipeline import compiled_from, examine
from plan_compiler.cli.checking import criteria_of
from plan_compiler.cli.options import PROGRAM, Options
from plan_compiler.cli.reporter import feedback_on
from plan_compiler.diagnostics.report import Criteria, Report
from plan_compiler.registry import Registry
from plan_compiler.render.explain import explanation
from plan_compiler.render.plan_view import PlanView
from plan_compiler.render.terminal import report_text

_INSTRUCTIONS: Final = (
    "This server checks execution plans before anything is spent on them. To write one, call `architect_prompt` with "
    "the goal and follow it. Then call `check_plan`, and correct the plan until it is accepted. `explain_plan` gives "
    "the plan in words, for the user to confirm. Nothing here runs a plan or saves it."
)

# The type is text alone, or the SDK would parse the text first and lose a repeated key. Agents send objects anyway.
PlanArgument: TypeAlias = Annotated[
    str,
    BeforeValidator(lambda plan: plan if isinstance(plan, str) else json.dumps(plan, indent=1)),
    Field(description="The whole plan, as JSON text. It is never a path."),
]
InputsArgument: TypeAlias = Annotated[
    dict[str, str] | None, Field(description="Each slot that the user will fill before the run, mapped to its kind.")
]


class CheckResult(BaseModel):
    """The compiler's verdict on one plan."""

    ok: bool = Field(description="Whether the plan is accepted as it was sent.")
    config: str = Field(description="The config that the plan was judged against.")
    digest: str | None = Field(description="The identity of an accepted plan.")
    feedback: str | None = Field(description="What to correct in a rejected plan.")
    diagnostics: list[dict[str, Any]] = Field(
        description=f"The first {MOST_DETAILED} faults, errors first. A `fix` holds a JSON Patch for the plan as sent."
    )
    fixes: list[str] = Field(description="The changes that give `repaired_plan`.")
    repaired_plan: dict[str, Any] | None = Field(
        description="The plan with every fix applied. See that it is what you meant, and check it again."
    )


def serve(options: Options) -> None:
    """Answer requests until standard input ends. A bad config or `--input` is refused before the first one."""
    criteria_of(options.registry_for(None), dict(options.input), options.strict)
    # There is nothing to undo, and an exception would wait for the thread that reads standard input.
    for stop in signal.Signals:
        if callable(signal.getsignal(stop)):
            signal.signal(stop, signal.SIG_DFL)
    _server(options).run("stdio")


def _server(options: Options) -> MCPServer:
    server = MCPServer(PROGRAM, instructions=_INSTRUCTIONS, version=VERSION, log_level="WARNING")
    tool = server.tool(annotations=ToolAnnotations(read_only_hint=True, open_world_hint=False))

    def criteria(inputs: dict[str, str] | None) -> Criteria:
        # The config is read for each call, because the user may edit it while the server runs.
        try:
            registry = Registry.load(options.config) if options.config else Registry.discover()
            return criteria_of(registry, dict(options.input) or inputs, options.strict)
        except RegistryError as error:
            # The SDK hides the text of any other exception from the agent.
            raise ToolError(str(error)) from None

    @tool
    def architect_prompt(goal: str, inputs: InputsArgument = None) -> str:
        """Get the instructions for writing a plan for this goal: the format, and this project's kinds and gates."""
        if not goal.strip():
            raise ToolError("the goal is blank")
        found = criteria(inputs)
        return ExecutionPlanCompiler(found.registry).prompt(goal, inputs=found.offered)

    @tool
    def check_plan(plan: PlanArgument, inputs: InputsArgument = None) -> CheckResult:
        """Check every run of a plan. A rejected plan comes back with feedback, and with fixes where they are sure."""
        return _check_result(examine(plan, criteria(inputs)))

    @tool
    def explain_plan(plan: PlanArgument, inputs: InputsArgument = None) -> str:
        """Describe a plan in words: its stages, edges and loops, how a run can end, its bounds and its faults."""
        report = examine(plan, criteria(inputs))
        return explanation(PlanView.of(report)) + report_text(report)

    @server.prompt()
    def architect(goal: str) -> str:
        """Write a plan for a goal, and check it."""
        try:
            return f"{architect_prompt(goal)}\nCheck your plan with the tool `check_plan` until it is accepted."
        except ToolError as error:
            # For a prompt, this is the one exception whose text the SDK passes on.
            raise MCPError(code=INVALID_PARAMS, message=str(error)) from None

    return server


def _check_result(report: Report) -> CheckResult:
    is_repairable = report.format == "native" and isinstance(report.document.data, dict)
    repair = Repair(report) if is_repairable and not report.document.repeated_keys else None
    errors_first = sorted(report.diagnostics, key=lambda found: found.severity != "error")
    diagnostics = json.dumps([found.to_dict() for found in errors_first[:MOST_DETAILED]], ensure_ascii=False)
    return CheckResult(
        ok=report.ok,
        config=report.config,
        digest=compiled_from(report).digest if report.ok else None,
        feedback=feedback_on(report),
        # A pointer may hold a lone surrogate from the plan, which the SDK could not send.
        diagnostics=json.loads(diagnostics.encode(errors="replace")),
        fixes=[applied.description for applied in repair.fixes] if repair else [],
        repaired_plan=repair.report.document.data if repair and repair.fixes else None,
    )
