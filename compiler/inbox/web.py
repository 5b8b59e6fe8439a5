"""The inbox's pages. They have no script, and every address in them is relative, so a proxy may put them anywhere."""

import hashlib
import hmac
import logging
import time
from collections.abc import Callable
from contextlib import ExitStack
from datetime import datetime
from typing import Final
from urllib.parse import urlencode, urlsplit

import humanize
from flask import Flask, abort, current_app, g, make_response, redirect, render_template, request
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException
from werkzeug.wrappers import Response

from plan_compiler.base.errors import PlanCompilerError
from plan_compiler.base.words import counted, printable, visible
from plan_compiler.engines.stored_runs import as_it_stands
from plan_compiler.inbox.answering import Card, Desk
from plan_compiler.inbox.links import Links, without_links
from plan_compiler.inbox.lists import Lists, Reference, Row
from plan_compiler.inbox.live_config import LiveConfig
from plan_compiler.workers.question_view import in_words
from plan_compiler.workers.run_page import HowToAnswer, run_page

PAGE_SIZE: Final = 20
MOST_BYTES: Final = 1024 * 1024
_MOST_TOGETHER: Final = 100
_LAST_PAGE: Final = 100_000
_SOON_SECONDS: Final = 3600
_HEADERS: Final = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; img-src data:; form-action 'self'; "
    "frame-ancestors 'none'; base-uri 'none'",
    # With `no-referrer` a browser would send no `Origin` either.
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_MESSAGES: Final = {
    401: ("Open your link", "This inbox has no passwords. Open the link in your latest notice, or ask for a new one."),
    403: (
        "That was refused",
        "The form did not come from your inbox, so nothing was changed. Open the question again.",
    ),
    404: ("Nothing here", "This is no longer there, or is not for you to see."),
    413: ("That is too long", "Nothing was changed. Go back, and send less at once."),
    503: ("The inbox is not available", "Try again in a moment. If this goes on, tell whoever runs it."),
}

_log = logging.getLogger("plan_compiler.inbox")


def create_app(config: LiveConfig, on_answer: Callable[[str], object] = lambda run: None) -> Flask:
    """Return the inbox as a WSGI application. `on_answer` is given the name of each run that has had an answer."""
    app = Flask(__name__, static_url_path="")
    app.config.update(MAX_CONTENT_LENGTH=MOST_BYTES, MAX_FORM_MEMORY_SIZE=MOST_BYTES, ON_ANSWER=on_answer)
    app.jinja_env.trim_blocks = app.jinja_env.lstrip_blocks = True
    app.jinja_env.filters.update(text=_text, moment=_moment, relative=_relative, words=in_words, counted=counted)
    app.jinja_env.tests["soon"] = lambda deadline: deadline - time.time() < _SOON_SECONDS
    app.jinja_env.globals["address_of"] = _address_of
    app.before_request(lambda: _admit(config))
    app.after_request(_with_headers)
    app.teardown_request(lambda _: g.pop("exits", ExitStack()).close())
    app.register_error_handler(HTTPException, lambda error: _message(error.code))
    for expected in (PlanCompilerError, OSError):
        app.register_error_handler(expected, _unavailable)
    app.add_url_rule("/enter", view_func=_enter)
    app.add_url_rule("/expired", view_func=_expired)
    app.add_url_rule("/", view_func=_waiting)
    app.add_url_rule("/answered", view_func=_answered)
    app.add_url_rule("/question", view_func=_questions)
    app.add_url_rule("/question", view_func=_answer, methods=["POST"])
    app.add_url_rule("/run", view_func=_run)
    app.add_url_rule("/leave", view_func=_leave, methods=["POST"])
    return app


def _admit(config: LiveConfig) -> None:
    """Let a request through only with a link that works under the config as it is now."""
    if request.endpoint in ("static", "_expired"):
        return
    g.exits = ExitStack()
    try:
        g.project = g.exits.enter_context(config.opened())
    except PlanCompilerError:
        # The server's own round reports this, once.
        abort(503)
    g.links = Links(g.project)
    # A browser sends a host's cookies to all of its ports, and so to other projects' inboxes.
    g.cookie = f"inbox-{hashlib.sha256(ascii(config.path).encode()).hexdigest()[:12]}"
    if request.endpoint == "_enter":
        return
    if (visitor := g.links.visitor_with(request.cookies.get(g.cookie, ""))) is None:
        abort(401)
    g.visitor, g.token, g.lists = visitor, g.links.form_token(visitor), Lists(g.project, visitor)
    if request.method == "POST" and not _is_our_form():
        abort(403)


def _is_our_form() -> bool:
    hosts = request.host, urlsplit(g.project.registry.project.url or "").netloc.lower() or request.host
    if site := request.headers.get("Sec-Fetch-Site"):
        is_from_here = site == "same-origin"
    else:
        is_from_here = request.origin is None or request.origin.partition("://")[2] in hosts
    return is_from_here and hmac.compare_digest(request.form.get("token", "").encode(), g.token.encode())


