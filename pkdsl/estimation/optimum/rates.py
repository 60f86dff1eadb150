"""A model's first-order rates, lags and frequencies, in numbers, for a typical subject."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from sympy import Expr, Symbol, cos, exp, sin

from pkdsl.data.study import Study
from pkdsl.engines.contract import Floats
from pkdsl.estimation.optimum.scale import STEP
from pkdsl.model.evaluate import evaluate, evaluate_code
from pkdsl.model.exponents import CLOCKS, arguments_in_time
from pkdsl.model.functions import symbol
from pkdsl.model.ir import Model, dose_symbol
from pkdsl.model.parameters import Parameter

Known = dict[Symbol, ArrayLike]

TRACE = 1e-6
"""The share of a dose at which no process is saturated."""


class RateMatrix:
    """The matrix K of `dA/dt = K A`, for a subject with the study's median covariates and no etas.

    An input that takes time, through a modelled duration or a per-dose term, follows the model's
    compartments as a further one that holds a dose back as long on average. A curve that is
    written out as exponentials in time has a compartment for each, of which the first feeds the
    others.
    """

    def __init__(self, model: Model, study: Study, parameters: Sequence[Parameter]) -> None:
        self._model, records = model, study.records
        self._amounts = [symbol(name) for name in model.compartments]
        self._dose = records["amount"].max() or 1.0
        self._parameters = [parameter.symbol for parameter in parameters]
        self._known = _typical_record(model, study)
        self._times = records["time"], study.starts

        dosed = set(records["compartment"][records["amount"] > 0].tolist())
        routes = [route for route in model.routes if route.source in dosed]
        self._infusions = [route for route in routes if route.duration is not None]
        self._lags = [route.lag for route in routes if not route.lag.is_Number]
        self.has_parallel_routes = len({route.source for route in routes}) < len(routes)
        """Whether one dose is shared among routes, any of which could explain the first peak."""
        self.timings = len(self._lags) + len(self._infusions) + self.has_parallel_routes
        """How many lags, durations and shares there are."""
        self.angles = arguments_in_time(model, sin, cos)
        doses = {dose_symbol(name) for name in model.compartments}
        self._per_dose = [k for k, rate in enumerate(model.rates) if doses & model.reads([rate])]
        self._exponents = [] if self._amounts else _exponents_in_time(model)

        inputs, read = len(self._infusions) + len(self._per_dose), model.reads([model.observation])
        self.is_observed = np.array([a in read for a in self._amounts] + [False] * inputs, bool)
        self.starts_empty = np.array([a == 0 for a in model.initial] + [True] * inputs, bool)
        self.dosed = dosed | {route.target for route in routes}
        self.dosed |= set(range(len(self._amounts), len(self.is_observed)))
        """The compartments that doses enter."""
        if self._exponents:
            self.is_observed = np.arange(len(self._exponents)) > 0
            self.starts_empty = np.ones(len(self._exponents), bool)
            self.dosed = {0} if _names_absorption(self._exponents[0]) else set()

    @cached_property
    def window(self) -> tuple[float, float]:
        """The slowest and the fastest rate that the times of the records can show."""
        times, starts = self._times
        gaps = np.sort(np.diff(times))
        gaps, span = gaps[gaps > 0], (times[starts[1:] - 1] - times[starts[:-1]]).max()
        return (1 / span, 1 / gaps[len(gaps) // 10]) if span > 0 else (1.0, 1.0)

    def at(self, vectors: Floats, share: float = TRACE) -> Floats:
        """A matrix for each parameter vector, where each compartment has this share of a dose."""
        known = self._known_at(vectors)
        matrices = np.zeros((len(vectors), *self.is_observed.shape * 2))
        if self._exponents:
            exponents = self._evaluate(self._exponents, known | dict.fromkeys(CLOCKS, [1.0, 2.0]))
            for k, exponent in enumerate(exponents):
                matrices[:, k, k] = exponent[:, -1] - exponent[:, 0]
            matrices[:, 1:, 0] = -matrices[:, :1, 0]
            return matrices

        size, initial = len(self._amounts), self._model.initial
        firsts = self._evaluate(initial, known) if any(initial) else [np.zeros((1, 1))] * size
        amounts = [first + share * self._dose for first in firsts]
        moved = [
            a * (1 + STEP * row) for a, row in zip(amounts, np.eye(size, 1 + size, 1), strict=True)
        ]
        at_moved = known | dict(zip(self._amounts, moved, strict=True))
        for k, slopes in enumerate(self._evaluate(self._model.rates, at_moved)):
            matrices[:, k, :size] = slopes[:, -size:] - slopes[:, :1]
        for k, amount in enumerate(amounts):
            matrices[:, :, k] /= STEP * amount
        for k, (target, delay) in enumerate(self._delays(known), start=size):
            matrices[:, k, k], matrices[:, target, k] = -1 / delay, 1 / delay
        return matrices

    def lags(self, vectors: Floats) -> Floats:
        """By parameter vector, the lags that are not constants."""
        lags = np.empty((len(vectors), len(self._lags)))
        for k, lag in enumerate(self._evaluate(self._lags, self._known_at(vectors))):
            lags[:, k] = lag[:, 0]
        return lags

    def waves(self, vectors: Floats) -> tuple[Floats, Floats]:
        """By parameter vector, each of `angles` at time 0, and its growth in a unit of time."""
        known = self._known_at(vectors) | dict.fromkeys(CLOCKS, [0.0, 1.0])
        angles = np.empty((len(vectors), len(self.angles), 2))
        for k, angle in enumerate(self._evaluate(self.angles, known)):
            angles[:, k] = angle
        return angles[..., 0], angles[..., 1] - angles[..., 0]

    def _known_at(self, vectors: Floats) -> Known:
        return self._known | {s: vectors[:, k, None] for k, s in enumerate(self._parameters)}

    def _delays(self, known: Known) -> Iterator[tuple[int, Floats]]:
        """For each input that takes time, its compartment and its mean time of arrival."""
        for route in self._infusions:
            yield route.target, self._evaluate([route.duration], known)[0][:, 0] / 2
        for k in self._per_dose:
            ages = np.geomspace(0.1 / self.window[1], 1 / self.window[0], 100)
            one_dose = {dose_symbol(name): 1.0 for name in self._model.compartments}
            empty = dict.fromkeys(self._amounts, 0.0) | dict.fromkeys(CLOCKS, ages)
            inflow = abs(self._evaluate([self._model.rates[k]], known | one_dose | empty)[0]) * ages
            yield k, inflow @ ages / inflow.sum(axis=1)

    def _evaluate(self, expressions: Sequence[Expr], known: Known) -> list[Floats]:
        values = evaluate_code(self._model.code, expressions, known)
        return [np.atleast_2d(evaluate(expression, values)) for expression in expressions]


def _typical_record(model: Model, study: Study) -> Known:
    zeros = [*map(symbol, model.etas + model.errors), *map(dose_symbol, model.compartments)]
    zeros += [model.mixture.symbol] if model.mixture else []
    rows = np.sort(study.values[study.observed], axis=0)
    medians = zip(model.columns, rows[(len(rows) - 1) // 2], strict=True)
    return {
        **dict.fromkeys(zeros, 0.0),
        **{symbol(column.name): median for column, median in medians},
        **dict.fromkeys(CLOCKS, float(study.records["time"][study.observed].mean())),
    }


def _exponents_in_time(model: Model) -> list[Expr]:
    """The arguments of EXP that change with time, that of absorption first."""
    return sorted(arguments_in_time(model, exp), key=lambda e: not _names_absorption(e))


def _names_absorption(exponent: Expr) -> bool:
    """A written-out curve is symmetric in its rates, so only the name KA tells them apart."""
    return any("KA" in variable.name.upper() for variable in exponent.free_symbols)
