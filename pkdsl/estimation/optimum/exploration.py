"""The search for the right optimum, by local searches from several starts.

Good initial values are used as they are, and only the twins and saddles of their optimum are tried.
Poor ones, or a fit that ends far from them, bring in the pooled fits of `starts`.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from pkdsl.engines.contract import Floats
from pkdsl.estimation.contract import Reporter, StopReason
from pkdsl.estimation.optimiser import bounds
from pkdsl.estimation.optimiser.iterations import Progress, minimise
from pkdsl.estimation.optimiser.local import search
from pkdsl.estimation.optimum import choice, saddles, starts
from pkdsl.estimation.optimum.choice import Optimum
from pkdsl.estimation.optimum.rates import RateMatrix
from pkdsl.estimation.optimum.twins import RateChanges
from pkdsl.estimation.optimum.typical import TypicalCurve, sample_of
from pkdsl.likelihood.initial_values import (
    first_point,
    refuse_rows_without_likelihood,
    rows_without_likelihood,
)
from pkdsl.likelihood.marginal.objective import ROUGH, Objective, Point
from pkdsl.likelihood.options import Options
from pkdsl.model.parameters import parameter_vector

FAR = np.log(5)
"""Initial values are poor if a fit moves a theta by a factor of more than 5."""

ROUGHLY = 0.05
"""The predicted decrease of the OFV at which the search for a rival optimum ends."""

PATIENCE = 100
"""The evaluations that a search gets before other starts have been tried."""

MOST_ROUNDS = 4
"""Of examining a new best optimum, and of adding subjects to the pooled fit."""

RESTARTS = 4
"""From around an optimum at which the OFV jumps."""


class Exploration:
    def __init__(self, objective: Objective, maxeval: float, report: Reporter | None) -> None:
        """`maxeval` limits each local search."""
        job = objective.engine.job
        self.objective, self.maxeval, self.report = objective, maxeval, report
        self.initial = parameter_vector(job.model)
        self.curve = TypicalCurve(objective, sample_of(objective))
        self.rates = RateMatrix(job.model, job.study)
        self.optima: list[Optimum] = []
        self.progress: Progress | None = None
        """The best search so far at any moment, which is what Ctrl-C keeps."""
        self._tried: list[Floats] = []
        self._is_logarithm = np.isfinite(
            objective.transform.largest_steps[: len(self.curve.scale.places)]
        )

    def run(self, further_starts: Sequence[Floats] = ()) -> Optimum:
        is_poor = self._is_poor()
        if is_poor:
            self._from_pooled_starts(far_rounds=1)
        if not self.optima:
            self._descend_from([self.initial])
        if not (is_poor or self._is_stopped()) and (self._is_degenerate() or self._is_doubtful()):
            self._from_pooled_starts(far_rounds=0)
        if (
            not self._is_stopped()
            and self._is_degenerate()
            and (is_poor or not self._has_converged())
        ):
            self._from_pooled_starts(far_rounds=MOST_ROUNDS)
        if not self.optima:
            if self._tried:
                refuse_rows_without_likelihood(
                    self.objective, self._tried[-1], "at any values tried"
                )
            self._descend(first_point(self.objective))
        if self._is_stopped():
            return self.optima[0]
        self._descend_from(further_starts)

        examined: list[Optimum] = []
        best = self._best()
        while len(examined) < MOST_ROUNDS and not any(best.repeats(other) for other in examined):
            examined.append(best)
            self._descend_from(self._twins(best))
            for point in saddles.lower_points(
                self.objective, best.progress.point, best.information
            ):
                self._descend(point)
            if best.progress.stop_reason is StopReason.AT_JUMP:
                self._past_jumps(best)
            best = self._best()
        return best

    def _is_poor(self) -> bool:
        """Whether the initial values are too far off for a population fit to start from them.

        They are not if they explain half of the data's variance.
        """
        curve = self.curve
        if not len(curve.scale.places):
            return False
        misfit = curve.misfit(self.initial)
        if misfit < curve.misfit_of_constants() - np.log(2) < np.inf and curve.is_usable(
            self.initial
        ):
            return False
        fit = curve.fit(self.initial)
        is_far = curve.scale.differences(fit.parameters, self.initial).max() > FAR
        is_better = is_far and fit.misfit < misfit - starts.RIVAL
        return is_better or starts.is_hopeless(curve, fit)

    def _is_stopped(self) -> bool:
        """Whether the first search has used up the evaluations that the user allows."""
        is_first = len(self.optima) == 1 and not self.optima[0].progress.converged
        return is_first and self.objective.evaluations >= self.maxeval

    def _has_converged(self) -> bool:
        return bool(self.optima) and choice.chosen(self.optima).progress.converged

    def _is_degenerate(self) -> bool:
        """Whether there is no optimum yet, or one that does not know a theta to a factor of e."""
        if not self._has_converged():
            return True
        return not (choice.chosen(self.optima).standard_errors[self._is_logarithm] < 1).all()

    def _is_doubtful(self) -> bool:
        """Whether the fit from the initial values went far, or ended worse than a constant."""
        curve, parameters = self.curve, choice.chosen(self.optima).parameters
        is_far = curve.scale.differences(parameters, self.initial)[self._is_logarithm] > FAR
        return is_far.any() or curve.misfit(parameters) > curve.misfit_of_constants() + starts.RIVAL

    def _from_pooled_starts(self, far_rounds: int) -> None:
        if not len(self.curve.scale.places):
            return
        ends = [optimum.parameters for optimum in self.optima]
        for _ in range(MOST_ROUNDS):
            found = starts.pooled_starts(self.curve, self.rates, self.initial, ends, far_rounds)
            # A row outside the sample may rule these out, as the earliest sample does a lag.
            rows = rows_without_likelihood(self.objective, found[0])
            owners = np.searchsorted(self.objective.engine.job.starts, rows, side="right") - 1
            missed = np.setdiff1d(owners, self.curve.subjects)[: len(self.curve.subjects)]
            if not len(missed) or np.isin(owners, self.curve.subjects).any():
                break
            self.curve = TypicalCurve(self.objective, np.union1d(self.curve.subjects, missed))
        self._descend_from(found)
        if self.optima and far_rounds:
            self._off_zero_variances(
                choice.chosen(self.optima), self.objective.transform.coordinates(found[0])
            )

    def _off_zero_variances(self, optimum: Optimum, start: Floats) -> None:
        """A variance may have collapsed while the thetas were still far off, and stayed there."""
        transform, point = self.objective.transform, optimum.progress.point
        if bounds.on_bounds(self.objective, point):
            x, is_known = (
                start.copy(),
                optimum.standard_errors < transform.largest_steps[: transform.of_blocks.start] / 2,
            )
            x[np.flatnonzero(is_known)] = point.x[np.flatnonzero(is_known)]
            self._restart(x, point)

    def _restart(self, x: Floats, near: Point) -> None:
        """A search from beside an optimum, which is followed to its end."""
        point = self.objective.evaluate(x, near)
        if point.ofv < np.inf:
            progress = Progress(point)
            minimise(self.objective, progress, self._limit(PATIENCE), None, ROUGHLY)
            self._keep(progress, is_finished=False)

    def _twins(self, optimum: Optimum) -> Iterable[Floats]:
        """Thetas with two rates swapped, at which the typical curve is much the same."""
        curve, parameters = self.curve, optimum.parameters
        if len(self.rates.is_observed) < 2:
            return
        for guess in RateChanges(self.rates, curve.scale, parameters).twins():
            twin = curve.through(parameters).fit(guess).parameters
            if curve.misfit(twin) < curve.misfit(parameters) + starts.RIVAL:
                yield twin

    def _past_jumps(self, optimum: Optimum) -> None:
        """Where lags or durations meet sample times, the OFV has many small minima."""
        errors = np.minimum(
            optimum.standard_errors,
            self.objective.transform.largest_steps[: len(self._is_logarithm)] / 4,
        )
        for draw in np.random.default_rng(0).standard_normal((RESTARTS // 2, len(errors))):
            for side in (1, -1):
                x = optimum.progress.point.x.copy()
                x[: len(errors)] += side * draw * errors
                self._restart(x, optimum.progress.point)

    def _descend_from(self, vectors: Iterable[Floats]) -> None:
        for parameters in vectors:
            x = self.objective.transform.coordinates(parameters)
            differences = (self.curve.scale.differences(parameters, old) for old in self._tried)
            is_tried = any(difference.max(initial=0) < 0.05 for difference in differences)
            if self.optima and (is_tried or any(known.is_near(x) for known in self.optima)):
                continue
            self._tried.append(parameters)
            point = self.objective.evaluate(x, None, ROUGH)
            if point.ofv == np.inf and not self.optima:
                point = self.objective.with_best_modes(point)
            if point.ofv < np.inf:
                self._descend(point)

    def _descend(self, point: Point) -> None:
        """The first search is a whole one. A later one is given up once it cannot matter."""
        if not self.optima:
            self.progress = Progress(point, self.report)
            self._finish(self.progress, PATIENCE)
            return
        best = choice.chosen(self.optima)
        # A rough search may end some way above where its subjects' best modes would take it.
        ceiling = best.ofv + best.widest_margin + choice.DECISIVE

        def is_futile(point: Point, lowest: float) -> bool:
            known = (other for other in self.optima if other.ofv < point.ofv)
            return lowest > ceiling or any(other.is_near(point.x) for other in known)

        progress = Progress(point)
        minimise(
            self.objective, progress, self._limit(PATIENCE), None, ROUGHLY, is_futile=is_futile
        )
        if progress.point.ofv < ceiling and not is_futile(progress.point, -np.inf):
            rival = self._keep(progress, is_finished=False)
            if not rival.is_same_as(best) and not rival.absorbs_slower_than(best):
                self.optima.remove(rival)
                self._finish(progress, PATIENCE)

    def _limit(self, evaluations: float) -> float:
        return min(evaluations, self.maxeval) + (self.objective.evaluations if self.optima else 0)

    def _finish(self, progress: Progress, evaluations: float) -> None:
        limit = self._limit(evaluations)
        self.objective.seeks_best = self.objective.engine.job.model.settings.modes == "BEST"
        search(self.objective, progress, Options(), limit, None)
        is_cut_short = evaluations < self.maxeval and self.objective.evaluations >= limit
        self._keep(progress, is_finished=progress.converged or not is_cut_short)

    def _keep(self, progress: Progress, is_finished: bool) -> Optimum:
        objective, parameters = self.objective, progress.point.position.parameters
        distance = float(np.linalg.norm(self.curve.scale.differences(parameters, self.initial)))
        found = Optimum(
            progress, objective, self.rates, distance, is_finished, objective.seeks_best
        )
        self.optima.append(found)
        return found

    def _best(self) -> Optimum:
        """The chosen optimum, searched to the full precision."""
        while not (best := choice.chosen(self.optima)).is_finished:
            self.progress, best.progress.report = best.progress, self.report
            self._finish(best.progress, np.inf)
            self.optima.remove(best)
        self.progress, self.objective.seeks_best = best.progress, best.seeks_best
        return best
