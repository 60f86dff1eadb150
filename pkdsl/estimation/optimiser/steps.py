"""One step of the search for the parameters: its direction, and how far to go along it.

Each step starts from the expected Hessian at the present point, which is good from the first
iteration and in any units, and corrects it by the last few changes of the gradient.
"""

from collections import deque

import numpy as np

from pkdsl.engines.contract import NO_DIRECTIONS, Floats, Integers
from pkdsl.estimation.optimiser.newton import newton_step, update_by_bfgs
from pkdsl.likelihood.marginal.objective import ROUGH, TIGHT, Objective, Point
from pkdsl.likelihood.priors import Prior

NEARLY = 5e-3
"""Where the solver's error or a kink ends the search, a predicted decrease below this will do."""

JUMP = 0.05
"""A rise of the OFV over a very short step that shows it to be discontinuous."""

FAR = 0.001
"""A decrease of the OFV for each observation."""

MOST_SHRINKING = 0.75
"""The fraction of a residual SD that one step may take away. An SD that is linear in thetas without
bounds would otherwise leap through zero for some rows, and no search comes back from there."""

MOST_DAMPING, FLAT = 1.0, 1e-3
"""Of the Hessian's diagonal. Where no step helps, slopes along directions that are flatter than
`FLAT` do not count: the expected Hessian is zero where two rates are equal, unlike the OFV's."""


def signed_error_thetas(objective: Objective, point: Point) -> Integers:
    """Among the directions, the thetas that may change sign and move only the variances."""
    thetas = objective.engine.job.model.thetas
    signed = [k for k, theta in enumerate(thetas) if theta.lower < 0 < theta.upper]
    if not signed:
        return NO_DIRECTIONS
    design = point.modes.design[:, :, objective.etas :]
    columns = np.flatnonzero(~design[:, 0].any(axis=0) & design[:, 1].any(axis=0))
    return columns[np.isin(objective.directions[columns], signed)]


