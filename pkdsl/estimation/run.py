"""One estimation from start to end: the search, the covariance step, and what to warn of."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from time import perf_counter
from typing import NamedTuple

import numpy as np

from pkdsl.data.study import Study
from pkdsl.engines.contract import Floats
from pkdsl.errors import UsageError
from pkdsl.estimation.covariance.matrix import covariance_step
from pkdsl.estimation.methods import adam as recipe
from pkdsl.estimation.networks.training import Training
from pkdsl.estimation.optimiser import bounds
from pkdsl.estimation.optimiser.iterations import Progress
from pkdsl.estimation.optimiser.local import evaluate_only, named, search
from pkdsl.estimation.optimiser.steps import Prior
from pkdsl.estimation.optimum.choice import OtherOptimum, alternatives
from pkdsl.estimation.optimum.exploration import Exploration
from pkdsl.likelihood.marginal.objective import ROUGH, TIGHT, Method, Objective, Point
from pkdsl.likelihood.options import Options
from pkdsl.likelihood.problem import (
    as_estimated,
    first_point,
    open_objective,
    units_warning,
    users_model,
)
from pkdsl.model.ir import Model
from pkdsl.model.parameters import with_parameters

POOR_APPROXIMATION = 0.05
"""A softening of a subject's share (see `laplace`) that is worth a warning."""

INTERRUPTED = "not converged: the search was interrupted"

Reporter = Callable[[int, float], None]


@dataclass
class Estimate:
    model: Model
    """The user's model with the estimates. Its text is still the original."""
    objective: Objective
    """Of the working model (see `problem.as_estimated`), to which the rest refers too."""
    point: Point
    converged: bool
    estimated: bool
    """False if the objective was only evaluated."""
    message: str
    trace: list[tuple[float, Floats]]
    seconds: dict[str, float]
    warnings: list[str] = field(default_factory=list)
    covariance: Floats | None = None
    """By the parameter vector, with NaN on the diagonal where there is no standard error."""
    effective_parameters: dict[str, float] = field(default_factory=dict)
    """By network."""
    other_optima: list[OtherOptimum] = field(default_factory=list)
    seed: int | None = None


@np.errstate(all="ignore")
def estimate(
    model: Model,
    study: Study,
    options: Options,
    report: Reporter | None = None,
    starts: Sequence[Floats] = (),
) -> Estimate:
    """`starts` are parameter vectors to search from besides the model's own.

    Ctrl-C, once the first objective function value exists, ends the search with its best.
    """
    clock = _Stopwatch()
    working, study = as_estimated(model, study, options)
    maxeval = model.settings.maxeval if options.maxeval is None else options.maxeval
    by_recipe = model.settings.optimizer == "ADAM" and maxeval != 0
    if by_recipe:
        recipe.check(model, options)
    training = Training(working, study, options) if model.networks else None
    objective = training.objective if training else open_objective(working, study, options)
    clock.lap("compile")

    stuck: list[int] = []
    others: list[OtherOptimum] = []
    if maxeval == 0 or training or options.local:
        is_plain = maxeval is None and not training
        progress = Progress(first_point(objective, None, ROUGH if is_plain else TIGHT), report)
        is_found = False
    else:
        progress, others = _explore(objective, options, maxeval or np.inf, report, starts)
        is_found = options.engine == "native" and options.gradient == "exact"
    try:
        if maxeval == 0:
            evaluate_only(objective, progress, training)
        elif training and by_recipe:
            recipe.follow(training, progress, options, maxeval)
            objective = training.objective
        elif progress.message != INTERRUPTED:
            if not is_found:
                search(objective, progress, options, maxeval or np.inf, training)
            stuck = bounds.on_bounds(objective, progress.point)
    except KeyboardInterrupt:
        progress.converged, progress.message = False, INTERRUPTED
    if progress.point.is_rough:
        progress.point = objective.evaluate(progress.point.x, progress.point)
    progress.point = bounds.settled(objective, progress.point, stuck)
    result = _estimate(model, objective, progress, options, maxeval != 0, training, clock.seconds)
    result.other_optima, result.seed = others, options.seed
    result.warnings += bounds.descriptions(objective, progress.point, stuck)
    clock.lap("estimate")

    kind = model.settings.covariance if options.cov else "NONE"
    try:
        if result.converged and not by_recipe:
            _add_covariance(result, kind, stuck, training.prior.current() if training else None)
    except KeyboardInterrupt:
        result.warnings.append("no standard errors: the covariance step was interrupted")
    clock.lap("covariance")
    return result


