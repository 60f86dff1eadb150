"""Local searches from several starts, each followed only as far as it can matter."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from pkdsl.engines.contract import Floats
from pkdsl.estimation.contract import Reporter, StopReason
from pkdsl.estimation.optimiser.iterations import Futility, Progress, minimise
from pkdsl.estimation.optimiser.local import MODE_ROUNDS, search
from pkdsl.estimation.optimum import choice
from pkdsl.estimation.optimum.choice import Optimum
from pkdsl.estimation.optimum.rates import RateMatrix
from pkdsl.estimation.optimum.typical import TypicalCurve
from pkdsl.likelihood.marginal.objective import ROUGH, Objective, Point
from pkdsl.likelihood.options import Options
from pkdsl.model.exponents import etas_of_lags

ROUGHLY = 0.05
"""The predicted decrease of the OFV at which the search for a rival optimum ends."""

PATIENCE = 100
"""The evaluations that a search gets before other starts have been tried."""

RUNAWAY = np.log(1000)
"""A search in which a theta grows a thousandfold also waits for the other starts. It has seldom
found anything, and extreme rates make each evaluation slow."""

SAME_START = 0.05
"""Starts whose thetas agree to within this fraction are tried once."""


class Searches:
    def __init__(
        self,
        objective: Objective,
        curve: TypicalCurve,
        rates: RateMatrix,
        maxeval: float,
        report: Reporter | None,
    ) -> None:
        """`maxeval` limits each search."""
        self.objective, self.curve, self.rates = objective, curve, rates
        self.maxeval, self.report = maxeval, report
        self.optima: list[Optimum] = []
        self.tried: list[Floats] = []
        self.progress: Progress | None = None
        """The best search so far at any moment, which is what Ctrl-C keeps."""
        self._has_lagging_etas = bool(etas_of_lags(objective.engine.job.model))

    @property
    def leader(self) -> Optimum:
        """The optimum that would be reported now. It may not be searched to its end yet."""
        return choice.chosen(self.optima)

    @property
    def is_stopped(self) -> bool:
        """Whether the first search has used up the evaluations that the user allows."""
        is_first = len(self.optima) == 1 and not self.optima[0].progress.converged
        return is_first and self.objective.evaluations >= self.maxeval

    def best(self) -> Optimum:
        """The leader, searched to the full precision."""
        while not (best := self.leader).is_finished:
            self.progress, best.progress.report = best.progress, self.report
            self._finish(best.progress, is_last=True)
            self.optima.remove(best)
        self.progress, self.objective.seeks_best = best.progress, best.seeks_best
        return best

    def descend_from(self, vectors: Iterable[Floats]) -> None:
        """From each parameter vector that is neither an earlier start nor beside an optimum."""
        for parameters in vectors:
            x = self.objective.transform.coordinates(parameters)
            differences = (self.curve.scale.differences(parameters, old) for old in self.tried)
            is_tried = any(difference.max(initial=0) < SAME_START for difference in differences)
            if self.optima and (is_tried or any(known.is_near(x) for known in self.optima)):
                continue
            self.tried.append(parameters)
            point = self.objective.evaluate(x, None, ROUGH)
            if point.ofv == np.inf and not self.optima:
                point = self.objective.with_best_modes(point)
            if point.ofv < np.inf:
                self.descend(point)

    def descend(self, point: Point) -> None:
        """The first search is a whole one. A later one is given up once it cannot matter."""
        if not self.optima:
            self.progress = Progress(point, self.report)
            self._finish(self.progress)
            return
        best, progress = self.leader, Progress(point)
        genuine = (other for other in self.optima if other is best or not other.is_spurious)
        # A rough search may end some way above where its subjects' best modes would take it.
        ceiling = min(other.ofv + other.widest_margin for other in genuine) + choice.DECISIVE

        def is_futile(point: Point, lowest: float) -> bool:
            known = (other for other in self.optima if other.ofv < point.ofv)
            return lowest > ceiling or any(other.is_near(point.x) for other in known)

        self._roughly(progress, is_futile)
        # A subject whose lag is on the wrong side of a sample can hold a search far too high.
        for _ in range(MODE_ROUNDS if self._has_lagging_etas else 0):
            freed = self.objective.with_chosen_modes(progress.point)
            if not freed.ofv < progress.point.ofv - choice.NEGLIGIBLE:
                break
            progress.advance(freed)
            self._roughly(progress, is_futile)
        if progress.point.ofv >= ceiling or is_futile(progress.point, -np.inf):
            return
        rival = self._ended(progress, is_finished=False)
        if rival.is_same_as(best) or rival.absorbs_slower_than(best):
            self._keep(rival)
        else:
            self._finish(progress)

    def restart(self, point: Point) -> None:
        """From beside an optimum, where a search would otherwise be given up at once."""
        if point.ofv < np.inf:
            progress = Progress(point)
            self._roughly(progress, lambda point, lowest: False)
            self._keep(self._ended(progress, is_finished=False))

    def _roughly(self, progress: Progress, is_futile: Futility) -> None:
        has_run_away = self._leash(progress)

        def is_over(point: Point, lowest: float) -> bool:
            return is_futile(point, lowest) or has_run_away(point, lowest)

        minimise(self.objective, progress, self._limit(PATIENCE), None, ROUGHLY, is_futile=is_over)

    def _finish(self, progress: Progress, is_last: bool = False) -> None:
        """To the full precision. Unless it `is_last`, it may be cut short to be resumed later."""
        patience = np.inf if is_last else PATIENCE
        objective, limit = self.objective, self._limit(patience)
        objective.seeks_best = objective.engine.job.model.settings.modes == "BEST"
        leash = None if is_last else self._leash(progress)
        search(objective, progress, Options(), limit, None, leash)
        is_cut_short = progress.stop_reason is StopReason.GIVEN_UP or (
            not progress.converged and patience < self.maxeval and objective.evaluations >= limit
        )
        self._keep(self._ended(progress, is_finished=not is_cut_short))

    def _leash(self, progress: Progress) -> Futility:
        """Whether a theta has run away from both the search's start and its initial value.

        One without bounds may begin at next to nothing, as NONMEM's users write 0. Its standard
        error is then its size.
        """
        scale = self.curve.scale
        first = np.maximum(
            scale.coordinates(progress.trace[0][1]), scale.coordinates(scale.initial)
        )
        is_unbounded = np.isin(scale.places, scale.signed) & np.isinf(
            [scale.lower, scale.upper]
        ).all(0)
        if is_unbounded.any():
            information = self.objective.information(progress.point).diagonal()[: len(first)]
            errors = -0.5 * np.log(np.where(is_unbounded & (information > 0), information, np.inf))
            first = np.maximum(first, errors)
        may_grow = (scale.upper - scale.lower == np.inf) | scale.is_power
        limits = np.where(may_grow & ~scale.has_no_size, first + RUNAWAY, np.inf)
        return lambda point, _: bool((scale.coordinates(point.position.parameters) > limits).any())

    def _limit(self, evaluations: float) -> float:
        return min(evaluations, self.maxeval) + (self.objective.evaluations if self.optima else 0)

    def _ended(self, progress: Progress, is_finished: bool) -> Optimum:
        objective = self.objective
        return Optimum(
            progress, objective, self.curve, self.rates, is_finished, objective.seeks_best
        )

    def _keep(self, optimum: Optimum) -> None:
        """Rounding error can pass for a very low OFV, at which no search converges smoothly."""
        is_smooth = optimum.progress.stop_reason is StopReason.CONVERGED
        if is_smooth or not self.curve.is_rounding_error(optimum.parameters):
            self.optima.append(optimum)
        else:
            optimum.progress.stop(StopReason.NO_DESCENT)
            optimum.progress.remark("the OFV at these estimates is mostly rounding error")
            self.optima.append(replace(optimum, is_spurious=True))
