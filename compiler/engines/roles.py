"""Who has which role, and so may answer which question."""

import unicodedata
from collections.abc import Collection, Iterator, Mapping, Sequence

from plan_compiler.base.errors import RunError
from plan_compiler.base.words import clipped, counted, names, quote
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.runtime.events import storable


def same_name(name: str) -> str:
    """Return what is equal for all spellings of one name, so that "mary" and "Mary" are one person."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


class Roles:
    """An engine's `roles`, which map each role to the names of its people."""

    def __init__(self, roles: Mapping[str, Collection[str]] | None) -> None:
        if not isinstance(roles, Mapping | None) or not all(map(_are_names, (roles or {}).values())):
            raise ValueError(f"`roles` must map each role to a list of names, not {clipped(repr(roles))}")
        self._people = {role: {same_name(name) for name in people} for role, people in (roles or {}).items()}
        self._spellings = {same_name(name): name for people in (roles or {}).values() for name in people}

    def require_enough(self, plan: CompiledPlan) -> None:
        """Raise `RunError` if some question of the plan could never be answered."""
        for kind, role, needed in _needs(plan):
            if (count := len(self._people.get(role, ()))) < needed:
                has = f"the role {quote(role)} has {counted(count, 'person', 'people') if count else 'nobody'}"
                advice = "name them under [people] in the config, or in the engine's `roles`"
                raise RunError(f"{has}, and the kind {quote(kind)} needs {needed}; {advice}")

    def name(self, by: str | None) -> str | None:
        """Return the name to record, in the spelling of `roles` if it has one."""
        if by is None:
            return None
        if not isinstance(by, str) or not by.strip():
            raise RunError(f"`by` must be a person's name, not {clipped(repr(by))}")
        return self._spellings.get(same_name(by), storable(by.strip()))

    def require_one_of(self, roles: Sequence[str], by: str | None, question: str) -> None:
        """Raise `RunError` unless the person has one of the roles. With no roles, anybody will do."""
        if roles and not (by and any(same_name(by) in self._people.get(role, ()) for role in roles)):
            who = f"{quote(by)} does not have it" if by else "no name was given with `by`"
            raise RunError(f"only the role {names(roles, 'or')} may answer {quote(question)}, and {who}")


def _are_names(people: object) -> bool:
    is_list = isinstance(people, Collection) and not isinstance(people, str)
    return is_list and all(isinstance(name, str) and name.strip() for name in people)  # type: ignore[attr-defined]


def _needs(plan: CompiledPlan) -> Iterator[tuple[str, str, int]]:
    for name in dict.fromkeys(stage.kind for stage in plan.stages if stage.is_step):
        kind = plan.kinds[name]
        needs = [(kind.role, kind.people), (kind.escalate, 1), *((limit.role, 1) for limit in kind.limits)]
        yield from ((name, role, count) for role, count in needs if role)
