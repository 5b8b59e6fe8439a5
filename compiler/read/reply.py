"""This module finds the plan in a model's reply."""

import json

from plan_compiler.base.codes import Code
from plan_compiler.base.json_values import Json
from plan_compiler.base.replies import PLAN, UnreadableReply, find_object
from plan_compiler.base.source import Source, Span
from plan_compiler.diagnostics.faults import Fault, Refusal


def extract_json(source: Source, decoder: json.JSONDecoder) -> tuple[Json, int]:
    """Return the plan in a reply and the offset at which it starts."""
    try:
        return find_object(source.text, decoder, PLAN)
    except UnreadableReply as error:
        span = Span(source, error.offset, error.offset + 1)
        fault = Fault(Code.INVALID_SYNTAX, None, error.message, error.advice, label=error.label, span=span)
        raise Refusal(fault) from None
