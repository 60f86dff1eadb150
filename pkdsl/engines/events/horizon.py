"""The horizon: the age past which a dose no longer acts through its per-dose terms."""

import math

import numpy as np
from numpy.typing import NDArray

from pkdsl.engines.events.plan import ON_EACH_DOSE, Subject
from pkdsl.model.stages.program import AGE_RATIO

AGES = 1e-4 * AGE_RATIO ** np.arange(84)
"""The ages, up to 1e8, at which `Program.decay` is evaluated."""

FEW_DOSES = 3
"""With this many doses or fewer and no steady state, keeping them all is quicker than a search."""

NEGLIGIBLE = 1e-13
"""A per-dose term is dropped once it stays below this fraction of its peak."""


def horizon_of(sizes: NDArray[np.float64], subject: Subject, context: int) -> float:
    """The age past which a dose no longer acts, given the size of one of its terms at `AGES`."""
    peak, horizon = 0.0, 0.0
    for k in range(len(AGES)):
        peak = max(peak, abs(sizes[k]))
    for k in range(len(AGES)):
        if not abs(sizes[k]) <= NEGLIGIBLE * peak < math.inf:
            horizon = AGES[k + 1] if k + 1 < len(AGES) else math.inf
    for index in range(len(subject.timers)):
        timer = subject.timers[index]
        threshold = subject.statics[context, timer["threshold"]]
        if timer["clock"] == ON_EACH_DOSE and horizon < threshold < math.inf:
            horizon = threshold
    return horizon
