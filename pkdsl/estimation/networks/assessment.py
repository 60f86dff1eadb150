"""What follows for trained networks: their effective parameters, and the covariance."""

import numpy as np

from pkdsl.engines.contract import Floats
from pkdsl.estimation.covariance.matrix import (
    INVOLVED,
    SINGULAR_OBSERVED,
    Covariance,
    covariance_step,
)
from pkdsl.estimation.networks.absorbed import absorbed_parameters
from pkdsl.estimation.networks.evidence import informed_inverse, restricted_widening
from pkdsl.estimation.networks.stage import Stage
from pkdsl.likelihood.marginal.objective import Objective, Point
from pkdsl.likelihood.transform import trained_weights
from pkdsl.model.functions import symbol

ON_START = 0.5
"""A network with fewer effective parameters beyond those of its start has stayed on it."""


class Assessment:
    def __init__(self, stage: Stage) -> None:
        """At the stage's present estimates."""
        self.evidence, self.variances = stage.evidence(), stage.variances
        self._objective, self._point = stage.objective, stage.progress.point
        self.networks = [basis.network for basis in stage.bases]

    def _counts(self, variances: Floats) -> Floats:
        firsts = np.cumsum([0, *(sum(trained_weights(network)) for network in self.networks)])
        return np.add.reduceat(self.evidence.leverages(variances), firsts[:-1])

    def effective_parameters(self) -> dict[str, float]:
        pairs = zip(self.networks, self._counts(self.variances).tolist(), strict=True)
        return {network.name: count for network, count in pairs}

    def departures(self) -> Floats:
        """By network, the effective parameters beyond those of its start."""
        return self._counts(self.variances) - self._counts(self.evidence.prior.least)

    def on_start(self) -> list[str]:
        """The networks that the data gave no reason to leave their start."""
        return [self.networks[k].name for k in np.flatnonzero(self.departures() < ON_START)]

    def root(self) -> Floats:
        """Of the weights' covariance, if the variances were known."""
        return self.evidence.posterior(self.variances)[1]

    def covariance(
        self, objective: Objective, point: Point, kind: str, held: list[int]
    ) -> Covariance:
        """That of the other parameters given the weights, plus what they follow of the weights'."""
        place, size = objective.transform.of_weights, objective.transform.size
        weights = list(range(place.start, place.stop))
        found = covariance_step(objective, point, kind, held + weights, np.zeros((size, size)))
        found.unknown.difference_update(weights)
        transform, absorbed = objective.transform, absorbed_parameters(objective.engine.job.model)
        confounded = [
            k
            for k, owner in enumerate(transform.owners[: place.start])
            if symbol(transform.named[owner].name) in absorbed and k not in found.unknown
        ]
        confounded += self._confounded(objective, point, found.unknown.union(confounded))
        found.unknown.update(confounded)
        found.warnings += [
            f"the data cannot tell {name} apart from a network's slope or bias, so its estimate"
            " means nothing and the bands take it as fixed: fix it, or leave it out"
            for name in dict.fromkeys(transform.named[k].name for k in transform.owners[confounded])
        ]
        if kind != "NONE":
            given = np.zeros((size, size)) if found.matrix is None else found.matrix
            following = np.eye(size)[:, place] - given @ objective.information(point)[:, place] / 2
            widening = restricted_widening(self._objective, self._point, self.root())
            root = widening * following @ self.evidence.averaged_root(self.variances)
            matrix = given + root @ root.T
            inverse = informed_inverse(matrix[np.ix_(confounded, confounded)])
            found.matrix = matrix - matrix[:, confounded] @ inverse @ matrix[confounded]
        return found

    def _confounded(self, objective: Objective, point: Point, unknown: set[int]) -> list[int]:
        """A parameter that does what a network's slope or bias does is held by the prior alone."""
        transform, vague = objective.transform, self.evidence.prior.vague
        others = [k for k in range(transform.of_weights.start) if k not in unknown]
        if not (vague and others):
            return []
        information, place = objective.information(point), transform.of_weights
        directions, own = np.hstack(vague), information[np.ix_(others, others)]
        shared = information[others, place] @ directions
        inverse = informed_inverse(directions.T @ information[place, place] @ directions)
        sizes = np.sqrt(own.diagonal())
        values, vectors = np.linalg.eigh(
            (own - shared @ inverse @ shared.T) / np.outer(sizes, sizes)
        )
        is_involved = np.linalg.norm(vectors[:, values <= SINGULAR_OBSERVED], axis=1) > INVOLVED
        return [others[k] for k in np.flatnonzero(is_involved)]
