"""Whether a revised plan can take over a run."""

from collections.abc import Iterator

from plan_compiler.base.codes import Code
from plan_compiler.diagnostics.faults import Fault
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.runtime.revision import HistoryChanged
from plan_compiler.runtime.run import Run


def history_faults(revised: CompiledPlan, run: Run) -> Iterator[Fault]:
    try:
        revised.adopt(run)
    except HistoryChanged as change:
        index = next((place for place, stage in enumerate(revised.stages) if stage.id == change.stage), None)
        yield Fault(
            Code.HISTORY_CHANGED,
            ("stages",) if index is None else ("stages", index, "id"),
            f"the plan cannot go on from the run so far: {change}",
            "keep each stage that has run, with its id, slot, kind and group, the edges that the run took, and the "
            "needs of each check; change only what comes next, such as a prompt, a limit or a `stage_failed` edge",
            change.stage,
            "has run already",
        )
