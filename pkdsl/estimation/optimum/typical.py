"""A rough pooled fit: robust least squares between the typical predictions and the data.

It needs no modes and no second derivatives, so it costs a small part of one iteration of the
population fit. It works on a logarithmic scale, and has a value even where the OFV has none.
"""

import copy
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pkdsl.data.study import row_positions
from pkdsl.engines.contract import NO_DIRECTIONS, Floats, Integers
from pkdsl.engines.samples import unconditioned
from pkdsl.estimation.optimum.scale import LogScale, free_thetas
from pkdsl.likelihood.families.normal import CENSORED, GIVEN, MEASURED, has_likelihood
from pkdsl.likelihood.marginal.objective import Objective
from pkdsl.model.functions import symbol

SUBJECTS, ROWS = 24, 300
"""A sample of a large study is enough, if it has at least so many of both."""

UNUSABLE = 10.0
"""The residual of a row that has no likelihood. A prediction that is off by 1e300 has 7.2."""

SMALLEST_VARIANCE = 1e-4
"""Of the residuals. A fit to within 1% is as good as a perfect one, for finding the scale."""

LONGEST_STEP = 2.0
MOST_ITERATIONS = 60

SETTLED = 2e-3
"""The relative decrease of the residual variance below which a further step is not taken."""

ROUNDING = 1e-10
"""A ridge of this much of a matrix's diagonal keeps it positive definite despite rounding."""

LAST_DIGITS, NOISE = 1e-12, 1e-4
"""Residuals are rounding error if a relative change of the thetas by the first moves one of them
by the second."""

DENSITY_OFFSET = 20.0
"""Added to a LIKELIHOOD row's -2 log likelihood, which may be negative, to take its root."""

MEAN_LOG_NORMAL = -0.635
"""The mean of `log|z|` for a standard normal `z`."""

Residuals = Callable[[Floats], tuple[Floats, Floats]]
"""From coordinates to the residuals and their Jacobian."""


class TypicalFit(NamedTuple):
    parameters: Floats
    misfit: float
    """The logarithm of the residual variance, averaged over the rows' endpoints."""
    information: Floats
    """About the coordinates of `TypicalCurve.scale`, if the rows were independent."""


