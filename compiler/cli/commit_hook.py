"""`--pre-commit` works out which plans a commit bears on.

pre-commit passes only the changed files that match the hook's `files`. A changed config or schema bears on every plan,
and a schema may have any name, so the hook runs on every commit and asks git what else has changed.
"""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Final

from plan_compiler.base.git import GitError, git_paths
from plan_compiler.cli.console import UsageError
from plan_compiler.cli.file_arguments import schemas_named_in
from plan_compiler.cli.options import Options
from plan_compiler.registry.config import CONFIG_NAME

# This repeats `files` of .pre-commit-hooks.yaml, which is not installed with the package.
DEFAULT_FILES: Final = (
    r"(^|/|\.)plan\.(json|toml)$|(^|/)\.planr/specs/[^/]+/(SPEC-|stories/US-|tasks/T-)[^/]*\.md$"
    r"|(^|/)artifacts\.config\.toml$"
)
_SETTINGS: Final = Path(".pre-commit-config.yaml")


def is_checkout() -> bool:
    """Tell whether pre-commit runs the hook after a checkout, where nothing is committed and nothing may fail."""
    return "PRE_COMMIT_CHECKOUT_TYPE" in os.environ


def plans_to_check(options: Options) -> list[str]:
    """Return the plans that were passed and, if a config may have changed, all others. No config or schema is one."""
    try:
        tracked, changed = _listed("ls-files", "-z"), [*options.plans, *_changed_files()]
    except GitError as error:
        raise UsageError(f"--pre-commit: {error}") from None
    configs = {Path(name) for name in (*tracked, *changed, CONFIG_NAME) if Path(name).name == CONFIG_NAME}
    found = {_real(file) for config in configs for file in (config, *schemas_named_in(config))}
    config = options.loaded_config
    named = set(map(_real, config.files)) if config else set()
    # Git lists a changed submodule as a folder, so the folders above each file count too.
    watched = {part for file in named or found for part in (file, *file.parents)}
    plans = list(options.plans)
    # Python may read any file, so such a config may have changed with any commit.
    if (config and config.is_python) or not watched.isdisjoint(map(_real, changed)):
        plans += filter(os.path.lexists, _plan_files(tracked, options.arguments))
    not_plans = found | named
    return [name for name in dict.fromkeys(plans) if _real(name) not in not_plans]


def _changed_files() -> list[str]:
    start, end = (os.environ.get(f"PRE_COMMIT_{side}_REF") for side in ("FROM", "TO"))
    if start and end:
        # The two trees are compared directly, since a shallow clone may lack their merge base.
        return _listed("diff", "-z", "--name-only", "--no-renames", "--end-of-options", f"{start}..{end}")
    entries = _listed("status", "-z", "--porcelain", "--no-renames", "--untracked-files=no")
    return [entry[3:] for entry in entries]


def _listed(*arguments: str) -> list[str]:
    return git_paths(Path(), *arguments, as_hook=True)


def _real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))


def _plan_files(names: Sequence[str], arguments: Sequence[str]) -> list[str]:
    """Return the names that the user's `files` and `exclude` say are plans."""
    # No other use of the command should wait for YAML to load.
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    try:
        settings = YAML(typ="safe", pure=True).load(_SETTINGS) if _SETTINGS.exists() else {"repos": []}
        hooks = [hook for repo in settings["repos"] for hook in repo["hooks"] if hook["id"] == "plan-compile"]
        # The hook may be listed several times, and only its `args` tell which entry is running.
        given = [argument for argument in arguments if argument != "--pre-commit"]
        fitting = [hook for hook in hooks if given[: len(_args(hook))] == _args(hook)]
        longest = max(map(_args, fitting), key=len, default=[])
        running = [{"files": DEFAULT_FILES} | hook for hook in fitting or [{}] if _args(hook) == longest]
        return [name for name in names if _selects(settings, name) and any(_selects(hook, name) for hook in running)]
    except (YAMLError, re.error, AttributeError, KeyError, TypeError) as error:
        raise UsageError(f"{_SETTINGS}: cannot tell which files are plans: {error}") from None


def _args(hook: Mapping[str, Any]) -> list[str]:
    return list(hook.get("args", ()))


def _selects(table: Mapping[str, Any], name: str) -> bool:
    return bool(re.search(table.get("files", ""), name)) and not re.search(table.get("exclude", "^$"), name)
