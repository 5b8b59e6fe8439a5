"""Write diagnostics for tools: JSON lines, SARIF, GitHub annotations and the v3 error envelope."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import quote

from plan_compiler.base.codes import WARNINGS, Code
from plan_compiler.base.json_values import Json, Keys
from plan_compiler.base.version import VERSION
from plan_compiler.base.words import printable
from plan_compiler.diagnostics.diagnostic import Diagnostic, for_output
from plan_compiler.diagnostics.report import Report
from plan_compiler.render.terminal import in_full, tally


def json_line(report: Report, digest: str | None) -> str:
    return _dumps(
        {
            "source": report.source,
            "config": report.config,
            "ok": report.ok,
            "digest": digest,
            "diagnostics": [found.to_dict() for found in for_output(report.diagnostics)],
        }
    )


def annotations(report: Report) -> str:
    def escaped(text: str, special: str = "%\r\n") -> str:
        return re.sub(f"[{special}]", lambda match: f"%{ord(match[0]):02X}", text)

    lines = []
    for found in for_output(report.diagnostics):
        file = _from_the_root(found.file or report.source).as_posix()
        stated = {"file": file, "line": found.line, "col": found.column, "title": found.code}
        place = ",".join(f"{key}={escaped(printable(str(value)), '%:,')}" for key, value in stated.items() if value)
        lines.append(f"::{found.severity} {place}::{escaped(in_full(found))}\n")
    # The verdict comes first, so that no file name can open a line.
    verdict = f"{'accepted' if report.ok else 'rejected'}{tally(report)}"
    return "".join(lines) + printable(f"{verdict}: {report.source} (config: {report.config})") + "\n"


def sarif_results(report: Report) -> Iterator[Json]:
    for found in for_output(report.diagnostics):
        path = _from_the_root(found.file or report.source)
        uri = path.as_uri() if path.is_absolute() else quote(path.as_posix(), errors="surrogateescape")
        # Braces would be read as placeholders, and brackets as links.
        text = re.sub(r"[][\\]", r"\\\g<0>", in_full(found)).replace("{", "{{").replace("}", "}}")
        yield {
            "ruleId": found.code,
            "level": found.severity,
            "message": {"text": text},
            "locations": [{"physicalLocation": {"artifactLocation": {"uri": uri}, "region": _region(found)}}],
            "properties": {"pointer": found.pointer, "config": report.config},
        }


def sarif_log(results: Iterable[Json]) -> str:
    from plan_compiler.diagnostics.rules import rules

    descriptors = [
        {
            "id": rule.code,
            "shortDescription": {"text": rule.catches},
            "fullDescription": {"text": rule.why},
            "help": {
                "text": f"{rule.catches} {rule.why} `plan-compile --print rules` has a wrong and a corrected plan."
            },
            "defaultConfiguration": {"level": "warning" if rule.code in WARNINGS else "error"},
        }
        for rule in rules()
    ]
    tool = {"driver": {"name": "plan-compiler", "version": VERSION, "rules": descriptors}}
    run = {"tool": tool, "columnKind": "unicodeCodePoints", "results": list(results)}
    return _dumps({"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]})


def envelope(report: Report) -> str:
    """Return the first error as the tools of plan.json v3 report it, or nothing for an accepted plan."""
    errors = [fault for fault in (*(fault for _, fault in report.faults), *report.external) if not fault.is_warning]
    if not errors:
        return ""
    fault, data = errors[0], report.document.data
    place, value = _follow(data, fault.place)
    more = f" (and {len(errors) - 1:,} more)" if len(errors) > 1 else ""
    error: dict[str, Json] = {"code": "schema_violation", "message": f"{place}: {fault.message}{more}"}
    if fault.code == Code.UNKNOWN_KEY:
        value = fault.place[-1]
    if isinstance(value, str | int | float):
        error["invalid_value"] = value if isinstance(value, str) else json.dumps(value)
    if report.format == "v3" and fault.place == ("schema_version",):
        wanted = {"supported": [3]} if fault.code == Code.UNSUPPORTED_VERSION else {"type": "integer"}
        error["expected"] = {"field": "schema_version", **wanted}
    elif report.format == "v3" and fault.code == Code.UNKNOWN_KEY and fault.place[:-2] != ("acceptance",):
        error["expected"] = {"tolerated_optional": []}
    return _dumps({"schema_version": 1, "error": error})


def _follow(data: Json, keys: Keys) -> tuple[str, Json]:
    """Return a place as v3 names it, chunks by id and the rest by index, and the value there."""
    place = ""
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else data[int(key)] if isinstance(data, list) else None
        name = data.get("id", key) if place == ".chunks" and isinstance(data, dict) else key
        place += f"[{name}]" if isinstance(key, int) else f".{key}"
    return place[1:] or "<plan>", data


def _from_the_root(file: str) -> Path:
    """A CI service finds a file by its path in the repository, wherever the command was started."""
    path = Path(file)
    if not path.exists():
        return path
    real = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
    roots = (folder for folder in (Path.cwd(), *Path.cwd().parents, *real.parents) if (folder / ".git").exists())
    return next((real.relative_to(root) for root in roots if real.is_relative_to(root)), path)


def _region(found: Diagnostic) -> dict[str, int]:
    """Code scanning shows no result without one, so a fault of the whole file stands at its start."""
    place = found.location
    line, column, width = (place.line, place.column, len(place.marked)) if place else (1, 1, 0)
    return {"startLine": line, "endLine": line, "startColumn": column, "endColumn": column + width}


def _dumps(data: Json) -> str:
    # GitHub's runner obeys `##[command]` anywhere in a line.
    return json.dumps(data).replace("##[", "##\\u005b") + "\n"
