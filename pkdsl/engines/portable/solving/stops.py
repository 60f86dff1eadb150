"""The moments of a segment that a solver must not step past, or it may miss a pulse or a window."""

import numpy as np

from pkdsl.engines.accuracy import SHORTEST_STEP, TIE
from pkdsl.engines.failures import MOST_STEPS, TOO_MANY_STEPS
from pkdsl.engines.portable.backend import Array, SolverError
from pkdsl.engines.portable.solving.segments import Segment

SPLIT = 0.4823
"""Where a stretch is cut. It is not round, since torchdiffeq passes over all later stops once a
step has ended on one by chance."""

MOST_STRETCHES = 20_000
"""How many stretches are tested in one call."""


def clock_stops(segment: Segment, amounts: Array) -> np.ndarray:
    """Rising points of the segment's clock, up to 1, between which no step is too long."""
    if not (segment.equations.system.too_long or segment.equations.system.too_long_for_dose):
        return np.ones(1)
    jets, stops = segment.equations.jets, [np.ones(1)]
    bare, values = segment.along(0), jets.values(amounts)
    rounding = TIE * abs(jets.values(segment.clocks)[:, 0])
    starts, ends, lengths = np.zeros(1), np.ones(1), jets.values(segment.length)
    while len(starts):
        tasks, stretches = np.indices((len(values), len(starts))).reshape(2, -1)
        widths, is_cut = (ends - starts)[stretches], np.zeros(len(starts), bool)
        tested = np.flatnonzero(
            (widths > SHORTEST_STEP) & (widths * lengths[tasks] > rounding[tasks])
        )
        for first in range(0, len(tested), MOST_STRETCHES):
            chosen = tested[first : first + MOST_STRETCHES]
            copies, at = bare.tasks(tasks[chosen]), stretches[chosen]
            is_cut[at[copies.is_too_long(starts[at], widths[chosen], values[tasks[chosen]])]] = True
        starts, ends = starts[is_cut], ends[is_cut]
        stops.append(starts + SPLIT * (ends - starts))
        starts, ends = np.append(starts, stops[-1]), np.append(stops[-1], ends)
        if sum(map(len, stops)) > MOST_STEPS:
            raise SolverError(TOO_MANY_STEPS)
    return np.sort(np.concatenate(stops))
