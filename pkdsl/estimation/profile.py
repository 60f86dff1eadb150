"""One side of a parameter's profile likelihood: the lowest OFV at each of its values.

The parameter is drawn towards a target by a quadratic penalty, and is not held. Wherever it
comes to rest, the other parameters are at their best for that value, so the point lies exactly on
the profile. This serves an entry of a block as it does a theta, and the penalty's slope there is
the profile's own, which gives Newton's method its next target.
"""

import math
from typing import NamedTuple

import numpy as np

from pkdsl.engines.contract import Floats
from pkdsl.estimation.methods.exact import COARSE, minimise_in_rounds
from pkdsl.estimation.optimiser.iterations import Progress, minimise
from pkdsl.likelihood.initial_values import first_point
from pkdsl.likelihood.marginal.exact import ImportanceSampling
from pkdsl.likelihood.marginal.objective import Objective, Point
from pkdsl.likelihood.penalty import Penalty
from pkdsl.likelihood.transform import Position, Transform

THRESHOLD = 3.841458820694124
"""The 95th percentile of chi-squared with one degree of freedom."""
CLOSE = 0.01
"""How near to the threshold the OFV at an end must be."""
CONVERGED = 1e-4
"""The predicted decrease at which a refit ends."""
STIFFNESS = 0.3
"""The penalty is 1 this far from its target, as a fraction of the way from the estimate. A much
stiffer one would make a narrow, curved valley of the entries of a block."""
SUPPLE_REFITS = 6
"""After this many the profile is not smooth, and the penalty stiffens to find its edge."""
REACH = math.log(1e8)
"""A parameter that can change by this factor, at no cost beyond the threshold, has no limit."""
AT_END = 0.01
"""A walk that comes this near to a bound, on its own scale, has reached it."""
MOST_REFITS, MOST_ITERATIONS = 30, 100


class Step(NamedTuple):
    value: float
    rise: float
    """Of the OFV, above that at the estimates."""
    converged: bool
    parameters: list[float]


class Side(NamedTuple):
    steps: list[Step]
    limit: float | None
    remark: str
    """Why there is no limit, or what is doubtful about it."""


class _Scale:
    """That of the walk: a theta's own coordinate, and otherwise the inverse hyperbolic sine of a
    standard deviation or a covariance, which is like a logarithm but passes through zero."""

    def __init__(self, transform: Transform, place: int) -> None:
        self.place, self.coordinate = place, int(np.flatnonzero(transform.owners == place)[0])
        position, name = transform.at(transform.start), transform.named[place].name
        self.is_theta = place < transform.theta_count
        self.is_variance = not self.is_theta and "," not in name
        self.is_bounded = transform.bound_of(self.coordinate, position) is not None
        value = position.parameters[place]
        if self.is_theta:
            self.unit = abs(value) or 1.0
        else:
            sizes = [p.value for p in transform.named if p.name in name.split(",")]
            self.unit = max(np.prod(sizes) ** (0.5 / len(sizes)), 1e-3) ** len(sizes)

    def at(self, position: Position) -> tuple[float, Floats]:
        """With its slopes by the coordinates."""
        if self.is_theta and self.is_bounded:
            return position.x[self.coordinate], np.eye(len(position.x))[self.coordinate]
        value, slopes = position.parameters[self.place], position.slopes[self.place]
        if self.is_variance:
            value = math.sqrt(max(value, 1e-300))
            slopes = slopes / (2 * value)
        return math.asinh(value / self.unit), slopes / math.hypot(value, self.unit)

    def furthest(self, start: float, direction: int) -> float:
        if self.is_variance and direction < 0:
            return 0.0
        return direction * (max(direction * start, 0.0) + REACH)


class _Pulled(Penalty):
    """The model's priors, and the pull towards the target."""

    def __init__(self, objective: Objective, scale: _Scale) -> None:
        super().__init__(objective.engine.job.model)
        self.scale, self.target, self.width = scale, 0.0, math.inf
        self._priors = objective.penalty

    def __bool__(self) -> bool:
        return True

    def pull(self, position: Position) -> float:
        return ((self.scale.at(position)[0] - self.target) / self.width) ** 2

    def at(self, position: Position) -> tuple[float, Floats]:
        (value, gradient), (place, slopes) = self._priors.at(position), self.scale.at(position)
        distance = (place - self.target) / self.width
        return value + distance**2, gradient + 2 * distance / self.width * slopes

    def information(self, transform: Transform, position: Position) -> Floats:
        slopes = self.scale.at(position)[1] / self.width
        own = self._priors.information(transform, position) if self._priors else 0.0
        return own + 2 * np.outer(slopes, slopes)


class _Known(NamedTuple):
    """A point of the profile."""

    place: float
    """How far it lies along the walk."""
    root: float
    """The square root of the OFV's rise, which is straight where the estimate is normal."""
    slope: float
    """Of the root."""
    point: Point


