"""Starts for the population fit, from pooled fits all around the initial values."""

from collections.abc import Iterable, Iterator
from itertools import chain, takewhile

import numpy as np

from pkdsl.engines.contract import Floats
from pkdsl.estimation.optimum.rates import RateMatrix
from pkdsl.estimation.optimum.twins import RateChanges
from pkdsl.estimation.optimum.typical import ROUNDING, TypicalCurve, TypicalFit
from pkdsl.estimation.optimum.waves import Waves
from pkdsl.model.exponents import exponent_terms
from pkdsl.model.ir import Block
from pkdsl.model.parameters import named_parameters

SCATTER = 2.3
"""The SD of a scattered theta's logarithm: two in three lie within a factor of 10."""

FITS = 4
"""In each round, from drawn rates, and again from scattered thetas. Each lag, duration or
parallel route adds twice as many drawn rates."""

DRAWS = 4
"""Scattered thetas are the best of so many."""

MOST_ROUNDS = 8

BETTER = 0.02
"""A round that lowers the residual variance by less than this fraction finds nothing new."""

RIVAL = 0.2
"""A pooled fit may hide the best population fit if its residual variance is within this fraction
of the best: most of that variance is between subjects."""

MOST_STARTS = 5

DISTINCT = 0.5
"""Two pooled fits differ if a theta's logarithm does by this much, and by two standard errors."""

LARGEST_LOGARITHM = 30.0
"""Beyond this, an exponential or a logit is lost in rounding beside a number near 1."""

USUAL_VARIANCE = 0.1
"""Of a log-normal eta, where the initial value is more than ten times off this."""


def pooled_starts(
    curve: TypicalCurve,
    rates: RateMatrix,
    waves: Waves,
    ends: list[Floats],
    far_rounds: int,
    most_steps: float,
) -> list[Floats]:
    """The best distinct minima of the pooled fit, with variances that suit them.

    `ends` are the population fits so far. The first `far_rounds` scatter the initial values ever
    more widely. Each round then sets out from the best pooled fit: from its twins, from rates that
    the samples can show, from other periods and signs, from the edges of any plateau that it lies
    on, and from scattered thetas. No further fit begins once the solver has taken `most_steps`.
    """
    taken = curve.engine.job.steps_taken
    limit = taken[0] + most_steps

    def fitted(starts: Iterable[Floats]) -> list[TypicalFit]:
        found = map(curve.fit, takewhile(lambda _: taken[0] <= limit, starts))
        return [fit for fit in found if not curve.is_rounding_error(fit.parameters)]

    random, initial = np.random.default_rng(far_rounds), curve.scale.initial
    fits = fitted([initial, *ends, *waves.starts(curve, initial)])
    fits = fits or [TypicalFit(initial, np.inf, curve.fit(initial).information)]
    for number in range(MOST_ROUNDS):
        if number < far_rounds or is_hopeless(curve, min(fits, key=_misfit)):
            centre = _moderated(curve, initial) if number % 2 else initial
            fits += fitted(_scattered(curve, centre, (1 + number / 2) * SCATTER, random))
        best = min(fits, key=_misfit)
        changes = RateChanges(rates, curve.scale, best.parameters)
        starts = chain(
            changes.twins(),
            changes.in_window(random, FITS * (1 + 2 * rates.timings)),
            waves.starts(curve, best.parameters),
            _other_signs(curve, best),
            plateau_edges(curve, best),
            _scattered(curve, _moderated(curve, best.parameters), SCATTER, random),
        )
        fits += fitted(starts)
        is_settled = min(map(_misfit, fits)) > best.misfit - BETTER
        is_done = is_settled and number + 1 >= far_rounds and not is_hopeless(curve, best)
        if is_done or taken[0] > limit:
            break
    return [with_variances(curve, fit, initial) for fit in _rivals(curve, fits, initial)]


def is_hopeless(curve: TypicalCurve, fit: TypicalFit) -> bool:
    """Whether a fit has a row without a likelihood, or twice the variance left by a constant."""
    is_worse = fit.misfit > curve.misfit_of_constants + np.log(2)
    return is_worse or not curve.is_usable(fit.parameters)


def _misfit(fit: TypicalFit) -> float:
    return fit.misfit


def _moderated(curve: TypicalCurve, parameters: Floats) -> Floats:
    """With each exponent that is far from 1 brought back, and each absurd logarithm."""
    scale, coordinates = curve.scale, curve.scale.coordinates(parameters)
    is_power = scale.is_power & ~scale.has_no_size
    coordinates[is_power] = np.clip(coordinates[is_power], -1, 1)
    coordinates[scale.is_logarithm & (abs(coordinates) > LARGEST_LOGARITHM)] = 0.0
    return scale.with_coordinates(parameters, coordinates)


