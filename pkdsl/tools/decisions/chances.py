"""The chance that one regimen meets a target, and its interval from the estimates' uncertainty."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sympy import Expr

from pkdsl.engines.contract import Floats, Integers
from pkdsl.model.evaluate import evaluate
from pkdsl.simulation.exposure.window import Tasks, Values, Window
from pkdsl.tools.decisions.basis import ENDS
from pkdsl.tools.decisions.subjects import Cohort

PROPORTIONAL = 1e-3
"""How closely every measure of every subject must follow the dose, for a regimen to be scaled."""
ROUGH = 1e-2
"""The polynomials' tolerance for the draws. It leaves errors of about 0.1% in the measures."""


class Outcome(NamedTuple):
    """Of one regimen, with an entry for each subject under the estimates."""

    values: Values
    meets: np.ndarray
    is_unknown: np.ndarray
    """A subject that cannot be solved, or whose target is not a number. It counts as a miss."""


def outcome_of(target: Expr, values: Values, count: int) -> Outcome:
    holds = np.broadcast_to(evaluate(target, values), count)
    return Outcome(values, holds == 1, np.isnan(holds))


class Trials:
    """The doses of one interval. `subjects` has each dose's subjects of the window's study."""

    def __init__(self, window: Window, subjects: Integers, cohort: Cohort, target: Expr) -> None:
        self.subjects, self.cohort, self.target = subjects, cohort, target
        self.count = subjects.shape[1]
        self.window = window.suited_to(self._tasks(len(subjects) // 2, slice(self.count)))

    def at_estimates(self, dose: int) -> Outcome:
        return outcome_of(self.target, self._values(dose)[0], self.count)

    def groups(self, outcomes: Sequence[Outcome], amounts: Floats) -> list[dict[int, float]]:
        """For the draws, the doses that need one solution, each with its ratio to the first.

        They share it only if scaling gives what the solver gave, for all subjects under the
        estimates. So a model that is not linear has each dose solved.
        """
        alone = [{dose: 1.0} for dose in range(len(amounts))]
        order = [int(dose) for dose in np.argsort(-amounts) if amounts[dose] > 0]
        if len(order) < 2 or any(outcomes[dose].is_unknown.any() for dose in order):
            return alone
        ratios = amounts[order] / amounts[order[0]]
        for dose, scaled in zip(order, self._values(order[0], ratios.tolist()), strict=True):
            for name, solved in outcomes[dose].values.items():
                slack = PROPORTIONAL * np.abs(solved).mean()
                if not np.allclose(scaled[name], solved, PROPORTIONAL, slack):
                    return alone
        together = dict(zip(order, ratios.tolist(), strict=True))
        return [together, *(group for group in alone if not group.keys() & together.keys())]

    def intervals(self, group: dict[int, float], outcomes: Sequence[Outcome]) -> dict[int, Floats]:
        """A draw is tried on a portion of the subjects, so it counts by what it changes in them."""
        later, found = slice(self.count, None), {}
        tasks, weights = self.cohort.tasks.some(later), self.cohort.weights[later]
        draws, totals = tasks.draws - 1, np.bincount(tasks.draws - 1, weights)
        own = self._tasks(next(iter(group)), later)
        scaled = self.window.suited_to(own, ROUGH).answers(own, list(group.values()))
        for dose, values in zip(group, scaled, strict=True):
            meets, before = outcome_of(self.target, values, len(draws)).meets, outcomes[dose].meets
            chances = np.bincount(draws, weights * meets) / totals
            portions = np.bincount(draws, before[tasks.subjects]) / np.bincount(draws)
            # The portion's own error carries over only as far as the draw leaves a chance open.
            openness = np.minimum(1, chances * (1 - chances) / (portions * (1 - portions) + 1e-12))
            chances += (before.mean() - portions) * openness
            found[dose] = np.nanquantile(chances, ENDS).clip(0, 1)
        return found

    def _values(self, dose: int, factors: Sequence[float] = (1.0,)) -> list[Values]:
        return self.window.answers(self._tasks(dose, slice(self.count)), factors)

    def _tasks(self, dose: int, part: slice) -> Tasks:
        tasks = self.cohort.tasks.some(part)
        return tasks._replace(subjects=self.subjects[dose, tasks.subjects])
