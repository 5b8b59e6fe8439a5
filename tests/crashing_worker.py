"""A Temporal worker that notes each step that it starts, and kills itself when it reaches one.

crashing_worker.py FOLDER STEP TEMPORAL_ADDRESS
"""

import asyncio
import os
import signal
import sys
from pathlib import Path

from on_temporal import working
from plans import PATCH, verdict

folder, fatal_step, address = Path(sys.argv[1]), *sys.argv[2:]


def handler(step):
    with (folder / "steps").open("a") as steps:
        print(step.id, file=steps)
    if step.id == fatal_step:
        os.kill(os.getpid(), signal.SIGKILL)
    return PATCH if step.stage.id == "write" else verdict("fail" if step.id == "review#1" else "pass")


async def main():
    # With no cache, the server does not wait for the dead worker to take the workflow's next task.
    async with working(address, handler, queue=folder.name, max_cached_workflows=0) as site:
        print((await site.client.get_workflow_handle(folder.name).result())["status"])


asyncio.run(main())
