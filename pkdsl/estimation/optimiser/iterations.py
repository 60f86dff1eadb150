"""Quasi-Newton iterations on the coordinates of the parameter transform, and when they end."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from pkdsl.engines.contract import Floats
from pkdsl.estimation.contract import Reporter, StopReason
from pkdsl.estimation.optimiser.steps import MOST_DAMPING, Stepper
from pkdsl.likelihood.marginal.objective import Objective, Point
from pkdsl.likelihood.priors import Prior

CONVERGED = 1e-6
"""The predicted decrease of the OFV at which a search ends: a step of 0.001 standard errors."""

MEMORY = 12
"""The steps whose changes of the gradient correct the Hessian."""

MOST_ITERATIONS = 500

REVISIONS = (1e-3, 1.0)
"""The predicted decreases at which a point is revised: a standard error from the end, and once more
after the estimates have followed."""

OPTIMISM = 6.0
"""A search may yet gain this many times its last gain, or its next predicted one."""

Futility = Callable[[Point, float], bool]
"""Whether to give a search up, at a point and given the lowest OFV that it may yet reach."""


@dataclass
class Progress:
    """A search so far. It is whole at any moment, so an interrupted search leaves its best."""

    point: Point
    report: Reporter | None = None
    stop_reason: StopReason = StopReason.INTERRUPTED
    message: str = ""
    trace: list[tuple[float, Floats]] = field(default_factory=list)
    """The OFV and the parameters, at the start and after each iteration."""
    notes: list[str] = field(default_factory=list)
    with_nearest_modes: Point | None = None
    """The end with its modes sought from zero, if those give a lower OFV than the chosen ones."""

    def __post_init__(self) -> None:
        self.start = self.point.x
        self._remarks: list[str] = []
        self.advance(self.point)

    @property
    def iterations(self) -> int:
        return len(self.trace) - 1

    @property
    def converged(self) -> bool:
        return self.stop_reason.is_success

    def stop(self, reason: StopReason, detail: object = "") -> None:
        self.stop_reason, self.message = reason, reason.value.format(detail)

    def remark(self, *notes: str) -> None:
        """Add notes that hold only for the present end. They go if the search goes on."""
        self._remarks += notes
        self.notes += notes

    def resume(self) -> None:
        self.notes[:] = [note for note in self.notes if note not in self._remarks]
        self._remarks.clear()
        self.stop(StopReason.INTERRUPTED)  # until it ends otherwise

    def advance(self, point: Point) -> None:
        self.point = point
        self.record(point.ofv, point.position.parameters)

    def record(self, ofv: float, parameters: Floats) -> None:
        self.trace.append((ofv, parameters))
        if self.report:
            self.report(self.iterations, ofv)


def minimise(
    objective: Objective,
    progress: Progress,
    most_evaluations: float = np.inf,
    prior: Prior | None = None,
    tolerance: float = CONVERGED,
    most_iterations: int = MOST_ITERATIONS,
    is_futile: Futility | None = None,
    revise: Callable[[Point], Point] | None = None,
) -> None:
    """Improve `progress.point` until it has converged, and say why the search ended.

    Near the end, `revise` may replace the point with another at the same parameters.
    """
    stepper, revisions = Stepper(objective, prior), list(REVISIONS)
    pairs: deque[tuple[Floats, Floats]] = deque(maxlen=MEMORY)
    gains: deque[float] = deque(maxlen=8)
    progress.resume()
    for _ in range(most_iterations):
        point = progress.point
        value, gradient = stepper.penalised(point)
        step, decrease = (
            stepper.direction(point, gradient, pairs) if len(gradient) else (gradient, 0)
        )
        if is_futile and gains:
            expected = max(gains[-1], min(decrease, sum(list(gains)[-3:])))
            if is_futile(point, value - OPTIMISM * expected):
                progress.stop(StopReason.GIVEN_UP)
                return
        is_blurred = objective.etas and stepper.shortfall > max(decrease, tolerance)
        if (point.is_rough or is_blurred) and not stepper.is_far(decrease):
            progress.point = stepper.sharpened(point, decrease)
            continue
        if revise and revisions and decrease < revisions[-1] and not point.is_rough:
            revisions.pop()
            progress.point = revise(point)
            continue
        if decrease < tolerance and pairs:  # stale pairs must not hide a slope
            plain, plain_decrease = stepper.direction(point, gradient, deque())
            if plain_decrease > 1000 * tolerance:
                step, decrease = plain, plain_decrease
                pairs.clear()
        if decrease < tolerance:
            progress.stop(StopReason.CONVERGED)
            return
        if objective.evaluations >= most_evaluations:
            progress.stop(StopReason.EVALUATION_LIMIT, most_evaluations)
            return
        was_damped = stepper.damping
        found = stepper.along(point, step, decrease)
        if found is None and (pairs or was_damped < MOST_DAMPING):
            pairs.clear()
            continue
        found = found or stepper.one_by_one(point)
        if found is not None:
            new_value, new_gradient = stepper.penalised(found)
            gains.append(value - new_value)
            if value - new_value > stepper.large_gain:
                pairs.clear()
            pairs.append((found.x - point.x, new_gradient - gradient))
            progress.advance(found)
        if len(gains) == gains.maxlen and sum(gains) < 20 * tolerance:
            gains.clear()
            if found := stepper.one_by_one(progress.point):
                progress.advance(found)
        if found is None:
            _end_without_step(stepper, progress, tolerance)
            return
    progress.stop(StopReason.ITERATION_LIMIT, most_iterations)


def _end_without_step(stepper: Stepper, progress: Progress, tolerance: float) -> None:
    if stepper.is_level(progress.point, tolerance):
        progress.stop(StopReason.CONVERGED)
    elif not stepper.met_jump:
        progress.stop(StopReason.NO_DESCENT)
    else:
        progress.stop(StopReason.AT_JUMP)
        progress.remark(
            "the OFV jumps right beside the estimates, as it does where a subject's lag or duration"
            " meets a sample time or an IF on an eta switches; other starts may end a little lower"
        )
