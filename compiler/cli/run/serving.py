"""`plan-run serve` and `plan-run invite`, which need the extra `inbox`."""

from __future__ import annotations

import ipaddress
import logging
import math
import shlex
import time
from argparse import ArgumentParser, Namespace, _SubParsersAction
from datetime import datetime
from importlib.util import find_spec
from typing import Final
from urllib.parse import urlsplit

from plan_compiler.base.errors import PlanCompilerError
from plan_compiler.base.words import counted, names, printable, quote
from plan_compiler.cli.console import UsageError
from plan_compiler.cli.run.callers import login_name
from plan_compiler.cli.run.named_runs import NamedRun
from plan_compiler.cli.run.progress import tell
from plan_compiler.cli.run.summaries import rules_advice
from plan_compiler.registry.config import BUNDLED_CONFIG, CONFIG_NAME
from plan_compiler.workers import RulesChanged
from plan_compiler.workers.project_runs import ProjectRuns

_HOST: Final = "127.0.0.1"
_PORT: Final = 8642
_LONGEST_DAYS: Final = 366
_EXTRA: Final = ("apprise", "flask", "humanize", "itsdangerous", "waitress")


def add_commands(subparsers: _SubParsersAction[ArgumentParser]) -> None:
    summary = "serve the inbox, send notices, act on deadlines, and go on with each run that an answer frees"
    serve = subparsers.add_parser("serve", help=summary, description=f"{summary.capitalize()}.", allow_abbrev=False)
    serve.add_argument("--host", default=_HOST, help=f"the address to listen on (default: {_HOST})")
    serve.add_argument("--port", type=int, help=f"the port (default: that of a local `url` in the config, or {_PORT})")
    summary = "print a person's link to the inbox or, with no name, list the links that were made"
    invite = subparsers.add_parser("invite", help=summary, description=f"{summary.capitalize()}.", allow_abbrev=False)
    invite.add_argument("person", nargs="?", metavar="NAME", help="a name under [people] in the config")
    invite.add_argument("--days", type=float, default=7, help="how long the link works (default: 7)")
    invite.add_argument(
        "--revoke",
        action="store_true",
        help="instead, end this person's links, and their notices until the next invite",
    )


def serve(runs: ProjectRuns, options: Namespace) -> int:
    _require_an_inbox(runs, options.command)
    from plan_compiler.inbox.live_config import LiveConfig
    from plan_compiler.inbox.server import Server

    url, people = runs.registry.project.url, runs.registry.people
    stated = urlsplit(url or "")
    is_direct = stated.scheme == "http" and _is_loopback(stated.hostname or "")
    port = options.port if options.port is not None else (is_direct and stated.port) or _PORT
    if not 0 <= port < 2**16:
        raise UsageError("--port takes a number from 0 to 65535")
    if not _is_loopback(options.host):
        if url is None:
            raise UsageError(
                "with --host, links need an address; give the one that people use as `url` under [project]"
            )
        if stated.scheme != "https":
            tell(["Warning: without TLS, whoever is on the network can read a link, and answer in that person's name."])
    _log_to_the_console()

    def advice(name: str, changed: RulesChanged) -> str:
        return rules_advice(NamedRun(runs, name, options.config), changed)

    try:
        server = Server(LiveConfig(runs.config, runs.load), options.host, port, advice)
    except (OSError, ValueError) as error:
        if isinstance(error, PlanCompilerError) or getattr(error, "filename", None):
            raise
        raise UsageError(f"cannot listen on {quote(options.host)}, port {port}: {error}") from None
    print(
        f"The inbox listens at {server.url}" + (f", and its links lead to {printable(url)}" if url else ""), flush=True
    )
    if silent := [name for name, person in people.items() if not person.notify]:
        tell([f"With no `notify`, {names(silent)} can only get a link from `plan-run invite NAME`."])
    server.run()
    return 0


def invite(runs: ProjectRuns, options: Namespace) -> int:
    _require_an_inbox(runs, options.command)
    from plan_compiler.inbox.links import Links, link_to
    from plan_compiler.inbox.notices import update_failures

    links = Links(runs)
    if options.person is None:
        if options.revoke:
            raise UsageError("--revoke needs the NAME of a person")
        for link in links.records():
            origin = f"invited by {link.made_by}" if link.made_by else "sent a notice"
            end = "works until" if link.expires > time.time() else "ended"
            made = f"{origin}; the link {end} {_moment(link.expires)}"
            told = f"links revoked by {link.made_by}" if link.is_revocation else made
            print(printable(f"{_moment(link.made_at)}  {link.name}: {told}"))
    elif options.revoke:
        count, again = links.revoke(options.person, login_name()), shlex.join(["plan-run", "invite", options.person])
        update_failures(runs)
        print(f"Ended {counted(count, 'link')} of {quote(options.person)}.")
        print(printable(f"They get no notice until you run `{again}`. Before that, see that only they can read one."))
    elif not (math.isfinite(options.days) and 0 < options.days <= _LONGEST_DAYS):
        raise UsageError(f"--days takes a number above 0, and up to {_LONGEST_DAYS}")
    else:
        visitor, address = links.visitor_named(options.person), links.address(f"http://{_HOST}:{_PORT}")
        seconds = options.days * 24 * 3600
        print(link_to(address, links.issue(visitor, login_name(), seconds)))
        update_failures(runs)
        tell([f"Whoever has this link answers as {quote(visitor.name)}, until {_moment(time.time() + seconds)}."])
    return 0


def _require_an_inbox(runs: ProjectRuns, command: str) -> None:
    if not all(map(find_spec, _EXTRA)):
        raise UsageError(f"`{command}` needs the extra `inbox`; run: pip install 'plan-compiler[inbox]'")
    if runs.config == BUNDLED_CONFIG:
        raise UsageError(f"there is no {CONFIG_NAME} here; go to the project, or name its config with --config")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _log_to_the_console() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    (own := logging.getLogger("plan_compiler.inbox")).addHandler(handler)
    own.setLevel(logging.INFO)
    # Apprise may log a notice, with its link, or a service's URL, with its password.
    logging.getLogger("apprise").disabled = True
    logging.getLogger("waitress.queue").disabled = True


def _moment(at: float) -> str:
    return f"{datetime.fromtimestamp(at).astimezone():%Y-%m-%d %H:%M %Z}"