class TypicalCurve:
    """The predictions at eta = 0 for some of a study's subjects, as a function of the thetas."""

    def __init__(self, objective: Objective, subjects: Integers, initial: Floats) -> None:
        job = objective.engine.job
        self.engine, self.subjects = unconditioned(objective.engine).coarse(), subjects
        self.scale = LogScale(job.model, free_thetas(job.model), initial)
        positions = row_positions(job.starts, subjects)
        self._rows, in_study = objective.rows[positions], np.flatnonzero(job.wanted)[positions]
        self._etas = np.zeros((len(subjects), objective.etas))
        self._endpoints = _endpoints(objective, in_study)

        y, is_given = self._rows["y"], self._rows["kind"] == GIVEN
        self._by_likelihood = bool(is_given.all())
        self._counts = (~is_given).astype(float)
        self._sides = job.study.censored[in_study] * (self._rows["kind"] == CENSORED)
        self._is_logged = y != job.study.dv[in_study]
        self._knees = np.ones(len(y))
        for endpoint in range(self._endpoints.max() + 1):
            own = self._endpoints == endpoint
            self._knees[own] = _knee(y[own])
        self._targets = self._compressed(y)[0]
        self._has_failed = False
        self._last: tuple[bytes, tuple[Floats, np.ndarray]] | None = None

    def through(self, parameters: Floats) -> "TypicalCurve":
        """The same with the predictions at `parameters` in place of the data."""
        twin = copy.copy(self)
        twin._targets = self._compressed(self._solve(parameters)[0][:, 0, 0])[0]
        twin._sides = np.zeros_like(self._sides)
        return twin

    def misfit(self, parameters: Floats) -> float:
        return _weights(self.residuals(parameters), self._endpoints)[0]

    def residuals(self, parameters: Floats) -> Floats:
        return self._residuals(parameters, order=0)[0]

    def promise(self, parameters: Floats) -> float:
        """The misfit that a fit from here would reach if the predictions were linear in thetas."""
        residuals, jacobian = self._residuals(parameters, order=1)
        jacobian = jacobian / (np.linalg.norm(jacobian, axis=0) + 1e-300)
        left = residuals - jacobian @ np.linalg.lstsq(jacobian, residuals, rcond=1e-6)[0]
        return _weights(left, self._endpoints)[0]

    def is_rounding_error(self, parameters: Floats) -> bool:
        """As in `GAMLN(N + 1/THETA) - GAMLN(1/THETA)` at a theta of 1e-15."""
        change = self.residuals(parameters) - self.residuals(parameters * (1 - LAST_DIGITS))
        return bool(abs(change).max() > NOISE)

    def is_usable(self, parameters: Floats) -> bool:
        return bool(self._solve(parameters)[1].all())

    @cached_property
    def misfit_of_constants(self) -> float:
        """Of each endpoint's mean, which any model should beat."""
        if self._by_likelihood:
            return np.inf
        means = np.bincount(self._endpoints, self._targets) / np.bincount(self._endpoints)
        residuals = self._counts * np.arcsinh(means[self._endpoints] - self._targets)
        return _weights(residuals, self._endpoints)[0]

    def fit(self, start: Floats, most_iterations: int = MOST_ITERATIONS) -> TypicalFit:
        """The nearest minimum."""

        def residuals(coordinates: Floats) -> tuple[Floats, Floats]:
            moved[self.scale.places], slopes = self.scale.values(coordinates, start)
            values, jacobian = self._residuals(moved, order=1)
            return values, jacobian * slopes

        moved = start.copy()
        found, misfit, information = _least_squares(
            residuals, self.scale, start, self._endpoints, most_iterations
        )
        return TypicalFit(found, misfit, information)

    def with_residual_variance(self, parameters: Floats, places: Integers) -> Floats:
        """With the parameters at `places` set so that the residual errors are as large as the
        scatter around the typical curve. That is too large, which is the safe side for a start."""
        scale, moved = LogScale(self.engine.job.model, places, parameters), parameters.copy()

        def residuals(coordinates: Floats) -> tuple[Floats, Floats]:
            moved[places], slopes = scale.values(coordinates, parameters)
            jets, is_usable = self._solve(moved, places)
            errors, variances = abs(self._rows["y"] - jets[:, 0, 0]), jets[:, 1, :1]
            used = is_usable & (self._rows["kind"] == MEASURED) & (errors > 0)
            ratios = np.log(variances[:, 0]) / 2 + MEAN_LOG_NORMAL - np.log(errors)
            jacobian = jets[:, 1, 1:] / (2 * variances) * slopes
            return np.where(used, ratios, 0.0), np.where(used[:, None], jacobian, 0.0)

        return _least_squares(residuals, scale, parameters, self._endpoints, MOST_ITERATIONS)[0]

    def _solve(
        self, parameters: Floats, directions: Integers | None = None
    ) -> tuple[Floats, np.ndarray]:
        """By row, the mean and the variance with their derivatives; and which are usable."""
        if directions is None and self._last and self._last[0] == parameters.tobytes():
            return self._last[1]
        wanted = (0, NO_DIRECTIONS) if directions is None else (1, directions)
        if self._has_failed and self._first_fails(parameters):
            return np.full((len(self._rows), 2, 1 + len(wanted[1])), np.nan), np.zeros(
                len(self._rows), bool
            )
        jets, starts, status = self.engine.solve(self.subjects, parameters, self._etas, *wanted)
        self._has_failed |= bool(status.all())
        first = self._etas.shape[1] * wanted[0]
        jets[:, :, 0, first] = jets[:, :, 0, 0]
        jets = jets[:, :, 0, first : first + 1 + len(wanted[1])]
        is_usable = has_likelihood(self._rows, jets[:, 0, 0], jets[:, 1, 0])
        if status.any():
            is_usable &= np.repeat(status == 0, np.diff(starts))
        if directions is None:
            self._last = parameters.tobytes(), (jets, is_usable)
        return jets, is_usable

    def _first_fails(self, parameters: Floats) -> bool:
        """A solver that gives up has first used all its steps, so one subject goes ahead."""
        return bool(self.engine.solve(self.subjects[:1], parameters, self._etas[:1]).status[0])

    def _compressed(self, values: Floats) -> tuple[Floats, Floats]:
        """On a scale that is logarithmic above each endpoint's knee, with the derivative."""
        if self._by_likelihood:
            roots = np.sqrt(np.maximum(DENSITY_OFFSET - 2 * values, 1.0))
            return roots, -1 / roots
        return (
            np.where(self._is_logged, values, np.arcsinh(values / self._knees)),
            np.where(self._is_logged, 1.0, 1 / np.hypot(values, self._knees)),
        )

    def _residuals(self, parameters: Floats, order: int) -> tuple[Floats, Floats]:
        jets, is_usable = self._solve(parameters, self.scale.places if order else None)
        residuals, slopes = self._compressed(jets[:, 0, 0])
        if not self._by_likelihood:
            errors = residuals - self._targets
            counts = self._counts * (errors * self._sides >= 0)  # none where a censored row holds
            residuals, slopes = counts * np.arcsinh(errors), counts * slopes / np.hypot(errors, 1)
        jacobian = jets[:, 0, 1:] * slopes[:, None]
        if not (is_usable.all() and abs(jacobian).sum() + abs(residuals).sum() < 1e100):
            is_usable = is_usable & np.isfinite(residuals)
            jacobian = np.where(is_usable[:, None] & (abs(jacobian) < 1e100), jacobian, 0.0)
            residuals = np.where(is_usable, residuals, UNUSABLE ** (1 + self._by_likelihood))
        return residuals, jacobian


