"""This adapter lets the conformance suite drive the local runner."""

import asyncio

from adapter import Engine, Refused

from plan_compiler import InvalidArtifact, RunError
from plan_compiler.engines.local import Runner
from plan_compiler.engines.outcomes import is_async


class Local(Engine):
    def run(self, inputs=None):
        return asyncio.run(self._runner().arun(inputs)) if is_async(self.handler) else self._runner().run(inputs)

    def status(self):
        return self._runner().status()

    def answer(self, step_id, artifact):
        try:
            self._runner().answer(step_id, artifact)
        except (InvalidArtifact, RunError) as error:
            raise Refused(error) from None
        return self.run()

    def retry(self):
        self._runner().retry()
        return self.run()

    def adopt(self, revised):
        self._runner().adopt(revised)
        self.plan = revised
        return self.run()

    def _runner(self):
        return Runner(self.plan, self.handler, file=self.folder / "run.jsonl", **self.settings)
