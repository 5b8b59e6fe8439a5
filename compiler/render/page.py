"""One HTML file that works offline: the graph beside the diagnostics.

All text is escaped here. The script only shows, hides and marks elements, and a content policy lets no other run.
"""

import base64
import hashlib
import json
from collections.abc import Iterable, Iterator
from html import escape
from importlib.resources import files
from string import Template

from plan_compiler.base.words import MOST_LISTED, clipped, counted, printable
from plan_compiler.diagnostics.diagnostic import Diagnostic, for_output, step_in_words
from plan_compiler.diagnostics.faults import TraceStep
from plan_compiler.diagnostics.report import Report
from plan_compiler.plan.bounds import max_steps
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import Stage
from plan_compiler.registry import Registry
from plan_compiler.registry.shapes import allowed_values
from plan_compiler.render.explain import kind_origin, visit_limit
from plan_compiler.render.picture import Picture, arrow_id, when
from plan_compiler.render.svg import MOST_DRAWN, draw
from plan_compiler.render.terminal import notes, tally


def page(report: Report) -> str:
    flow, registry = report.flow, report.criteria.registry
    picture = Picture.of(flow, report.diagnostics)
    style, script = _asset("page.css"), _asset("page.js")
    too_large = f"<p>This plan is too large to draw: the limit is {MOST_DRAWN:,} stages and edges, or 30 seconds.</p>"
    stages = list(flow.stages.values()) if flow else []
    return Template(_asset("page.html")).substitute(
        policy=f"default-src 'none'; style-src '{_hash(style)}'; script-src '{_hash(script)}'",
        style=style,
        script=script,
        source=_text(report.source),
        config=_text(report.config),
        goal=_text(clipped(flow.plan.goal, 300) if flow else report.source),
        status="accepted" if report.ok else "rejected",
        summary=tally(report)
        + (
            f". A run executes at most {counted(max_steps(flow, report.criteria.registry.kinds), 'stage')}."
            if flow
            else "."
        ),
        graph=draw(picture) or too_large,
        faults="\n".join(_fault(found, picture, flow) for found in for_output(report.diagnostics)) or "<p>None.</p>",
        choices="".join(f'<option value="{picture.boxes[stage.id].id}">{_text(stage.id)}</option>' for stage in stages),
        stages="\n".join(_stage(stage, picture, flow, registry) for stage in stages if flow),
    )


def _fault(found: Diagnostic, picture: Picture, flow: Flow | None) -> str:
    own = [picture.boxes[found.stage].id] if found.stage and found.stage in picture.boxes else []
    section, index = [*(found.pointer_in_plan or "").split("/"), "", ""][1:3]
    parts = [f"e{index}"] if section == "edges" and index else own
    body = []
    if place := found.location:
        body.append(f'<p class="place">{_text(place.file or "")}:{place.line}:{place.column}</p>')
        if place.marked:
            body.append(
                f"<pre>{_text(place.before.lstrip())}<mark>{_text(place.marked)}</mark>{_text(place.after)}</pre>"
            )
    if found.trace is not None and flow:
        steps = "".join(
            f'<li><button data-parts="{" ".join(ids)}">{_prose(text)}</button></li>'
            for text, ids in _steps(found, picture, flow)
        )
        body.append(f'<ol class="steps" aria-label="The run that shows it">{steps}</ol>')
    body += (f"<p><b>{title.title()}:</b> {_prose(text)}</p>" for title, text in notes(found) if title != "run")
    summary = f'<summary><span class="code">{found.severity}: {found.code}</span> {_prose(found.message)}</summary>'
    attributes = f'name="fault" class="{found.severity}" data-parts="{" ".join(parts)}"'
    return f"<details {attributes}>{summary}{''.join(body)}</details>"


def _steps(found: Diagnostic, picture: Picture, flow: Flow) -> Iterator[tuple[str, list[str]]]:
    """Each sentence, with the boxes and arrows that it lights."""
    last = flow.plan.start
    for step in found.trace or ():
        if isinstance(step, TraceStep):
            yield step_in_words(step), [picture.boxes[step.stage].id, *([arrow_id(step.edge)] if step.edge else [])]
            last = step.edge.target if step.edge else step.stage
        else:
            yield step_in_words(step), [picture.boxes[None].id]
    yield found.ending, [picture.boxes[last].id]


def _stage(stage: Stage, picture: Picture, flow: Flow, registry: Registry) -> str:
    kind = registry.kinds.get(stage.kind)
    fields = (
        [f"`{name}`: {allowed_values(kind.branches(name), MOST_LISTED)}" for name in kind.schema.shape.fields()]
        if kind
        else []
    )
    prompt = "\n".join(map(_text, stage.prompt.expandtabs(4).splitlines()))
    rows = {
        "Prompt": f'<div class="prompt">{prompt}</div>' if prompt else "none",
        "Overwrites" if stage.overwrites else "Fills": _prose(f"`{stage.produces}`"),
        "Kind": _prose(f"`{stage.kind}` ({kind_origin(stage)})"),
        "Needs": _list(
            [*(f"`{slot}`" for slot in stage.needs), *(f"`{slot}`, if filled" for slot in stage.optional_needs)]
        ),
        "Fields": _list(fields),
        "Edges": _list(f"to `{edge.target}` {when(edge, flow)}" for edge in flow.outgoing[stage.id]),
        **({"Visits": visit_limit(stage, flow)} if stage.id in flow.limits else {}),
        **{_text(key): _text(json.dumps(value, ensure_ascii=False)) for key, value in stage.extra.items()},
    }
    entries = "".join(f"<dt>{title}</dt><dd>{value}</dd>" for title, value in rows.items())
    return f'<dl id="about-{picture.boxes[stage.id].id}" hidden>{entries}</dl>'


def _list(items: Iterable[str]) -> str:
    entries = "".join(f"<li>{_prose(item)}</li>" for item in items)
    return f"<ul>{entries}</ul>" if entries else "none"


def _text(text: str) -> str:
    return escape(printable(text))


def _prose(text: str) -> str:
    """With what stands between backticks set as code."""
    parts = _text(text).split("`")
    return (
        "".join(f"<code>{part}</code>" if place % 2 else part for place, part in enumerate(parts))
        if len(parts) % 2
        else _text(text)
    )


def _asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}"
