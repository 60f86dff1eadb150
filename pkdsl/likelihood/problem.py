"""From a model, a study and options to an objective that can be evaluated."""

from dataclasses import replace

import numpy as np
from sympy import Expr, S

from pkdsl.data.study import Study
from pkdsl.engines.contract import TOLERANCE, Engine, Floats, Integers, Job, open_engine
from pkdsl.errors import DataError, ModelError, UsageError
from pkdsl.likelihood.families.normal import GIVEN, MEASURED, has_likelihood, observation_rows
from pkdsl.likelihood.marginal.differences import SOLVER_TOLERANCE
from pkdsl.likelihood.marginal.objective import TIGHT, Method, Objective, Point
from pkdsl.likelihood.options import Options
from pkdsl.model.functions import Power, symbol
from pkdsl.model.ir import Block, Column, Model
from pkdsl.model.parameters import parameter_vector
from pkdsl.model.stages.program import MEAN, VARIANCE

LOSS_ERROR, LOSS_FLOOR = "loss#1", "loss#2"
"""The residual errors that turn a loss into a likelihood with the same minimum."""

SMALLEST_RESIDUAL = 1e-4
"""Of the data's size. Noise-free data would otherwise be fitted down to the solver's own error."""


def chosen_method(model: Model, options: Options) -> Method | None:
    name = options.method or model.settings.method
    if model.settings.loss and name and name.upper() != "POOLED":
        raise UsageError(
            f"{model.source}: LOSS = {model.settings.loss} is a pooled fit, and cannot go with"
            f" {name}; for that method, remove LOSS and give Y a residual error"
        )
    return Method.POOLED if model.settings.loss else Method(name.upper()) if name else None


def as_estimated(model: Model, study: Study, options: Options) -> tuple[Model, Study]:
    """The model and study as they are estimated: without etas if pooled, a loss as a likelihood."""
    if not study.observed.any():
        raise DataError(f"{study.source}: there is no observation to fit (EVID 0 with a DV)")
    if chosen_method(model, options) is Method.POOLED:
        model = replace(model, omegas=_switched_off(model.omegas))
    if not model.settings.loss:
        return model, study
    dv, error = study.dv[study.observed], symbol(LOSS_ERROR) + symbol(LOSS_FLOOR)
    size = float(np.mean(dv**2)) or 1.0
    if model.settings.loss == "WMSE":
        size, error = float(np.mean(dv)), error * Power(symbol("DV#1"), S.Half)
        model = replace(model, columns=(*model.columns, Column("DV#1", "DV")))
        study = replace(study, values=np.column_stack([study.values, study.dv]))
    floor = Block((LOSS_FLOOR,), ((SMALLEST_RESIDUAL**2 * size,),), fixed=True)
    sigmas = (*_switched_off(model.sigmas), Block((LOSS_ERROR,), ((0.1 * size,),)), floor)
    return replace(model, sigmas=sigmas, observation=model.observation + error), study


def _switched_off(blocks: tuple[Block, ...]) -> tuple[Block, ...]:
    return tuple(
        replace(block, rows=tuple((0.0,) * len(row) for row in block.rows), fixed=True)
        for block in blocks
    )


def users_model(model: Model, working: Model, options: Options) -> Model:
    """The user's model with the estimates of the working one."""
    pooled = chosen_method(model, options) is Method.POOLED
    return replace(
        model,
        thetas=working.thetas,
        omegas=model.omegas if pooled else working.omegas,
        sigmas=model.sigmas if model.settings.loss else working.sigmas,
        networks=working.networks,
    )


def open_job(
    model: Model,
    study: Study,
    options: Options,
    outputs: list[Expr],
    wanted: np.ndarray,
    derivatives: bool = False,
) -> Engine:
    tolerance = model.settings.tol or (
        TOLERANCE if options.gradient == "exact" else SOLVER_TOLERANCE
    )
    job = Job(model, study, outputs, wanted, tolerance, options.device, derivatives)
    return open_engine(options.engine, job)


def typical_values(engine: Engine, parameters: Floats) -> Floats:
    """The outputs at eta = 0, by wanted row and output."""
    subjects = np.arange(len(engine.job.study.ids))
    solution = engine.solve(subjects, parameters, np.zeros((len(subjects), engine.job.etas.size)))
    return engine.require(solution, subjects).jets[:, :, 0, 0]


def row_kinds(model: Model, study: Study, options: Options, wanted: np.ndarray) -> Floats:
    if model.kind.is_Number:
        return np.full(np.count_nonzero(wanted), float(model.kind))
    engine = open_job(model, study, options, [model.kind], wanted)
    return typical_values(engine, parameter_vector(model))[:, 0]


