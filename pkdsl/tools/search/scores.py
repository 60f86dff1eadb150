"""What one evaluation of a model says of the models around it, and of its own faults.

Each statistic is a predicted change of the OFV, from its gradient and its expected Hessian.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pkdsl.engines.contract import Floats
from pkdsl.estimation.covariance.matrix import covariance_step
from pkdsl.estimation.optimiser import bounds
from pkdsl.likelihood.families.normal import MEASURED
from pkdsl.likelihood.marginal.objective import Objective, Point

RIDGE = 1e-8
"""Added to a Hessian with a unit diagonal, so that a flat direction gives no division by zero."""


def bic_less_ofv(objective: Objective, size: float) -> float:
    """As a fit counts it."""
    has_constant = objective.engine.job.model.settings.lntwopi
    normal_rows = 0 if has_constant else np.count_nonzero(objective.rows["kind"] == MEASURED)
    return size * math.log(len(objective.rows)) + normal_rows * math.log(2 * math.pi)


def _scaled_information(objective: Objective, point: Point) -> tuple[Floats, Floats]:
    information = objective.information(point)
    scale = np.maximum(information.diagonal(), 1e-200) ** -0.5
    return information * np.outer(scale, scale) + RIDGE * np.eye(len(scale)), scale


def _names(objective: Objective) -> list[str]:
    """By coordinate."""
    return [objective.transform.named[k].name for k in objective.transform.owners]


def score_tests(
    objective: Objective, point: Point, groups: Sequence[Sequence[str]]
) -> list[tuple[float, float]]:
    """Rao's test of each group, with all the parameters outside the groups estimated again.

    For each, the fall of the OFV and its first parameter's estimate. A variance cannot fall.
    """
    names, (hessian, scale) = _names(objective), _scaled_information(objective, point)
    is_tested = np.isin(names, [name for group in groups for name in group])
    gradient, free = point.gradient * scale, np.flatnonzero(~is_tested)
    absorbed = np.linalg.solve(hessian[np.ix_(free, free)], hessian[free]).T
    gradient, hessian = gradient - absorbed @ gradient[free], hessian - absorbed @ hessian[free]
    tests = []
    for group in groups:
        own = [names.index(name) for name in group]
        step = -np.linalg.solve(hessian[np.ix_(own, own)], gradient[own])
        owner, position = objective.transform.owners[own[0]], point.position
        value = (
            position.parameters[owner] + position.slopes[owner, own[0]] * scale[own[0]] * step[0]
        )
        is_possible = value > 0 or objective.transform.named[owner].group == "theta"
        gain = float(-gradient[own] @ step / 2)
        tests.append((gain, float(value)) if is_possible and math.isfinite(gain) else (0.0, 0.0))
    return tests


def review(objective: Objective, point: Point) -> dict[str, Any]:
    """For the steps that start from this model.

    `faults` are the parameters that could have no standard error, `vanished` the variances at 0
    among them, and `remark` says why. `wald` is what it would cost to set each parameter to 0,
    and `pairs` what a covariance would gain.
    """
    names, transform = _names(objective), objective.transform
    on_bounds = bounds.on_bounds(objective, point)
    found = covariance_step(objective, point, "NONE", bounds.held_by(objective, on_bounds))
    remarks = [*bounds.descriptions(objective, point, on_bounds), *found.warnings]
    hessian, scale = _scaled_information(objective, point)
    slopes = point.position.slopes[transform.owners] * scale
    variances = 2 * np.sum(slopes.T * np.linalg.solve(hessian, slopes.T), axis=0)
    wald = np.nan_to_num(point.position.parameters[transform.owners] ** 2 / variances)
    etas, covariances = objective.conditional_estimates(point)
    moves = point.modes.design[:, 0, objective.etas :].any(axis=0)
    return {
        "faults": [names[k] for k in sorted(found.unknown)],
        "vanished": [names[k] for k in on_bounds if k in transform.pivots and wald[k] < 0.01],
        "remark": next(iter(remarks), "").partition(": fix")[0],
        "wald": dict(zip(names, wald.tolist(), strict=True)),
        "pairs": _covariance_scores(objective, point, etas, covariances),
        "etas": dict(zip(objective.engine.job.etas.names, etas.T.round(3).tolist(), strict=True)),
        "idle": [transform.named[k].name for k in objective.directions[~moves]],
    }


def _covariance_scores(
    objective: Objective, point: Point, etas: Floats, covariances: Floats
) -> dict[str, float]:
    """In the linearised model, a subject's score for Omega is `u u' - M`, where `u` is Omega^-1
    times its mode, and `M` is Omega^-1 (Omega - conditional covariance) Omega^-1."""
    layout, declared = objective.engine.job.etas, objective.engine.job.model.etas
    if not layout.size:
        return {}
    precision = np.linalg.pinv(point.position.factor @ point.position.factor.T, hermitian=True)
    u, m = etas @ precision, precision - precision @ covariances @ precision
    own = np.diagonal(m, axis1=1, axis2=2)
    same_occasion = np.array([[a == b for b in layout.occasions] for a in layout.occasions])
    members = np.equal.outer(layout.declared, np.arange(len(declared))).astype(float)
    score = members.T @ ((u.T @ u - m.sum(axis=0)) * same_occasion) @ members
    information = members.T @ ((own.T @ own + (m**2).sum(axis=0)) * same_occasion) @ members
    gains = np.nan_to_num(score**2 / np.maximum(information, 1e-300))
    return {
        f"{b},{a}": float(gains[i, j])
        for i, a in enumerate(declared)
        for j, b in enumerate(declared)
        if i != j
    }
