"""The objective function at a model's own values, and what is wrong where there is none."""

import numpy as np

from pkdsl.data.outcomes import row_outcomes
from pkdsl.data.study import Study
from pkdsl.engines.classes import in_classes
from pkdsl.engines.contract import Floats, Integers, Job
from pkdsl.engines.samples import unconditioned
from pkdsl.errors import DataError, ModelError, UsageError
from pkdsl.likelihood.families.normal import GIVEN, MEASURED, has_likelihood
from pkdsl.likelihood.jobs import open_job, typical_values
from pkdsl.likelihood.marginal.objective import TIGHT, Objective, Point
from pkdsl.likelihood.options import Options
from pkdsl.likelihood.problem import chosen_method, open_objective
from pkdsl.model.ir import Model
from pkdsl.model.methods import LAPLACE
from pkdsl.model.outcomes import broken_requirement, impossible_event
from pkdsl.model.parameters import parameter_vector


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
    if job.model.outcomes and not np.isfinite(mean).all():
        _refuse_impossible_arguments(job, parameters, where)
    for k in np.flatnonzero(~np.isfinite(mean))[:1]:
        what = "log likelihood" if rows["kind"][k] == GIVEN else "prediction"
        raise ModelError(
            f"{job.study.place(observed[k])}: the {what} is {mean[k]} {where}\n"
            "help: look for a division by 0, or the LOG of a number that is not positive, as"
            " before the first dose; leave the row out with MDV = 1 or $IGNORE"
        )
    for k in np.flatnonzero(~has_likelihood(rows, mean, variance))[:1]:
        if variance[k] == 0 < typical_values(unconditioned(objective.engine), parameters)[k, 1]:
            raise DataError(
                f"{job.study.place(observed[k])}: this row's residual error is decided by the other"
                f" rows with its {job.model.sample_column}: no objective function value exists"
                f" {where}\nhelp: add an error from a $SIGMA without PER to Y, or give the row"
                " a sample of its own"
            )
        raise DataError(
            f"{job.study.place(observed[k])}: the prediction is {mean[k]:g} and so the residual"
            f" variance is {variance[k]:g}: no objective function value exists {where}\n"
            "help: leave the row out (MDV = 1 or $IGNORE), or add an additive error to Y"
        )


def _refuse_impossible_arguments(job: Job, parameters: Floats, where: str) -> None:
    model, study = job.model, job.study
    outcomes = np.where(job.wanted, row_outcomes(model, study), -1)
    for k, outcome in enumerate(model.outcomes):
        engine = open_job(model, study, Options(), list(outcome.arguments), outcomes == k)
        engine = in_classes(engine, 0)
        rows, arguments = np.flatnonzero(outcomes == k), list(typical_values(engine, parameters).T)
        if broken := broken_requirement(outcome, arguments):
            raise ModelError(f"{study.place(rows[broken[0]])}: {broken[1]} {where}")
        times = study.records["time"][rows]
        if event := impossible_event(outcome, study.dv[rows], times, arguments):
            raise ModelError(f"{study.place(rows[event[0]])}: {event[1]} {where}\nhelp: {event[2]}")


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
    engine = unconditioned(objective.engine)
    predicted = typical_values(engine, parameter_vector(engine.job.model))[:, 0]
    usable = (objective.rows["kind"] == MEASURED) & (objective.rows["constant"] == 0)
    ratio = abs(predicted[usable]).sum() / abs(objective.rows["y"][usable]).sum()
    warning = (
        f"at the initial values the predictions are {ratio:.2g} times the observations: check that"
        " doses, volumes and DV are in matching units"
    )
    return [warning] if ratio > 50 or ratio < 1 / 50 else []


@np.errstate(all="ignore")
def conditional_modes(model: Model, study: Study, engine: str) -> Floats:
    """Each subject's most likely etas at the model's values, as a fit would report them."""
    if model.settings.loss:
        raise UsageError(
            f"{model.source}: a model fitted by LOSS has no error model to forecast with"
        )
    method = chosen_method(model, Options())
    has_no_modes = method is not None and (method.is_linearised or not method.has_etas)
    objective = open_objective(
        model, study, Options(LAPLACE.name if has_no_modes else None, engine=engine)
    )
    return objective.with_chosen_modes(first_point(objective)).modes.eta
