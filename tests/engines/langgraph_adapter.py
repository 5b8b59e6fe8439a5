"""This adapter lets the conformance suite drive a LangGraph graph."""

import asyncio
from contextlib import contextmanager

from adapter import Engine, Refused
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.types import Command

from plan_compiler import RunError
from plan_compiler.engines.langgraph import build_graph
from plan_compiler.engines.outcomes import is_async

THREAD = {"configurable": {"thread_id": "1"}}


class LangGraph(Engine):
    def run(self, inputs=None):
        return self._invoke({"inputs": inputs})

    def status(self):
        with self._graph() as graph:
            return graph.status(THREAD)

    def answer(self, step_id, artifact):
        try:
            result = self._invoke(Command(resume={step_id: artifact}))
        except RunError as error:
            raise Refused(error) from None
        for asked in result.get("__interrupt__", ()):
            if asked.value["problem"]:
                raise Refused(asked.value["problem"])
        return result

    def retry(self):
        return self._invoke({"from_run": self._stored().retry()})

    def adopt(self, revised):
        run, self.plan = revised.adopt(self._stored()), revised
        return self._invoke({"from_run": run})

    def _stored(self):
        with self._graph() as graph:
            return self.plan.resume(graph.get_state(THREAD).values["run"])

    def _invoke(self, given):
        if is_async(self.handler):
            return asyncio.run(self._ainvoke(given)) | self.status()
        with self._graph() as graph:
            return graph.invoke(given, THREAD) | graph.status(THREAD)

    async def _ainvoke(self, given):
        async with AsyncSqliteSaver.from_conn_string(self.folder / "threads.db") as saver:
            return await build_graph(self.plan, self.handler, checkpointer=saver, **self.settings).ainvoke(
                given, THREAD
            )

    @contextmanager
    def _graph(self):
        with SqliteSaver.from_conn_string(self.folder / "threads.db") as saver:
            yield build_graph(self.plan, self.handler, checkpointer=saver, **self.settings)
