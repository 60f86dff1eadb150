"""What a model's `Y ~` statements say of a row, on the scale of the data."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from sympy import Expr, S, exp, log

from pkdsl.model.evaluate import Floats, evaluate
from pkdsl.model.families import FAMILIES
from pkdsl.model.families.contract import Family, Rule, Scale
from pkdsl.model.families.event import EXACT, IN_INTERVAL, NONE
from pkdsl.model.functions import Equal, Less, Select, number, symbol
from pkdsl.model.ir import Model, Outcome

DV = symbol("DV")


def family_of(outcome: Outcome) -> Family:
    return FAMILIES[outcome.family]


def has_scale(model: Model, *scales: Scale) -> list[int]:
    """The numbers of the outcomes that are on one of these scales."""
    return [k for k, outcome in enumerate(model.outcomes) if family_of(outcome).scale in scales]


def response(outcome: Outcome) -> Expr:
    """What the family describes: `DV` counted from the first category, or its logarithm."""
    return log(DV) if outcome.is_logged else DV - outcome.first


def support(outcome: Outcome) -> Rule:
    if outcome.is_logged:
        return Rule(Less(S.Zero, DV), "above 0")
    rule = family_of(outcome).support(response(outcome), *outcome.arguments)
    if outcome.first:
        return Rule(rule.holds, rule.text.partition(", from 0")[0] + f", from {outcome.first} up")
    return rule


def with_predictions(model: Model, otherwise: Expr) -> Expr:
    """The family's prediction on the rows of a `Y ~`, and `otherwise` on the others."""
    for k, outcome in enumerate(model.outcomes):
        value = family_of(outcome).prediction(*outcome.arguments)
        value = exp(value) if outcome.is_logged else value + outcome.first
        otherwise = Select(Equal(model.outcome, number(k)), value, otherwise)
    return otherwise


def draw(outcome: Outcome, random: np.random.Generator, arguments: Sequence[Floats]) -> Floats:
    values = family_of(outcome).sample(random, *arguments).astype(float)
    return np.exp(values) if outcome.is_logged else values + outcome.first


def probability_range(
    outcome: Outcome, dv: Floats, arguments: Sequence[Floats]
) -> tuple[Floats, Floats]:
    """The probability of a value below `dv`, and that of one up to and including it."""
    family, y = family_of(outcome), evaluate(response(outcome), {DV: dv})
    if family.scale is Scale.EVENT:
        some = family.cdf(y, *arguments)
        return np.where(y == IN_INTERVAL, 0.0, some), np.where(y == NONE, 1.0, some)
    upper = family.cdf(y, *arguments)
    if family.scale is Scale.CONTINUOUS:
        return upper, upper
    return np.where(y > 0, family.cdf(np.maximum(y - 1, 0), *arguments), 0.0), upper


def broken_requirement(outcome: Outcome, arguments: Sequence[Floats]) -> tuple[int, str] | None:
    """An entry at which the arguments are not those of a distribution, and why."""
    family = family_of(outcome)
    names, rules = _requirements(outcome.family, len(arguments))
    values = dict(zip(names, arguments, strict=True))
    shown = arguments[:1] if family.scale is Scale.EVENT else arguments
    wrong = [(evaluate(rule.holds, values) == 0, rule.text) for rule in rules]
    # A hazard may be infinite at time 0, where only its integral must be a number.
    numbers = arguments[1:] if family.scale is Scale.EVENT else arguments
    wrong.append((~np.isfinite(numbers).all(axis=0), "an argument is not a finite number"))
    for is_wrong, text in wrong:
        for k in np.flatnonzero(is_wrong)[:1]:
            if (
                family.scale is Scale.EVENT
                and arguments[0][k] >= 0
                and np.isfinite(numbers)[:, k].all()
            ):
                return int(k), (
                    f"the hazard cannot be negative, but that of line {outcome.line} falls below 0"
                    f" before this row, and is back at {arguments[0][k]:.6g} here,"
                )
            listed = ", ".join(f"{argument[k]:.6g}" for argument in shown)
            return int(k), f"{text}, but line {outcome.line} gives {outcome.family}({listed})"
    return None


def impossible_event(
    outcome: Outcome, dv: Floats, times: Floats, arguments: Sequence[Floats]
) -> tuple[int, str, str] | None:
    """An entry whose event has no likelihood under the hazard, with the cause and a remedy."""
    if family_of(outcome).scale is not Scale.EVENT:
        return None
    hazard, accrued, _ = arguments
    at_row = (dv == EXACT) & ~((hazard > 0) & (hazard < np.inf))
    for k in np.flatnonzero(at_row | ((dv == IN_INTERVAL) & (accrued <= 0)))[:1].tolist():
        subject = f"the hazard of line {outcome.line} is"
        if at_row[k] and times[k] == 0:
            return (
                k,
                f"this event is at time 0, and {subject} {hazard[k]:g} there",
                "a Weibull hazard is 0 or infinite at time 0; if the time was rounded down, write"
                " DV = 2 at the end of that interval, such as TIME = 1",
            )
        cause = (
            f"{hazard[k]:g} at this event" if at_row[k] else "0 all through this event's interval"
        )
        return (
            k,
            f"{subject} {cause}, so it has no likelihood",
            "an event needs a hazard above 0: add a baseline hazard, or try other initial values",
        )
    return None


@cache
def _requirements(family: str, count: int) -> tuple[list[Expr], list[Rule]]:
    names = [symbol(f"argument {k}") for k in range(count)]
    return names, FAMILIES[family].requirements(*names)
