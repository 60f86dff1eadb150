"""The check that `simulate` and `predict` use no network outside what it was trained on."""

import logging

import numpy as np
from numpy.typing import NDArray

from pkdsl.data import Study
from pkdsl.engines.contract import TOLERANCE, Floats, Integers, Job, open_engine
from pkdsl.engines.network_inputs import Watch, at_probes, watch
from pkdsl.engines.ranges import affected, first_excursion, outside, probe
from pkdsl.errors import ModelError
from pkdsl.model.ir import Model
from pkdsl.simulation.simulator import BATCH_ROWS

log = logging.getLogger("pkdsl")

MARK = "EXTRAPOLATED"
"""The column that is 1 on the rows which rest on an extrapolation."""


def range_check(model: Model, study: Study, engine: str, extrapolate: bool) -> "RangeCheck | None":
    watched = watch(model) if model.networks else None
    if watched is None or not watched.limits:
        return None
    return RangeCheck(watched, model, study, engine, extrapolate)


class RangeCheck:
    """Solves subjects again at their probes. An excursion is an error, unless `extrapolate`."""

    def __init__(
        self, watched: Watch, model: Model, study: Study, engine: str, extrapolate: bool
    ) -> None:
        self.limits, self.study, self.extrapolate = watched.limits, study, extrapolate
        self.probes = probe(study.records, study.starts, len(model.compartments))
        finer = at_probes(model, study, self.probes)
        everywhere, tolerance = np.ones(len(finer.records), bool), model.settings.tol or TOLERANCE
        job = Job(watched.model, finer, watched.outputs, everywhere, tolerance)
        self.engine = open_engine(engine, job)
        self._has_warned = False

    def __call__(self, subjects: Integers, parameters: Floats, etas: Floats) -> NDArray[np.bool_]:
        """For all the rows of each task in turn, whether it is affected."""
        size = max(1, BATCH_ROWS // np.diff(self.probes.starts).max())
        parts = (slice(first, first + size) for first in range(0, len(subjects), size))
        return np.concatenate([self._marks(subjects[p], parameters, etas[p]) for p in parts])

    def _marks(self, subjects: Integers, parameters: Floats, etas: Floats) -> NDArray[np.bool_]:
        probes, study = self.probes, self.study
        solution = self.engine.require(self.engine.solve(subjects, parameters, etas), subjects)
        values, counts = solution.jets[:, :, 0, 0], np.diff(solution.starts)
        places = _spread(probes.starts[subjects], counts)
        beyond = outside(self.limits, values, probes.original[places])
        sizes = np.diff(study.starts)[subjects]
        if not beyond.any():
            return np.zeros(sizes.sum(), bool)

        rows = probes.rows[places]
        task = np.searchsorted(solution.starts, beyond.any(axis=1).argmax(), side="right") - 1
        own = slice(*solution.starts[task : task + 2])
        self._report(*first_excursion(self.limits, values[own], beyond[own], rows[own]))
        firsts = np.cumsum(sizes) - sizes
        opens = study.records["evid"][_spread(study.starts[subjects], sizes)] >= 3
        opens[firsts] = True
        shifts = np.repeat(firsts - study.starts[subjects], counts)
        return affected(self.limits, beyond, rows + shifts, opens)

    def _report(self, row: int, cause: str) -> None:
        message = f"{self.study.place(row)}: {cause}"
        if not self.extrapolate:
            raise ModelError(
                f"{message}\nhelp: the data say nothing of the network there. Stay within its"
                " range, or fit data that go further; --extrapolate goes on, and marks the rows"
            )
        if not self._has_warned:
            self._has_warned = True
            log.warning(f"{message}; {MARK} is 1 on the rows that rest on an extrapolation")


def _spread(firsts: Integers, counts: Integers) -> Integers:
    """Runs of consecutive numbers, one after the other."""
    return np.arange(counts.sum()) + np.repeat(firsts - (np.cumsum(counts) - counts), counts)
