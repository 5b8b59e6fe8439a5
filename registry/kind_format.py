from plan_compiler.registry.demands import Demands
from plan_compiler.registry.formats import kind_format as kind_format
from plan_compiler.registry.formats import portable_format as portable_format
from plan_compiler.registry.formats import response_format
from plan_compiler.registry.schema import Schema
from plan_compiler.registry.structured_output import Node


def format_if_any(schema: Schema, stated: tuple[str, ...] = ()) -> Node | None:
    return response_format("answer", schema, Demands(stated))
