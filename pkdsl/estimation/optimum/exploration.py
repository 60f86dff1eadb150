"""The search for the right optimum: which starts are tried, and when.

Good initial values are used as they are, and only the `neighbours` of their optimum are tried.
Poor ones, or a fit that ends far from them, bring in the pooled fits of `starts`.
"""

from collections.abc import Sequence

import numpy as np

from pkdsl.engines.contract import Floats
from pkdsl.estimation.contract import Reporter
from pkdsl.estimation.optimiser.iterations import Progress
from pkdsl.estimation.optimum import neighbours, starts
from pkdsl.estimation.optimum.choice import Optimum
from pkdsl.estimation.optimum.rates import RateMatrix
from pkdsl.estimation.optimum.scale import with_sizes
from pkdsl.estimation.optimum.searches import Searches
from pkdsl.estimation.optimum.typical import TypicalCurve, sample_of
from pkdsl.estimation.optimum.waves import Waves
from pkdsl.likelihood.initial_values import (
    first_point,
    refuse_rows_without_likelihood,
    rows_without_likelihood,
)
from pkdsl.likelihood.marginal.objective import Objective
from pkdsl.model.parameters import parameter_vector

FAR = np.log(5)
"""Initial values are poor if a fit moves a theta by a factor of more than 5."""

FAR_FALL = 100.0
"""So they are if it lowers the OFV by this much for each row, as from residuals of 10 SD."""

POOLED_STEPS = 5e6
"""Of the solver, for pooled fits that follow a population fit: some seconds' work. They may
wander to rates at which each solution takes a hundred times the usual."""

MOST_ROUNDS = 4
"""Of examining a new best optimum, of scattering, and of adding subjects to the pooled fit."""


class Exploration:
    def __init__(self, objective: Objective, maxeval: float, report: Reporter | None) -> None:
        """`maxeval` limits each local search."""
        job, self.objective = objective.engine.job, objective
        self.given = parameter_vector(job.model)
        self.curve = TypicalCurve(objective, sample_of(objective), self.given)
        self.initial = with_sizes(job.model, self.given, self.curve.is_usable(self.given))
        self._lacks_sizes = not np.array_equal(self.initial, self.given)
        if self._lacks_sizes:
            self.curve = TypicalCurve(objective, self.curve.subjects, self.initial)
        self.rates = RateMatrix(job.model, job.study, objective.transform.named)
        self.waves = Waves(self.rates, self.curve.scale)
        self.searches = Searches(objective, self.curve, self.rates, maxeval, report)
        self._is_logarithm = np.isfinite(
            objective.transform.largest_steps[: len(self.curve.scale.places)]
        )

    @property
    def optima(self) -> list[Optimum]:
        return self.searches.optima

    @property
    def progress(self) -> Progress | None:
        return self.searches.progress

    def run(self, further_starts: Sequence[Floats] = ()) -> Optimum:
        searches = self.searches
        self._find_the_scale()
        if not self.optima:
            if searches.tried:
                where = "at any values tried"
                refuse_rows_without_likelihood(self.objective, searches.tried[-1], where)
            searches.descend(first_point(self.objective))
        if searches.is_stopped:
            return self.optima[0]
        searches.descend_from(further_starts)

        examined: list[Optimum] = []
        best = neighbours.best_of_modes(searches)
        while len(examined) < MOST_ROUNDS and not any(best.repeats(other) for other in examined):
            examined.append(best)
            neighbours.try_all(searches, best)
            best = neighbours.best_of_modes(searches)
        if self.objective.engine.job.model.mixture:
            from pkdsl.estimation.optimum.classes import with_best_classes

            best = with_best_classes(searches, best)
        return neighbours.at_nearest_phases(searches, best, self.waves)

    def _find_the_scale(self) -> None:
        """Search from the initial values, and from pooled fits as widely as that proves needed."""
        searches, is_poor = self.searches, self._is_poor()
        if is_poor:
            self._from_pooled_starts(far_rounds=1)
        if not self.optima:
            searches.descend_from([self.initial])
        if searches.is_stopped:
            return
        if not is_poor and (self._is_degenerate() or self._is_doubtful()):
            first = self.optima[:1]
            self._from_pooled_starts(far_rounds=0)
            is_poor = not first or searches.leader.displaces(first[0])
        if not (self.optima and searches.leader.progress.converged) or (
            is_poor and (self._is_degenerate() or self._explains_little(searches.leader.parameters))
        ):
            self._from_pooled_starts(far_rounds=MOST_ROUNDS)

    def _explains_little(self, parameters: Floats) -> bool:
        """Whether the typical curve leaves more than half of the data's variance."""
        return self.curve.misfit(parameters) > self.curve.misfit_of_constants - np.log(2)

    def _is_poor(self) -> bool:
        """Whether the initial values are too far off for a population fit to start from them."""
        curve, initial = self.curve, self.initial
        if not len(curve.scale.places):
            return False
        misfit = curve.misfit(initial)
        if curve.misfit_of_constants < np.inf:
            seems_good = not self._explains_little(initial)
        else:  # Every row has a LIKELIHOOD. Without its etas, such a model has other thetas.
            seems_good = self.objective.etas > 0
        if seems_good and curve.is_usable(initial):
            return False
        fit = curve.fit(initial)
        is_far = curve.scale.differences(fit.parameters, initial).max() > FAR
        is_better = is_far and fit.misfit < misfit - starts.RIVAL
        return is_better or starts.is_hopeless(curve, fit)

    def _is_degenerate(self) -> bool:
        """Whether there is no optimum yet, or one that does not know a theta to a factor of e."""
        if not (self.optima and self.searches.leader.progress.converged):
            return True
        return not (self.searches.leader.standard_errors[self._is_logarithm] < 1).all()

    def _is_doubtful(self) -> bool:
        """Whether the model has many minima by its nature, or the fit from the initial values
        began without a size, went far, or ended worse than a constant."""
        if self.rates.has_parallel_routes or self.waves.has_free_period or self._lacks_sizes:
            return True
        leader = self.searches.leader
        if leader.progress.trace[0][0] - leader.ofv > FAR_FALL * len(self.objective.rows):
            return True
        curve, parameters = self.curve, leader.parameters
        is_far = curve.scale.differences(parameters, self.initial)[self._is_logarithm] > FAR
        return is_far.any() or curve.misfit(parameters) > curve.misfit_of_constants + starts.RIVAL

    def _from_pooled_starts(self, far_rounds: int) -> None:
        if not len(self.curve.scale.places):
            return
        ends = [optimum.parameters for optimum in self.optima] + [self.given] * self._lacks_sizes
        limits = far_rounds, POOLED_STEPS if self.optima else np.inf
        for _ in range(MOST_ROUNDS):
            found = starts.pooled_starts(self.curve, self.rates, self.waves, ends, *limits)
            # A row outside the sample may rule these out, as the earliest sample does a lag.
            rows = rows_without_likelihood(self.objective, found[0])
            owners = np.searchsorted(self.objective.engine.job.starts, rows, side="right") - 1
            sample = self.curve.subjects
            missed = np.setdiff1d(owners, sample)[: len(sample)]
            if not len(missed) or np.isin(owners, sample).any():
                break
            self.curve = TypicalCurve(self.objective, np.union1d(sample, missed), self.initial)
        self.searches.descend_from(found)
        if self.optima and far_rounds:
            neighbours.off_zero_variances(self.searches, self.searches.leader, found[0])
