"""The estimator of every method that has an OFV with a gradient: a search for its minimum."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pkdsl.estimation.contract import Estimate, OtherOptimum, Problem, Reporter, StopReason
from pkdsl.estimation.optimiser.iterations import Progress
from pkdsl.estimation.optimiser.local import evaluate_only, search
from pkdsl.estimation.optimum.choice import alternatives
from pkdsl.estimation.optimum.exploration import Exploration
from pkdsl.estimation.outcome import Stopwatch, outcome
from pkdsl.likelihood.initial_values import first_point
from pkdsl.likelihood.marginal.objective import ROUGH, TIGHT, Objective
from pkdsl.likelihood.problem import open_objective

if TYPE_CHECKING:
    from pkdsl.estimation.networks.training import Training


class Search(NamedTuple):
    objective: Objective
    progress: Progress
    training: "Training | None"
    others: list[OtherOptimum]


def run(problem: Problem, report: Reporter | None) -> Estimate:
    clock = Stopwatch()
    objective, progress, training, others = find_minimum(problem, report, clock)
    return replace(outcome(problem, objective, progress, training, clock), other_optima=others)


def find_minimum(problem: Problem, report: Reporter | None, clock: Stopwatch) -> Search:
    model, study, options = problem.model, problem.study, problem.options
    training = None
    if model.networks:
        from pkdsl.estimation.networks.training import Training

        training = Training(model, study, options)
    objective = training.objective if training else open_objective(model, study, options)
    clock.lap("compile")

    others: list[OtherOptimum] = []
    if problem.maxeval == 0:
        progress = Progress(first_point(objective), report)
        evaluate_only(objective, progress)
        if training:
            training.assess(progress.point)
    elif training:
        progress = training.train(report, problem.maxeval or np.inf)
        objective = training.objective
        if progress.stop_reason is not StopReason.INTERRUPTED:
            _search(problem, objective, progress, training.descend)
    elif options.local:
        tolerance = ROUGH if problem.maxeval is None else TIGHT
        progress = Progress(first_point(objective, None, tolerance), report)
        _search(problem, objective, progress, None)
    elif options.engine == "native" and options.gradient == "exact":
        progress, others, warnings = _explore(problem, objective, report)
        progress.notes += warnings
    else:
        # The optimum is always sought natively, with exact gradients. Another engine or gradient
        # then makes its own search from the start that led there.
        fast = replace(options, engine="native", device=None, gradient="exact")
        found, others, warnings = _explore(problem, open_objective(model, study, fast), None)
        if found.stop_reason is StopReason.INTERRUPTED:
            raise KeyboardInterrupt
        progress = Progress(first_point(objective, found.start), report)
        _search(problem, objective, progress, None)
        progress.notes += warnings
    return Search(objective, progress, training, others)


def _search(
    problem: Problem, objective: Objective, progress: Progress, descend: Callable[[], None] | None
) -> None:
    try:
        search(objective, progress, problem.options, problem.maxeval or np.inf, descend)
    except KeyboardInterrupt:
        progress.stop(StopReason.INTERRUPTED)


def _explore(
    problem: Problem, objective: Objective, report: Reporter | None
) -> tuple[Progress, list[OtherOptimum], list[str]]:
    """The search that ended at the chosen optimum, the other optima, and the warnings on them."""
    exploration = Exploration(objective, problem.maxeval or np.inf, report)
    try:
        best = exploration.run(problem.starts)
    except KeyboardInterrupt:
        if exploration.progress is None:
            raise
        exploration.progress.stop(StopReason.INTERRUPTED)
        return exploration.progress, [], []
    return best.progress, *alternatives(best, exploration.optima)
