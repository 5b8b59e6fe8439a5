"""The pane of a run's actions, refusals and holds, each with who let it through or stopped it."""

from collections.abc import Mapping, Sequence

from plan_compiler.base.words import counted
from plan_compiler.render.page.markup import Content, Html, Templates, bullets, facts, prose, story, story_row, tag
from plan_compiler.render.page.step_details import in_brief, item_label
from plan_compiler.render.phrases import moment
from plan_compiler.render.picture import Picture
from plan_compiler.render.run_view import AuditView


def audit(rows: Sequence[AuditView], picture: Picture, templates: Templates, row_of: Mapping[str, str]) -> Content:
    """`row_of` gives the id of each step's row in the run."""

    def told(row: AuditView, place: int) -> Html:
        # A gate that refuses names who did.
        by = row.by and not (row.is_refusal and row.gates) and f"by {row.by}"
        remarks = [row.why and in_brief(row.why), *row.gates, by]
        label = [item_label(row.items), prose(row.headline), (tag("small", prose(text)) for text in remarks if text)]
        details = {
            "Key": row.key and tag("code", row.key),
            "At": None if row.at is None else moment(row.at),
            "By": prose(row.by),
            "Gates": bullets(map(prose, row.gates)),
            "Why": row.why and prose(row.why),
            "Inputs": templates.slots(row.inputs) if row.inputs else None,
            "Result": None if row.result is None else templates.value(row.result),
            "Step": tag("button.link", row.step, data_row=row_of.get(row.step, "")),
        }
        more, tone = templates.place_for(facts(details)), "warning" if row.is_refusal else ""
        return story_row(label, picture.arrival(row.stage)[:1], more, tone=tone, is_counted=False, id=f"a{place}")

    refusals = sum(row.is_refusal for row in rows)
    heading = f"{counted(len(rows), 'entry', 'entries')}, with {counted(refusals, 'refusal')}."
    listed = (told(row, place) for place, row in enumerate(rows))
    return [tag("div.standing", tag("b", heading)), story(listed, "Actions, refusals and holds", is_run=False)]
