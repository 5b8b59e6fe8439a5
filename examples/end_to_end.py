"""Go from a goal, through a rejected draft and its repair, to a lock and a run. It needs no key.

python examples/end_to_end.py plan.lock.json                    # on LangGraph
python examples/end_to_end.py plan.lock.json localhost:7233     # and then on that Temporal server
"""

import asyncio
import sys
import uuid
from pathlib import Path

from plan_compiler import ExecutionPlanCompiler, Lock, Registry
from plan_compiler.engines.langgraph import build_graph

DRAFTS = Path(__file__).parent / "undeclared-verdict"


def scripted_architect(messages):
    """Stands in for a model. It corrects its plan once the feedback names the right kind."""
    was_told = len(messages) > 1 and "review_report" in messages[-1]["content"]
    return (DRAFTS / ("corrected.json" if was_told else "plan.json")).read_text(encoding="utf-8")


def scripted_worker(step):
    """Stands in for the workers. The first review fails."""
    print(f"  {step.id}")
    if step.stage.kind == "review_report":
        return {"summary": "Read it.", "verdict": "fail" if step.id == "verify#1" else "pass"}
    return {"summary": "Added a token bucket.", "files": ["limits.py"]}


async def run_on_temporal(lock, address):
    from temporalio.client import Client
    from temporalio.worker import Worker

    from plan_compiler.engines.temporal import PlanRequest, PlanWorkflow, step_activity

    client, name = await Client.connect(address), f"example-{uuid.uuid4()}"
    async with Worker(client, task_queue=name, workflows=[PlanWorkflow], activities=[step_activity(scripted_worker)]):
        return await client.execute_workflow(PlanWorkflow.run, PlanRequest(lock.to_json()), id=name, task_queue=name)


def main(lock_file, temporal_address=None):
    draft = ExecutionPlanCompiler(Registry.bundled()).draft("Add rate limiting to the API", scripted_architect)
    for number, attempt in enumerate(draft.attempts, 1):
        print(f"draft {number}: {attempt.rejection or 'accepted'}\n")
    draft.plan.lock().write(lock_file)
    lock = Lock.read(lock_file)
    print(f"locked {lock.digest}")
    print("LangGraph:", build_graph(lock.plan, scripted_worker).invoke({"inputs": {}})["status"])
    if temporal_address:
        print("Temporal:", asyncio.run(run_on_temporal(lock, temporal_address))["status"])


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) in (2, 3) else sys.exit(__doc__)
