"""NumPy arrays, solved by LSODA, which turns to an implicit method when a model is stiff."""

import math
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np
from scipy.integrate import LSODA

from pkdsl.engines.accuracy import TIE
from pkdsl.engines.failures import MOST_STEPS, NOT_FINITE, TOO_MANY_STEPS
from pkdsl.engines.portable.backend import Array, SolverError
from pkdsl.engines.portable.network_slopes import Differentiable
from pkdsl.engines.portable.networks import plain_softplus
from pkdsl.engines.portable.solving.segments import Segment
from pkdsl.engines.portable.solving.stops import clock_stops

CAUTION = 30
"""LSODA's error over a segment is up to about this many times its tolerance for one step."""
FIRST_STEP = 1e-9
"""On the segment's clock. LSODA's own guess can leap over a term that starts flat."""
FIRST_ALLOWANCE = 3000
"""Steps, before a segment is suspected of being noisy."""
STUCK = 40
"""So many equal, short steps call for a fresh start. LSODA can take rounding for a limit on its
step, and where the solution is a straight line it never revises that."""
REPELLENT = 1e100
"""In place of a slope that is not finite, so that the solver tries a shorter step."""


class NumpyBackend:
    xp: Any = np
    batched = False

    def __init__(self, tolerance: float) -> None:
        self.tolerance = tolerance

    def array(self, values: Any) -> Array:
        return np.asarray(values, float)

    def numpy(self, values: Array) -> np.ndarray:
        return np.asarray(values)

    def zeros(self, *shape: int) -> Array:
        return np.zeros(shape)

    def columns(self, table: Array) -> Sequence[Array]:
        """Arithmetic on scalars is ten times faster than on arrays of one entry."""
        return table[0] if len(table) == 1 else table.T

    def table(self, columns: Sequence[Array | float], tasks: int) -> Array:
        if tasks == 1:
            return np.array([columns], float)
        table = np.empty((tasks, len(columns)))
        for k, column in enumerate(columns):
            table[:, k] = column
        return table

    def replaced(self, values: Array, index: Any, new: Array | float) -> Array:
        values = values.copy()
        values[index] = new
        return values

    def tracks(self, *values: Array) -> bool:
        return False

    def untracked(self) -> AbstractContextManager:
        return nullcontext()

    def guarded(self, function: Callable, arguments: Sequence[Any]) -> Any:
        return function(*arguments)

    def network(self, network: Any, form: Any) -> Any:
        if callable(network):
            return network
        return Differentiable(self, form, form.split(self.array(network)))

    def linearised(self, function: Callable, inputs: Array) -> tuple[Array, Array]:
        raise NotImplementedError("NumPy cannot differentiate: a stage needs its partials")

    def softplus(self, z: Array, sharpness: float) -> Array:
        return plain_softplus(z, sharpness)

    def integrate(self, segment: Segment, amounts: Array, times: np.ndarray) -> Array:
        problem = _Problem(segment, *amounts.shape[1:])
        start = amounts.T.ravel()
        problem.slope(0.0, start)
        if not (problem.finite and np.isfinite(start).all()):
            raise SolverError(NOT_FINITE)
        solver_from = partial(
            LSODA,
            problem.slope,
            t_bound=1.0,
            max_step=1 / 32
            if segment.detects_crossings and segment.equations.system.tests
            else np.inf,
            rtol=max(self.tolerance / CAUTION, 1e-13),
            atol=segment.floors(amounts).T.ravel() / CAUTION,
            jac=problem.jacobian,
            lband=problem.size - 1,
            uband=problem.size - 1,
        )
        stops = clock_stops(segment, amounts)
        most_steps = MOST_STEPS if segment.noisy else FIRST_ALLOWANCE * len(stops)
        allowed = partial(_allowed_end, segment.along(0), amounts[..., 0], stops)
        path = _lsoda_path(solver_from, start, times, allowed, min(most_steps, MOST_STEPS))
        if path is None:
            raise SolverError(TOO_MANY_STEPS if problem.finite else NOT_FINITE)
        return path.reshape(len(times), 1, problem.width, problem.size).mT


def _allowed_end(
    segment: Segment, values: np.ndarray, stops: np.ndarray, start: float, end: float
) -> float:
    """The step's own end, or else the stop that it has leapt, if it may have missed something."""
    stop = stops[min(int(stops.searchsorted(start + TIE)), len(stops) - 1)]
    if end <= stop + TIE:
        return end
    return stop if segment.is_too_long(np.array([start]), np.array([end - start]), values) else end


def _lsoda_path(
    solver_from: Callable[..., LSODA],
    start: np.ndarray,
    times: np.ndarray,
    allowed_end: Callable[[float, float], float],
    most_steps: int,
) -> np.ndarray | None:
    """LSODA cannot be told where to end a step, so one that goes too far is taken back."""
    path: list[np.ndarray] = []
    limit = math.inf
    solver, step, repeats = solver_from(0.0, start, first_step=FIRST_STEP), 0.0, 0
    with warnings.catch_warnings(action="ignore"):
        for _ in range(most_steps):
            before, amounts = solver.t, solver.y.copy()
            solver.step()
            if solver.status == "failed" or solver.t == solver.t_old:
                break
            if (end := allowed_end(before, solver.t)) < solver.t:
                # A fresh start is of first order, so the limit keeps the next from coming soon.
                limit, repeats = (solver.t - before) / 2, 0
                first_step = min(end - before, limit)
                solver = solver_from(before, amounts, first_step=first_step, max_step=limit)
                continue
            if solver.t > times[len(path)]:
                path += list(solver.dense_output()(times[len(path) : (times < solver.t).sum()]).T)
            if solver.status == "finished":
                return np.array([*path, solver.y])
            repeats = repeats + 1 if math.isclose(solver.step_size, step, rel_tol=1e-3) else 0
            step = solver.step_size
            if repeats > STUCK and not solver.njev and 1000 * step < 1 - solver.t:
                solver, repeats = solver_from(solver.t, solver.y, first_step=100 * step), 0
                limit = math.inf
            elif repeats > STUCK and step > limit / 2:
                solver = solver_from(solver.t, solver.y, first_step=min(step, 1 - solver.t))
                limit, repeats = math.inf, 0
    return None


class _Problem:
    """One task as a flat system: all the amounts, then all their derivatives of each kind."""

    def __init__(self, segment: Segment, size: int, width: int) -> None:
        self.segment, self.size, self.width = segment, size, width
        self.finite = True

    def slope(self, s: float, state: np.ndarray) -> np.ndarray:
        slope = self.segment.slope(s, state.reshape(self.width, self.size).T[None]).T.ravel()
        if np.isfinite(slope.sum()):
            return slope
        self.finite = False
        return np.full_like(slope, REPELLENT)

    def jacobian(self, s: float, state: np.ndarray) -> np.ndarray:
        """By diagonals. Each kind of derivative has the amounts' own Jacobian as its block."""
        block = self.segment.jacobian(s, state[None, : self.size])[0] * self.segment.length[0, 0]
        rows, columns = np.indices(block.shape)
        bands = np.zeros((2 * self.size - 1, self.size))
        bands[self.size - 1 + rows - columns, columns] = np.nan_to_num(block)
        return np.tile(bands, self.width)
