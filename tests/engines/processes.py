"""These helpers run an engine in a process that a test can kill."""

import multiprocessing
import os
import sys
from unittest import mock


def in_a_process(call, *arguments):
    """The process is forked from a server that has loaded the libraries, so it starts at once."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["local_adapter", "langgraph_adapter", "temporal_adapter", "pytest"])
    process = context.Process(target=call, args=arguments, daemon=True)
    # The server does not take this process's `sys.path`.
    with mock.patch.dict(os.environ, PYTHONPATH=os.pathsep.join(sys.path)):
        process.start()
    return process


class Traced:
    """This handler notes each step in a file, which outlives its process."""

    def __init__(self, file):
        self.file = file
        file.touch()

    def __call__(self, step):
        is_first = step.id not in self.started()
        with self.file.open("a") as trace:
            trace.write(f"{step.id}\n")
        return self.work(step, is_first)

    def started(self):
        return self.file.read_text().split()
