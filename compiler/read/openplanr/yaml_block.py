"""Read a stretch of YAML 1.2 as JSON data, with the place of each part. No tag is ever acted on."""

import re
from itertools import accumulate
from typing import Final

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from plan_compiler.base.codes import Code
from plan_compiler.base.json_values import MAX_DEPTH, Json, NotJson, plain_copy
from plan_compiler.base.source import Position, Source, Span
from plan_compiler.base.words import clipped, quote
from plan_compiler.diagnostics.document import Document
from plan_compiler.diagnostics.faults import Fault, Refusal

_LONGEST: Final = 128 * 1024
# Aliases may repeat a part, but not blow the text up.
_MOST_GROWTH: Final = 10
_CORE: Final = "tag:yaml.org,2002:"
_TYPED: Final = frozenset(_CORE + name for name in ("null", "bool", "int", "float"))


def read_yaml(source: Source, start: int, end: int) -> Document:
    room = _MOST_GROWTH * (end - start + 1)

    def refusal(code: Code, offset: int, message: str, advice: str) -> Refusal:
        return Refusal(Fault(code, None, message, advice, span=Span(source, start + offset, start + offset + 1)))

    def convert(node: Node, depth: int) -> tuple[Json, Position]:
        nonlocal room
        offset = node.start_mark.index
        room -= 1 + (len(node.value) if isinstance(node, ScalarNode) else 0)
        if room < 0 or depth > MAX_DEPTH:
            raise refusal(Code.LIMIT_EXCEEDED, offset, too_large, "write the values out, with no aliases")
        if not str(node.tag).startswith(_CORE) or "/" in str(node.tag):
            raise refusal(Code.INVALID_SYNTAX, offset, f"the YAML has the tag {quote(str(node.tag))}", "remove it")
        span = start + offset, start + node.end_mark.index
        position = Position(span, span)
        if isinstance(node, ScalarNode):
            # Anything else stays text: YAML 1.2 has no dates.
            return yaml.constructor.construct_object(node) if node.tag in _TYPED else node.value, position
        if not isinstance(node, MappingNode):
            items = [convert(item, depth + 1) for item in node.value]
            position.children = {index: inner for index, (_, inner) in enumerate(items)}
            return [value for value, _ in items], position
        members = {}
        for key, item in node.value:
            if not isinstance(key, ScalarNode):
                raise refusal(Code.INVALID_SYNTAX, key.start_mark.index, "a YAML key is not plain text", "quote it")
            if key.value in members:
                message = f"the key {quote(key.value)} stands twice, so one of its values would be lost"
                raise refusal(Code.DUPLICATE_KEY, key.start_mark.index, message, "keep one of them")
            members[key.value], position.children[key.value] = convert(item, depth + 1)
            position.children[key.value].key = start + key.start_mark.index, start + key.end_mark.index
        return members, position

    too_large = f"the YAML is over 128 KiB, over {MAX_DEPTH} deep, or has aliases that multiply it, so it was not read"
    # The YAML scanner takes seconds over a thousand open brackets.
    depths = accumulate(1 if bracket in "[{" else -1 for bracket in re.findall(r"[][{}]", source.text[start:end]))
    if end - start > _LONGEST or max(depths, default=0) > 2 * MAX_DEPTH:
        raise refusal(Code.LIMIT_EXCEEDED, 0, too_large, "keep it flat, and move long text into the body")
    yaml = YAML(typ="safe", pure=True)
    # YAML lets an anchor be defined again.
    yaml.composer.warn_double_anchors = False
    try:
        root = yaml.compose(source.text[start:end])
        data, positions = convert(root, 1) if root else (None, Position((start, start), (start, start)))
        return Document(plain_copy(data), "json", source, lambda: positions)
    except RecursionError:
        raise refusal(Code.LIMIT_EXCEEDED, 0, too_large, "nest it less deeply") from None
    except (YAMLError, NotJson, ValueError, KeyError, IndexError, AssertionError) as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None) or str(error)
        advice = "indent with spaces, and put a value that holds `: ` or starts with a sign in double quotes"
        raise refusal(
            Code.INVALID_SYNTAX, mark.index if mark else 0, f"the YAML is not valid: {clipped(problem, 200)}", advice
        ) from None