def _enter() -> Response:
    """Move a link's secret from the address into a cookie. Nothing is stored, since mail scanners come here too."""
    secret = request.args.get("key", "")
    if (visitor := g.links.visitor_with(secret)) is None:
        return redirect("expired", 303)
    rows = Lists(g.project, visitor).waiting(2)
    response = redirect(_address_of(rows[0].reference) if len(rows) == 1 else "./", 303)
    is_secure = (g.project.registry.project.url or "").lower().startswith("https:")
    # With `Strict`, a browser that comes from a webmail page would not send the cookie after the redirect.
    response.set_cookie(g.cookie, secret, path=None, secure=is_secure, httponly=True, samesite="Lax")
    return response


def _expired() -> ResponseReturnValue:
    advice = "It has expired or was withdrawn. Open the link in your latest notice, or ask for a new one."
    return render_template("message.html", title="This link does not work", advice=advice), 403


def _leave() -> Response:
    response = redirect("./", 303)
    response.delete_cookie(g.cookie, path=None)
    return response


def _waiting() -> str:
    return _list("waiting.html", g.lists.waiting)


def _answered() -> str:
    return _list("answered.html", g.lists.answered)


def _list(template: str, first: Callable[[int], list[Row]]) -> str:
    page = min(max(request.args.get("page", 1, int), 1), _LAST_PAGE)
    rows = first(page * PAGE_SIZE + 1)[(page - 1) * PAGE_SIZE :]
    sent = request.args.get("sent", 0, int)
    return render_template(template, rows=rows[:PAGE_SIZE], page=page, has_more=len(rows) > PAGE_SIZE, sent=sent)


def _references() -> list[Reference]:
    references = list(dict.fromkeys(map(Reference.parse, request.args.getlist("q"))))
    return references if len(references) <= _MOST_TOGETHER else abort(413)


def _questions() -> ResponseReturnValue:
    if not (references := _references()):
        return redirect("./", 303)
    cards = list(filter(None, map(Desk(g.project, g.visitor).card, references)))
    return _cards(cards) if cards else abort(404)


def _answer() -> ResponseReturnValue:
    desk, references, sent = Desk(g.project, g.visitor), _references(), 0
    unsent: list[Card] = []
    for position, reference in enumerate(references):
        prefix = f"{position}-"
        typed = {
            name.removeprefix(prefix): without_links(text)
            for name, text in request.form.items()
            if name.startswith(prefix)
        }
        outcome = desk.submit(reference, typed, request.form.get("rest"))
        if isinstance(outcome, Card):
            unsent.append(outcome)
        elif outcome:
            sent += 1
            current_app.config["ON_ANSWER"](reference.run)
    if unsent:
        return _cards(unsent, sent), 422 if any(card.is_open for card in unsent) else 409
    return redirect(_address_of(*references) if len(references) == 1 else f"./?sent={sent}", 303)


def _cards(cards: list[Card], sent: int = 0) -> str:
    shown = {card.reference for card in cards}
    following = next((row.reference for row in g.lists.waiting(len(cards) + 1) if row.reference not in shown), None)
    waiting = [card for card in cards if card.is_open]
    offers = {tuple(choice.label for choice in card.view.choices) for card in waiting}
    are_alike = len(offers) == 1 and all(card.may_go_with_the_rest for card in waiting)
    for_the_rest = waiting[0].view.choices[0] if are_alike else None
    return render_template("questions.html", cards=cards, sent=sent, following=following, for_the_rest=for_the_rest)


def _run() -> Response:
    name = request.args.get("name", "")
    if not (g.lists.has_part_in(name) and (log := Desk(g.project, g.visitor).log(name))):
        abort(404)
    stored = as_it_stands(log.state, is_live=log.is_live)
    response = make_response(
        run_page(stored, name, lambda asked: HowToAnswer(link=_address_of(Reference(name, asked))))
    )
    # That page has a script and a policy of its own. In a sandbox it has no part in the inbox's origin.
    response.headers["Content-Security-Policy"] = "sandbox allow-scripts allow-downloads; frame-ancestors 'none'"
    return response


def _with_headers(response: Response) -> Response:
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)
    return response


def _message(status: int) -> ResponseReturnValue:
    if request.endpoint == "_enter":
        # Whatever has gone wrong, the secret leaves the address bar.
        return redirect("./", 303)
    title, advice = _MESSAGES.get(status, _MESSAGES[404 if status < 500 else 503])
    return render_template("message.html", title=title, advice=advice), 403 if status == 401 else status


def _unavailable(error: Exception) -> ResponseReturnValue:
    _log.error("a page could not be shown: %s", printable(str(error)))
    return _message(503)


def _address_of(*references: Reference) -> str:
    return f"question?{urlencode([('q', str(reference)) for reference in references])}"


def _text(text: str) -> str:
    """Keep the lines, and spell out each character that could hide or reorder others. Templates escape the markup."""
    return "\n".join(visible(line.expandtabs(4)) for line in text.replace("\r\n", "\n").split("\n"))


def _moment(at: float) -> str:
    moment = datetime.fromtimestamp(at).astimezone()
    return f"{moment:%a} {moment.day} {moment:%b %Y, %H:%M %Z}"


def _relative(at: float) -> str:
    span = humanize.naturaldelta(abs(at - time.time()))
    return f"in {span}" if at > time.time() else f"{span} ago"
