"""From a model, its data and options to the estimator that they call for."""

from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from typing import cast

import numpy as np

from pkdsl.data.study import Study
from pkdsl.engines.contract import Floats
from pkdsl.estimation.contract import Estimate, Estimator, Problem, Reporter
from pkdsl.likelihood.options import Options
from pkdsl.likelihood.problem import as_estimated, chosen_method
from pkdsl.model.ir import Model
from pkdsl.model.methods import FOCEI, steps


@np.errstate(all="ignore")
def estimate(
    model: Model,
    study: Study,
    options: Options,
    report: Reporter | None = None,
    starts: Sequence[Floats] = (),
) -> Estimate:
    """`starts` are parameter vectors to search from, besides the model's own."""
    names = options.method or model.settings.method
    *earlier, last = steps(names) if names else [None]
    if last:
        options = replace(options, method=last.name)
    problem = Problem(model, *as_estimated(model, study, options), options, starts)
    for method in earlier if problem.maxeval != 0 else ():
        assert method
        found = estimate(model, study, replace(options, method=method.name, cov=False), report, starts)
        model, starts = replace(found.model, settings=model.settings), ()
        problem = Problem(model, *as_estimated(model, study, options), options)
    name = (chosen_method(model, options) or FOCEI).estimator
    if model.settings.optimizer and problem.maxeval != 0:
        name = model.settings.optimizer.lower()
    estimator = cast(Estimator, import_module(f"pkdsl.estimation.methods.{name}"))
    return estimator.run(problem, report)
