"""This adapter lets the conformance suite drive a LangGraph graph."""

import asyncio
from contextlib import contextmanager

from adapter import Engine, Refused
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.types import Command

from plan_compiler import RunError
from plan_compiler.engines.langgraph import build_graph
from plan_compiler.engines.tries import is_async

THREAD = {"configurable": {"thread_id": "1"}}


class LangGraph(Engine):
    def run(self, inputs=None):
        return self._invoke({"inputs": inputs})

    def status(self):
        with self._graph(self.plan) as graph:
            return graph.status(THREAD)

    def current(self):
        with self._graph(self.plan) as graph:
            return graph.current(THREAD)

    def answer(self, question_id, artifact):
        result = self._send(Command(resume={question_id: artifact}))
        for asked in result.get("__interrupt__", ()):
            if asked.value["problem"]:
                raise Refused(asked.value["problem"])
        return result

    def fail(self, question_id, reason):
        return self._send({"fail": {question_id: reason}})

    def cancel(self, reason):
        return self._invoke({"cancel": reason})

    def retry(self):
        return self.hand_in(self.current().retry())

    def adopt(self, revised, **keys):
        return self.hand_in(revised.adopt(self.current(), **keys))

    def hand_in(self, run):
        result, self.plan = self._send({"from_run": run}, run.plan), run.plan
        return result

    def _send(self, given, plan=None):
        try:
            return self._invoke(given, plan)
        except RunError as error:
            raise Refused(error) from None

    def _invoke(self, given, plan=None):
        with self._graph(plan or self.plan) as graph:
            if is_async(self.handler):
                return asyncio.run(self._ainvoke(given, plan or self.plan)) | graph.status(THREAD)
            return graph.invoke(given, THREAD) | graph.status(THREAD)

    async def _ainvoke(self, given, plan):
        async with AsyncSqliteSaver.from_conn_string(self.folder / "threads.db") as saver:
            return await build_graph(plan, self.handler, checkpointer=saver, **self.settings).ainvoke(given, THREAD)

    @contextmanager
    def _graph(self, plan):
        with SqliteSaver.from_conn_string(self.folder / "threads.db") as saver:
            yield build_graph(plan, self.handler, checkpointer=saver, **self.settings)
