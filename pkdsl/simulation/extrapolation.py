"""The check that `simulate` and `predict` use no network outside what it was trained on."""

import logging

import numpy as np
from numpy.typing import NDArray

from pkdsl.data import Study
from pkdsl.engines.contract import TOLERANCE, Floats, Integers, Job, open_engine
from pkdsl.engines.networks.network_inputs import NetworkInputs, at_probes, network_inputs
from pkdsl.engines.ranges import RangeCheck
from pkdsl.errors import ModelError
from pkdsl.model.ir import Model
from pkdsl.simulation.simulator import BATCH_ROWS

log = logging.getLogger("pkdsl")

MARK = "EXTRAPOLATED"
"""The column that is 1 on the rows which rest on an extrapolation."""


def range_check(
    model: Model, study: Study, engine: str, extrapolate: bool
) -> "ExtrapolationGuard | None":
    inputs = network_inputs(model) if model.networks else None
    if inputs is None or not inputs.limits:
        return None
    return ExtrapolationGuard(inputs, model, study, engine, extrapolate)


class ExtrapolationGuard:
    """Solves subjects again at their probes. An excursion is an error, unless `extrapolate`."""

    def __init__(
        self, inputs: NetworkInputs, model: Model, study: Study, engine: str, extrapolate: bool
    ) -> None:
        self.study, self.extrapolate = study, extrapolate
        self.check = RangeCheck(inputs.limits, study.records, study.starts, len(model.compartments))
        for row, doubt in dict.fromkeys(self.check.doubts):
            log.warning(f"{study.place(row)}: {doubt}; give the fit's folder, or fit afresh")
        finer = at_probes(model, study, self.check.probes)
        everywhere, tolerance = np.ones(len(finer.records), bool), model.settings.tol or TOLERANCE
        job = Job(inputs.model, finer, inputs.outputs, everywhere, tolerance)
        self.engine = open_engine(engine, job)
        self._has_warned = False

    def __call__(self, subjects: Integers, parameters: Floats, etas: Floats) -> NDArray[np.bool_]:
        """For all the rows of each task in turn, whether it is affected."""
        size = max(1, BATCH_ROWS // np.diff(self.check.probes.starts).max())
        parts = (slice(first, first + size) for first in range(0, len(subjects), size))
        return np.concatenate([self._marks(subjects[p], parameters, etas[p]) for p in parts])

    def _marks(self, subjects: Integers, parameters: Floats, etas: Floats) -> NDArray[np.bool_]:
        solution = self.engine.require(self.engine.solve(subjects, parameters, etas), subjects)
        marks, excursion = self.check.judge(subjects, solution.jets[:, :, 0, 0])
        if excursion:
            self._report(*excursion)
        return marks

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
