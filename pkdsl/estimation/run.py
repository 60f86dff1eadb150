"""From a model, its data and options to the estimator that they call for."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING, cast

import numpy as np

from pkdsl.compiled.ahead import compiling_ahead
from pkdsl.data.study import Study
from pkdsl.engines.contract import Floats
from pkdsl.errors import UsageError
from pkdsl.estimation.contract import Estimate, Estimator, Problem, Reporter
from pkdsl.likelihood.options import Options
from pkdsl.likelihood.problem import as_estimated, chosen_method, with_default_method
from pkdsl.model.ir import Model
from pkdsl.model.methods import FOCEI, steps

if TYPE_CHECKING:
    from pkdsl.estimation.sampling.chains import ChainRunner


@np.errstate(all="ignore")
def estimate(
    model: Model,
    study: Study,
    options: Options,
    report: Reporter | None = None,
    starts: Sequence[Floats] = (),
    run_chains: "ChainRunner | None" = None,
) -> Estimate:
    """`starts` are parameter vectors to search from, besides the model's own."""
    options = with_default_method(model, study, options)
    problem = Problem(model, *as_estimated(model, study, options), options, starts, run_chains)
    names = options.method or model.settings.method
    if names and len(steps(names)) > 1:
        first, *later = (method.name for method in steps(names))
        is_final = model.settings.eonly and len(later) == 1
        if problem.maxeval != 0:
            own = replace(options, method=first, cov=options.cov and is_final)
            found = estimate(model, study, own, report, starts)
            model = replace(found.model, settings=model.settings)
            if is_final:
                last = replace(options, method=later[0], maxeval=0, cov=False)
                return _as_evaluated(found, estimate(model, study, last))
        options = replace(options, method=",".join(later))
        return estimate(model, study, options, report, run_chains=run_chains)
    name = (chosen_method(model, options) or FOCEI).estimator
    if model.settings.optimizer and problem.maxeval != 0:
        name = model.settings.optimizer.lower()
    if model.mixture and name == "adam":
        raise UsageError(f"{model.source}: a $MIXTURE cannot be fitted by {name.upper()}")
    estimator = cast(Estimator, import_module(f"pkdsl.estimation.methods.{name}"))
    has_core = options.thread_count > 1
    with compiling_ahead("pkdsl.estimation.rehearsal") if has_core else nullcontext():
        if not model.networks:
            return estimator.run(problem, report)
        from pkdsl.engines.blas import one_blas_thread
        from pkdsl.estimation.networks.idle_units import on_needed_units

        with one_blas_thread():
            if name == "adam":
                return estimator.run(problem, report)
            return on_needed_units(lambda narrowed: estimator.run(narrowed, report), problem)


def _as_evaluated(found: Estimate, evaluated: Estimate) -> Estimate:
    """The estimates and standard errors of one method, with the OFV and the etas of another."""
    both = f"{found.method.name}, {evaluated.method.name}"
    return replace(
        evaluated,
        stop_reason=found.stop_reason,
        message=f"{found.message} by {found.method.name}",
        model=replace(found.model, settings=replace(found.model.settings, method=both)),
        trace=found.trace,
        seconds={**found.seconds, "evaluation": sum(evaluated.seconds.values())},
        warnings=[*found.warnings, *evaluated.warnings],
        covariance=found.covariance,
        effective_parameters=found.effective_parameters,
    )