def sample_of(objective: Objective) -> Integers:
    """The subjects of a pooled fit, the same in every run."""
    counts = np.diff(objective.engine.job.starts)
    observed = np.flatnonzero(counts)
    if len(observed) <= SUBJECTS:
        return observed
    shuffled = np.random.default_rng(0).permutation(observed)
    enough = np.searchsorted(np.cumsum(counts[shuffled]), ROWS) + 1
    return np.sort(shuffled[: max(SUBJECTS, enough)])


def _endpoints(objective: Objective, rows: Integers) -> Integers:
    """Numbers the rows by the flags that only `$ERROR` reads, such as DVID."""
    model, study = objective.engine.job.model, objective.engine.job.study
    only_error = model.reads([model.observation]) - model.reads(model.rates)
    endpoints = np.zeros(len(rows), np.int64)
    for k, column in enumerate(model.columns):
        if symbol(column.name) in only_error:
            levels, codes = np.unique(study.values[rows, k], return_inverse=True)
            finer = np.unique(endpoints * len(levels) + codes, return_inverse=True)[1]
            is_flag = len(rows) >= 10 * (finer.max() + 1) and finer.max() < 10
            endpoints = finer if is_flag else endpoints
    return endpoints


def _knee(values: Floats) -> float:
    """Below this size, an endpoint's values are noise or have either sign: no logarithm helps."""
    sizes = np.sort(abs(values[values != 0]))
    return max(sizes[len(sizes) // 10], -values.min()) if len(sizes) else 1.0


def _weights(residuals: Floats, endpoints: Integers) -> tuple[float, Floats]:
    """The misfit, and each row's weight: one over its endpoint's residual variance."""
    counts = np.bincount(endpoints)
    variances = np.bincount(endpoints, residuals**2) / counts + SMALLEST_VARIANCE
    return float(counts @ np.log(variances)) / len(residuals), (1 / variances)[endpoints]


def _least_squares(
    residuals: Residuals, scale: LogScale, start: Floats, endpoints: Integers, most_iterations: int
) -> tuple[Floats, float, Floats]:
    """Levenberg's method. Its damping is alike for all logarithms and never vanishes, so that a
    parameter which hardly matters stays where it is, and does not drift off to 0 or infinity."""
    coordinates, damping = scale.coordinates(start), 1.0
    values, jacobian = residuals(coordinates)
    misfit, weights = _weights(values, endpoints)
    for _ in range(most_iterations):
        weighted = jacobian.T * weights
        information, gradient = weighted @ jacobian, weighted @ values
        sizes = np.where(scale.has_no_size, information.diagonal() / len(values) + 1e-100, 1.0)
        ridge = damping * sizes + ROUNDING * information.diagonal()
        step = -np.linalg.solve(information + np.diag(ridge), gradient)
        if not -(step @ gradient) > SETTLED * len(values):
            break
        step /= max(1.0, abs(step * np.sqrt(sizes)).max() / LONGEST_STEP)
        trial = residuals(coordinates + step)
        trial_misfit, trial_weights = _weights(trial[0], endpoints)
        if trial_misfit < misfit:
            coordinates, (values, jacobian) = coordinates + step, trial
            misfit, weights, damping = trial_misfit, trial_weights, max(damping / 5, 0.1)
        else:  # enough to make the next step about a third as long
            damping = 2 * damping - 2 * (step @ gradient) / (step**2 @ sizes)
    return scale.with_coordinates(start, coordinates), misfit, information
