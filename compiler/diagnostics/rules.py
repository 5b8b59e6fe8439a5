"""Read rules.toml, the one source of `--print rules`, docs/rules.md and SARIF's descriptions."""

import difflib
from collections.abc import Iterator
from functools import cache
from importlib.resources import files

import tomli
from attrs import frozen

from plan_compiler.base.codes import WARNINGS


@frozen
class RuleEntry:
    code: str
    group: str
    catches: str
    why: str
    # Maps the name of each file of the example to its text.
    wrong: dict[str, str]
    right: dict[str, str]
    # Beside the plan, the example may need an addition to the bundled config, and flags for the command.
    config: str = ""
    flags: str = ""


@cache
def rules() -> tuple[RuleEntry, ...]:
    source = tomli.loads(files(__package__).joinpath("rules.toml").read_text(encoding="utf-8"))
    found = []
    for group, entries in source["rules"].items():
        for code, entry in entries.items():
            right = source["examples"][entry.pop("example")]
            wrong = dict(right)
            for good, bad in entry.pop("mistake"):
                name = next(name for name, text in wrong.items() if good in text)
                wrong[name] = wrong[name].replace(good, bad, 1)
            wrong = {name: text for name, text in wrong.items() if name != entry.get("lacks")}
            entry.pop("lacks", None)
            found.append(RuleEntry(code, group, wrong=wrong, right=right, **entry))
    return tuple(found)


def rules_page() -> str:
    lines = ["# Rules", "", "Look up a code here to see a plan that has the fault, and that plan corrected."]
    lines += ["`plan-compile --print rules` writes this page, and the tests compile every example.", ""]
    lines += ["| Code | Level | Catches |", "|---|---|---|"]
    for rule in rules():
        level = "warning" if rule.code in WARNINGS else "error"
        lines.append(f"| [`{rule.code}`](#{rule.code}) | {level} | {rule.catches} |")
    for group in dict.fromkeys(rule.group for rule in rules()):
        lines += ["", f"## {group}"]
        lines += (f"\n{part}" for rule in rules() if rule.group == group for part in _paragraphs(rule))
    return "\n".join(lines) + "\n"


def _paragraphs(rule: RuleEntry) -> Iterator[str]:
    yield from (f"### {rule.code}", f"{rule.catches} {rule.why}")
    if rule.config:
        yield f"With this in the config:\n\n```toml\n{rule.config}```"
    if rule.flags:
        yield f"With `{rule.flags}`:"
    if "plan.json" in rule.right:
        yield f"Wrong:\n\n```json\n{rule.wrong['plan.json']}```"
        yield f"Corrected:\n\n```json\n{rule.right['plan.json']}```"
        return
    for name, text in rule.right.items():
        changes = list(difflib.unified_diff(rule.wrong.get(name, "").splitlines(), text.splitlines(), n=1, lineterm=""))
        if shown := "".join(f"{line}".rstrip() + "\n" for line in changes[2:] if not line.startswith("@@")):
            yield f"In `{name}`, from wrong to corrected:\n\n```diff\n{shown}```"
