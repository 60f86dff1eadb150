"""How far FO, FOCE, FOCEI or Laplace is from the exact likelihood, for one fit."""

from dataclasses import replace
from time import perf_counter
from typing import NamedTuple

import numpy as np

from pkdsl.errors import PkdslError
from pkdsl.estimation import Options, estimate
from pkdsl.likelihood.initial_values import first_point
from pkdsl.likelihood.problem import open_objective
from pkdsl.model.methods import IMP, METHODS
from pkdsl.model.parameters import named_parameters
from pkdsl.results.fit import Fit

LONGEST_EVALUATION = 0.1
"""Seconds. The check takes a few hundred times as long as one evaluation of the fit's own OFV."""


class ExactCheck(NamedTuple):
    ofv: str
    """The exact OFV at the fit's estimates, or why it is not given."""
    concerns: list[str]


@np.errstate(all="ignore")
def exact_check(fit: Fit) -> ExactCheck | None:
    """None for a fit that is exact already, or has nothing to check."""
    method = METHODS[fit.method]
    if method.is_exact or not (method.has_etas and fit.model.etas and fit.converged):
        return None
    options = Options(IMP.name, 0, cov=False, local=True)
    try:
        if _evaluation_seconds(fit) > LONGEST_EVALUATION:
            return ExactCheck(f"too slow here; use --method {IMP.name} --maxeval 0", [])
        here = estimate(fit.model, fit.study, options)
        figure = f"{here.ofv:.2f} ± {here.figures.get('ofv_se', 0.0):.2f}"
        if fit.model.networks:
            return ExactCheck(figure, [])
        best = estimate(fit.model, fit.study, replace(options, maxeval=200))
    except PkdslError as error:
        return ExactCheck(f"not known: {str(error).splitlines()[0]}", [])

    moved = []
    for parameter in named_parameters(best.model):
        own = fit.result[parameter.group][parameter.name]
        if own["se"] and abs(parameter.value - own["estimate"]) > own["se"]:
            moved.append(f"{parameter.name} from {own['estimate']:.3g} to {parameter.value:.3g}")
    concern = (
        f"{method.name} is not accurate enough here. The exact likelihood moves {', '.join(moved)},"
        f" by more than a standard error, and its OFV is {here.ofv - best.ofv:.1f} lower there."
        f" Fit with --method {IMP.name}."
    )
    return ExactCheck(figure, [concern] if moved else [])


def _evaluation_seconds(fit: Fit) -> float:
    objective = open_objective(fit.model, fit.study, Options(fit.method, threads=1))
    point, began = first_point(objective), perf_counter()
    objective.evaluate(point.x)
    return perf_counter() - began