def open_objective(model: Model, study: Study, options: Options) -> Objective:
    """For a working pair."""
    rows = observation_rows(study, row_kinds(model, study, options, study.observed))
    if not model.errors and (rows["kind"] != GIVEN).any():
        raise ModelError(
            f"{model.source}: Y has no residual error, so there is no likelihood to fit\n"
            "help: declare one in $SIGMA and use it, as in Y = C * (1 + PROP), or ask for least"
            " squares with $ESTIMATION LOSS = MSE"
        )
    engine = open_job(model, study, options, [MEAN, VARIANCE], study.observed, derivatives=True)
    special = np.flatnonzero(study.observed)[rows["kind"] != MEASURED]
    default = Method.LAPLACE if len(special) else Method.FOCEI
    method = chosen_method(model, options) or (default if engine.job.etas.size else Method.POOLED)
    if len(special) and (
        model.settings.loss or (engine.job.etas.size and method is not Method.LAPLACE)
    ):
        raise DataError(
            f"{study.place(special[0])}: {model.settings.loss or method.value} cannot fit a"
            " censored or LIKELIHOOD row; use METHOD = LAPLACE"
        )
    if method is Method.LAPLACE and options.gradient != "exact":
        raise UsageError("LAPLACE needs second derivatives, and so --gradient exact")
    interaction = method is Method.FOCEI or (
        method is Method.LAPLACE and model.settings.interaction
    )
    return Objective(engine, rows, method, interaction, options.thread_count, options.warm_start)


def first_point(objective: Objective, x: Floats | None = None, tolerance: float = TIGHT) -> Point:
    """The objective at the model's own values, or an error that says why there is none."""
    point = objective.evaluate(objective.transform.start if x is None else x, None, tolerance)
    if point.ofv < np.inf:
        return point
    point = objective.with_best_modes(point)
    if point.ofv < np.inf:
        return point
    job = objective.engine.job
    refuse_rows_without_likelihood(objective, point.position.parameters, "at the initial values")
    for subject in np.flatnonzero(
        ~np.isfinite(point.contributions.ofvs + point.scores.sum(axis=1))
    )[:1]:
        raise ModelError(
            f"{job.study.place(job.study.starts[subject])}: this subject's objective function or"
            " its gradient is not finite at the initial values\nhelp: try other initial values"
        )
    return point


def rows_without_likelihood(objective: Objective, parameters: Floats) -> Integers:
    """Among the observed rows, at eta = 0. All of a subject's count if it cannot be solved."""
    etas = np.zeros((len(objective.subjects), objective.etas))
    jets, starts, status = objective.engine.solve(objective.subjects, parameters, etas)
    is_usable = has_likelihood(objective.rows, *jets[:, :, 0, 0].T)
    return np.flatnonzero(~is_usable | np.repeat(status != 0, np.diff(starts)))


def refuse_rows_without_likelihood(objective: Objective, parameters: Floats, where: str) -> None:
    job, rows = objective.engine.job, objective.rows
    mean, variance = typical_values(objective.engine, parameters).T
    observed = np.flatnonzero(job.wanted)
    for k in np.flatnonzero(~np.isfinite(mean))[:1]:
        what = "log likelihood" if rows["kind"][k] == GIVEN else "prediction"
        raise ModelError(
            f"{job.study.place(observed[k])}: the {what} is {mean[k]} {where}\n"
            "help: look for a division by 0, or the LOG of a number that is not positive, as"
            " before the first dose; leave the row out with MDV = 1 or $IGNORE"
        )
    for k in np.flatnonzero(~has_likelihood(rows, mean, variance))[:1]:
        raise DataError(
            f"{job.study.place(observed[k])}: the prediction is {mean[k]:g} and so the residual"
            f" variance is {variance[k]:g}: no objective function value exists {where}\n"
            "help: leave the row out (MDV = 1 or $IGNORE), or add an additive error to Y"
        )


def with_best_variance(objective: Objective, point: Point) -> Point:
    """The variance that stands for a loss is no value of the user's, so it is always estimated."""
    (k,) = objective.transform.pivots
    for _ in range(2):  # the floor under the variance makes the first step slightly short
        x = point.x.copy()
        ratio = 1 - point.gradient[k] * np.tanh(x[k]) / (2 * len(objective.rows))
        x[k] = np.arcsinh(np.sinh(x[k]) * np.sqrt(max(ratio, 1e-8)))
        point = objective.evaluate(x)
    return point


def units_warning(objective: Objective) -> list[str]:
    """The commonest cause of a failed fit shows in the predictions at the initial values."""
    predicted = typical_values(objective.engine, parameter_vector(objective.engine.job.model))[:, 0]
    usable = (objective.rows["kind"] == MEASURED) & (objective.rows["constant"] == 0)
    ratio = abs(predicted[usable]).sum() / abs(objective.rows["y"][usable]).sum()
    warning = (
        f"at the initial values the predictions are {ratio:.2g} times the observations: check that"
        " doses, volumes and DV are in matching units"
    )
    return [warning] if ratio > 50 or ratio < 1 / 50 else []