def _explore(
    objective: Objective,
    options: Options,
    maxeval: float,
    report: Reporter | None,
    starts: Sequence[Floats],
) -> tuple[Progress, list[OtherOptimum]]:
    """The optimum is always sought natively, with exact gradients. Another engine or gradient then
    makes its own search from the start that led there."""
    job, fast = (
        objective.engine.job,
        replace(options, engine="native", device=None, gradient="exact"),
    )
    native = objective if fast == options else open_objective(job.model, job.study, fast)
    exploration = Exploration(native, maxeval, report if fast == options else None)
    try:
        best = exploration.run(starts)
    except KeyboardInterrupt:
        if exploration.progress is None or fast != options:
            raise
        exploration.progress.converged, exploration.progress.message = False, INTERRUPTED
        return exploration.progress, []
    progress = best.progress
    others, warnings = alternatives(best, exploration.optima)
    if fast != options:
        progress = Progress(first_point(objective, progress.start), report)
    progress.notes += warnings
    return progress, others


def _estimate(
    model: Model,
    objective: Objective,
    progress: Progress,
    options: Options,
    estimated: bool,
    training: Training | None,
    seconds: dict[str, float],
) -> Estimate:
    point, working = progress.point, objective.engine.job.model
    if estimated:
        working = with_parameters(working, point.position.parameters)
        if names := bounds.runaway_variances(objective, point):
            progress.converged = False
            progress.message = (
                f"not converged: {names} grows without limit; check the units and initial values"
            )
    warnings = list(dict.fromkeys(progress.notes))
    if estimated and not progress.converged:
        warnings = units_warning(objective)
    if (point.softenings > POOR_APPROXIMATION).any():
        ids = named(objective, point.softenings > POOR_APPROXIMATION)
        warnings.append(f"Laplace's approximation is poor for ID {ids}, whose mode is nearly flat")
    fitted = users_model(model, training.finished(working, point) if training else working, options)
    modes = "BEST" if objective.seeks_best else "NEAREST"
    method = options.method.upper() if options.method else model.settings.method
    fitted = replace(fitted, settings=replace(model.settings, modes=modes, method=method))
    effective = training.prior.effective_parameters(objective, point) if training else {}
    outcome = progress.converged, estimated, progress.message, progress.trace
    return Estimate(fitted, objective, point, *outcome, seconds, warnings, None, effective)


class _Stopwatch:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self._last = perf_counter()

    def lap(self, name: str) -> None:
        began, self._last = self._last, perf_counter()
        self.seconds[name] = self._last - began


def _add_covariance(result: Estimate, kind: str, stuck: list[int], prior: Prior | None) -> None:
    objective, point = result.objective, result.point
    held = bounds.held_by(objective, stuck)
    found = covariance_step(objective, point, kind, held, prior.precision if prior else None)
    result.warnings += found.warnings
    if found.matrix is not None:
        slopes = point.position.slopes
        result.covariance = slopes @ found.matrix @ slopes.T
        transform = objective.transform
        unknown = transform.owners[sorted(found.unknown.difference(held))].tolist()
        unknown += [k for k in range(len(transform.named)) if result.covariance[k, k] <= 1e-300]
        result.covariance[unknown, unknown] = np.nan


class Conditional(NamedTuple):
    """By subject, over the entries of `EtaLayout`."""

    etas: Floats
    covariances: Floats


@np.errstate(all="ignore")
def conditional_estimates(model: Model, study: Study, *, engine: str = "native") -> Conditional:
    """Each subject's most likely etas at the model's values, and their covariance."""
    if model.settings.loss:
        raise UsageError(
            f"{model.source}: a model fitted by LOSS has no error model to forecast with"
        )
    pooled_or_linear = model.settings.method in (Method.FO.value, Method.POOLED.value)
    objective = open_objective(
        model, study, Options("LAPLACE" if pooled_or_linear else None, engine=engine)
    )
    point = objective.with_chosen_modes(first_point(objective))
    spreads = point.contributions.spreads
    return Conditional(point.modes.eta, spreads @ spreads.transpose(0, 2, 1))
