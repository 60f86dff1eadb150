"""Weak priors for the parameters that `$PRIOR` leaves out. docs/bayes.md lists them.

They rest on the initial values alone, and not on the data. An initial value may be far off, so
wherever the parameter's units are unknown the tails are heavy.
"""

import math
from collections.abc import Iterator

from pkdsl.model.ir import Block, Model, Theta
from pkdsl.model.priors import Prior, Quantity

LOG_SD = 2.0
"""95% of a log-normal prior lies within a factor of 50 of the initial value."""

DEGREES_OF_FREEDOM = 3.0

THETA_SCALE, SD_SCALE = 10.0, 2.0
"""As multiples of the initial value."""

LKJ_SHAPE = 2.0


def default_priors(model: Model) -> list[Prior]:
    given = {name for prior in model.priors if prior.distribution != "LKJ" for name in prior.names}
    joint = {prior.names for prior in model.priors if prior.distribution in ("LKJ", "INVWISHART")}
    priors = [_of_theta(t) for t in model.thetas if not t.fixed and t.name not in given]
    for block in (*model.omegas, *model.sigmas):
        priors += [] if block.fixed else _of_block(block, given, block.names in joint)
    return priors


def _of_theta(theta: Theta) -> Prior:
    itself = (Quantity(theta.name),)
    if theta.lower >= -1 and theta.upper <= 1:
        return Prior("UNIFORM", itself, (theta.lower, theta.upper))
    if theta.lower >= 0 and theta.value > 0:
        return Prior("LOGNORMAL", itself, (_rounded(math.log(theta.value)), LOG_SD))
    scale = _rounded(THETA_SCALE * max(abs(theta.value), 1))
    return Prior("STUDENT", itself, (DEGREES_OF_FREEDOM, _rounded(theta.value), scale))


def _of_block(block: Block, given: set[str], has_correlations: bool) -> Iterator[Prior]:
    for name, row in zip(block.names, block.rows, strict=True):
        if name not in given:
            scale = _rounded(max(SD_SCALE * math.sqrt(row[-1]), 1))
            yield Prior("STUDENT", (Quantity(name, "SD"),), (DEGREES_OF_FREEDOM, 0.0, scale))
    if len(block.names) > 1 and not has_correlations:
        yield Prior("LKJ", tuple(map(Quantity, block.names)), (LKJ_SHAPE,))


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")
