"""Parse one Markdown file into its frontmatter, its sections and the bullets of its file lists."""

import re
from collections.abc import Iterator
from typing import Final

from attrs import frozen
from markdown_it import MarkdownIt
from markdown_it.token import Token

from plan_compiler.base.codes import Code
from plan_compiler.base.json_values import Json
from plan_compiler.base.source import Source, Span
from plan_compiler.diagnostics.document import Document
from plan_compiler.diagnostics.faults import Name, Refusal
from plan_compiler.read.openplanr.yaml_block import read_yaml

LISTS: Final = ("create", "modify", "preserve")
# The list for the bullets that stand among the file lists but under none of them.
UNLISTED: Final = "unlisted"
# A subheading with these words does not go on with the Create or Modify list above it.
_HANDS_OFF: Final = re.compile(r"preserv|touch|\bnot\b|n't")
_OPENING: Final = re.compile(r"\s*+---[ \t]*\n")
_CLOSING: Final = re.compile(r"^---[ \t]*$", re.MULTILINE)
_BLOCKS: Final = MarkdownIt("commonmark").disable("inline")
_INLINE: Final = MarkdownIt("commonmark")


@frozen
class Bullet:
    name: Name
    # Only a code span that opens a bullet is a path.
    is_path: bool


@frozen
class SpecPage:
    """A page is the parsed file of a spec, a story or a task, and `role` says which."""

    role: str
    source: Source
    front: Document
    body: str
    # The second-level headings, as `folded` gives them.
    sections: frozenset[str]
    lists: dict[str, list[Bullet]]

    @property
    def id(self) -> Name:
        return self.name("id")

    def get(self, key: str) -> Json:
        return self.front.data.get(key)

    def name(self, *keys: str | int, text: str | None = None) -> Name:
        """Return a value of the frontmatter, with the place where it is written."""
        return Name(str(self.get(str(keys[0]))) if text is None else text, keys, self.front.span(keys))


def read_page(role: str, source: Source) -> SpecPage:
    top = Name("", span=Span(source, 0, 3))
    opening = _OPENING.match(source.text)
    if not opening or not (closing := _CLOSING.search(source.text, opening.end())):
        advice = "start the file with a line `---`, its keys, and another line `---`"
        raise Refusal(top.fault(Code.INVALID_SYNTAX, f"this {role} has no frontmatter, so it has no id", advice))
    front = read_yaml(source, opening.end(), closing.start())
    if not isinstance(front.data, dict) or not isinstance(front.data.get("id"), str):
        message = f"the frontmatter of this {role} is not a map with a string `id`, so nothing can refer to it"
        raise Refusal(top.fault(Code.INVALID_SHAPE, message, "write one `key: value` a line, starting with `id`"))
    body = source.text[closing.end() :]
    sections, lists = _outline(source, body, source.text.count("\n", 0, closing.end()))
    return SpecPage(role, source, front, "\n".join(line.rstrip() for line in body.strip().split("\n")), sections, lists)


def folded(heading: str) -> str:
    """Return a heading in lower case, without emphasis or a remark in parentheses at its end."""
    text = " ".join(heading.casefold().split()).strip("*_: ")
    return text.rpartition("(")[0].strip("*_: ") if text.endswith(")") and "(" in text else text


def _outline(source: Source, body: str, first_line: int) -> tuple[frozenset[str], dict[str, list[Bullet]]]:
    section, current = "", None
    sections, lists = set(), {name: list[Bullet]() for name in (*LISTS, UNLISTED)}
    tokens = _BLOCKS.parse(body)
    for index, token in enumerate(tokens):
        if token.type in ("heading_open", "paragraph_open") and token.level == 0:
            title = folded(tokens[index + 1].content)
            if token.tag in ("h1", "h2"):
                sections.add(section := title)
                current = UNLISTED if title in ("files", *LISTS) else None
            elif section == "files" and title in LISTS:
                current = title
            elif section == "files" and (token.tag == "h3" or (token.tag != "p" and _HANDS_OFF.search(title))):
                current = UNLISTED
        elif token.type == "list_item_open" and current and tokens[index + 1].type == "paragraph_open":
            lists[current] += _bullets(tokens[index + 2], source, first_line + (token.map or [0])[0])
    return frozenset(sections), lists


def _bullets(token: Token, source: Source, line: int) -> Iterator[Bullet]:
    """Yield what a list item opens with. A second path after a comma is yielded as a note, so that it is reported."""

    def bullet(text: str, is_path: bool) -> Bullet:
        start, end = source.line_starts[line : line + 2]
        start = max(source.text.find(text, start, end), start)
        return Bullet(Name(text, span=Span(source, start, start + len(text))), is_path)

    inline = _INLINE.parseInline(re.sub(r"\A\[[ xX]\]\s+", "", token.content))[0]
    parts = [part for part in inline.children or () if part.content]
    if not parts or parts[0].type != "code_inline":
        yield bullet(token.content.partition("\n")[0], False)
        return
    yield bullet(parts[0].content, True)
    if len(parts) > 2 and parts[1].content.strip() == "," and parts[2].type == "code_inline":
        yield bullet(parts[2].content, False)
