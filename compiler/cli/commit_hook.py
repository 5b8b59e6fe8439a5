"""`--pre-commit`: the plans that a commit bears on.

pre-commit passes only the changed files that match the hook's `files`. A schema may have any name and a user may set
`files`, so the hook runs on every commit and asks git what else has changed.
"""

import os
import re
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Final

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from plan_compiler.base.git import GitError, git
from plan_compiler.cli.config_files import schemas_named_in
from plan_compiler.cli.options import UsageError
from plan_compiler.registry.config import CONFIG_NAME

# As in .pre-commit-hooks.yaml, which is not installed.
USUAL_FILES: Final = (
    r"(^|/|\.)plan\.(json|toml)$|(^|/)\.planr/specs/[^/]+/(SPEC-|stories/US-|tasks/T-)[^/]*\.md$"
    r"|(^|/)artifacts\.config\.toml$"
)
_SETTINGS: Final = Path(".pre-commit-config.yaml")


def plans_to_check(options: Namespace) -> list[str]:
    """Those that were passed, and all of the repository's if a config has changed. Never a config or a schema."""
    try:
        tracked, changed = _listed("ls-files"), [*options.plans, *_changed()]
    except GitError as error:
        raise UsageError(f"--pre-commit: {error}") from None
    configs = {Path(name) for name in (*tracked, *changed, CONFIG_NAME) if Path(name).name == CONFIG_NAME}
    found = {_real(file) for config in configs for file in (config, *schemas_named_in(config))}
    named = set(map(_real, options.named_config.files)) if options.config else set()
    plans = list(options.plans)
    # A submodule is listed as a folder.
    if not {part for file in named or found for part in (file, *file.parents)}.isdisjoint(map(_real, changed)):
        plans += (name for name in _matching(tracked, options.arguments) if os.path.lexists(name))
    no_plans = found | named
    return [name for name in dict.fromkeys(plans) if _real(name) not in no_plans]


def _changed() -> list[str]:
    start, end = (os.environ.get(f"PRE_COMMIT_{side}_REF") for side in ("FROM", "TO"))
    if start and end:
        return _listed("diff", "--name-only", "--no-renames", "--end-of-options", f"{start}...{end}")
    return [line[3:] for line in _listed("status", "--porcelain", "--no-renames", "--untracked-files=no")]


def _listed(command: str, *arguments: str) -> list[str]:
    return os.fsdecode(git(Path(), command, "-z", *arguments)).split("\0")[:-1]


def _real(path: str | Path) -> Path:
    return Path(os.path.realpath(path)) if "\0" not in str(path) else Path(path)


def _matching(names: Sequence[str], arguments: Sequence[str]) -> list[str]:
    """The files that pre-commit would pass to this hook if they had all changed."""
    try:
        settings = YAML(typ="safe", pure=True).load(_SETTINGS) if _SETTINGS.exists() else {"repos": []}
        hooks = [{"files": USUAL_FILES} | hook for hook in list(_own_entries(settings, arguments)) or [{}]]
        return [name for name in names if _admits(settings, name) and any(_admits(hook, name) for hook in hooks)]
    except (YAMLError, re.error, AttributeError, KeyError, TypeError) as error:
        raise UsageError(f"{_SETTINGS}: cannot tell which files are plans: {error}") from None


def _own_entries(settings: Mapping[str, Any], arguments: Sequence[str]) -> Iterator[dict[str, Any]]:
    """The hook may be listed several times, and only its `args` tell which of them is running."""
    given = [argument for argument in arguments if argument != "--pre-commit"]
    hooks = (hook for repository in settings["repos"] for hook in repository["hooks"] if hook["id"] == "plan-compile")
    fitting = [(len(args), hook) for hook in hooks if given[: len(args := hook.get("args", []))] == args]
    return (hook for length, hook in fitting if length == max(length for length, _ in fitting))


def _admits(filters: Mapping[str, Any], name: str) -> bool:
    ending = Path(name).suffix[1:].lower()
    tags = {"file", "text", "non-executable", "markdown" if ending == "md" else ending}
    return (
        re.search(filters.get("files", ""), name) is not None
        and re.search(filters.get("exclude", "^$"), name) is None
        and tags.issuperset(filters.get("types", ()))
        and not tags.isdisjoint(filters.get("types_or") or tags)
        and tags.isdisjoint(filters.get("exclude_types", ()))
    )
