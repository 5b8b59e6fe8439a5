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
        with refusing():
            return self._run(inputs)

    def status(self):
        return self._runner().status()

    def current(self):
        return self._runner().current

    def answer(self, question_id, artifact, by=None):
        return self._after(lambda runner: runner.answer(question_id, artifact, by=by))

    def release(self, question_id, by=None):
        return self._after(lambda runner: runner.release(question_id, by=by))

    def fail(self, question_id, reason, by=None):
        return self._after(lambda runner: runner.fail(question_id, reason, by=by))

    def cancel(self, reason, by=None):
        return self._after(lambda runner: runner.cancel(reason, by=by))

    def retry(self, by=None):
        return self._after(lambda runner: runner.retry(by=by))

    def adopt(self, revised, **keys):
        with refusing():
            self._runner().adopt(revised, **keys)
        self.plan = revised
        return self.run()

    def hand_in(self, run):
        with refusing():
            result = self._runner(run.plan).run(saved=run)
        self.plan = run.plan
        return result

    def _run(self, inputs=None):
        return asyncio.run(self._runner().arun(inputs)) if is_async(self.handler) else self._runner().run(inputs)

    def _after(self, command):
        with refusing():
            command(self._runner())
        try:
            return self._run()
        except RunInUse:
            return self.status()

    def _runner(self, plan=None):
        file, name = self.folder / "runs.db", self.folder.name
        return Runner(plan or self.plan, self.handler, file=file, name=name, ledger=self.ledger(), **self.settings)
