"""Put a worker on the tests' Temporal server, and make plans to give it."""

import asyncio
import hashlib
import uuid
from contextlib import asynccontextmanager
from dataclasses import replace

from plans import BUNDLED, plan, record, stage
from temporalio.api.common.v1 import Payload
from temporalio.client import Client
from temporalio.converter import DataConverter, ExternalStorage, StorageDriver, StorageDriverClaim
from temporalio.worker import Worker

from plan_compiler import Kind, Policy, Registry, compile
from plan_compiler.engines.temporal import PlanRequest, PlanWorkflow, step_activity

QUICK = Policy(backoff_seconds=0.01)
LISTS = Registry({**BUNDLED.kinds, "list": Kind(record(items={"type": "array", "items": {"type": "integer"}}))})


class MemoryDriver(StorageDriver):
    def __init__(self):
        self.stored = {}

    def name(self):
        return "memory"

    async def store(self, context, payloads):
        keyed = [(hashlib.sha256(data := payload.SerializeToString()).hexdigest(), data) for payload in payloads]
        self.stored.update(keyed)
        return [StorageDriverClaim({"key": key}) for key, _ in keyed]

    async def retrieve(self, context, claims):
        return [Payload.FromString(self.stored[claim.claim_data["key"]]) for claim in claims]


class Site:
    def __init__(self, client, queue):
        self.client, self.queue = client, queue

    async def start(self, request):
        return await self.client.start_workflow(PlanWorkflow.run, request, id=str(uuid.uuid4()), task_queue=self.queue)

    async def execute(self, request):
        return await (await self.start(request)).result()


@asynccontextmanager
async def working(
    address, handler, *, registry=None, ledger=None, driver=None, queue=None, converter=DataConverter.default, **options
):
    converter = replace(converter, external_storage=driver and ExternalStorage([driver]))
    site = Site(await Client.connect(address, data_converter=converter), queue or str(uuid.uuid4()))
    activities = [step_activity(handler, registry=registry, ledger=ledger)]
    worker = Worker(site.client, task_queue=site.queue, workflows=[PlanWorkflow], activities=activities, **options)
    async with worker, asyncio.timeout(300):
        yield site


def shorten_histories(monkeypatch):
    """Have the workflow continue as new whenever that is worth it."""
    monkeypatch.setattr("temporalio.workflow.Info.is_continue_as_new_suggested", lambda _: True)


def execute(address, request, handler, **options):
    async def main():
        async with working(address, handler, **options) as site:
            return await site.execute(request)

    return asyncio.run(main())


def request_for(data, inputs=None, registry=LISTS, **settings):
    return PlanRequest(compile(data, registry=registry).lock().to_json(), inputs or {}, **{"policy": QUICK} | settings)


async def status_when(handle, holds):
    while not holds(status := await handle.query(PlanWorkflow.status)):
        await asyncio.sleep(0.02)
    return status


def at_once(*stages, edges=()):
    targets = {target for _, target in edges}
    group = {"id": "group", "parallel": [entry["id"] for entry in stages if entry["id"] not in targets]}
    return plan([group, *stages], ("group", "done"), *edges)


def each_item(reads_all=True):
    each = {"artifact": "todo", "field": "items", "as": "item", "start": "work", "max_items": 10_000}
    stages = [
        stage("todo", "list"),
        {"id": "each", "for_each": each},
        stage("work", needs=["item"]),
        stage("report", needs=["work"] * reads_all),
    ]
    return plan(stages, ("todo", "each"), ("each", "report"), ("report", "done"))
