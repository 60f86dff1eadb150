"""The shares of a mixture's classes, for each subject of a study."""

import numpy as np
from sympy import Expr, Symbol

from pkdsl.data.study import Study
from pkdsl.errors import DataError, ModelError, UsageError
from pkdsl.model.evaluate import Floats, evaluate, evaluate_code
from pkdsl.model.functions import symbol
from pkdsl.model.ir import Assignment, Model
from pkdsl.model.parameters import named_parameters, parameter_vector
from pkdsl.model.stages.steps import Graph, replaced

ROUNDING = 1e-6
"""By how much the sum of the shares may miss 1."""


class Shares:
    """A covariate counts with the subject's first value. Arrays are by subject and class."""

    def __init__(self, model: Model, study: Study) -> None:
        assert model.mixture
        self.model, self.study, self.mixture = model, study, model.mixture
        read, named = model.reads(self.mixture.shares), named_parameters(model)
        self._symbols = [parameter.symbol for parameter in named]
        self.moving = [k for k, p in enumerate(named) if p.symbol in read and not p.fixed]
        """The places of the estimated parameters that the shares read."""
        self._covariates = {
            symbol(column.name): self._first_values(k)
            for k, column in enumerate(model.columns)
            if symbol(column.name) in read
        }
        graph = Graph([*self._symbols, *self._covariates])
        defined: dict[Symbol, Expr] = {}
        for line in model.code:
            if model.reads([line.target]) <= read:
                defined[line.target] = graph.define(replaced(line.value, defined))
        self._outputs = [graph.define(replaced(share, defined)) for share in self.mixture.shares]
        slopes = [graph.derivative(self._outputs, self._symbols[k]) for k in self.moving]
        self._outputs += [slope for by_class in slopes for slope in by_class]
        self._code = [Assignment(target, value, "PK") for target, value in graph.values.items()]

    def _first_values(self, column: int) -> Floats:
        values, starts = self.study.values[:, column], self.study.starts
        known = np.where(np.isnan(values), len(values), np.arange(len(values)))
        rows = np.minimum.reduceat(known, starts[:-1])
        for subject in np.flatnonzero(rows == len(values))[:1]:
            raise DataError(
                f"{self.study.place(starts[subject])}: {self.model.columns[column].name} is"
                f" missing, and the shares of {self.mixture.name} need it; fill the cell"
            )
        return values[rows]

    def at(self, parameters: Floats) -> tuple[Floats, Floats]:
        """The shares, unchecked, and their slopes by each of `moving` along a last axis."""
        inputs = dict(zip(self._symbols, parameters, strict=False)) | self._covariates
        known = evaluate_code(self._code, self._outputs, inputs)
        count = len(self.study.ids)
        values = np.array([np.broadcast_to(evaluate(e, known), count) for e in self._outputs])
        by_subject = values.reshape(1 + len(self.moving), -1, count).T
        shares = by_subject[:, :, 0]
        return np.where(abs(shares) < 1e-15, 0.0, shares), by_subject[:, :, 1:]

    @staticmethod
    def are_valid(shares: Floats) -> np.ndarray:
        return (shares >= 0).all(axis=1) & (abs(shares.sum(axis=1) - 1) <= ROUNDING)

    def checked(self, parameters: Floats) -> Floats:
        shares = self.at(parameters)[0]
        for subject in np.flatnonzero(~self.are_valid(shares))[:1]:
            listed = zip(self.mixture.classes, shares[subject], strict=True)
            whose = f" for {self.study.place(self.study.starts[subject])}"
            raise ModelError(
                f"{self.model.source}: the shares of {self.mixture.name} are"
                f" {', '.join(f'{name} {share:.7g}' for name, share in listed)}"
                f"{whose * bool(self._covariates)}, but none may be negative and they must sum to 1"
                "\nhelp: write the last share as 1 less the others, and bound their thetas"
            )
        return shares

    def check_for_fit(self) -> None:
        """The sum must be 1 at the initial values, and stay so as the parameters move."""
        parameters = parameter_vector(self.model)
        self.checked(parameters)
        slopes = self.at(parameters)[1]
        changes_sum = abs(slopes.sum(axis=1)) > ROUNDING * abs(slopes).sum(axis=1) + 1e-12
        for k in np.flatnonzero(changes_sum.any(axis=0))[:1]:
            raise ModelError(
                f"{self.model.source}: the shares of {self.mixture.name} would no longer sum to 1"
                f" once {self._symbols[self.moving[k]]} is estimated"
                "\nhelp: write the last share as 1 less the others"
            )


def refuse_grouping_by_class(model: Model, name: str) -> None:
    """A column of that name, as in simulated data, says nothing of the classes that are drawn."""
    if model.mixture and name.upper() == model.mixture.name.upper():
        raise UsageError(
            f"{model.mixture.name} is drawn anew for each simulated subject, and cannot form groups"
            f"\nhelp: simulate one class with --set {model.mixture.name}={model.mixture.classes[0]}"
        )


def commonest_classes(model: Model, study: Study) -> np.ndarray | None:
    """For each subject the class with the largest share, or None without a mixture."""
    if not model.mixture:
        return None
    return Shares(model, study).checked(parameter_vector(model)).argmax(axis=1)
