"""From a model, a study and options to an objective that can be evaluated."""

from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np
from sympy import S

from pkdsl.data.outcomes import row_outcomes
from pkdsl.data.study import Study
from pkdsl.engines.contract import Engine
from pkdsl.engines.tables import EtaLayout
from pkdsl.errors import DataError, ModelError, UsageError
from pkdsl.likelihood.families.normal import GIVEN, MEASURED, measured_values, observation_rows
from pkdsl.likelihood.jobs import open_job, row_kinds
from pkdsl.likelihood.marginal.objective import Objective
from pkdsl.likelihood.options import Options
from pkdsl.model.functions import Power, symbol
from pkdsl.model.ir import Block, Column, Kind, Model
from pkdsl.model.methods import FOCEI, LAPLACE, POOLED, Method, default_method, steps
from pkdsl.model.stages.program import MEAN, VARIANCE

LOSS_ERROR, LOSS_FLOOR = "loss#1", "loss#2"
"""The residual errors that turn a loss into a likelihood with the same minimum."""

SMALLEST_RESIDUAL = 1e-4
"""Of the data's size. Noise-free data would otherwise be fitted down to the solver's own error."""


def chosen_method(model: Model, options: Options) -> Method | None:
    """The last step's. None leaves the choice to `default_method`."""
    name = options.method or model.settings.method
    method = steps(name)[-1] if name else None
    if model.settings.loss and method and method.has_etas:
        raise UsageError(
            f"{model.source}: LOSS = {model.settings.loss} is a pooled fit, and cannot go with"
            f" {name}; for that method, remove LOSS and give Y a residual error"
        )
    return POOLED if model.settings.loss else method


def as_estimated(model: Model, study: Study, options: Options) -> tuple[Model, Study]:
    """The model and study as they are estimated: without etas if pooled, a loss as a likelihood."""
    if not study.observed.any():
        raise DataError(f"{study.source}: there is no observation to fit (EVID 0 with a DV)")
    if chosen_method(model, options) is POOLED:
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
    unused = (replace(block, per=None) for block in _switched_off(model.sigmas))
    sigmas = (*unused, Block((LOSS_ERROR,), ((0.1 * size,),)), floor)
    return replace(model, sigmas=sigmas, observation=model.observation + error), study


def _switched_off(blocks: tuple[Block, ...]) -> tuple[Block, ...]:
    return tuple(
        replace(block, rows=tuple((0.0,) * len(row) for row in block.rows), fixed=True)
        for block in blocks
    )


def users_model(model: Model, estimated: Model, options: Options) -> Model:
    """The user's model with the estimates of the one that was estimated."""
    pooled = chosen_method(model, options) is POOLED
    return replace(
        model,
        thetas=estimated.thetas,
        omegas=model.omegas if pooled else estimated.omegas,
        sigmas=model.sigmas if model.settings.loss else estimated.sigmas,
        networks=estimated.networks,
    )


def open_objective(model: Model, study: Study, options: Options) -> Objective:
    """For a model and a study as `as_estimated` gives them."""
    rows = observation_rows(model, study, row_kinds(model, study, options, study.observed))
    if not model.errors and (rows["kind"] != GIVEN).any():
        raise ModelError(
            f"{model.source}: Y has no residual error, so there is no likelihood to fit\n"
            "help: declare one in $SIGMA and use it, as in Y = C * (1 + PROP), or ask for least"
            " squares with $ESTIMATION LOSS = MSE"
        )
    engine = open_job(
        model,
        study,
        options,
        [MEAN, VARIANCE],
        study.observed,
        derivatives=True,
        step_budget=True,
        measured=measured_values(model, study, rows),
    )
    not_normal = np.flatnonzero(study.observed)[rows["kind"] != MEASURED]
    has_etas = bool(engine.job.etas.size)
    method = chosen_method(model, options) or default_method(has_etas, not len(not_normal))
    is_refused = has_etas and method.needs_normal_rows and not options.is_start
    if len(not_normal) and (model.settings.loss or is_refused):
        raise DataError(
            f"{study.place(not_normal[0])}: {model.settings.loss or method.name} cannot fit a"
            f" censored or LIKELIHOOD row; use METHOD = {LAPLACE.name}"
        )
    marginal = _marginal(method)
    if marginal is not Objective and options.gradient != "exact":
        raise UsageError(f"{method.name} needs second derivatives, and so --gradient exact")
    if model.mixture and (model.settings.loss or options.gradient != "exact"):
        asked = "LOSS" if model.settings.loss else f"--gradient {options.gradient}"
        raise UsageError(f"{model.source}: a $MIXTURE cannot be fitted with {asked}")
    if model.sample_column and options.gradient != "exact":
        raise UsageError(f"{model.source}: $SIGMA PER needs --gradient exact")
    seed = (model.settings.seed if options.seed is None else options.seed) or 0
    return _opened(
        marginal,
        engine,
        rows,
        method,
        _interaction(model, method),
        options.thread_count,
        options.warm_start,
        seed,
    )


def reopened(objective: Objective, method: Method) -> Objective:
    """Another method's objective for the same job, with the same coordinates."""
    interaction = _interaction(objective.engine.job.model, method)
    settings = objective.threads, objective.warm_start, objective.seed
    marginal = _marginal(method)
    return _opened(marginal, objective.engine, objective.rows, method, interaction, *settings)


def _opened(marginal: type[Objective], engine: Engine, *settings: Any) -> Objective:
    mixture = engine.job.model.mixture
    if engine.job.model.sample_column and engine.job.etas.size and settings[1] is FOCEI:
        from pkdsl.likelihood.marginal.samples import WithSamples

        marginal = WithSamples
    if mixture is None or mixture.known is not None:
        return marginal(engine, *settings)
    from pkdsl.likelihood.marginal.mixture import mixed

    return mixed(marginal, engine, *settings)


def with_default_method(model: Model, study: Study, options: Options) -> Options:
    """With the default filled in, where that is not the method that `open_objective` would take."""
    if chosen_method(model, options) or not model.outcomes:
        return options
    has_families = bool((row_outcomes(model, study)[study.observed] >= 0).any())
    method = default_method(bool(EtaLayout(model, study).size), False, has_families)
    return replace(options, method=method.name) if method.is_exact else options


def approximation_for(model: Model, study: Study, options: Options) -> Method:
    """The quick method that suits these rows."""
    is_given = model.kind.is_Number is not True or model.kind == Kind.LOGLIKELIHOOD
    if is_given and not model.networks:
        is_given = (row_kinds(model, study, options, study.observed) == Kind.LOGLIKELIHOOD).any()
    is_normal = not (is_given or study.censored[study.observed].any())
    return default_method(bool(EtaLayout(model, study).size), is_normal)


def start_for(model: Model, study: Study, options: Options) -> Options:
    """Of the fit from which an exact method goes on.

    Where most rows are measured values, FOCEI serves in a fraction of Laplace's time: it takes the
    square of a LIKELIHOOD row's score as its information.
    """
    method = approximation_for(model, study, options)
    if method is LAPLACE and not (model.networks or study.censored[study.observed].any()):
        is_given = row_kinds(model, study, options, study.observed) == Kind.LOGLIKELIHOOD
        method = FOCEI if is_given.mean() < 0.5 else method
    return replace(options, method=method.name, is_start=True)


def _marginal(method: Method) -> type[Objective]:
    module, name = method.marginal.split(".")
    return getattr(import_module(f"pkdsl.likelihood.marginal.{module}"), name)


def _interaction(model: Model, method: Method) -> bool:
    return model.settings.interaction if method.interaction is None else method.interaction
