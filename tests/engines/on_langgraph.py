"""Plans and handlers for the tests of the LangGraph engine."""

import asyncio

import pytest
from plans import NOTE, plan, stage

from plan_compiler import Policy, WaitForAnswer, compile

THREAD = {"configurable": {"thread_id": "1"}}
QUICK = Policy(backoff_seconds=0.001)
BY_HAND = {"summary": "by hand"}
# Only a test that fails waits this long.
PATIENCE = 20


class Killed(BaseException):
    """A handler raises this to end its call as a crash would."""


def branches(*chains):
    """Each chain of one-letter stages runs beside the others, and then `last`."""
    stages = [{"id": "group", "parallel": [names[0] for names in chains]}, stage("last")]
    edges = [pair for names in chains for pair in zip(names, [*names[1:], "done"], strict=True)]
    return compile(plan([*stages, *map(stage, "".join(chains))], ("group", "last"), ("last", "done"), *edges))


def noting(seen, work=lambda step: NOTE):
    return lambda step: seen.append(step.stage.id) or work(step)


def waiting_at(names):
    def work(step):
        if step.stage.id in names:
            raise WaitForAnswer({"about": step.stage.id})
        return NOTE

    return work


def questions(result):
    return [found.value for found in result.get("__interrupt__", ())]


def bytes_in(saver):
    sums = ("sum(length(checkpoint)) from checkpoints", "sum(length(value)) from writes")
    return sum(saver.conn.execute(f"select {total}").fetchone()[0] for total in sums)


def invoking(graph, given, config=THREAD, **options):
    return graph.invoke(given, config, **options)


def awaiting(graph, given, config=THREAD, **options):
    return asyncio.run(graph.ainvoke(given, config, **options))


both_ways = pytest.mark.parametrize("invoke", [invoking, awaiting])


def prune(connection, writes, keeps):
    """Deletes all checkpoints but the latest one, or the latest of each namespace, from SQLite or Postgres."""
    same_place = "" if keeps == "one" else "and later.checkpoint_ns = checkpoints.checkpoint_ns"
    connection.execute(
        f"""delete from checkpoints where exists (select 1 from checkpoints later
        where later.checkpoint_id > checkpoints.checkpoint_id {same_place})"""
    )
    connection.execute(
        f"""delete from {writes} where not exists (select 1 from checkpoints
        where (checkpoint_ns, checkpoint_id) = ({writes}.checkpoint_ns, {writes}.checkpoint_id))"""
    )
