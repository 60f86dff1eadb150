"""The joint density of a subject's observations and etas, for many points at once."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pkdsl.compiled import entry_point
from pkdsl.data.study import Study, row_positions
from pkdsl.engines.contract import Floats, Integers
from pkdsl.likelihood.families import normal
from pkdsl.likelihood.families.normal import observation_rows, row_term
from pkdsl.likelihood.jobs import open_job, row_kinds
from pkdsl.likelihood.options import Options
from pkdsl.model.ir import Model
from pkdsl.model.parameters import parameter_vector
from pkdsl.model.stages.program import MEAN, VARIANCE

BATCH_ROWS = 65_536
"""About how many observations are solved at a time, which bounds the memory."""


class JointDensity:
    """Over `z`, the etas made standard normal: `etas = factor @ z`.

    It keeps nothing between calls, and no point's value depends on the others.
    """

    def __init__(self, model: Model, study: Study, options: Options) -> None:
        self.rows = observation_rows(study, row_kinds(model, study, options, study.observed))
        outputs = [MEAN, VARIANCE]
        self.engine = open_job(model, study, options, outputs, study.observed, derivatives=True)
        self.parameters, self.factor = parameter_vector(model), self.engine.job.etas.factor(model)

    def __call__(self, subjects: Integers, z: Floats) -> Floats:
        """-2 log p(y, z) of `subjects[k]` at `z[k]`, less the terms in 2 pi, as in the OFV.

        It is infinite where the model cannot be solved, or gives the observations no likelihood.
        """
        values, counts = (z**2).sum(axis=1), np.diff(self.engine.job.starts)[subjects]
        size = max(1, BATCH_ROWS // counts.max(initial=1))
        for first in range(0, len(subjects), size):
            part = slice(first, first + size)
            terms = self.by_row(subjects[part], z[part])[2]
            tasks = np.arange(len(counts[part]))
            values[part] += np.bincount(tasks.repeat(counts[part]), terms, len(tasks))
        return np.where(np.isfinite(values), values, np.inf)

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
