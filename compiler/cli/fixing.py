"""`--fix` repairs a plan, and writes it in the syntax, encoding and line endings that it came in."""

import json
import re
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Final

import tomli

from plan_compiler.architect.prompt import plan_text
from plan_compiler.base.json_values import Json
from plan_compiler.base.words import is_harmless, printable
from plan_compiler.check.fixes.repair import Repair
from plan_compiler.check.pipeline import examine
from plan_compiler.cli.console import UsageError
from plan_compiler.cli.options import Options
from plan_compiler.cli.output import is_same_file, is_stream, write_output
from plan_compiler.diagnostics.document import Document
from plan_compiler.diagnostics.report import Report
from plan_compiler.read.load import is_toml

# What a CI runner takes for the start of a command, and every character that is not plain ASCII text.
_SUSPECT: Final = re.compile(r"(?<=##)\[|^([ \t]*:):|[^\t\n -~]", re.MULTILINE)


def fix(report: Report, original: bytes | Path, path: Path | None, options: Options) -> Report:
    """Write the repaired plan, and return the report on it. A plan that could not be read whole is not written."""
    if report.format != "native" or isinstance(original, Path):
        raise UsageError("--fix repairs native plans only")
    document, output = report.document, options.output
    if not isinstance(document.data, dict) or document.repeated_keys:
        return report
    repair = Repair(report)
    as_toml = is_toml(str(output)) if output else document.syntax == "toml"
    keeps_syntax = as_toml == (document.syntax == "toml")
    is_unchanged = keeps_syntax and not repair.fixes
    if is_unchanged and document.source:
        text = document.source.text
    elif as_toml:
        text = _toml_text(document, repair)
    else:
        text = _escaped(plan_text(repair.report.document.data), as_toml=False)

    codec, mark, ending = _text_style(original)
    content: str | bytes
    if output is None or is_stream(output):
        content = _safe_to_show(text, as_toml).replace("\n", ending)
    elif is_unchanged:
        content = original
    elif document.is_wrapped and is_same_file(output, path or 0):
        raise UsageError(f"{output} has text around the plan, which would be lost; give -o another file")
    else:
        content = (mark + text.replace("\n", ending)).encode(codec) if keeps_syntax else text.replace("\n", ending)
    write_output(content, output, options.protected_files(path))

    lines = [f"fixed: {printable(applied.description)}" for applied in repair.fixes] or ["no fix applies"]
    lines += [] if repair.is_complete else ["stopped at the limit on work; run --fix on the result to go on"]
    print(*lines, sep="\n", file=sys.stderr)
    return examine(text, report.criteria, "native", str(output or f"<repaired>{'.toml' * as_toml}"))


def _text_style(content: bytes) -> tuple[str, str, str]:
    """Return a file's codec, its byte-order mark if it has one, and its commonest line ending."""
    codec = json.detect_encoding(content).removesuffix("-sig")
    if codec in ("utf-16", "utf-32"):
        # These two codecs would write this machine's byte order, and not the file's.
        codec += "-le" if content[0] == 0xFF else "-be"
    text = content.decode(codec)
    endings = Counter(re.findall(r"\r\n?|\n", text) or ["\n"])
    return codec, "\ufeff" * text.startswith("\ufeff"), endings.most_common(1)[0][0]


def _safe_to_show(text: str, as_toml: bool) -> str:
    shown = _escaped(text, as_toml)
    # TOML reads no escapes between single quotes.
    with suppress(ValueError):
        if not as_toml or tomli.loads(shown) == tomli.loads(text):
            return shown
    raise UsageError("a single-quoted string in the plan cannot be shown safely; give -o a file")


def _escaped(text: str, as_toml: bool) -> str:
    """Return the text with an escape for each character that a terminal or a CI runner would obey or hide."""

    def escape(match: re.Match[str]) -> str:
        before, char = match[0][:-1], match[0][-1]
        if not char.isascii() and is_harmless(match):
            return char
        if ord(char) <= 0xFFFF:
            return f"{before}\\u{ord(char):04x}"
        return f"\\U{ord(char):08x}" if as_toml else json.dumps(char)[1:-1]

    return _SUSPECT.sub(escape, text)


def _toml_text(document: Document, repair: Repair) -> str:
    """Return the repaired plan as TOML. A plan that came as TOML is patched where it stands, to keep its comments."""
    import tomlkit

    data = repair.report.document.data
    with suppress(tomlkit.exceptions.TOMLKitError, ValueError, TypeError):
        if document.syntax != "toml" or document.source is None:
            return tomlkit.dumps(_without_nulls(data))
        edited = tomlkit.parse(document.source.text.removesuffix("\n") + "\n")
        for applied in repair.fixes:
            applied.apply_in_place(edited)
        if tomli.loads(text := tomlkit.dumps(edited)) == data:
            return text
    raise UsageError("the repaired plan cannot be written as TOML without loss; give -o a .json file")


def _without_nulls(data: Json) -> Json:
    """Drop the optional keys that are null. TOML has no null, and leaving such a key out means the same."""
    if isinstance(data, dict):
        return {key: _without_nulls(item) for key, item in data.items() if item is not None or key == "value"}
    return [_without_nulls(item) for item in data] if isinstance(data, list) else data