def _other_signs(curve: TypicalCurve, fit: TypicalFit) -> Iterator[Floats]:
    """A theta of the wrong sign shrinks until it has no effect. Each that is not known to within
    a factor of e takes the other sign, at its initial size."""
    scale, is_unknown = curve.scale, fit.information.any(axis=0) & (standard_errors(fit) > 1)
    for k in np.flatnonzero(is_unknown & np.isin(scale.places, scale.signed)):
        place = scale.places[k]
        value = np.copysign(scale.initial[place], -fit.parameters[place])
        for flipped in (fit.parameters.copy(), scale.initial.copy()):
            flipped[place] = np.clip(value, scale.lower[k] / 2, scale.upper[k] / 2)
            yield flipped


def standard_errors(fit: TypicalFit) -> Floats:
    return np.sqrt(_covariance(fit).diagonal())


def _covariance(fit: TypicalFit) -> Floats:
    """With a faint prior, of SD 10, so that it exists on a plateau."""
    ridge = np.diag(0.01 + ROUNDING * fit.information.diagonal())
    return np.asarray(np.linalg.inv(fit.information + ridge), float)


def plateau_edges(curve: TypicalCurve, fit: TypicalFit) -> Iterator[Floats]:
    """For each theta that is not known to within a factor of e, the nearest values on either side
    at which the fit changes. The other thetas follow as they must to keep the predictions."""
    scale, covariance = curve.scale, _covariance(fit)
    coordinates = scale.coordinates(fit.parameters)
    for k in np.flatnonzero((covariance.diagonal() > 1) & ~scale.has_no_size):
        for direction in (covariance[k] / covariance[k, k], -covariance[k] / covariance[k, k]):
            for distance in np.arange(1.5, 30, 1.5):
                moved = scale.with_coordinates(fit.parameters, coordinates + distance * direction)
                if abs(curve.misfit(moved) - fit.misfit) > BETTER:
                    yield moved
                    break


def _scattered(
    curve: TypicalCurve, centre: Floats, spread: float, random: np.random.Generator
) -> Iterator[Floats]:
    scale = curve.scale
    steps = spread * random.standard_normal((FITS, DRAWS, len(scale.places))) * ~scale.has_no_size
    for draws in scale.coordinates(centre) + steps:
        yield min((scale.with_coordinates(centre, draw) for draw in draws), key=curve.misfit)


def _rivals(curve: TypicalCurve, fits: list[TypicalFit], initial: Floats) -> list[TypicalFit]:
    """The best first. Of fits that are about as good, the one nearer the initial values leads."""

    def rank(fit: TypicalFit) -> float:
        moved = curve.scale.differences(fit.parameters, initial) * fit.information.any(axis=0)
        return fit.misfit + 0.1 * BETTER * np.linalg.norm(moved)

    def differ(one: TypicalFit, other: TypicalFit) -> bool:
        errors = np.maximum(standard_errors(one), standard_errors(other))
        differences = curve.scale.differences(one.parameters, other.parameters)
        return bool((differences > np.maximum(DISTINCT, 2 * errors)).any())

    kept: list[TypicalFit] = []
    for fit in sorted(fits, key=rank):
        is_close = not kept or fit.misfit < kept[0].misfit + RIVAL
        if is_close and len(kept) < MOST_STARTS and all(differ(fit, other) for other in kept):
            kept.append(fit)
    return kept


def with_variances(curve: TypicalCurve, fit: TypicalFit, initial: Floats) -> Floats:
    """The fit's parameters, with residual errors and log-normal etas of a plausible size."""
    model, parameters = curve.engine.job.model, initial.copy()
    is_fitted = fit.information.any(axis=0)
    parameters[curve.scale.places[is_fitted]] = fit.parameters[curve.scale.places[is_fitted]]
    unfitted = curve.scale.places[~is_fitted]
    for k in np.intersect1d(unfitted, curve.scale.signed):  # terms of an SD must not cancel
        parameters[k] = min(abs(parameters[k]), model.thetas[k].upper)

    places = {p.name: k for k, p in enumerate(named_parameters(model))}
    for block in (block for block in model.omegas if not block.fixed):
        _rescale(block, places, exponent_terms(model), parameters)
    lone_errors = [b.names[0] for b in model.sigmas if len(b.names) == 1 and not b.fixed]
    others = [*unfitted, *(places[name] for name in lone_errors)]
    return curve.with_residual_variance(parameters, np.array(others)) if others else parameters


def _rescale(
    block: Block, places: dict[str, int], logarithms: frozenset[str], parameters: Floats
) -> None:
    """Bring a block's log-normal etas to a usual size, and keep their correlations."""
    factors = []
    for name, row in zip(block.names, block.rows, strict=True):
        is_odd = name in logarithms and row[-1] > 0 and not 0.1 <= row[-1] / USUAL_VARIANCE <= 10
        factors.append(np.sqrt(USUAL_VARIANCE / row[-1]) if is_odd else 1.0)
    for k, (i, j) in enumerate(block.entries(), start=places[block.names[0]]):
        parameters[k] *= factors[i] * factors[j]
        if i == j and block.names[i] in logarithms:
            parameters[k] = parameters[k] or USUAL_VARIANCE