def walk(objective: Objective, place: int, direction: int) -> Side:
    """From the model's estimates, for the parameter at `place`, up (1) or down (-1)."""
    scale = _Scale(objective.transform, place)
    point = objective.with_chosen_modes(first_point(objective))
    (start, slopes), lowest = scale.at(point.position), point.ofv
    end, steps = direction * (scale.furthest(start, direction) - start), list[Step]()
    if end < AT_END:
        return Side(steps, None, "")
    wanted = min(_standard_error(objective, point, slopes) or 1.0, 1.0, end)
    objective.penalty = pulled = _Pulled(objective, scale)
    inside, outside = _Known(0.0, 0.0, 0.0, point), None
    latest, goal, stiffness = inside, math.sqrt(THRESHOLD), STIFFNESS
    for count in range(MOST_REFITS):
        if count >= SUPPLE_REFITS and (outside or wanted == end):
            stiffness /= 2
        pulled.width = stiffness * min(wanted, 1.0)
        # The profile pulls back, so the target lies further out by as much as it is expected to.
        expected = np.clip(latest.root + latest.slope * (wanted - latest.place), 0, goal)
        lead = min(expected * max(latest.slope, 0.0) * pulled.width**2, wanted)
        pulled.target = start + direction * min(wanted + lead, end)
        progress = _refit(objective, inside.point)
        if progress is None:  # the model cannot be solved that far out
            wanted = (inside.place + wanted) / 2
            continue
        if progress.point.ofv - pulled.pull(progress.point.position) - lowest > THRESHOLD - CLOSE:
            _with_best_modes(objective, progress)
        point, position = progress.point, progress.point.position
        rise, reached = point.ofv - pulled.pull(position) - lowest, scale.at(position)[0]
        values = position.parameters.tolist()
        steps.append(Step(values[place], float(rise), progress.converged, values))
        doubt = "" if progress.converged else f"the refit there had {progress.message}"
        if abs(rise - THRESHOLD) < CLOSE:
            return Side(steps, values[place], doubt)
        root = math.sqrt(max(rise, 0.0))
        slope = direction * (pulled.target - reached) / pulled.width**2 / max(root, CLOSE)
        latest = _Known(direction * (reached - start), root, slope, point)
        if root < goal and latest.place > end * (1 - AT_END):
            return Side(steps, None, "")
        inside, outside = (latest, outside) if root < goal else (inside, latest)
        if outside and outside.place - inside.place < 1e-3 * outside.place:
            remark = f"the OFV jumps there, from {inside.root**2:.2f} to {outside.root**2:.2f}"
            return Side(
                steps, values[place], remark * (outside.root**2 - inside.root**2 > 10 * CLOSE)
            )
        wanted = min(_next_place(latest, inside, outside, goal, wanted), end)
    if outside:
        limit = float(outside.point.position.parameters[place])
        return Side(steps, limit, f"the nearest refit has a rise of {outside.root**2:.2f}")
    return Side(steps, None, f"it was not found in {MOST_REFITS} refits")


def _standard_error(objective: Objective, point: Point, slopes: Floats) -> float:
    """Of a function with these slopes, from the expected Hessian. It only sets the first step."""
    information = objective.information(point)
    units = np.sqrt(information.diagonal().clip(min=1e-12))
    scaled = information / np.outer(units, units) + 1e-10 * np.eye(len(units))
    return math.sqrt(2 * abs(slopes / units @ np.linalg.solve(scaled, slopes / units)))


def _next_place(
    latest: _Known, inside: _Known, outside: _Known | None, goal: float, tried: float
) -> float:
    """Newton's step for the root, within what is known."""
    place = latest.place + (goal - latest.root) / latest.slope if latest.slope > 0 else math.inf
    if outside is None:
        return min(place, 3 * tried, tried + 3)
    return place if inside.place < place < outside.place else (inside.place + outside.place) / 2


def _refit(objective: Objective, near: Point) -> Progress | None:
    """From a neighbour, whose modes are followed."""
    if isinstance(objective, ImportanceSampling):
        progress = Progress(objective.adapted(near.x, near, COARSE))
        minimise_in_rounds(objective, progress, None, math.inf)
        return progress if progress.point.ofv < math.inf else None
    progress = Progress(objective.evaluate(near.x, near))
    if progress.point.ofv < math.inf:
        minimise(objective, progress, tolerance=CONVERGED, most_iterations=MOST_ITERATIONS)
    if progress.point.is_rough:
        progress.advance(objective.evaluate(progress.point.x, progress.point))
    return progress if progress.point.ofv < math.inf else None


def _with_best_modes(objective: Objective, progress: Progress) -> None:
    """A mode that was followed may have ceased to be the best, and would end the walk too soon."""
    best = objective.with_chosen_modes(progress.point)
    if best.ofv < progress.point.ofv - CLOSE:
        progress.advance(best)
        minimise(objective, progress, tolerance=CONVERGED, most_iterations=MOST_ITERATIONS)
