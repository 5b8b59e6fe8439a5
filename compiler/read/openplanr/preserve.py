"""Find all that a task's body says under Preserve, however it is written.

The format takes only a code span that opens a bullet for a path. An agent reads the rest too, so the scope check does.
"""

import re
from collections.abc import Iterator
from typing import Final

from attrs import frozen
from markdown_it import MarkdownIt

from plan_compiler.read.openplanr.markdown import folded

_BLOCKS: Final = MarkdownIt("commonmark").disable("inline")
_HANDS_OFF: Final = (
    r"preserved?|protected|keep|unchanged|untouched|read.only"
    r"|(?:do not|don.t|must not|not to|never) (?:touch|modify|change|edit)"
)
_TITLE: Final = re.compile(rf"(?:files )?(?:to )?(?:{_HANDS_OFF})(?: files| paths| list)?(?: ?[-\u2013\u2014:/] .*)?")
_LABEL: Final = re.compile(rf"[*_]*(?:{_HANDS_OFF})(?: \([^()]*\))?[*_]*:[*_]*\s*", re.IGNORECASE)
_NOTHING: Final = re.compile(r"[\W_]*+(?:none|nothing|n/a)?[\W_]*+", re.IGNORECASE)
_TOKEN: Final = re.compile(r"`++([^`]++)`++|((?:\{[^\s{}`]*+\}|[^\s`,;|<>\u2013\u2014])++)|[,;|\u2013\u2014]")
_JOINERS: Final = frozenset({",", ";", "|", "and", "or", "&", "+", "/"})
_DASHES: Final = frozenset("-\u2013\u2014")
_PLACE: Final = re.compile(r"(?::[0-9:]|::|#L?[0-9]).*")
# A label such as `**Preserve:**` has this depth, so that any heading ends its list.
_BELOW_HEADINGS: Final = 7


@frozen
class Mention:
    """A mention is a word or a code span that may be a path."""

    path: str
    # The line opens with the paths that it lists. A later one may be there to say which part of a file is meant.
    is_listed: bool
    # Ordinary words are mentions too, since `Makefile` is one.
    is_word: bool
    is_code: bool


@frozen
class PreserveLine:
    """A line under Preserve is a bullet, a paragraph, a subheading or a line of a code block."""

    text: str
    # A bullet asks for something, even if it names no path. A paragraph may be a mere remark.
    is_bullet: bool

    def mentions(self) -> Iterator[Mention]:
        tokens = list(_TOKEN.finditer(self.text.replace("](", "] (")))
        is_opening = True
        for token, following in zip(tokens, [*(token[0] for token in tokens[1:]), ","], strict=False):
            if token[0] in _JOINERS or not token[0].strip("*_"):
                continue
            path = token[1].strip() if token[1] else _undecorated(token[0])
            is_alone = is_opening and (following in _JOINERS | _DASHES or following.startswith("("))
            is_word = not (token[1] or is_alone or re.search(r"[./*]", path))
            is_opening = is_opening and not is_word and token[0] not in _DASHES
            yield Mention(path, is_opening and not _PLACE.search(path), is_word, bool(token[1]))
            if token[1] and re.search(r"[\s,]", path):
                yield from (Mention(part, False, False, False) for part in re.findall(r"[^\s,]+", path) if "." in part)


def without_line_number(path: str) -> str:
    return _PLACE.sub("", path)


def spellings(mention: Mention) -> list[str]:
    """Return the paths that a mention may stand for: as it is written, and without a line number or markup."""
    path = without_line_number(mention.path).replace("\\_", "_").replace("\\*", "*").replace("\\", "/")
    paths = (mention.path, path, *(() if mention.is_code else (path.strip("*_"), path.strip("[]()"))))
    return [path for path in dict.fromkeys(path.removeprefix("./").strip("/") for path in paths) if path]


def preserve_lines(body: str) -> Iterator[PreserveLine]:
    for line in _lines(body):
        if not _NOTHING.fullmatch(line.text) and line.text != "`path/to/protected-file.ext`":
            yield line


def _lines(body: str) -> Iterator[PreserveLine]:
    # `depth` is that of the heading whose Preserve list is open, or 0.
    in_files, depth = False, 0
    tokens = _BLOCKS.parse(body)
    for index, token in enumerate(tokens):
        if token.type in ("fence", "code_block", "html_block") and depth:
            text = re.sub(r"(?s)<!--.*?(?:-->|\Z)", "", token.content)
            yield from (PreserveLine(line.strip(), False) for line in text.split("\n"))
        if token.type != "inline":
            continue
        text = re.sub(r"\A\[[ xX]\] ", "", " ".join(token.content.split()))
        title, opener = folded(text), tokens[index - 1]
        if opener.type == "heading_open":
            level = int(opener.tag[1])
            in_files = title.startswith("files") if level <= 2 else in_files
            if level <= depth or title in ("create", "modify"):
                depth = 0
            if depth:
                yield PreserveLine(text, False)
            elif _TITLE.fullmatch(title) or (in_files and re.search(rf"\b(?:{_HANDS_OFF})\b", title)):
                depth = level
        elif title in ("create", "modify"):
            depth = 0
        elif (label := _LABEL.match(text)) and text[label.end() :] and (in_files or depth):
            yield PreserveLine(text[label.end() :], True)
        elif in_files and _TITLE.fullmatch(title) and "`" not in title:
            depth = depth or _BELOW_HEADINGS
        elif depth:
            yield PreserveLine(text, tokens[index - 2].type == "list_item_open")


def _undecorated(word: str) -> str:
    """Return a word without the quotes, emphasis and punctuation of the sentence around it."""
    word = word.lstrip("\"'\u201c\u2018").rstrip("\"'\u201d\u2019.:!?")
    for opening, closing in ("()", "[]", ("**", "**")):
        if word.startswith(opening) and word.endswith(closing):
            word = word[len(opening) : -len(closing)]
    return word.strip("()") if word.count("(") != word.count(")") else word
