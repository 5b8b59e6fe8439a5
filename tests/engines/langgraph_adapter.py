"""Lets the conformance suite drive a LangGraph graph."""

import asyncio
import time
from contextlib import contextmanager

from adapter import Engine, Refused
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.types import Command
from local_adapter import refusing

from plan_compiler import RunError
from plan_compiler.engines.langgraph import build_graph
from plan_compiler.engines.tries import is_async

THREAD = {"configurable": {"thread_id": "1"}}


class LangGraph(Engine):
    def run(self, inputs=None):
        """Inputs would start a new run on a thread whose run has ended."""
        try:
            status = self.status()["status"]
        except RunError:
            return self._send({"inputs": inputs})
        return self._send(None if inputs is None or status in ("done", "failed") else {"inputs": inputs})

    def status(self):
        with self._graph() as graph:
            return graph.status(THREAD)

    def current(self):
        with self._graph() as graph:
            return graph.current(THREAD)

    def answer(self, question_id, artifact, by=None):
        answers = {question_id: artifact}
        result = self._send(Command(resume=answers) if by is None else {"answer": answers, "by": by})
        for asked in result.get("__interrupt__", ()):
            if asked.value["problem"]:
                raise Refused(asked.value["problem"])
        return result

    def release(self, question_id, by=None):
        return self._send({"release": question_id, "by": by})

    def fail(self, question_id, reason, by=None):
        return self._send({"fail": {question_id: reason}, "by": by})

    def cancel(self, reason, by=None):
        return self._send({"cancel": reason, "by": by})

    def retry(self, by=None):
        with refusing():
            return self.hand_in(self.current().retry(at=time.time(), by=by))

    def adopt(self, revised, **keys):
        with refusing():
            return self.hand_in(revised.adopt(self.current(), at=time.time(), **keys))

    def hand_in(self, run):
        result, self.plan = self._send({"from_run": run}, run.plan), run.plan
        return result

    def _send(self, given, plan=None):
        with refusing(), self._graph(plan) as graph:
            result = asyncio.run(self._ainvoke(given, plan)) if is_async(self.handler) else graph.invoke(given, THREAD)
            return result | graph.status(THREAD)

    async def _ainvoke(self, given, plan):
        async with AsyncSqliteSaver.from_conn_string(self.folder / "threads.db") as saver:
            return await self._built(plan, saver).ainvoke(given, THREAD)

    @contextmanager
    def _graph(self, plan=None):
        with SqliteSaver.from_conn_string(self.folder / "threads.db") as saver:
            yield self._built(plan, saver)

    def _built(self, plan, saver):
        return build_graph(plan or self.plan, self.handler, checkpointer=saver, ledger=self.ledger(), **self.settings)
