"""Integrating a segment, through the moments at which a condition in a DADT changes.

The switches' flags are frozen while the solver runs, so it sees smooth equations. Where a level
crosses its threshold the segment is cut, at a time that has derivatives like any other event's.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from pkdsl.engines.failures import TOO_MANY_STEPS
from pkdsl.engines.portable.backend import Array, SolverError
from pkdsl.engines.portable.solving.segments import CrossingError, Segment
from pkdsl.engines.portable.solving.stops import clock_stops

END = np.ones(1)
GRID = np.arange(1, 65) / 64
"""The points of a stretch at which the levels are inspected. Stretches narrow at a crossing."""
WIDEST, NARROWEST = 0.25, 1e-10
"""The lengths of those stretches, as fractions of the segment."""
SEEDING = 1e-3
"""An amount that starts from zero has an absolute tolerance for this fraction of a segment."""
MOST_CROSSINGS, MOST_HALVINGS = 5000, 40
CHATTER = 20, 1e-7
"""A condition that changes so often in a row, each within this fraction of the segment, fails."""


def advance(segment: Segment, amounts: Array) -> tuple[Array, np.ndarray]:
    """The amounts at the segment's end, and each task's status.

    A batch that fails is split. A task that fails is tried again, allowing for rounding noise.
    """
    backend, tasks = segment.equations.jets.backend, np.arange(len(amounts))
    if backend.batched or len(tasks) == 1:
        try:
            carried = _switching if segment.equations.system.tests else _integrated
            return carried(segment, amounts), np.zeros(len(tasks), np.int64)
        except SolverError as error:
            if len(tasks) == 1 and not segment.noisy:
                return advance(replace(segment, noisy=True), amounts)
            if len(tasks) == 1:
                return amounts, np.array([error.status])
    groups = np.array_split(tasks, 2 if backend.batched else len(tasks))
    ends, statuses = zip(*(advance(segment.tasks(g), amounts[g]) for g in groups), strict=True)
    return backend.xp.concatenate(ends), np.concatenate(statuses)


def _switching(segment: Segment, amounts: Array) -> Array:
    with suppress(CrossingError):
        if not _is_crossed_by_clock(segment, amounts):
            return _integrated(segment, amounts)
    if len(amounts) > 1:
        raise SolverError(TOO_MANY_STEPS)
    return _through_crossings(replace(segment, detects_crossings=False), amounts)


def _is_crossed_by_clock(segment: Segment, amounts: Array) -> bool:
    """Whether time alone takes a level across. The solver might step over so brief a window."""
    if not segment.equations.system.clocks:
        return False
    stops = clock_stops(segment, amounts)
    tasks, moments = np.repeat(np.arange(len(amounts)), len(stops)), np.tile(stops, len(amounts))
    copies, values = segment.along(0).tasks(tasks), segment.equations.jets.values(amounts)
    jets = copies.equations.jets
    with jets.backend.untracked():
        s = jets.backend.array(moments[:, None, None])
        return bool(copies.crossed(copies.levels(s, jets.constant(values[tasks]))).any())


def _integrated(segment: Segment, amounts: Array, halvings: int = MOST_HALVINGS) -> Array:
    """The amounts at the end of a segment without crossings, in halves if the solver leaps zero."""
    system, backend = segment.equations.system, segment.equations.jets.backend
    path = _path if system.has_traces else backend.integrate
    reached = path(segment, amounts, END)[0]
    if not segment.leaps_zero(amounts, reached):
        return reached
    if not halvings:
        raise SolverError(TOO_MANY_STEPS)
    for start in 0.0, 0.5:
        amounts = _integrated(segment.between(start, start + 0.5), amounts, halvings - 1)
    return amounts


def _path(segment: Segment, amounts: Array, times: np.ndarray) -> Array:
    """The amounts at `times`. One that needs relative accuracy has it once it has left zero."""
    jets, regrowing = segment.equations.jets, np.array(segment.equations.system.regrowing)
    empty = (regrowing | (segment.depths < 1)) & (jets.values(amounts) == 0)
    if not empty.any():
        return jets.backend.integrate(segment, amounts, times)
    # An empty compartment starts to fill at once or with a pulse, and each pulse holds a stop.
    moments = np.union1d([SEEDING * times[0], *times], clock_stops(segment, amounts))
    first = segment.between(0.0, moments[0])
    path = jets.backend.integrate(first, amounts, END)
    if not (jets.values(path[0]) != 0)[empty].any():
        path = jets.backend.integrate(segment, amounts, moments)
    seeded = np.flatnonzero((jets.values(path) != 0)[:, empty].any(1) & (moments[: len(path)] < 1))
    if not len(seeded):
        return path[np.searchsorted(moments, times)]
    fraction = moments[seeded[0]]
    later = (times[times > fraction] - fraction) / (1 - fraction)
    rest = _path(segment.between(fraction, 1.0), path[seeded[0]], later)
    return jets.backend.xp.concatenate(
        [path[np.searchsorted(moments, times[times <= fraction])], rest]
    )


def _through_crossings(segment: Segment, amounts: Array) -> Array:
    jets, in_a_row = segment.equations.jets, 0
    for _ in range(MOST_CROSSINGS):
        with jets.backend.untracked():
            crossing = _first_crossing(segment.along(0), jets.values(amounts))
        if crossing is None:
            return _integrated(segment, amounts)
        fraction, values = crossing
        in_a_row = in_a_row + 1 if fraction < CHATTER[1] else 0
        if in_a_row > CHATTER[0]:
            break
        delay = fraction * segment.length
        amounts = _integrated(segment.part(0 * delay, delay), amounts)
        segment, amounts = segment.part(delay, segment.length - delay), jets.moved(amounts, values)
        segment, amounts = _at_crossing(segment, amounts)
        segment = segment.settled(amounts)
    raise SolverError(TOO_MANY_STEPS)


def _first_crossing(segment: Segment, values: np.ndarray) -> tuple[float, np.ndarray] | None:
    """The fraction of the segment just past its first crossing, and the amounts there."""
    jets, backend = segment.equations.jets, segment.equations.jets.backend
    position, width, amounts = 0.0, WIDEST, jets.constant(values)
    while position < 1:
        width = min(width, 1 - position)
        stretch = segment.part(position * segment.length, width * segment.length)
        try:
            grid = np.union1d(GRID, clock_stops(stretch, amounts))
            path = _path(stretch, amounts, grid)
        except SolverError:
            # Past a crossing, the frozen equations need not have a solution.
            if width < NARROWEST:
                raise
            width /= 8
            continue
        copies = stretch.tasks(np.zeros(len(grid), np.int64))
        levels = copies.levels(backend.array(grid[:, None, None]), path[:, 0])
        found = np.flatnonzero(copies.crossed(levels).any(1))
        if not len(found):
            position, width, amounts = position + width, min(8 * width, WIDEST), path[-1]
        elif width < NARROWEST:
            return position + grid[found[0]] * width, jets.values(path[found[0]])
        else:
            before = grid[found[0] - 1] if found[0] else 0.0
            position, width = position + before * width, (grid[found[0]] - before) * width
            amounts = path[found[0] - 1] if found[0] else amounts
    return None


def _at_crossing(segment: Segment, amounts: Array) -> tuple[Segment, Array]:
    """Move the start by a delay that is zero, and whose derivatives keep the level on threshold."""
    jets = segment.equations.jets
    probe = segment.along(1)
    unit, start = (
        jets.backend.array([[0.0, 1.0]]),
        probe.equations.jets.constant(jets.values(amounts)),
    )
    with jets.backend.untracked():
        levels = probe.part(unit, unit).levels(0.0, _after(probe, start, unit))
    switch = probe.crossed(levels)[0].argmax()
    speed = float(jets.backend.numpy(levels)[0, switch, 1])
    delay = jets.constant(np.zeros(1))
    for _ in range(max(jets.order, 1) if 0 < abs(speed) < np.inf else 0):
        level = segment.part(delay, delay).levels(0.0, _after(segment, amounts, delay))[:, switch]
        delay = delay - jets.moved(level, np.zeros(1)) / speed
    return segment.part(delay, segment.length - delay), _after(segment, amounts, delay)


def _after(segment: Segment, amounts: Array, delay: Array) -> Array:
    """For a delay whose value is zero, the midpoint rule is exact to second order."""
    instant = segment.part(0 * delay, delay)
    return amounts + instant.slope(0.5, amounts + instant.slope(0.0, amounts) / 2)
