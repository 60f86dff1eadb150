"""The joint density of a subject's observations and etas, for many points at once."""

import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pkdsl.compiled import entry_point
from pkdsl.data.study import Study, row_positions
from pkdsl.engines.contract import Engine, Floats, Integers, Solution
from pkdsl.likelihood.families import normal
from pkdsl.likelihood.families.normal import Rows, measured_values, observation_rows, row_term
from pkdsl.likelihood.jobs import open_job, row_kinds
from pkdsl.likelihood.options import Options
from pkdsl.model.ir import Model
from pkdsl.model.parameters import parameter_vector
from pkdsl.model.stages.program import MEAN, VARIANCE

BATCH_ROWS = 65_536
"""About how many observations are solved at a time, which bounds the memory."""


def data_terms(
    engine: Engine,
    rows: Rows,
    subjects: Integers,
    parameters: Floats,
    etas: Floats,
    directions: Integers | None = None,
) -> tuple[Floats, Floats]:
    """-2 log p(y | etas) of `subjects[k]` at `etas[k]`, less the terms in 2 pi, as in the OFV.

    With `directions`, its gradient by the etas and then by those parameters comes too. Where the
    model cannot be solved, or gives the rows no likelihood, the value is infinite and the gradient
    is zero. A subject may come many times, and no point depends on another or on earlier calls.
    """
    if directions is None:
        solution, variables = engine.solve(subjects, parameters, etas), 0
    else:
        solution = engine.solve(subjects, parameters, etas, 1, directions)
        variables = etas.shape[1] + len(directions)
    return terms_of(solution, engine.job.starts[subjects], rows, variables)


def terms_of(
    solution: Solution, first_rows: Integers, rows: Rows, variables: int
) -> tuple[Floats, Floats]:
    """As `data_terms`, from the means and variances of tasks whose rows begin at `first_rows`."""
    values, gradients = np.empty(len(first_rows)), np.zeros((len(first_rows), variables))
    add_terms(*solution, first_rows, rows, values, gradients)
    return values, gradients


@entry_point(Path(normal.__file__))
def add_terms(
    jets: Floats,
    starts: Integers,
    status: Integers,
    first_rows: Integers,
    rows: Rows,
    values: Floats,
    gradients: Floats,
) -> None:
    for k in range(len(values)):
        value, gradient, check = 0.0, gradients[k], 0.0
        for j in range(starts[k + 1] - starts[k] if status[k] == 0 else 0):
            mean, variance = jets[starts[k] + j, 0, 0], jets[starts[k] + j, 1, 0]
            term = row_term(rows[first_rows[k] + j], mean[0], variance[0])
            value += term[0]
            for b in range(len(gradient)):
                gradient[b] += term[1] * mean[1 + b] + term[2] * variance[1 + b]
        for b in range(len(gradient)):
            check += gradient[b]
        values[k] = value if status[k] == 0 and math.isfinite(value + check) else math.inf
        for b in range(len(gradient) if values[k] == math.inf else 0):
            gradient[b] = 0.0


class JointDensity:
    """Over `z`, the etas made standard normal: `etas = factor @ z`.

    It keeps nothing between calls, and no point's value depends on the others.
    """

    def __init__(self, model: Model, study: Study, options: Options) -> None:
        self.rows = observation_rows(model, study, row_kinds(model, study, options, study.observed))
        outputs, measured = [MEAN, VARIANCE], measured_values(model, study, self.rows)
        self.engine = open_job(
            model, study, options, outputs, study.observed, derivatives=True, measured=measured
        )
        self.parameters, self.factor = parameter_vector(model), self.engine.job.etas.factor(model)

    def __call__(self, subjects: Integers, z: Floats) -> Floats:
        """-2 log p(y, z) of `subjects[k]` at `z[k]`, less the terms in 2 pi, as in the OFV.

        It is infinite where the model cannot be solved, or gives the observations no likelihood.
        """
        values = (z**2).sum(axis=1)
        size = max(1, BATCH_ROWS // np.diff(self.engine.job.starts)[subjects].max(initial=1))
        for first in range(0, len(subjects), size):
            part = slice(first, first + size)
            etas = z[part] @ self.factor.T
            values[part] += data_terms(
                self.engine, self.rows, subjects[part], self.parameters, etas
            )[0]
        return values

    def by_row(self, subjects: Integers, z: Floats) -> tuple[Floats, Floats, Floats]:
        """For each point's observations in turn: the mean, the variance, and -2 log likelihood."""
        jets, starts, status = self.engine.solve(subjects, self.parameters, z @ self.factor.T)
        means, variances = jets[:, 0, 0, 0].copy(), jets[:, 1, 0, 0].copy()
        means[np.repeat(status != 0, np.diff(starts))] = np.nan
        places, terms = row_positions(self.engine.job.starts, subjects), np.empty(len(means))
        _fill_terms(self.rows, places, means, variances, terms)
        return means, variances, terms


@entry_point(Path(normal.__file__))
def _fill_terms(
    rows: NDArray[np.void], places: Integers, means: Floats, variances: Floats, terms: Floats
) -> None:
    for k in range(len(places)):
        terms[k] = row_term(rows[places[k]], means[k], variances[k])[0]
