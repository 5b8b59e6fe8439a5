"""Put the page together. Its scripts only show and mark elements, and its policy lets no other run."""

import base64
import hashlib
from collections.abc import Iterator
from importlib.resources import files
from string import Template
from typing import Final

from plan_compiler.base.words import clipped, counted, for_markup
from plan_compiler.render.marking import marked
from plan_compiler.render.page.cards import cards, overview
from plan_compiler.render.page.changes_pane import changes
from plan_compiler.render.page.faults_pane import faults
from plan_compiler.render.page.markup import Content, joined, tag
from plan_compiler.render.page.run_panes import RunPanes
from plan_compiler.render.picture import Picture
from plan_compiler.render.plan_view import PlanView
from plan_compiler.render.run_view import RunView
from plan_compiler.render.svg import MOST_DRAWN, draw
from plan_compiler.render.terminal import tally

_STYLES: Final = ("frame.css", "panes.css", "graph.css")
_SCRIPTS: Final = ("graph.js", "player.js", "search.js", "view.js")
_TOO_LARGE: Final = f"This plan is too large to draw: the limit is {MOST_DRAWN:,} stages and edges, or 30 seconds."


def page(view: PlanView) -> str:
    picture = marked(view)
    style, script = ("\n".join(map(_asset, names)) for names in (_STYLES, _SCRIPTS))
    run = RunPanes(view.run, view.flow, picture) if view.run and view.flow else None
    panes = list(_panes(view, picture, run))
    tone, standing = (view.run.tone, _standing(view.run)) if view.run else (view.status, f"{view.status}{tally(view)}")
    sections = joined(tag("section.pane", body, id=name, aria_label=title, hidden=True) for name, title, body in panes)
    html = Template(_asset("page.html")).substitute(
        policy=f"default-src 'none'; style-src '{_hash(style)}'; script-src '{_hash(script)}'",
        style=style,
        script=script,
        title=joined(f"{view.source}: {standing}"),
        goal=joined(for_markup(clipped(" ".join(view.goal.splitlines()), 400))),
        standing=tag("b.badge", standing, data_tone=tone),
        source=joined([tag("code", view.source), f", {view.form_on_page}"]),
        tabs=joined(tag("button", title, data_pane=name, aria_controls=name) for name, title, _ in panes),
        panes=sections,
        edition=_hash(sections),
        templates=joined(run and run.templates),
        cards=joined(cards(view, picture)),
        graph=draw(picture) or tag("p", _TOO_LARGE),
    )
    # The page may be written to a CI log, whose runner obeys `##[command]`.
    return html.replace("##[", "##&#91;")


def _panes(view: PlanView, picture: Picture, run: RunPanes | None) -> Iterator[tuple[str, str, Content]]:
    """Yield the id, the title and the content of each pane. The page opens on the first."""
    found = ("faults", f"Faults ({len(view.diagnostics):,})", faults(view, picture))
    if view.status == "rejected":
        yield found
    yield from run or ()
    if view.parent:
        yield "changes", "Changes", changes(view, view.parent, picture)
    if view.diagnostics and view.status != "rejected":
        yield found
    yield "plan", "Plan", overview(view, picture)


def _standing(run: RunView) -> str:
    return f"{counted(run.failed_items, 'item')} failed; {run.status}" if run.tone == "warning" else run.status


def _asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}"
