"""This adapter lets the conformance suite drive the local runner."""

import asyncio
from contextlib import contextmanager

from adapter import Engine, Refused

from plan_compiler import InvalidArtifact, RunError
from plan_compiler.engines.local import RunInUse, Runner
from plan_compiler.engines.tries import is_async


@contextmanager
def refusing():
    try:
        yield
    except (InvalidArtifact, RunError) as error:
        raise Refused(error) from None


class Local(Engine):
    def run(self, inputs=None):
        return asyncio.run(self._runner().arun(inputs)) if is_async(self.handler) else self._runner().run(inputs)

    def status(self):
        return self._runner().status()

    def current(self):
        return self._runner().current

    def answer(self, question_id, artifact):
        with refusing():
            self._runner().answer(question_id, artifact)
        return self._go_on()

    def fail(self, question_id, reason):
        with refusing():
            self._runner().fail(question_id, reason)
        return self._go_on()

    def cancel(self, reason):
        self._runner().cancel(reason)
        return self._go_on()

    def retry(self):
        self._runner().retry()
        return self.run()

    def adopt(self, revised, **keys):
        self._runner().adopt(revised, **keys)
        self.plan = revised
        return self.run()

    def hand_in(self, run):
        with refusing():
            result = Runner(run.plan, self.handler, file=self.folder / "run.jsonl", **self.settings).run(saved=run)
        self.plan = run.plan
        return result

    def _go_on(self):
        try:
            return self.run()
        except RunInUse:
            return self.status()

    def _runner(self):
        return Runner(self.plan, self.handler, file=self.folder / "run.jsonl", **self.settings)
