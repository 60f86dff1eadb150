"""Whether residuals drift with time or with the prediction by more than chance explains."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from pkdsl.engines.contract import Floats, Integers
from pkdsl.results.diagnostics.bins import binned
from pkdsl.results.diagnostics.measurements import Measurements

LEVEL = 0.05
"""The chance, at most, that a right model is flagged: over all endpoints, axes and bins."""
SMALLEST_SHIFT = 0.2
"""In standard deviations. A large study shows smaller shifts, which are of no consequence."""


class Trend(NamedTuple):
    endpoint: str
    axis: str
    start: float
    end: float
    mean: float
    p: float
    """Before the correction for the number of bins."""


def trends(samples: Measurements, residuals: Floats) -> list[Trend]:
    """For each endpoint, the bin whose mean residual is most significantly off 0, if any is.

    `residuals` have mean 0 and variance 1 under the model. P-values get Bonferroni's correction.
    """
    tested = []
    for endpoint in samples.endpoints:
        for label, x in samples.axes(endpoint):
            known = endpoint.members[np.isfinite((residuals + x)[endpoint.members])]
            for found in binned(x[known]) if known.size else []:
                rows = known[found.members]
                shift = _shift(residuals[rows], samples.subjects[rows])
                tested.append(Trend(endpoint.name, label, x[rows].min(), x[rows].max(), *shift))
    strongest: dict[str, Trend] = {}
    for trend in sorted(tested, key=lambda trend: trend.p):
        if trend.p * len(tested) < LEVEL and abs(trend.mean) > SMALLEST_SHIFT:
            strongest.setdefault(trend.endpoint, trend)
    return list(strongest.values())


def _shift(residuals: Floats, subjects: Integers) -> tuple[float, float]:
    """The mean and its p-value, which allows for correlation within a subject."""
    mean = float(residuals.mean())
    variance = max(len(residuals), (np.bincount(subjects, residuals - mean) ** 2).sum())
    return mean, float(2 * ndtr(-abs(residuals.sum()) / np.sqrt(variance)))