class Stepper:
    def __init__(self, objective: Objective, prior: Prior | None) -> None:
        self.objective, self.prior = objective, prior
        rows, tolerance = len(objective.rows), objective.engine.job.tolerance
        self.noise = tolerance * np.sqrt(rows)
        """About how much the solver's choice of steps moves the OFV."""
        self.large_gain = 1.0 * len(objective.subjects)
        """A gain above this has changed the Hessian too much for earlier steps to tell of it."""
        self.met_jump = False
        """Whether a trial has met a jump since the OFV last fell by as much as one."""
        self.damping = 0.0
        """Levenberg and Marquardt's, once steps have had to be shortened."""
        self.shortfall = 0.0
        """How far above their minima the modes of the last step may be, in all."""
        self._in_variance: Integers | None = None

    def is_far(self, decrease: float) -> bool:
        """Whether a step gains so much that a coarse solver's error is no matter."""
        return decrease > FAR * len(self.objective.rows) and self.damping < FLAT

    def mode_tolerance(self, decrease: float) -> float:
        """Together, the modes may fall short by a thousandth of what a step is to gain."""
        return min(max(1e-3 * decrease / len(self.objective.subjects), TIGHT), ROUGH / 2)

    def sharpened(self, point: Point, decrease: float) -> Point:
        """By the fine solver, with modes that are good enough for a step of this gain."""
        tolerance = self.mode_tolerance(decrease)
        self.shortfall = (tolerance - TIGHT) * len(self.objective.subjects)
        return self.objective.evaluate(point.x, point, tolerance)

    def penalised(self, point: Point) -> tuple[float, Floats]:
        if self.prior is None:
            return point.ofv, point.gradient
        penalty, slope = self.prior.penalty(point.x)
        return point.ofv + penalty, point.gradient + slope

    def direction(
        self, point: Point, gradient: Floats, pairs: deque[tuple[Floats, Floats]]
    ) -> tuple[Floats, float]:
        """The step, and the decrease that it predicts.

        Towards a bound the transformation's own curvature is added, which the expected Hessian
        lacks. Away from one it is added only to the step, to keep that short: a parameter that sits
        near its bound with a slope away from it has not converged.
        """
        hessian, curvatures = self.objective.information(point), point.position.curvatures
        largest, size = self.objective.transform.largest_steps, len(gradient)
        diagonal, of_transform = hessian.reshape(-1)[:: size + 1], gradient * curvatures
        towards_bound = np.maximum(of_transform, 0.0)
        damping = np.minimum(towards_bound - of_transform, abs(gradient)) / largest
        damping += self.damping * diagonal
        diagonal += towards_bound
        if self.prior is not None:
            hessian += 2 * self.prior.precision
        step = np.empty(size)
        if pairs:
            update_by_bfgs(hessian, np.array(pairs), step)
        decrease = newton_step(hessian, gradient, damping, step, np.empty((size + 1, size + 1)))
        shrinking = self._shrinking(point, step) / MOST_SHRINKING
        return step / max(1.0, max(abs(step / largest).tolist()), shrinking), decrease

    def _shrinking(self, point: Point, step: Floats) -> float:
        """The largest relative loss of a row's residual SD through the step's unbounded thetas."""
        if self._in_variance is None:
            self._in_variance = signed_error_thetas(self.objective, point)
        if not len(self._in_variance):
            return 0.0
        change = point.position.slopes[self.objective.directions[self._in_variance]] @ step
        slopes = point.modes.design[:, 1, self.objective.etas + self._in_variance]
        return float(-(slopes @ change).min()) / np.sqrt(2)

    def along(self, point: Point, step: Floats, decrease: float, trials: int = 10) -> Point | None:
        """A lower point along the step. Within the noise of the OFV, its slope decides."""
        value, gradient = self.penalised(point)
        slope, fraction = float(gradient @ step), 1.0
        stays_rough = point.is_rough and self.is_far(decrease / 3)
        tolerance = 10 * ROUGH if stays_rough else self.mode_tolerance(decrease)
        for _ in range(trials):
            trial = self.objective.evaluate(point.x + fraction * step, point, tolerance)
            if trial.ofv == np.inf:
                fraction *= 0.2
                continue
            new_value, new_gradient = self.penalised(trial)
            rise = new_value - value
            if rise <= 1e-4 * fraction * slope or (
                rise <= self.noise and abs(new_gradient @ step) <= -0.9 * slope
            ):
                self.damping = self.damping / 10 if fraction == 1 else self._more_damping(fraction)
                self.shortfall = (tolerance - TIGHT) * len(self.objective.subjects)
                self.met_jump &= rise > -JUMP
                return trial
            self.met_jump |= rise > JUMP and rise > -1000 * fraction * slope
            fraction *= min(max(-0.5 * fraction * slope / (rise - fraction * slope), 0.1), 0.5)
            if -fraction * slope < 1e-3 * self.noise and fraction < 0.01:
                break
        self.damping = self._more_damping(1e-3)
        return None

    def one_by_one(self, point: Point) -> Point | None:
        """A lower point along a single coordinate: past a wall, or where the Hessian is far off."""
        _, gradient = self.penalised(point)
        curvatures = self.objective.information(point).diagonal() + abs(
            gradient * point.position.curvatures
        )
        curvatures = curvatures + (2 * self.prior.precision.diagonal() if self.prior else 1e-300)
        steps = np.clip(
            -gradient / curvatures,
            -self.objective.transform.largest_steps,
            self.objective.transform.largest_steps,
        )
        for k in np.argsort(steps * gradient):
            decrease = -steps[k] * gradient[k] / 2
            if decrease < NEARLY:
                break
            if found := self.along(point, steps * (np.arange(len(steps)) == k), decrease, trials=3):
                return found
        return None

    def is_level(self, point: Point, tolerance: float) -> bool:
        """Whether the gradient is as small as can be asked, where no step has helped."""
        self.damping = FLAT
        _, gradient = self.penalised(point)
        step, _ = self.direction(point, gradient, deque())
        return float(-gradient @ step) / 2 < max(NEARLY, 100 * tolerance)

    def _more_damping(self, fraction: float) -> float:
        return min(max(self.damping, 1e-6) / fraction**2, MOST_DAMPING)
