"""What keeps a run from its answers: roles with too few people, and notices that did not go out."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress

from attrs import Factory, frozen

from plan_compiler.base.errors import RegistryError, RunError
from plan_compiler.base.words import counted, names, quote
from plan_compiler.engines.questions import roles_asked
from plan_compiler.engines.roles import Roles, same_name
from plan_compiler.runtime.events import Failed, FailureCause
from plan_compiler.runtime.state import RunState
from plan_compiler.workers.project_runs import ProjectRuns


@frozen
class Hindrances:
    #: Why the run may start no step, for want of people.
    stopped: str | None = None
    #: Each open question that the people who may answer it cannot complete, with the reason.
    unanswerable: Mapping[str, str] = Factory(dict)
    #: Each person who could not be told of a question that is open or has expired, with the reason.
    unsent_notices: Mapping[str, str] = Factory(dict)
    #: The questions that have expired, of which every notice had failed.
    expired_untold: tuple[str, ...] = ()


def hindrances(runs: ProjectRuns, name: str, state: RunState) -> Hindrances:
    stopped, unanswerable = None, {}
    kinds = state.plan.kinds.values()
    if not state.has_ended and any(kind.role or kind.limits for kind in kinds):
        # A status can be read without the config, which alone says who has a role.
        with suppress(RegistryError):
            roles = runs.workers_of(runs.log(name)).roles
            unanswerable = dict(_unanswerable(state, roles))
            try:
                Roles(roles).require_enough(state.plan)
            except RunError as error:
                stopped = str(error)
    expired = _expired(state)
    query = "SELECT id, name, link, failure FROM plan_notices WHERE run = ? ORDER BY at"
    notices = runs.store.database.execute(query, name) if expired else []
    told = {question for question, _, link, _ in notices if link}
    failed = [(question, person, why) for question, person, _, why in notices if why and question in expired]
    unsent = {person: why for _, person, why in failed} | runs.store.unsent_notices(name)
    untold = dict.fromkeys(question for question, _, _ in failed if question not in told)
    return Hindrances(stopped, unanswerable, unsent, tuple(untold))


def _unanswerable(state: RunState, holders: Mapping[str, Collection[str]]) -> Iterator[tuple[str, str]]:
    for question in state.record.questions.values():
        if not (roles := roles_asked(state, question)):
            continue
        kind = state.kind_of(next(iter(question.steps), question.step))
        people = {same_name(person) for role in roles for person in holders.get(role, ())}
        needed = 1 if question.hold else kind.people
        if len(people) < needed:
            has = counted(len(people), "person", "people") if people else "nobody"
            why = f"it needs {counted(needed, 'person', 'people')}, and the role {names(roles, 'or')} has {has}"
        elif people <= {same_name(vote.by) for vote in question.votes}:
            why = f"an answer did not count when the last one came, and the role {names(roles, 'or')} has nobody else"
        else:
            continue
        is_pending = question.deadline and question.escalated_at is None and not (question.hold and question.hold.role)
        later = (
            f"; at its deadline the role {quote(kind.escalate)} is asked too" if kind.escalate and is_pending else ""
        )
        yield question.id, why + later


def _expired(state: RunState) -> set[str]:
    """Return the questions whose deadline has failed a step, unless a retry has taken that back."""
    steps = (state.record.steps[step] for step in state.record.failures)
    late = (step for step in steps if isinstance(step.result, Failed) and step.result.cause is FailureCause.DEADLINE)
    return {question.id for step in late for question in step.questions[-1:]}
