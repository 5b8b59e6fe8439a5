"""Hold a plan to the config's ceilings on the steps and the cost of a run."""

from collections.abc import Iterator
from decimal import Context, Decimal
from fractions import Fraction
from heapq import nlargest
from typing import Final

from plan_compiler.base.codes import Code
from plan_compiler.base.words import listing, quote
from plan_compiler.check.analysis.reachability import Runs
from plan_compiler.diagnostics.faults import Fault
from plan_compiler.plan.bounds import Bound, Factor, as_written, cost_bound, step_bound
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import DEFAULT_MAX_ITEMS

_MOST_NAMED: Final = 6
_MOST_DIGITS: Final = 20


def over_budget(runs: Runs) -> Iterator[Fault]:
    flow, registry = runs.flow, runs.registry
    if registry.max_steps is not None:
        bound = step_bound(flow, registry.kinds)
        if (steps := bound.of(flow.main)) > registry.max_steps:
            excess = f"take {_amount(steps)} steps, over the config's `max_steps` of {_amount(registry.max_steps)}"
            yield _fault(flow, bound, "max_steps", excess, "do the work in fewer stages")
    if registry.max_cost is not None:
        bound, scale = cost_bound(flow, registry.kinds)
        if (cost := Fraction(bound.of(flow.main), scale)) > (ceiling := as_written(registry.max_cost)):
            excess = f"cost {_amount(cost)}, over the config's `max_cost` of {_amount(ceiling)}"
            used = {name: registry.kinds[name].cost for name in flow.slots.kinds.values()}
            dearest = max(used, key=used.__getitem__)
            advice = (
                f"use fewer or cheaper stages: a step of {quote(dearest)} costs {_amount(as_written(used[dearest]))}"
            )
            yield _fault(flow, bound, "max_cost", excess, advice)


def _fault(flow: Flow, bound: Bound, key: str, excess: str, advice: str) -> Fault:
    factors = [factor for factor in bound.factors(flow.main) if factor.limit > 1 and factor.share]
    named = nlargest(_MOST_NAMED, factors, key=lambda factor: factor.share)
    if not named:
        message = f"a run may {excess}, though no limit multiplies its stages"
        return Fault(Code.OVER_BUDGET, ("stages",), message, advice, at_key=True, subject=key)
    more = [f"{len(factors) - len(named):,} more"] if len(factors) > len(named) else []
    worst = max(named, key=lambda factor: factor.limit)
    stage = worst.stage
    place = "for_each" if worst.is_of_items else "max_visits" if stage.max_visits else "id"
    return Fault(
        Code.OVER_BUDGET,
        ("stages", flow.index[stage.id], place),
        f"a run may {excess}; what multiplies into that is {listing([*map(_in_words, named), *more])}",
        f"set a lower `{'max_items' if worst.is_of_items else 'max_visits'}` on {quote(stage.id)}, or {advice}",
        stage.id,
        "the highest of those limits",
        subject=key,
    )


def _in_words(factor: Factor) -> str:
    stage, limit = factor.stage, factor.limit
    if factor.is_of_items and stage.for_each:
        origin = "`max_items`, as by default" if limit == DEFAULT_MAX_ITEMS else "`max_items`"
        origin = origin if limit == stage.for_each.max_items else "the list's `maxItems`"
        return f"{_amount(limit)} items of {quote(stage.id)} ({origin})"
    origin = "`max_visits`" if stage.max_visits else "the default `max_visits`"
    return f"{_amount(limit)} visits to {quote(stage.id)} ({origin})"


def _amount(number: Fraction | int) -> str:
    """Return the number as text. Nested limits can come to more digits than Python prints."""
    value = Context(prec=_MOST_DIGITS).divide(Decimal(number.numerator), Decimal(number.denominator))
    return f"{value:,f}" if abs(value.adjusted()) < _MOST_DIGITS else f"{value:.2e}"
