"""Read what a caller gives a graph: a run to start or go on from, or a command."""

from collections.abc import Mapping
from typing import Any, Final

from plan_compiler.base.errors import RunError
from plan_compiler.base.spelling import Misspelling
from plan_compiler.base.words import names, one_of, quote
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.runtime.run import Run, state_of
from plan_compiler.runtime.state import RunState

COMMANDS: Final = ("answer", "release", "fail", "cancel")
_WORDS: Final = ("from_run", *COMMANDS)


def word_in(given: Any) -> str | None:
    """Return `from_run` or the command that an input has, if any.

    LangGraph ignores an unknown key, so a mistyped one is refused here: it would start the work instead.
    """
    keys = given if isinstance(given, Mapping) else {}
    # A call that has inputs is meant to start, and may have other keys of the caller's own.
    starts = "inputs" in keys
    found = [key for key in (("from_run", "fail", "cancel") if starts else _WORDS) if keys.get(key) is not None]
    if len(found) > 1:
        raise RunError(f"a call takes only one of {names(found)}")
    for key in () if found else keys.keys() - _WORDS:
        if meant := Misspelling(str(key), ["from_run"] if starts else _WORDS).slips():
            raise RunError(f"a graph takes no {quote(str(key))}; write {one_of(meant)}")
    word = found[0] if found else None
    if keys.get("by") is not None and word not in COMMANDS and not starts:
        raise RunError(f"`by` goes with {names(COMMANDS, 'or')}; for a retry or a revision, give it to that method")
    return word


def run_in(given: Any, plan: CompiledPlan) -> RunState:
    """Return the run that an input starts, or a copy of the one that it hands in."""
    if not isinstance(given, Mapping):
        raise RunError('a graph takes {"inputs": ...} to start a run, or None to resume one')
    if (run := given.get("from_run")) is None:
        return state_of(plan.start(given.get("inputs")))
    return state_of(plan.resume(run.to_dict() if isinstance(run, Run) else run))


def by_id(word: str, given: Any) -> dict[str, Any]:
    """Return what a command says of each question that it names, or raise `RunError`."""
    if word == "release":
        ids = [given] if isinstance(given, str) else given
        if isinstance(ids, list | tuple) and ids and all(isinstance(key, str) for key in ids):
            return dict.fromkeys(ids)
        raise RunError("`release` takes the id of a held step's question, or a list of them")
    if isinstance(given, Mapping) and given and (word == "answer" or all(isinstance(v, str) for v in given.values())):
        return {str(key): value for key, value in given.items()}
    what = "its answer" if word == "answer" else "the reason, as text, why its step has failed"
    raise RunError(f"{quote(word)} takes the id of each question with {what}")
