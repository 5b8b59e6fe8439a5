"""The process that stays up for a project: it serves the inbox, acts on deadlines, sends notices and goes on with runs.

All that it must remember is in the store, so it may be killed at any time. Each run and each notice has a thread and a
connection of its own, so that a slow one holds up nothing else.
"""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Final

from waitress.server import create_server

from plan_compiler.base.errors import PlanCompilerError, RunError, RunInUse
from plan_compiler.base.words import printable, quote
from plan_compiler.engines.database import Sqlite
from plan_compiler.engines.driver import Driver
from plan_compiler.engines.policy import Policies
from plan_compiler.engines.roles import same_name
from plan_compiler.engines.status import status_at_rest
from plan_compiler.inbox.links import Links, Visitor
from plan_compiler.inbox.live_config import IS_OURS, LiveConfig
from plan_compiler.inbox.notices import Notifier, update_failures
from plan_compiler.inbox.web import MOST_BYTES, create_app
from plan_compiler.workers.current_rules import RulesChanged
from plan_compiler.workers.project_runs import ProjectRuns

_ROUND_SECONDS: Final = 0.5
# `plan-run answer` goes on with a run by itself, and gets this long to begin.
_GRACE_SECONDS: Final = 3
# A job that has failed, as for a missing key, is tried again after this long, or once the config changes.
_RETRY_SECONDS: Final = 30
_MOST_AT_ONCE: Final = {"run": 100, "deadline": 20, "notice": 20}
_WEB_THREADS: Final = 8

_log = logging.getLogger("plan_compiler.inbox")


class Server:
    """Listens from the start, and answers once `run` is called. With port 0, the system chooses one.

    `advice` says what to type for the run of that name, whose plan lacks a rule of the config.
    """

    def __init__(self, config: LiveConfig, host: str, port: int, advice: Callable[[str, RulesChanged], str]) -> None:
        # The other server probably has this port, which would hide the cause.
        with config.opened() as project:
            Links(project).require_no_other_server()
        self._config, self._jobs, self._advice = config, _Jobs(config), advice
        self._stopping = threading.Event()
        self._answered: set[str] = set()
        self._notifiers: dict[str, Notifier] = {}
        self._registry: object = None
        # The connection that holds this server's token, and that token.
        self._holder = Sqlite()
        self._token: str | None = None
        app = create_app(config, self._answered.add)
        # With many runs at work, a socket's number can be past what `select` takes.
        self._web = create_server(
            app,
            host=host,
            port=port,
            threads=_WEB_THREADS,
            max_request_body_size=2 * MOST_BYTES,
            asyncore_use_poll=True,
        )
        listening = getattr(self._web, "effective_listen", None) or [(host, self._web.effective_port)]  # type: ignore[union-attr]
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{listening[0][1]}"
        with config.opened() as project:
            self._register(project)

    def run(self) -> None:
        """Serve until an exception, such as that of a signal. Then stop the steps under way, and wait for them."""
        threading.Thread(target=self._web.run, name="inbox", daemon=True).start()
        try:
            while True:
                self._jobs.attempt("the project", self._round)
                time.sleep(_ROUND_SECONDS)
        finally:
            self._stopping.set()
            self._jobs.wait()
            self._holder.close()

    def _register(self, project: ProjectRuns) -> Links:
        if self._holder.path != (path := project.store.database.path):
            self._holder, self._token = Sqlite(path), None
        links = Links(project)
        self._token = links.register_server(self._holder, self._token, self.url)
        return links

    def _round(self, project: ProjectRuns) -> None:
        self._register(project).revoke_lapsed()
        if (registry := project.registry) is not self._registry:
            self._registry = registry
            self._jobs.end_pauses()
        now, database, config = time.time(), project.store.database, project.config.name
        late = f"SELECT DISTINCT run FROM plan_questions JOIN plan_runs ON name = run WHERE deadline <= ? AND {IS_OURS}"
        for (name,) in database.execute(late, now, config):
            self._jobs.start(f"a deadline of {quote(name)}", partial(self._expire, name), key=("deadline", name))
        due = f"SELECT name, changed_at, runner FROM plan_runs WHERE is_due AND {IS_OURS} ORDER BY changed_at"
        for name, changed_at, runner in database.execute(due, config):
            is_ours = name in self._answered or changed_at < now - _GRACE_SECONDS
            if is_ours and not (runner and database.is_held(runner)):
                self._answered.discard(name)
                self._jobs.start(f"the run {quote(name)}", partial(self._go_on, name), key=("run", name))
        update_failures(project)
        self._send_notices(project, now)

    def _send_notices(self, project: ProjectRuns, now: float) -> None:
        address, revoked = project.registry.project.url or self.url, Links(project).revoked()
        for name, person in project.registry.people.items():
            if person.notify and same_name(name) not in revoked and self._jobs.may_start(key := ("notice", name)):
                visitor, notifier = Visitor(name, person.roles), self._notifiers.get(name)
                if notifier is None or (notifier.visitor, notifier.notify) != (visitor, person.notify):
                    notifier = self._notifiers[name] = Notifier(visitor, person.notify)
                if rows := notifier.due(project, now):
                    send = partial(notifier.send, rows=rows, address=address)
                    self._jobs.start(f"the notice for {quote(name)}", send, key=key)

    def _expire(self, name: str, project: ProjectRuns) -> None:
        """Act on missed deadlines. This needs no worker, and starts no step of a run that somebody has stopped."""
        log = project.log(name)
        with log.transaction(log.state.plan):
            Driver(log.state, Policies(log.state.plan)).questions.expire(time.time())
        self._answered.add(name)

    def _go_on(self, name: str, project: ProjectRuns) -> None:
        log = project.log(name)
        log.is_served = True

        async def work_until_stopped() -> None:
            task = asyncio.create_task(project.go_on(log))
            while not (task.done() or self._stopping.is_set()):
                await asyncio.wait([task], timeout=_ROUND_SECONDS)
            task.cancel()
            await task

        try:
            with suppress(RunInUse, asyncio.CancelledError):
                asyncio.run(work_until_stopped())
                _log.info("the run %s is %s", quote(name), status_at_rest(log.state))
        except RulesChanged as changed:
            raise RunError(self._advice(name, changed)) from None


