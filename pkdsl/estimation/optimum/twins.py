"""Thetas at which a model's rates have changed places, or have moved to where the data show them.

The curve after an oral dose is the same if absorption and elimination swap their rates and the
volume makes up for it: the flip-flop. The same holds for any compartment that is not observed and
one that it feeds, and for two compartments that lie side by side. The thetas given here are only a
start for a pooled fit, since the size of the curve is not kept.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import combinations, product

import numpy as np

from pkdsl.engines.contract import Floats
from pkdsl.estimation.optimum.rates import TRACE, RateMatrix
from pkdsl.estimation.optimum.scale import STEP, LogScale

ALIKE = 0.05
"""Rates whose logarithms are closer than this have nothing to gain by changing places."""


class RateChanges:
    """How the rates follow the thetas, near one parameter vector."""

    def __init__(
        self, rates: RateMatrix, scale: LogScale, parameters: Floats, share: float = TRACE
    ) -> None:
        self._rates, self._scale, self._parameters = rates, scale, parameters
        self._coordinates = scale.coordinates(parameters)
        self._vectors = scale.stepped(parameters)
        self._matrices = rates.at(self._vectors, share)
        """At the vector, and then after a small step in each theta."""
        self._is_known = bool(self._matrices.size and np.isfinite(self._matrices).all())

    @cached_property
    def _groups(self) -> tuple[list[list[int]], np.ndarray]:
        return _blocks(self._matrices[0])

    def has_rates_of(self, other: "RateChanges") -> bool:
        own, others = self._matrices[0], other._matrices[0]
        return np.allclose(own, others, rtol=2 * ALIKE, atol=0, equal_nan=True)

    def twins(self) -> Iterator[Floats]:
        """For each way to swap rates, the nearest thetas that do it."""
        seen = [np.zeros_like(self._coordinates)]
        for rates, order in self._swaps() if self._is_known else ():
            step, missed = self._step_to(rates, rates[0, order])
            if missed < 0.75 and all(abs(step - other).max(initial=0) > ALIKE for other in seen):
                seen.append(step)
                yield self._scale.with_coordinates(self._parameters, self._coordinates + step)

    def in_window(self, random: np.random.Generator, count: int) -> Iterator[Floats]:
        """Thetas with rates and lags drawn from those that the sample times can show, and
        fractions from anywhere between their bounds. A compartment that is far too fast, too slow
        or too late has no effect, and no small change of thetas gives it one."""
        if not self._is_known:
            return
        scale, columns = self._scale, [1 / self._rates.lags(self._vectors)]
        for block in self._groups[0]:
            own = self._matrices[:, block][:, :, block]
            losses, transfers = own.sum(axis=1), own[:, ~np.eye(len(block), dtype=bool)]
            is_loss = abs(losses[0]) > 1e-6 * abs(own[0].diagonal())
            columns += [losses[:, is_loss], transfers[:, transfers[0] != 0]]
        rates = np.hstack(columns)
        rates = rates[:, np.isfinite(rates).all(axis=0)]
        is_fraction = (scale.lower >= 0) & (scale.upper <= 1) & (rates[1:] == rates[0]).all(axis=1)
        for _ in range(count if rates.size else 0):
            slowest, fastest = self._rates.window
            targets = slowest * (fastest / slowest) ** random.random(rates.shape[1])
            moved = self._coordinates + self._step_to(rates, targets)[0]
            moved[is_fraction] = random.logistic(size=is_fraction.sum())
            yield scale.with_coordinates(self._parameters, moved)

    def _step_to(self, rates: Floats, targets: Floats) -> tuple[Floats, float]:
        """The shortest step of the thetas towards these rates, and the fraction that it misses."""
        logs = np.log(abs(rates) + 1e-300)
        slopes, change = (logs[1:] - logs[0]).T / STEP, np.log(abs(targets) + 1e-300) - logs[0]
        step = np.linalg.lstsq(slopes * ~self._scale.has_no_size, change, rcond=1e-3)[0]
        return step, float(np.linalg.norm(slopes @ step - change) / np.linalg.norm(change))

    def _swaps(self) -> Iterator[tuple[Floats, list[int]]]:
        """Rates by parameter vector, and the order in which a twin has them."""
        matrices, is_observed = self._matrices, self._rates.is_observed
        blocks, feeds = self._groups
        reaches = feeds & np.array([[not is_observed[block].any()] for block in blocks])
        for _ in blocks:
            reaches |= reaches @ reaches
        rates = np.hstack([_eigenvalues(matrices, block) for block in blocks])
        block_of = [k for k, block in enumerate(blocks) for _ in block]
        for i, j in product(range(len(block_of)), repeat=2):
            if reaches[block_of[i], block_of[j]]:
                order = _swapped(len(block_of), i, j)
                by_size = sorted(zip(block_of, rates[0, order], order, strict=True))
                yield rates, [k for _, _, k in by_size]

        links = matrices[0] != 0
        for i, j in combinations(np.flatnonzero(~is_observed).tolist(), 2):
            order = _swapped(len(links), i, j)
            if (links[np.ix_(order, order)] == links).all():
                numbers = np.cumsum(links).reshape(links.shape) - 1
                yield matrices[:, links], numbers[np.ix_(order, order)][links].tolist()

    def faster_than_absorption(self) -> int:
        """How many rates of distribution and elimination are faster than the slowest step of
        absorption, and could change places with it. After an oral dose to one compartment, it is 1
        for a flip-flop and else 0. One cannot where a peripheral compartment empties faster too:
        that rate of return stays as it is in a twin, and must lie between two of the others."""
        if not self._is_known:
            return 0
        rates, matrices, (blocks, _) = self._rates, self._matrices[:1], self._groups
        # A response with a baseline, as in a K-PD model, is driven by the drug but receives none.
        matrix = matrices[0] * ~np.eye(len(matrices[0]), dtype=bool)
        is_whole_loss = abs(matrix + matrices[0].diagonal()) < ALIKE * matrix
        receives = (matrix > 0) & (rates.starts_empty[:, None] | is_whole_loss)
        waiting = [k for k, block in enumerate(blocks) if rates.dosed.intersection(block)]
        absorption: set[int] = set()
        disposition: set[int] = set()
        while waiting:
            k = waiting.pop()
            first, *others = blocks[k]
            fed = [j for j, block in enumerate(blocks) if receives[block, first].any()]
            passes_on = fed and not others and not rates.is_observed[first]
            if passes_on and k not in absorption:
                waiting += fed
            (absorption if passes_on else disposition).add(k)
        steps = (_eigenvalues(matrices, blocks[k]).item() for k in absorption)
        slowest = min(steps, default=np.inf)
        count = 0
        for block in (blocks[k] for k in disposition):
            is_entry = np.delete(receives[block], block, axis=1).any(axis=1)
            is_entry |= np.isin(block, list(rates.dosed)) | rates.is_observed[block]
            peripheral = np.compress(~is_entry, block).tolist()
            faster, returns = (
                _eigenvalues(matrices, part) > slowest for part in (block, peripheral)
            )
            count += int(faster.sum() - returns.sum())
        return count


def _swapped(size: int, i: int, j: int) -> list[int]:
    return [j if k == i else i if k == j else k for k in range(size)]


def _blocks(matrix: Floats) -> tuple[list[list[int]], np.ndarray]:
    """The groups of compartments that exchange drug, and whether one group feeds another."""
    reaches = links = (matrix.T != 0) | np.eye(len(matrix), dtype=bool)
    for _ in range(len(matrix).bit_length()):
        reaches = reaches @ reaches
    members = np.array(list({tuple(row): row for row in reaches & reaches.T}.values()))
    feeds = members @ links @ members.T & ~np.eye(len(members), dtype=bool)
    return [np.flatnonzero(row).tolist() for row in members], feeds


def _eigenvalues(matrices: Floats, block: list[int]) -> Floats:
    """By parameter vector, a block's rates of decay, slowest first."""
    if len(block) == 1:
        return abs(matrices[:, block, block])
    return np.sort(abs(np.linalg.eigvals(matrices[:, block][:, :, block])), axis=1)
