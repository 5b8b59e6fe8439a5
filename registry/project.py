"""The `[project]` and `[people]` tables: where a team keeps its runs, and who may answer their questions."""

import re
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Final

import attrs
from attrs import frozen

from plan_compiler.base.errors import RegistryError
from plan_compiler.base.json_values import Json
from plan_compiler.registry.config_shape import checked_table

_POSTGRES: Final = re.compile("postgres(ql)?://")
_URL: Final = re.compile(r"[\w+]+://")


@frozen
class Person:
    roles: tuple[str, ...]
    #: An Apprise URL, in which `${NAME}` is still to be read from the environment.
    notify: str | None = attrs.field(default=None, repr=False)

    def to_dict(self) -> dict[str, Json]:
        return {"roles": list(self.roles)} | ({} if self.notify is None else {"notify": self.notify})


@frozen
class Project:
    """Where the runs and the ledger are kept. Each path is absolute."""

    store: Path | None = None
    #: A string is a Postgres URL, which may hold a password.
    ledger: Path | str | None = attrs.field(default=None, repr=False)
    #: The address at which people reach the inbox.
    url: str | None = None

    def to_dict(self) -> dict[str, Json]:
        return {key: str(value) for key, value in attrs.asdict(self).items() if value is not None}


def checked_people(stated: Mapping[str, Person | Mapping[str, Json]]) -> dict[str, Person]:
    people: dict[str, Person] = {}
    spellings: dict[str, str] = {}
    for name, table in checked_table("people", stated).items() if stated else ():
        if not name or name != name.strip() or not name.isprintable():
            raise RegistryError(f"people: {name!r} is no name; it must be printable, with no space at either end")
        if (first := spellings.setdefault(unicodedata.normalize("NFKC", name).casefold(), name)) != name:
            raise RegistryError(
                f"people.{name}: it differs from `{first}` only by case, so one person could count twice"
            )
        people[name] = Person(tuple(dict.fromkeys(table["roles"])), table.get("notify"))
    return people


def checked_project(stated: Project | Mapping[str, Json], folder: Path | None = None) -> Project:
    """Return the project, with each relative path taken from `folder`, which holds the config."""
    if isinstance(stated, Mapping):
        stated = {key: str(value) if isinstance(value, Path) else value for key, value in stated.items()}
    table = {} if stated in ({}, Project()) else checked_table("project", stated)
    for key in ("store", "ledger"):
        if key in table and not (key == "ledger" and _POSTGRES.match(table[key])):
            table[key] = _path(key, table[key], folder)
    return Project(**table)


def _path(key: str, text: str, folder: Path | None) -> Path:
    if _URL.match(text):
        problem = "it must be a file's path" + (", or a URL that starts with postgresql://" if key == "ledger" else "")
    elif text.startswith(("~", "$")) or "${" in text:
        problem = "`~` and variables differ from user to user, who would each get a record of their own; write the path"
    elif "\0" in text or text == ":memory:":
        problem = "it must be a file's path"
    elif Path(text).is_absolute():
        return Path(text)
    elif folder is not None:
        return folder.resolve() / text
    else:
        problem = "a registry that is built in Python needs an absolute path, such as `Path(__file__).parent / ...`"
    raise RegistryError(f"project.{key}: {problem}")