class _Jobs:
    """Threads that work on the project, at most one for each sort and name. A lasting failure is logged once."""

    def __init__(self, config: LiveConfig) -> None:
        self._config = config
        self._threads: dict[tuple[str, str], threading.Thread] = {}
        self._paused_until: dict[tuple[str, str], float] = {}
        self._errors: dict[str, str] = {}

    def may_start(self, key: tuple[str, str]) -> bool:
        self._threads = {each: thread for each, thread in self._threads.items() if thread.is_alive()}
        has_room = sum(sort == key[0] for sort, _ in self._threads) < _MOST_AT_ONCE[key[0]]
        return has_room and key not in self._threads and time.time() >= self._paused_until.get(key, 0)

    def start(self, what: str, job: Callable[[ProjectRuns], None], *, key: tuple[str, str]) -> None:
        def work() -> None:
            if not self.attempt(what, job):
                self._paused_until[key] = time.time() + _RETRY_SECONDS

        if self.may_start(key):
            self._threads[key] = thread = threading.Thread(target=work, name=what, daemon=True)
            thread.start()

    def attempt(self, what: str, job: Callable[[ProjectRuns], None]) -> bool:
        try:
            with self._config.opened() as project:
                job(project)
        except Exception as error:
            if self._errors.get(what) != (text := printable(str(error))):
                self._errors[what] = text
                is_bug = not isinstance(error, PlanCompilerError | OSError)
                _log.error("%s has to wait: %s", what, text, exc_info=is_bug)
            return False
        self._errors.pop(what, None)
        return True

    def end_pauses(self) -> None:
        self._paused_until.clear()

    def wait(self) -> None:
        for thread in self._threads.values():
            thread.join()
