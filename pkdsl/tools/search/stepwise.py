"""The covariates: forward inclusion, other forms, stand-ins and backward elimination."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from pkdsl.language.edits.population.covariates import Effect
from pkdsl.tools.search.choices import Choices
from pkdsl.tools.search.ledger import Candidate, Ledger, Proposal
from pkdsl.tools.search.steps import MOST_FITTED, PROMISING

ALIKE = 0.5
"""Covariates that are correlated by this much may stand in for each other."""


class Test(NamedTuple):
    """An effect of the best model, and what its rivals do without it."""

    effect: Effect
    rise: float
    """Of the OFV when it is left out."""
    stand_ins: list[tuple[str, float, float]]
    """Each covariate that would pass the test in its place, their correlation, and what the BIC
    would gain or lose."""


def covariates(ledger: Ledger, current: Candidate) -> Candidate:
    if not ledger.space.covariates:
        return current
    start = current
    current = _forward(
        ledger, _best_of(ledger, "allometry", current, _allometries(ledger, current))
    )
    current, before = _best_forms(ledger, current), None
    while current is not before:
        before = current
        current = ledger.best(current, _removals(ledger, current))
        if current is before:
            swaps = (proposal for _, proposal in _swaps(ledger, current))
            current = _best_of(ledger, "stand-ins", current, swaps)
            current = _best_of(ledger, "allometry", current, _allometries(ledger, current))
    return current if ledger.cost(current) < ledger.cost(start) else ledger.move_to(start)


def _best_of(
    ledger: Ledger, step: str, current: Candidate, proposals: Iterator[Proposal]
) -> Candidate:
    return ledger.best(current, ledger.fit(step, current, proposals))


def _allometries(ledger: Ledger, current: Candidate) -> Iterator[Proposal]:
    """Fixed exponents go on all clearances and volumes that have no estimated one, or on none."""
    choices = current.choices
    bare = choices.without_effects(*choices.allometry)
    if not (fixed := ledger.space.allometric(bare)):
        return
    weight = ledger.space.covariates[fixed[0].covariate]
    freed = [effect for effect in choices.estimated if effect.covariate == weight.name]
    weightless = bare.without_effects(*freed)
    yield Proposal(bare if choices.allometry else bare.with_effects(*fixed))
    if freed:
        yield Proposal(weightless.with_effects(*ledger.space.allometric(weightless)))
    if freed and choices.allometry:
        main = [
            e for e in ledger.space.allometric(weightless) if e.parameter in ("CL", "VMAX", "V")
        ]
        yield from (
            Proposal(weightless.with_effects(weight.effect(e.parameter, "power"))) for e in main
        )


def screened(ledger: Ledger, current: Candidate) -> list[tuple[Effect, float]]:
    """The effects that the model lacks, each in its likeliest form and with the fall of the OFV
    that its score test predicts, best first. That is infinite if the test failed."""
    present = {(effect.parameter, effect.covariate) for effect in current.choices.estimated}
    scaled = {(effect.parameter, effect.covariate) for effect in current.choices.allometry}
    effects = [
        covariate.effect(name, form)
        for name, covariate in ledger.space.effects(current.choices)
        if (name, covariate.name) not in present
        for form in covariate.forms[: 1 if (name, covariate.name) in scaled else 2]
        if form != "linear"  # At no effect it has the score of the exponential form.
    ]
    tests = ledger.screen(current, current.choices, effects) if effects else []
    gains = [math.inf] * len(effects) if tests is None else [gain for gain, _ in tests]
    best: dict[tuple[str, str], tuple[Effect, float]] = {}
    for effect, gain in zip(effects, gains, strict=True):
        pair = effect.parameter, effect.covariate
        best[pair] = max(best.get(pair, (effect, gain)), (effect, gain), key=lambda test: test[1])
    level = ledger.rules.forward
    return sorted(best.values(), key=lambda test: ledger.entry_price(test[0], level) - test[1])


def _forward(ledger: Ledger, current: Candidate) -> Candidate:
    """If none of a batch enters, the next most promising are fitted, until none is left."""
    level = ledger.rules.forward
    while True:
        tests = screened(ledger, current)
        share = PROMISING + (1 - PROMISING) * ledger.rules.by_bic / 2
        promising = [e for e, gain in tests if gain > share * ledger.entry_price(e, level)]
        entered = None
        while promising and not entered:
            batch, promising = promising[:MOST_FITTED], promising[MOST_FITTED:]
            fits = ledger.fit(
                "forward", current, (_with(ledger, current, current.choices, e) for e in batch)
            )
            margins = {
                fit: ledger.cost(current)
                - ledger.cost(fit)
                + ledger.entry_price(e, ledger.rules.backward)
                - ledger.entry_price(e, level)
                for e, fit in zip(batch, fits, strict=True)
            }
            entered = max(
                (fit for fit in fits if margins[fit] > 0), key=margins.__getitem__, default=None
            )
        if not entered:
            return current
        current = ledger.move_to(entered)


def _with(ledger: Ledger, current: Candidate, choices: Choices, effect: Effect) -> Proposal:
    """Started at the slope that the same pair has now, if it has one."""
    pair = effect.parameter, effect.covariate
    slope = 0.0
    for old in (e for e in current.choices.effects if (e.parameter, e.covariate) == pair):
        value = old.exponent if old.form == "allometric" else current.values[current.thetas[old][0]]
        slope = value / old.reference if old.form in ("power", "allometric") else value
    new = choices.with_effects(effect)
    if not slope:
        return Proposal(new, spare=1)
    value = slope * effect.reference if effect.form == "power" else slope
    name = ledger.space.write(new).thetas[effect][0]
    return Proposal(new, [{name: value}, *[{name: value / 4}] * (effect.form == "linear")], spare=1)


def _best_forms(ledger: Ledger, current: Candidate) -> Candidate:
    """Each continuous effect in its other forms, and then all in their best."""
    choices, offered = current.choices, list[Effect]()
    for effect in choices.estimated:
        covariate = ledger.space.covariates[effect.covariate]
        offered += [replace(effect, form=form) for form in covariate.forms if form != effect.form]
    proposals = [_with(ledger, current, choices, effect) for effect in offered]
    rivals = ledger.fit("forms", current, proposals)
    ranked = sorted(zip(rivals, offered, strict=True), key=lambda pair: -ledger.cost(pair[0]))
    better = [(c, effect) for c, effect in ranked if ledger.cost(c) < ledger.cost(current)]
    if better:
        start = {name: c.values[name] for c, effect in better for name in c.thetas[effect]}
        together = choices.with_effects(*(effect for _, effect in better))
        rivals += ledger.fit("forms", current, [Proposal(together, [start])])
    return ledger.best(current, rivals)


def _swaps(ledger: Ledger, current: Candidate) -> Iterator[tuple[Effect, Proposal]]:
    present = {(effect.parameter, effect.covariate) for effect in current.choices.effects}
    for effect in current.choices.estimated:
        own = ledger.space.covariates[effect.covariate]
        for name, other in ledger.space.effects(current.choices):
            is_open = name == effect.parameter and (name, other.name) not in present
            if is_open and own.correlation(other) > ALIKE:
                form = effect.form if effect.form in other.forms else other.forms[0]
                choices = _without(ledger, current.choices, effect).with_effects(
                    other.effect(name, form)
                )
                yield effect, Proposal(choices, spare=math.inf)


def _without(ledger: Ledger, choices: Choices, effect: Effect) -> Choices:
    """An estimated exponent falls back on the fixed one."""
    left = choices.without_effects(effect)
    return left.with_effects(*ledger.space.allometric(left)) if choices.allometry else left


def _removals(ledger: Ledger, current: Candidate) -> list[Candidate]:
    choices = current.choices
    proposals = (Proposal(_without(ledger, choices, effect)) for effect in choices.estimated)
    return ledger.fit("backward", current, proposals, math.inf)


def backward_tests(ledger: Ledger, best: Candidate) -> list[Test]:
    swaps = list(_swaps(ledger, best))
    rivals = ledger.fit("stand-ins", best, (proposal for _, proposal in swaps))
    tests = []
    for effect, without in zip(best.choices.estimated, _removals(ledger, best), strict=True):
        stand_ins = []
        for rival in (
            rival for (own, _), rival in zip(swaps, rivals, strict=True) if own == effect
        ):
            (other,) = (e for e in rival.choices.estimated if e not in best.choices.estimated)
            if without.ofv - rival.ofv > ledger.entry_price(other, ledger.rules.backward):
                own, known = ledger.space.covariates[effect.covariate], ledger.space.covariates
                stand_ins.append(
                    (other.covariate, own.correlation(known[other.covariate]), rival.bic - best.bic)
                )
        tests.append(Test(effect, without.ofv - best.ofv, stand_ins))
    return tests
