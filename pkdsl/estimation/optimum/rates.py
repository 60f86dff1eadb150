"""A model's first-order rates, in numbers: its equations linearised at small amounts."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from sympy import Expr, Symbol, exp

from pkdsl.data.study import Study
from pkdsl.engines.contract import Floats
from pkdsl.model.evaluate import evaluate, evaluate_code
from pkdsl.model.functions import symbol
from pkdsl.model.ir import CLOCK, SINCE_DOSE, Model, dose_symbol
from pkdsl.model.parameters import named_parameters

Known = dict[Symbol, ArrayLike]

CLOCKS = (CLOCK, SINCE_DOSE, symbol("TIME"))

TRACE = 1e-6
"""The equations are linearised where each compartment has gained this fraction of a dose."""

STEP = 1e-3
"""For differences, relative to an amount or a theta."""


class RateMatrix:
    """The matrix K of `dA/dt = K A`, for a subject with the study's median covariates and no etas.

    An input that takes time, through a modelled duration or a per-dose term, follows the model's
    compartments as a further one that holds a dose back as long on average. A curve that is
    written out as exponentials in time has a compartment for each, of which the first feeds the
    others.
    """

    def __init__(self, model: Model, study: Study) -> None:
        self._model, records = model, study.records
        self._amounts = [symbol(name) for name in model.compartments]
        self._trace = TRACE * (records["amount"].max() or 1.0)
        self._parameters = [parameter.symbol for parameter in named_parameters(model)]
        self._known = _typical_record(model, study)
        self._times = records["time"], study.starts

        dosed = set(records["compartment"][records["amount"] > 0].tolist())
        routes = [route for route in model.routes if route.source in dosed]
        self._infusions = [route for route in routes if route.duration is not None]
        doses = {dose_symbol(name) for name in model.compartments}
        self._per_dose = [k for k, rate in enumerate(model.rates) if doses & model.reads([rate])]
        self._exponents = [] if self._amounts else _exponents_in_time(model)

        inputs, read = len(self._infusions) + len(self._per_dose), model.reads([model.observation])
        self.is_observed = np.array([a in read for a in self._amounts] + [False] * inputs, bool)
        self.dosed = dosed | {route.target for route in routes}
        self.dosed |= set(range(len(self._amounts), len(self.is_observed)))
        """The compartments that doses enter."""
        if self._exponents:
            self.is_observed = np.arange(len(self._exponents)) > 0
            self.dosed = {0} if _names_absorption(self._exponents[0]) else set()

    @cached_property
    def window(self) -> tuple[float, float]:
        """The slowest and the fastest rate that the times of the records can show."""
        times, starts = self._times
        gaps = np.sort(np.diff(times))
        gaps, span = gaps[gaps > 0], (times[starts[1:] - 1] - times[starts[:-1]]).max()
        return (1 / span, 1 / gaps[len(gaps) // 10]) if span > 0 else (1.0, 1.0)

    def at(self, vectors: Floats) -> Floats:
        """A matrix for each parameter vector."""
        known = self._known | {s: vectors[:, k, None] for k, s in enumerate(self._parameters)}
        matrices = np.zeros((len(vectors), *self.is_observed.shape * 2))
        if self._exponents:
            exponents = self._evaluate(self._exponents, known | dict.fromkeys(CLOCKS, [1.0, 2.0]))
            for k, exponent in enumerate(exponents):
                matrices[:, k, k] = exponent[:, -1] - exponent[:, 0]
            matrices[:, 1:, 0] = -matrices[:, :1, 0]
            return matrices

        size, initial = len(self._amounts), self._model.initial
        firsts = self._evaluate(initial, known) if any(initial) else [np.zeros((1, 1))] * size
        amounts = [first + self._trace for first in firsts]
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
    rows = np.sort(study.values[study.observed], axis=0)
    medians = zip(model.columns, rows[(len(rows) - 1) // 2], strict=True)
    return {
        **dict.fromkeys(zeros, 0.0),
        **{symbol(column.name): median for column, median in medians},
        **dict.fromkeys(CLOCKS, float(study.records["time"][study.observed].mean())),
    }


def _exponents_in_time(model: Model) -> list[Expr]:
    """The arguments of EXP that change with time, that of absorption first."""
    calls = (call for line in model.code for call in sorted(line.value.atoms(exp), key=str))
    exponents = dict.fromkeys(call.args[0] for call in calls)
    in_time = (e for e in exponents if not model.reads([e]).isdisjoint(CLOCKS))
    return sorted(in_time, key=lambda exponent: not _names_absorption(exponent))


def _names_absorption(exponent: Expr) -> bool:
    """A written-out curve is symmetric in its rates, so only the name KA tells them apart."""
    return any("KA" in variable.name.upper() for variable in exponent.free_symbols)
