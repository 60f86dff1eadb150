"""The amounts that one dosing interval maps to themselves, with their derivatives."""

from typing import Protocol

import numpy as np

from pkdsl.engines.accuracy import DYING, EXTINCT
from pkdsl.engines.portable.backend import Array
from pkdsl.engines.portable.jets import Jets

PLAIN_INTERVALS = 3
"""These come before Newton's method, to bring it near."""
MOST_NEWTON_STEPS = 60
MOST_PLAIN_INTERVALS = 2000
NEUTRAL = 1e-7
"""A total that changes by less than this fraction in an interval is conserved. Newton's matrix is
`(1 + NEUTRAL) * I - M`, which leaves such a total as it is."""


class Interval(Protocol):
    """One dosing interval of each of some tasks."""

    @property
    def jets(self) -> Jets: ...

    @property
    def regrowing(self) -> np.ndarray: ...

    def __call__(self, tasks: np.ndarray, amounts: Array) -> Array:
        """The amounts at its end."""

    def along(self, directions: int) -> "Interval": ...

    def alive(self, tasks: np.ndarray) -> np.ndarray: ...

    def scales(self, tasks: np.ndarray) -> np.ndarray:
        """A positive size for each compartment."""


def steady_amounts(interval: Interval, initial: Array, tracked: bool) -> tuple[Array, np.ndarray]:
    """The steady state that is reached from `initial`, and for each task whether there is one."""
    jets = interval.jets
    with jets.backend.untracked():
        values, maps, found = _fixed_point(interval, jets.values(initial))
    amounts = jets.moved(initial, values)
    if not (jets.order or tracked):
        return amounts, found

    tasks = np.flatnonzero(found)
    conserving = found & np.any(abs(np.linalg.eigvals(maps) - 1) < 10 * NEUTRAL, 1)
    if conserving.any():
        slow, tasks = np.flatnonzero(conserving), np.flatnonzero(found & ~conserving)
        ends, found[slow] = _long_run(interval, slow, initial[slow], values[slow])
        amounts = jets.backend.replaced(amounts, slow, ends)

    # At the fixed point, each Newton step in jets makes one more order of derivatives right.
    inverse = jets.backend.array(_newton_inverse(maps[tasks]))
    for _ in range(max(jets.order, 1) + 1):
        start = amounts[tasks]
        better = start + inverse @ (interval(tasks, start) - start)
        amounts = jets.backend.replaced(amounts, tasks, better)
    return amounts, found


def _long_run(
    interval: Interval, tasks: np.ndarray, amounts: Array, steady: np.ndarray
) -> tuple[Array, np.ndarray]:
    """Plain intervals up to the steady amounts, and whether those were reached.

    What a conserved total is made of may depend on the parameters, and only the way there tells
    how. The derivatives arrive later than the amounts, so the run goes on for half as long again.
    """
    jets, lengths = interval.jets, np.full(len(tasks), np.inf)
    for count in range(MOST_PLAIN_INTERVALS):
        gaps = (abs(jets.values(amounts) - steady) / interval.scales(tasks)).max(1)
        arrived = gaps < max(10 * jets.backend.tolerance, 10 * NEUTRAL)
        lengths[arrived] = np.minimum(lengths[arrived], 1.5 * count + PLAIN_INTERVALS)
        going = np.flatnonzero((count < lengths) & interval.alive(tasks))
        if not len(going):
            break
        amounts = jets.backend.replaced(amounts, going, interval(tasks[going], amounts[going]))
    return amounts, lengths < MOST_PLAIN_INTERVALS


def _fixed_point(interval: Interval, values: np.ndarray) -> tuple[np.ndarray, ...]:
    """The amounts, the derivative `M` of the interval's map there, and whether they were found."""
    count, size = values.shape
    tasks, plain, linear = np.arange(count), interval.along(0), interval.along(size)
    for _ in range(PLAIN_INTERVALS):
        values = plain.jets.values(plain(tasks, plain.jets.constant(values))).copy()
    maps, found = np.zeros((count, size, size)), np.zeros(count, bool)
    backend = interval.jets.backend
    for _ in range(MOST_NEWTON_STEPS):
        start, scales = values[tasks], interval.scales(tasks)
        seeded = np.concatenate([start[..., None], np.eye(size) * scales[:, None]], 2)
        result = backend.numpy(linear(tasks, backend.array(seeded)))
        end, maps[tasks] = result[..., 0], np.nan_to_num(result[..., 1:] / scales[:, None])
        values[tasks], settled = _newton_step(interval, start, end, maps[tasks], scales)
        found[tasks] = settled & interval.alive(tasks)
        tasks = tasks[~settled & interval.alive(tasks)]
        if not len(tasks):
            break
    return values, maps, found


def _newton_step(
    interval: Interval, start: np.ndarray, end: np.ndarray, maps: np.ndarray, scales: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The next amounts, and whether the step to them was small enough to be the last.

    Where a disturbance would grow, Newton's method heads for a state that is never reached, so the
    step is a plain interval.
    """
    change, tolerance = end - start, interval.jets.backend.tolerance
    present = (start != 0) | (end != 0)
    radius = abs(np.linalg.eigvals(maps * present[:, None])).max(1, keepdims=True)
    stable = radius < 1 + max(NEUTRAL, tolerance)
    step = np.where(stable, (_newton_inverse(maps) @ change[..., None])[..., 0], change)
    least = np.where(interval.regrowing, EXTINCT, 1e-6) if interval.regrowing.any() else 1e-6
    sizes = np.maximum(abs(start), least * scales)
    small = np.where(stable, min(1e-4, 0.03 * tolerance**0.5), 1e-14)
    overshoots = (start + step < 0) & (start >= 0) & (end >= 0) & (step < -small * sizes)
    reached = np.where(overshoots, end / 10, start + step)
    if interval.regrowing.any():
        dies = interval.regrowing & (abs(start + step) < DYING * start)
        reached = np.where(dies, DYING * start, reached)
    return reached, (abs(step) <= small * sizes).all(1)


def _newton_inverse(maps: np.ndarray) -> np.ndarray:
    return np.linalg.inv((1 + NEUTRAL) * np.eye(maps.shape[1]) - maps)
