"""A search for the weights, and for the variances of their prior, on one set of units."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pkdsl.engines.contract import Floats
from pkdsl.estimation.contract import StopReason
from pkdsl.estimation.networks.basis import Basis
from pkdsl.estimation.networks.constraints import OwnConstraints
from pkdsl.estimation.networks.descent import FEASIBLE, PenalisedStepper
from pkdsl.estimation.networks.evidence import Evidence, WeightPrior, weight_prior
from pkdsl.estimation.networks.prior import NetworkPrior
from pkdsl.estimation.optimiser.iterations import MEMORY, Progress
from pkdsl.estimation.optimiser.steps import MOST_DAMPING
from pkdsl.likelihood.marginal.objective import Objective, Point
from pkdsl.likelihood.transform import trained_weights
from pkdsl.model.ir import Model
from pkdsl.model.parameters import with_parameters

MOST_CHANGE = 30.0
"""The factor by which a variance may change in one iteration. The weights so leave their start by
degrees, each within the reach of the linearised model."""

MOST_TIGHTENING = 10.0
"""The rise of the penalty at the present weights that falling variances may cause at once."""

SETTLED = 0.5
"""The variances stay as they are unless that much evidence is gained, on the scale of the OFV."""

MOST_UPDATES = 30
"""Of the variances."""

LEVEL = 0.1
"""Where no step helps, or several gain next to nothing, a search within this has converged."""


class Stage:
    def __init__(
        self, objective: Objective, progress: Progress, bases: Sequence[Basis], prior: WeightPrior
    ) -> None:
        self.objective, self.progress, self.bases, self.prior = objective, progress, bases, prior
        self.variances, self.updates_left = prior.least, MOST_UPDATES
        self.stepper = PenalisedStepper(objective, prior.mean, prior.factor(self.variances))
        self.lowest, self.highest = prior.least, np.where(prior.moves_knees, prior.least, np.inf)
        """The limits of the variances. The knees are held until the output weights have settled."""
        self.most_steps = np.inf
        """Of the solver. A search that has taken more stops."""
        transform, first = objective.transform, objective.transform.of_weights.start
        for basis in bases:
            own = slice(first, first := first + sum(trained_weights(basis.network)))
            constraints = OwnConstraints(basis, own, transform.size)
            if len(constraints.shape.points):
                self.stepper.constraints.append(constraints)

    @property
    def model(self) -> Model:
        """With the present estimates."""
        parameters = self.progress.point.position.parameters
        return with_parameters(self.objective.engine.job.model, parameters)

    @property
    def steps(self) -> int:
        """Those that the solver has taken for this search."""
        return int(self.objective.engine.job.steps_taken[0])

    def set_variances(self, variances: Floats) -> None:
        self.variances = np.clip(variances, self.lowest, self.highest)
        self.stepper.factor = self.prior.factor(self.variances)

    def evidence(self) -> Evidence:
        return Evidence(self.objective, self.progress.point, self.prior, self.variances)

    def estimate_variances(self, with_knees: bool = True) -> None:
        """For weights that are trained already, and may rest on constraints."""
        self.stepper.find_binding(self.progress.point)
        for turn in range(4):
            if turn == 2 and with_knees:
                self.free_knees()
            self.set_variances(self._improved(np.inf)[0])

    def _improved(self, most_change: float) -> tuple[Floats, float]:
        point, binding = self.progress.point, self.stepper.binding
        evidence = Evidence(self.objective, point, self.prior, self.variances, binding)
        return evidence.improved(self.variances, self.lowest, self.highest, most_change)

    def free_knees(self) -> bool:
        """If they are held. The other variances may then only grow: the linearised model would
        hand their part to the knees, whose effect is far from linear."""
        if np.isinf(self.highest).all():
            return False
        self.lowest, self.highest = self.variances, np.full(len(self.variances), np.inf)
        self.updates_left = MOST_UPDATES
        return True

    def cost(self) -> float:
        """-2 log evidence, by which stages on the same data compare."""
        point = self.progress.point
        value = point.ofv + self.stepper.penalty(point)[0]
        return value + self.evidence().log_determinant(self.variances)

    def descend(self, tolerance: float, most_iterations: int, most_evaluations: float) -> None:
        """Until a step predicts a decrease below `tolerance`, and the variances have settled."""
        objective, progress, stepper = self.objective, self.progress, self.stepper
        pairs: deque[tuple[Floats, Floats]] = deque(maxlen=MEMORY)
        gains: deque[float] = deque(maxlen=5)
        last_corrections = 3
        for _ in range(most_iterations):
            point, is_moving = progress.point, self._update_variances()
            step, decrease = stepper.propose(point, pairs)
            if point.is_rough and not stepper.is_far(decrease):
                progress.point = objective.evaluate(point.x, point)
                continue
            if decrease < SETTLED and not is_moving and self.updates_left and self.free_knees():
                continue
            is_level = decrease < tolerance
            is_level |= len(gains) == gains.maxlen and sum(gains) < LEVEL and decrease < LEVEL
            if is_level and last_corrections and stepper.violation(point) > FEASIBLE:
                is_level, last_corrections = False, last_corrections - 1
            if is_level and not is_moving:
                return progress.stop(StopReason.CONVERGED)
            if is_level:
                continue
            if objective.evaluations >= most_evaluations or self.steps > self.most_steps:
                return progress.stop(StopReason.EVALUATION_LIMIT, most_evaluations)
            was_damped, value = stepper.damping, stepper.penalised(point)[0]
            found = stepper.along(point, stepper.within_reach(point, step), decrease, trials=5)
            if found is None and point.is_rough:
                progress.point = objective.evaluate(point.x, point)
            elif found is None and not pairs and was_damped >= MOST_DAMPING:
                is_level = decrease < LEVEL or stepper.met_jump
                return progress.stop(StopReason.CONVERGED if is_level else StopReason.NO_DESCENT)
            elif found is None:
                pairs.clear()
            else:
                gains.append(value - stepper.penalised(found)[0])
                pairs.append((found.x - point.x, found.gradient - point.gradient))
                if gains[-1] > stepper.large_gain:
                    pairs.clear()
                progress.advance(found)
        return progress.stop(StopReason.ITERATION_LIMIT, most_iterations)

    def _update_variances(self) -> bool:
        if not (self.updates_left and len(self.variances)):
            return False
        variances, gain = self._improved(MOST_CHANGE)
        if gain <= SETTLED:
            return False
        old, point = self.variances, self.progress.point
        limit = self.stepper.penalty(point)[0] + MOST_TIGHTENING
        for fraction in 0.5 ** np.arange(6):
            self.set_variances(np.maximum(variances, old * (variances / old) ** fraction))
            if self.stepper.penalty(point)[0] <= limit:
                break
        self.updates_left -= 1
        return True


def joined_prior(
    objective: Objective, point: Point, bases: Sequence[Basis], priors: Sequence[NetworkPrior]
) -> WeightPrior:
    """The networks' priors as one, over the weights that are estimated."""
    trained = [np.array(trained_weights(basis.network)) for basis in bases]
    ends, components = np.cumsum([0, *map(np.count_nonzero, trained)]), []
    for prior, kept, first, end in zip(priors, trained, ends[:-1], ends[1:], strict=True):
        padding = (first, ends[-1] - end), (0, 0)
        components += [replace(c, root=np.pad(c.root[kept], padding)) for c in prior.components]
    mean = np.concatenate([prior.mean[kept] for prior, kept in zip(priors, trained, strict=True)])
    return weight_prior(objective, point, mean, components)
