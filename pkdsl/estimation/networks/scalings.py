"""How etas and covariates stretch a network's curve of an amount.

The curve of a subject is mostly the typical one at another height or width, as where a maximal
rate or a half-maximal concentration varies: `exp(a z) * f(amount * exp(b z))`, for an input that
lies `z` SDs from its typical value.
"""

import numpy as np

from pkdsl.engines.contract import Floats
from pkdsl.estimation.networks.basis import Basis
from pkdsl.estimation.networks.units import Function

NUDGE = 1e-4

STRAIGHT = 0.03
"""A curve that is this near to a line cannot tell its height from its width."""


def standard_scores(basis: Basis, inputs: Floats) -> Floats:
    """By point, the `z` of each input that is no amount."""
    role, values = basis.role, np.vstack([basis.weights.anchor, basis.inputs, inputs])
    values[:, role.is_lognormal] = np.log(values[:, role.is_lognormal])
    values = values[:, np.logical_not(role.on_amounts)]
    deviations = values[: -len(inputs)].std(axis=0)
    return (values[-len(inputs) :] - values[0]) / np.where(deviations > 0, deviations, np.inf)


def height_and_width(basis: Basis, function: Function) -> Floats:
    """By point, the function's slopes by `a z` and by `b z`."""
    values = function(basis.inputs)
    wider = function(basis.inputs * (1 + NUDGE * np.array(basis.role.on_amounts)))
    return np.column_stack([values, (wider - values) / NUDGE])


def scalings(basis: Basis, function: Function) -> Floats:
    """For each input that is no amount, the `a` and `b` that best explain the function's slopes."""
    inputs, effects, found = basis.inputs, height_and_width(basis, function), []
    sizes = np.linalg.norm(effects, axis=1) + 1e-300
    for j, k in enumerate(np.flatnonzero(np.logical_not(basis.role.on_amounts))):
        moved = inputs + NUDGE * basis.weights.scale[k] * np.eye(inputs.shape[1])[k]
        apart = (standard_scores(basis, moved) - standard_scores(basis, inputs))[:, j]
        slopes = (function(moved) - function(inputs)) / np.where(apart > 0, apart, np.inf)
        found.append(np.linalg.lstsq(effects / sizes[:, None], slopes / sizes, STRAIGHT)[0])
    return np.clip(found, -1, 1)
