"""`--emit lock` and `--fix`: one plan in, one document out."""

import sys
from argparse import Namespace
from contextlib import suppress
from pathlib import Path

import tomli

from plan_compiler.architect.prompt import plan_text
from plan_compiler.base.json_values import Json
from plan_compiler.base.words import printable
from plan_compiler.check.fixes.repair import Repair
from plan_compiler.check.pipeline import compiled_from, examine
from plan_compiler.cli.destination import deliver, is_stream, is_the_plan, refuse_to_replace
from plan_compiler.cli.encoding import encoded_like, escaped, with_line_endings_of
from plan_compiler.cli.options import UsageError
from plan_compiler.diagnostics.document import Document
from plan_compiler.diagnostics.report import Report
from plan_compiler.read.load import is_toml
from plan_compiler.runtime.lock import Lock


def write_lock(report: Report, path: Path | None, options: Namespace) -> None:
    if not report.ok:
        return
    output: Path | None = options.output
    lock = compiled_from(report, path).lock(Lock.read(options.parent) if options.parent else None)
    if output is None or is_stream(output):
        deliver(lock.to_json(), path, options)
    else:
        refuse_to_replace(output, path, options)
        lock.write(output)


def fix(report: Report, original: bytes | Path, path: Path | None, options: Namespace) -> Report:
    """The report on what was written. Nothing is written for a plan that could not be read whole."""
    if report.format != "native" or isinstance(original, Path):
        raise UsageError("--fix repairs native plans only")
    document = report.document
    if not isinstance(document.data, dict) or document.repeated_keys:
        return report
    repaired = Repair(report)
    as_toml = is_toml(str(options.output)) if options.output else document.syntax == "toml"
    keeps_syntax = as_toml == (document.syntax == "toml")
    if document.source and not repaired.fixes and keeps_syntax:
        text = document.source.text
    elif as_toml:
        text = _toml_text(document, repaired)
    else:
        text = escaped(plan_text(repaired.report.document.data), as_toml=False)
    if is_stream(options.output):
        deliver(with_line_endings_of(original, _for_display(text, as_toml)), path, options)
    elif repaired.fixes and document.is_wrapped and is_the_plan(options.output, path):
        raise UsageError(f"{options.output} has text around the plan, which would be lost; give -o another file")
    else:
        ended = with_line_endings_of(original, text)
        deliver(encoded_like(original, ended) if keeps_syntax else ended, path, options)
    lines = [f"fixed: {printable(applied.description)}" for applied in repaired.fixes] or ["no fix applies"]
    lines += [] if repaired.is_complete else ["stopped at the limit on work; run --fix on the result to go on"]
    print(*lines, sep="\n", file=sys.stderr)
    return examine(text, report.criteria, "native", str(options.output or f"<repaired>{'.toml' * as_toml}"))


def _for_display(text: str, as_toml: bool) -> str:
    shown = escaped(text, as_toml)
    # TOML reads no escapes between single quotes.
    with suppress(ValueError):
        if not as_toml or tomli.loads(shown) == tomli.loads(text):
            return shown
    raise UsageError("a single-quoted string in the plan cannot be shown safely; give -o a file")


def _toml_text(document: Document, repaired: Repair) -> str:
    """A TOML plan is patched where it stands, so that its comments are kept."""
    import tomlkit

    data = repaired.report.document.data
    try:
        if document.syntax != "toml" or document.source is None:
            return tomlkit.dumps(_without_nulls(data))
        edited = tomlkit.parse(document.source.text.removesuffix("\n") + "\n")
        for applied in repaired.fixes:
            applied.apply_in_place(edited)
        if tomli.loads(text := tomlkit.dumps(edited)) == data:
            return text
    except (tomlkit.exceptions.TOMLKitError, ValueError, TypeError):
        pass
    raise UsageError("the repaired plan cannot be written as TOML without loss; give -o a .json file")


def _without_nulls(data: Json) -> Json:
    """TOML has no null, and for an optional key null is the same as leaving it out."""
    if isinstance(data, dict):
        return {key: _without_nulls(item) for key, item in data.items() if item is not None or key == "value"}
    return [_without_nulls(item) for item in data] if isinstance(data, list) else data
