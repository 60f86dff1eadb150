"""The search for the conditional modes: each subject's most likely etas."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pkdsl.data.study import row_positions
from pkdsl.engines.contract import Engine, Floats, Integers, Solution
from pkdsl.engines.occasions import Pieces
from pkdsl.likelihood.families.normal import MEASURED
from pkdsl.likelihood.modes.chained import Room, take_chained_round
from pkdsl.likelihood.modes.newton import BEST, LONGEST_STEP, RADIUS, scratch_for, take_round
from pkdsl.model.exponents import etas_of_lags

Solver = Callable[[Integers, Floats], Solution]
"""Means and variances for subjects at their etas."""

PieceSolver = Callable[[Integers, Floats], Pieces | None]
"""The same one occasion at a time, if that can be done."""

FAR_START = 2.0
"""Other modes are sought from this many standard deviations along each eta, both ways."""

NEAR_STARTS = (-0.6, -0.3, -0.1, 0.1, 0.3, 0.6)
"""In standard deviations from a known mode, along an eta that moves a lag."""

POOR_AT_ONCE = 64
"""Poorly fitted subjects have many starts each, so only so many are searched at a time."""

BETTER_BY = 1e-3
"""A mode replaces another if its joint objective is lower by this much."""

_FIRST_STATE = np.zeros((1, 4))
_FIRST_STATE[:, [BEST, RADIUS]] = np.inf, LONGEST_STEP


class ConditionalModes(NamedTuple):
    """For each search, the data's term at its mode, with derivatives by the *variables*: the etas
    and then the directions."""

    values: Floats
    """The joint objective: with the prior's `z'z`. Infinite where no mode was found."""
    z: Floats
    eta: Floats
    gradients: Floats
    mixed_hessians: Floats
    """Second derivatives, by an eta and a variable."""
    informations: Floats
    """The matrix A of the determinant: the method's stand-in for half the Hessian by the etas."""
    determinant_gradients: Floats
    design: Floats
    """By the study's observed rows, not by search: the derivatives of the mean and the variance,
    weighted so that their outer products add up to the information. Empty where not wanted."""

    @classmethod
    def empty(cls, tasks: int, etas: int, variables: int, rows: int = 0) -> "ConditionalModes":
        values = np.empty(tasks)
        values.fill(np.inf)
        return cls(
            values,
            np.zeros((tasks, etas)),
            np.zeros((tasks, etas)),
            np.zeros((tasks, variables)),
            np.zeros((tasks, etas, variables)),
            np.zeros((tasks, etas, etas)),
            np.zeros((tasks, variables)),
            np.empty((rows, 2, variables if rows else 0)),
        )

    def part(self, tasks: slice | Integers) -> "ConditionalModes":
        return ConditionalModes._make([*(array[tasks] for array in self[:-1]), self.design])


class ModeSearch:
    """Damped Newton searches for a batch of subjects, at one value of the parameters."""

    def __init__(
        self,
        engine: Engine,
        rows: NDArray[np.void],
        solver: Solver,
        factor: Floats,
        in_pieces: PieceSolver | None = None,
    ) -> None:
        self.starts, self.noise = engine.job.starts, engine.tolerance
        self.etas, self.model = engine.job.etas, engine.job.model
        self.rows, self.solver, self.factor, self.in_pieces = rows, solver, factor, in_pieces

    def run(
        self,
        subjects: Integers,
        modes: ConditionalModes,
        tolerance: float,
        known: Floats | None = None,
    ) -> None:
        """Fill `modes`, from the starts in its `z`. With `known` modes, seek only other ones."""
        count, size = modes.z.shape
        np.matmul(modes.z, self.factor.T, out=modes.eta)
        state, rejected = _FIRST_STATE.repeat(count, 0), np.empty(modes.gradients.shape)
        rejected.fill(np.nan)
        best, slopes = np.zeros((count, size)), np.zeros((count, size))
        known, hessians = best[:0] if known is None else known, np.empty((count, size, size))
        search = self.starts[subjects], state, best, slopes, hessians, rejected, known
        settings = self.rows, self.factor, tolerance, self.noise, scratch_for(size)
        tasks, arrays = np.arange(count), tuple(modes)
        while len(tasks):
            trials = subjects[tasks], modes.eta.take(tasks, 0)
            if self.in_pieces and (pieces := self.in_pieces(*trials)):
                room = Room.of(pieces, size, modes.gradients.shape[1])
                left = take_chained_round(pieces, room, tasks, search, arrays, *settings)
            else:
                left = take_round(self.solver(*trials)[:], tasks, search, arrays, *settings)
            tasks = tasks[:left]

    def better_starts(
        self,
        subjects: Integers,
        modes: ConditionalModes,
        coarse: "ModeSearch",
        may_scatter: NDArray[np.bool_] | bool = True,
    ) -> int:
        """Search from fixed starts, and put any better mode in `modes.z`. Returns how many.

        Every subject tries the ends of each eta's axis. One that its mode fits poorly, as a wrong
        mode often does, also tries points all over the prior. A lag has a mode on each side of a
        nearby sample time, so its etas are also tried close to the best mode so far.
        """
        declared = np.array(self.etas.declared)  # all of an eta's occasions move together
        axes = FAR_START * (np.unique(declared)[:, None] == declared)
        found = self._try(np.concatenate([axes, -axes]), subjects, modes, coarse)
        poor = np.flatnonzero(self.fits_poorly(subjects, modes) & may_scatter)
        for first in range(0, len(poor), POOR_AT_ONCE):
            chosen = poor[first : first + POOR_AT_ONCE]
            part = modes.part(chosen)
            scattered = np.random.default_rng(0).standard_normal((4 * len(axes), len(declared)))
            found += self._try(
                FAR_START * np.concatenate([scattered, -scattered]), subjects[chosen], part, coarse
            )
            modes.z[chosen], modes.values[chosen] = part.z, part.values
        if lagging := etas_of_lags(self.model):
            steps = np.multiply.outer(
                NEAR_STARTS, np.eye(len(declared))[np.isin(declared, lagging)]
            )
            found += self._try(steps.reshape(-1, len(declared)), subjects, modes, None)
        return found

    def fits_poorly(self, subjects: Integers, modes: ConditionalModes) -> NDArray[np.bool_]:
        """By the sum of the squared residuals and etas, against its chi-squared distribution."""
        jets, starts, _ = self.solver(subjects, modes.z @ self.factor.T)
        rows = self.rows[row_positions(self.starts, subjects)]
        errors, variances = rows["y"] - jets[:, 0, 0, 0], jets[:, 1, 0, 0]
        squares = np.divide(
            errors**2, variances, np.ones(len(rows)), where=rows["kind"] == MEASURED
        )
        tasks, counts = np.repeat(np.arange(len(subjects)), np.diff(starts)), np.diff(starts)
        total = np.bincount(tasks, squares, len(subjects))
        return ~(total + (modes.z**2).sum(axis=1) <= counts + 4 * np.sqrt(2 * counts))

    def _try(
        self,
        starts: Floats,
        subjects: Integers,
        modes: ConditionalModes,
        coarse: "ModeSearch | None",
    ) -> int:
        """Nearly all searches head for the known mode, which a `coarse` solver is enough to see.
        Without one, the starts are steps from that mode, and each is followed to its end."""
        count, size = modes.z.shape
        others = ConditionalModes.empty(count * len(starts), size, size)
        others.z[:] = np.tile(starts, (count, 1))
        known = np.where(np.isfinite(modes.values)[:, None], modes.z, np.inf)
        tasks = np.repeat(subjects, len(starts))
        if coarse:
            coarse.run(tasks, others, 0.05, np.repeat(known, len(starts), axis=0))
        else:
            others.z[:] += np.repeat(modes.z, len(starts), axis=0)
            self.run(tasks, others, 0.05)
        close = np.flatnonzero(others.values < np.repeat(modes.values, len(starts)) + 2)
        if not len(close):
            return 0
        exact = ConditionalModes.empty(len(close), size, size)
        exact.z[:] = others.z[close]
        self.run(tasks[close], exact, 0.1 * BETTER_BY)
        others.values[:] = np.inf
        others.values[close], others.z[close] = exact.values, exact.z
        best = others.values.reshape(count, -1).argmin(axis=1) + len(starts) * np.arange(count)
        better = others.values[best] < modes.values - BETTER_BY
        modes.z[better], modes.values[better] = others.z[best[better]], others.values[best[better]]
        return int(better.sum())


def without_interaction(
    engine: Engine, solver: Solver, batch: Integers, linearised: bool
) -> Solver:
    """For a run of consecutive subjects, the variances of eta = 0, as methods without interaction
    have them. If `linearised`, the means are linear in the etas too, which makes FOCE into FO."""
    size = engine.job.etas.size
    typical = solver(batch, np.zeros((len(batch), size)))
    typical.jets[:, 1:, 1:] = typical.jets[:, 1:, 0, 1 : 1 + size] = 0
    if linearised:
        typical.jets[:, 0, 1:, : 1 + size] = 0

    def solve(subjects: Integers, etas: Floats) -> Solution:
        chosen = subjects - batch[0]
        fixed = typical.jets[row_positions(typical.starts, chosen)]
        if not linearised:
            jets, starts, status = solver(subjects, etas)
            jets[:, 1:] = fixed[:, 1:]
            return Solution(jets, starts, status | typical.status[chosen])
        sizes = np.diff(typical.starts)[chosen]
        mean, at_rows = fixed[:, 0], np.repeat(etas, sizes, axis=0)
        mean[:, 0, 0] += np.einsum("ja,ja->j", at_rows, mean[:, 0, 1 : 1 + size])
        if mean.shape[1] > 1:
            mean[:, 0] += np.einsum("ja,jab->jb", at_rows, mean[:, 1:])
        return Solution(fixed, np.append(0, np.cumsum(sizes)), typical.status[chosen])

    return solve
