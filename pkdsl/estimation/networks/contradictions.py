"""Whether the data speak against a sign, a direction or a dose limit that a network is held to.

This is a score test. The model, linearised in the weights, is fitted with and without a network's
constraints, and what the OFV gains is compared with a chi-square for its effective parameters.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import chdtri

from pkdsl.engines.contract import Floats
from pkdsl.engines.networks.shapes import shortest_step
from pkdsl.estimation.networks.basis import Basis
from pkdsl.estimation.networks.constraints import OwnConstraints
from pkdsl.estimation.networks.stage import Stage

SIGNIFICANCE = 1e-3


def contradictions(stage: Stage) -> list[str]:
    """A warning for each network whose constraints cost more than chance explains."""
    if not len(stage.stepper.binding[1]):
        return []
    point, place, prior = stage.progress.point, stage.objective.transform.of_weights, stage.prior
    # A network that is held flat has kept the least variances. Free, it would have had others.
    evidence, variances = stage.evidence(), stage.variances
    highest = np.where(prior.moves_knees, variances, np.inf)
    variances = evidence.improved(variances, variances, highest, np.inf)[0]
    free, root = evidence.posterior(variances)

    def misfit(held: Sequence[OwnConstraints]) -> float:
        rows = np.vstack([np.zeros((0, len(free))), *(c.slopes(point)[:, place] for c in held)])
        levels = np.concatenate([np.zeros(0), *(c.values(point) for c in held)])
        levels += rows @ (prior.mean + free - point.x[place])
        departure: Floats = free + root @ shortest_step(rows @ root, levels)[0]
        return float(np.sum((evidence.data - evidence.design @ departure) ** 2))

    own = [c for c in stage.stepper.constraints if isinstance(c, OwnConstraints)]
    with_all, leverages, warnings = misfit(own), evidence.leverages(variances), []
    for lifted in own:
        gain = with_all - misfit([c for c in own if c is not lifted])
        first, end = lifted.coordinates.start - place.start, lifted.coordinates.stop - place.start
        if gain > chdtri(max(leverages[first:end].sum(), 1.0), SIGNIFICANCE):
            warnings.append(_warning(lifted.basis))
    return warnings


def _warning(basis: Basis) -> str:
    network, role = basis.network, basis.role
    direction = "increasing" if network.direction > 0 else "decreasing"
    asked = ["positive"] * network.positive + [direction] * bool(network.direction)
    sign = "positive" if role.sign > 0 else "negative"
    inferred = [f"is {sign} ({role.reason})"] * bool(role.reason)
    inferred += ["lets in no more than the dose"] * role.is_limited
    claims = " and ".join([f"is {option}" for option in asked] + inferred)
    remedies = [f"remove `{option}`" for option in asked] + ["add `signed`"] * bool(inferred)
    return (
        f"the data contradict that the network {network.name} {claims}, so the fit is biased:"
        f" check the model, or {' or '.join(remedies)} in its NN(...)"
    )
