"""How far FO, FOCE, FOCEI or Laplace is from the exact likelihood, for one fit."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pkdsl.data import Study
from pkdsl.engines.tables import EtaLayout
from pkdsl.errors import PkdslError
from pkdsl.estimation import Options, estimate
from pkdsl.likelihood.marginal.exact import UNSETTLED
from pkdsl.model.ir import Model
from pkdsl.model.methods import IMP, METHODS
from pkdsl.model.parameters import named_parameters
from pkdsl.model.stages.program import MEAN, lower
from pkdsl.results.fit import Fit

MOST_WORK = 5e6
"""Of one evaluation of the fit's own OFV, by `work`. That is about 0.1 s, and the check takes a
few hundred of them."""
SOLVER_STEPS = 10
"""A stretch between rows costs about this many times more without a closed form."""
STEADY_DOSES = 10
"""About how many doses it takes to find a steady state."""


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
        if work(fit.model, fit.study) > MOST_WORK:
            return ExactCheck(
                f"too large a fit to check here; use --method {IMP.name} --maxeval 0", []
            )
        here = estimate(fit.model, fit.study, options)
        error = here.figures.get("ofv_se", 0.0)
        if error > UNSETTLED * np.sqrt(len(fit.study.ids)):  # it is then biased, and by far more
            return ExactCheck("not known: the subjects' integrals did not settle", [])
        figure = f"{here.ofv:.2f} ± {error:.2f}"
        if fit.model.networks:
            return ExactCheck(figure, [])
        best = estimate(fit.model, fit.study, replace(options, maxeval=200))
    except PkdslError as failure:
        return ExactCheck(f"not known: {str(failure).splitlines()[0]}", [])
    if best.ofv >= here.ofv:
        return ExactCheck(figure, [])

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


def work(model: Model, study: Study) -> float:
    """The cost of one OFV, as stretches between events times the derivatives that each carries.

    It is counted and not timed, so that the same fit always gets the same report.
    """
    records, etas = study.records, EtaLayout(model, study).size
    stretches = len(records) + records["addl"].sum() + STEADY_DOSES * (records["steady"] > 0).sum()
    free = sum(not parameter.fixed for parameter in named_parameters(model))
    derivatives = (1 + etas) * (1 + etas + free + sum(network.size for network in model.networks))
    is_integrated = model.events or (model.compartments and not _has_closed_form(model))
    states = 1 + len(model.compartments)
    return float(stretches * derivatives * states * (SOLVER_STEPS if is_integrated else 1))


def _has_closed_form(model: Model) -> bool:
    linear = lower(model, [MEAN]).linear
    return bool(linear and linear.closed_form)
