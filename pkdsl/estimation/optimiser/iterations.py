"""The outer problem: quasi-Newton iterations on the coordinates of `space`, and when they end."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from pkdsl.engines.contract import Floats
from pkdsl.estimation.optimiser.steps import MOST_DAMPING, Prior, Stepper
from pkdsl.likelihood.marginal.objective import Objective, Point

CONVERGED = 1e-6
"""The decrease of the OFV that a further step may promise: a step of 0.001 standard errors."""

MEMORY = 12
"""The steps whose changes of the gradient correct the Hessian."""

MOST_ITERATIONS = 500

OPTIMISM = 6.0
"""A search may yet gain this many times what its last step gained, or its next one should."""


@dataclass
class Progress:
    """A search so far. It is whole at any moment, so an interrupted search leaves its best."""

    point: Point
    report: Callable[[int, float], None] | None = None
    """Called with the number and the OFV of each iteration."""
    converged: bool = False
    message: str = ""
    trace: list[tuple[float, Floats]] = field(default_factory=list)
    """The OFV and the parameters, at the start and after each iteration."""
    notes: list[str] = field(default_factory=list)
    is_at_jump: bool = False
    """Whether the search ended at a discontinuity of the OFV, and not where it is level."""

    def __post_init__(self) -> None:
        self.start = self.point.x
        self.advance(self.point)

    @property
    def iterations(self) -> int:
        return len(self.trace) - 1

    def advance(self, point: Point) -> None:
        self.point = point
        self.trace.append((point.ofv, point.position.parameters))
        if self.report:
            self.report(self.iterations, point.ofv)


def minimise(
    objective: Objective,
    progress: Progress,
    most_evaluations: float = np.inf,
    prior: Prior | None = None,
    tolerance: float = CONVERGED,
    most_iterations: int = MOST_ITERATIONS,
    is_futile: Callable[[Point, float], bool] | None = None,
) -> None:
    """Improve `progress.point` until it has converged, and say why the search ended.

    It is given up once `is_futile` holds for a point and the lowest OFV that may yet be reached.
    """
    stepper = Stepper(objective, prior)
    pairs: deque[tuple[Floats, Floats]] = deque(maxlen=MEMORY)
    gains: deque[float] = deque(maxlen=8)
    progress.converged = progress.is_at_jump = False
    for _ in range(most_iterations):
        point = progress.point
        value, gradient = stepper.penalised(point)
        step, promise = (
            stepper.direction(point, gradient, pairs) if len(gradient) else (gradient, 0)
        )
        if is_futile and gains:
            expected = max(gains[-1], min(promise, sum(list(gains)[-3:])))
            if is_futile(point, value - OPTIMISM * expected):
                progress.message = "not converged: the search cannot find a better optimum"
                return
        if point.is_rough and not stepper.is_far(promise):
            progress.point = objective.evaluate(point.x, point)
            continue
        if promise < tolerance and pairs:  # stale pairs must not hide a slope
            plain, plain_promise = stepper.direction(point, gradient, deque())
            if plain_promise > 1000 * tolerance:
                step, promise = plain, plain_promise
                pairs.clear()
        if promise < tolerance:
            progress.converged, progress.message = True, "converged"
            return
        if objective.evaluations >= most_evaluations:
            progress.message = (
                f"not converged: the limit of {most_evaluations} evaluations was reached"
            )
            return
        was_damped = stepper.damping
        found = stepper.along(point, step, promise)
        if found is None and (pairs or was_damped < MOST_DAMPING):
            pairs.clear()
            continue
        found = found or stepper.one_by_one(point)
        if found is not None:
            new_value, new_gradient = stepper.penalised(found)
            gains.append(value - new_value)
            if value - new_value > stepper.local:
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
    progress.message = f"not converged: the limit of {most_iterations} iterations was reached"


def _end_without_step(stepper: Stepper, progress: Progress, tolerance: float) -> None:
    is_level = stepper.is_level(progress.point, tolerance)
    progress.converged = is_level or stepper.met_jump
    progress.message = "converged"
    if not progress.converged:
        progress.message = "not converged: no step lowers the OFV, though its gradient is not zero"
    elif not is_level:
        progress.is_at_jump = True
        progress.notes.append(
            "the OFV jumps right beside the estimates, as it does where a subject's lag or duration"
            " meets a sample time or an IF on an eta switches; other starts may end a little lower"
        )
