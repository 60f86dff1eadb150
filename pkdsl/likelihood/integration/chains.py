"""Markov chains on each subject's etas, for SAEM.

They are Metropolis-Hastings chains whose proposals do not depend on the present state, but are the
approximations at the conditional modes (Karimi, Lavielle and Moulines, 2020). A chain's state is
kept in its approximation's own coordinates, so it moves with the posterior as the parameters do.
"""

import numpy as np

from pkdsl.engines.contract import Floats
from pkdsl.likelihood.integration.integrand import Integrand
from pkdsl.likelihood.integration.nodes import Nodes, Sums, by_subject
from pkdsl.likelihood.integration.rules import LOGISTIC_SCALE, log_sum, logistic_log_density
from pkdsl.likelihood.marginal.objective import Objective
from pkdsl.likelihood.transform import Position

CHAINS, FEWEST_CHAINS = 1000, 4
"""In all, and for each integral."""


class Chains:
    def __init__(self, objective: Objective, nodes: Nodes, random: np.random.Generator) -> None:
        self.objective, self.nodes, self.random = objective, nodes, random
        count, size = nodes.proposals.centres.shape
        self._shape = count, max(FEWEST_CHAINS, CHAINS // count), size
        self._states = self._draws()
        self._log_masses = np.full(count, -np.inf)
        self.ofvs = np.zeros(0)
        """By subject, from the latest proposals, and but for a constant that the steps set."""

    def _draws(self) -> Floats:
        return self.random.logistic(0, LOGISTIC_SCALE, self._shape)

    def step(self, position: Position) -> Floats:
        """Move each chain once. Returns each subject's mean gradient of the joint objective, which
        by Fisher's identity estimates that of its OFV."""
        integrand = Integrand(self.objective, position, self.nodes.centring)
        proposals, chains = self.nodes.moved_to(position.x), self._shape[1]
        points = np.concatenate([self._states, self._draws()], axis=1)
        uniform = self.random.random(self._shape[:2])

        def work(batch: slice) -> Sums:
            chosen = np.arange(len(points))[batch]
            z, added = proposals.place(chosen, points[batch])
            values, by_z, by_x = integrand.with_gradients(proposals.subjects[chosen], z)
            old, new = np.split(added - values / 2 - logistic_log_density(points[batch]), 2, axis=1)
            accepts = np.nan_to_num(np.exp(np.minimum(new - old, 0)))
            is_accepted = (uniform[batch] < accepts)[..., None]
            self._states[batch] = np.where(is_accepted, points[batch, chains:], self._states[batch])
            # Both outcomes count, each by its probability.
            weights = np.concatenate([1 - accepts, accepts], axis=1) / chains
            return Sums.of(proposals, chosen, z, weights, by_z, by_x, log_sum(new))

        sums = Sums.joined(integrand.map(work, len(points), 2 * chains))
        # The proposals so far say how a subject's posterior is divided among its modes.
        self._log_masses = np.logaddexp(self._log_masses + np.log(0.8), sums.logs)
        integrals = by_subject(integrand, self.nodes, sums._replace(logs=self._log_masses))
        self.ofvs = integrals.ofvs + 2 * np.log(chains)
        return integrals.scores
