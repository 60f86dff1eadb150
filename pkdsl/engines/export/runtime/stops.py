"""The moments of a segment that a solver must not step past, lest it miss a pulse or a window."""

import numpy as np

from pkdsl.engines.events import SHORTEST_STEP, TIE
from pkdsl.engines.export.runtime.backend import Array, SolverError
from pkdsl.engines.export.runtime.segments import Segment
from pkdsl.engines.failures import MOST_STEPS, TOO_MANY_STEPS

SPLIT = 0.4823
"""Where a stretch is cut. It is not round, since torchdiffeq passes over all later stops once a
step has ended on one by chance."""

MOST_LANES = 20_000
"""How many stretches are tested in one call."""


def clock_stops(segment: Segment, amounts: Array) -> np.ndarray:
    """Rising shares of the segment, up to 1, with no stretch between them too long for any lane."""
    system, jets = segment.equations.system, segment.equations.jets
    stops = [np.ones(1)]
    if not (system.too_long or system.too_long_for_dose):
        return stops[0]
    bare, values = segment.along(0), jets.values(amounts)
    rounding = TIE * abs(jets.values(segment.clocks)[:, 0])
    starts, ends, lengths = np.zeros(1), np.ones(1), jets.values(segment.length)
    while len(starts):
        lanes, stretches = np.indices((len(values), len(starts))).reshape(2, -1)
        widths, is_cut = (ends - starts)[stretches], np.zeros(len(starts), bool)
        tested = np.flatnonzero(
            (widths > SHORTEST_STEP) & (widths * lengths[lanes] > rounding[lanes])
        )
        for first in range(0, len(tested), MOST_LANES):
            chosen = tested[first : first + MOST_LANES]
            copies, at = bare.lanes(lanes[chosen]), stretches[chosen]
            is_cut[at[copies.is_too_long(starts[at], widths[chosen], values[lanes[chosen]])]] = True
        starts, ends = starts[is_cut], ends[is_cut]
        stops.append(starts + SPLIT * (ends - starts))
        starts, ends = np.append(starts, stops[-1]), np.append(stops[-1], ends)
        if sum(map(len, stops)) > MOST_STEPS:
            raise SolverError(TOO_MANY_STEPS)
    return np.sort(np.concatenate(stops))
