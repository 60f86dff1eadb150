"""Differences of the gradient by omega, without solving the nodes again for each of its entries.

Such a step only moves each node's etas a little. One solution with second derivatives gives the
data's term and its gradient there.
"""

from typing import NamedTuple

import numpy as np

from pkdsl.engines.contract import Floats, Integers
from pkdsl.likelihood.integration.integrand import Integrand
from pkdsl.likelihood.integration.nodes import Nodes
from pkdsl.likelihood.marginal.objective import Objective
from pkdsl.likelihood.modes.search import ConditionalModes
from pkdsl.likelihood.transform import Position

SHORT = 0.1
"""The longest step that is expanded, in standard errors."""


class _Expansion(NamedTuple):
    """Of the data's term at a batch of nodes."""

    etas: Floats
    values: Floats
    gradients: Floats
    mixed_hessians: Floats


class Expansions(NamedTuple):
    origin: Position
    information: Floats
    batches: dict[bytes, list[_Expansion]]
    """By their subjects. An `Expanded` at the origin fills them."""

    def reach(self, position: Position, directions: Integers) -> bool:
        step = position.x - self.origin.x
        is_same = position.parameters[directions] == self.origin.parameters[directions]
        return bool(is_same.all() and step @ self.information @ step / 2 < SHORT**2)


class Expanded(Integrand):
    """For gradients only, at a position that the expansions reach."""

    def __init__(
        self, objective: Objective, position: Position, nodes: Nodes, expansions: Expansions
    ) -> None:
        super().__init__(objective, position, nodes.centring)
        self._expansions = expansions

    def _terms(self, order: int, subjects: Integers, z: Floats) -> tuple[Floats, Floats]:
        etas, size = z @ self._to_etas.T, z.shape[1]
        known = self._expansions.batches.setdefault(subjects.tobytes(), [])
        if self.position is self._expansions.origin:
            terms = super()._terms(order, subjects, z)
            known.append(_Expansion(etas, *terms, self._mixed_hessians(subjects, z)))
            return terms
        # A subject with several proposals can fill several batches.
        own = min(known, key=lambda batch: abs(batch.etas - etas).max())
        moves = etas - own.etas
        changes = np.einsum("ka,kab->kb", moves, own.mixed_hessians)
        slopes = own.gradients[:, :size] + changes[:, :size] / 2
        return own.values + np.nan_to_num((slopes * moves).sum(axis=1)), own.gradients + changes

    def _mixed_hessians(self, subjects: Integers, z: Floats) -> Floats:
        objective, size = self.objective, z.shape[1]
        directions = objective.directions
        search = objective.mode_search(
            self.engine, self.position, objective.subjects, 2, directions
        )
        nodes = ConditionalModes.empty(len(z), size, size + len(directions))
        nodes.z[:] = self.standardised(z)
        for batch in self.batches(len(z), 1 + size):
            search.run(subjects[batch], nodes.part(batch), np.inf)
        return np.nan_to_num(nodes.mixed_hessians, posinf=0, neginf=0)
