from collections.abc import Callable, Hashable
from functools import wraps
from typing import TypeVar, cast
from weakref import WeakKeyDictionary

from plan_compiler.check.names.namespace import Scope

_Function = TypeVar("_Function", bound=Callable[..., object])


def once_per_plan(function: _Function) -> _Function:
    """For a proposer's pass over the plan, which must not be made again for each fault. Keeps no plan alive."""
    known: WeakKeyDictionary[Scope, dict[Hashable, object]] = WeakKeyDictionary()

    @wraps(function)
    def remembering(scope: Scope, *arguments: Hashable) -> object:
        results = known.setdefault(scope, {})
        if arguments not in results:
            results[arguments] = function(scope, *arguments)
        return results[arguments]

    return cast("_Function", remembering)
