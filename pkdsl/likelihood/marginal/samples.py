"""FOCEI where rows share residual errors. With `W` for the inverse of a sample's covariance `R`,

    A[a, b] = f_a' W f_b + trace(W R_a W R_b) / 2

is the expected information about the etas a and b. The search for the modes sums over rows that
are conditioned on each other, and so has the measured values in place of their expectation.
"""

import numpy as np

from pkdsl.data.study import row_positions
from pkdsl.engines.contract import Engine, Floats, Integers
from pkdsl.engines.samples import Samples, unconditioned
from pkdsl.likelihood.marginal.objective import Contributions, Objective
from pkdsl.likelihood.modes.search import ConditionalModes, ModeSearch, Solver
from pkdsl.likelihood.transform import Position


class _Search(ModeSearch):
    plain: Solver


class WithSamples(Objective):
    def mode_search(
        self,
        engine: Engine,
        position: Position,
        subjects: Integers,
        order: int,
        directions: Integers,
    ) -> ModeSearch:
        solver = super().mode_search(engine, position, subjects, order, directions).solver
        search = _Search(engine, self.rows, solver, position.factor)
        search.plain = self.solver(unconditioned(engine), position.parameters, 2, directions)
        return search

    def integrate(
        self, search: ModeSearch, subjects: Integers, modes: ConditionalModes, out: Contributions
    ) -> None:
        assert isinstance(search, _Search)
        assert self.samples
        if len(found := np.flatnonzero(np.isfinite(modes.values))):
            jets, starts, _ = search.plain(subjects[found], modes.eta[found])
            jets = jets[..., : 1 + modes.gradients.shape[1]]
            blocks = _blocks(self.samples, subjects[found], starts)
            terms = _determinant_terms(jets, blocks, len(found), search.factor)
            modes.informations[found], modes.determinant_gradients[found] = terms
        super().integrate(search, subjects, modes, out)


def _blocks(samples: Samples, subjects: Integers, starts: Integers) -> list[tuple[Integers, ...]]:
    """For each size of sample: the samples' tasks, and their rows in the solution."""
    places = row_positions(samples.job_starts, subjects)
    tasks = np.arange(len(subjects)).repeat(np.diff(starts))
    rows, sizes = starts[tasks] + samples.order[places], samples.sizes[places]
    begins = {size: np.flatnonzero(sizes == size) for size in set(sizes.tolist()) - {0}}
    return [(tasks[own], rows[own[:, None] + np.arange(size)]) for size, own in begins.items()]


def _determinant_terms(
    jets: Floats, blocks: list[tuple[Integers, ...]], count: int, factor: Floats
) -> tuple[Floats, Floats]:
    """By task, `A` and the gradient of `log det(I + L' A L)`, which is `trace(S dA)` for the
    conditional covariance `S` of the etas. Indices: g a sample, i to l its rows, a and b etas, x
    any variable, and e a shared error."""
    n = len(factor)
    informations, gradients = np.zeros((count, n, n)), np.zeros((count, jets.shape[3] - 1))
    parts = []
    for tasks, rows in blocks:
        f, r = jets[rows, 0], _covariances(jets[rows])
        w = np.linalg.inv(r[..., 0, 0])
        wf, wr = w @ f[:, :, 0, 1 : 1 + n], np.einsum("gij,gjkx->gikx", w, r[..., 0, 1:])
        of_means = f[:, :, 0, 1 : 1 + n].mT @ wf
        of_variances = np.einsum("gija,gjib->gab", wr[..., :n], wr[..., :n])
        np.add.at(informations, tasks, of_means + of_variances / 2)
        parts.append((tasks, f, r, w, wf, wr))
    covariances = factor @ np.linalg.inv(np.eye(n) + factor.T @ informations @ factor) @ factor.T
    for tasks, f, r, w, wf, wr in parts:
        swf, swr = wf @ covariances[tasks], wr[..., :n] @ covariances[tasks, None]
        swrw = np.einsum("gija,gjk->gika", swr, w)
        by_covariance = wf @ swf.mT + np.einsum("gija,gjka->gik", wr[..., :n], swrw)
        gradient = (
            2 * np.einsum("gia,giax->gx", swf, f[:, :, 1:, 1:])
            + np.einsum("gija,gijax->gx", swrw, r[..., 1:, 1:])
            - np.einsum("gij,gijx->gx", by_covariance, r[..., 0, 1:])
        )
        np.add.at(gradients, tasks, gradient)
    return informations, gradients


def _covariances(jets: Floats) -> Floats:
    """From samples by rows by outputs, the jets of each sample's `R`."""
    size, n = jets.shape[1], jets.shape[3] - 1
    h, sh = np.split(jets[:, :, 2:], 2, axis=2)
    r = np.einsum("gieax,gje->gijax", h, sh[..., 0, 0])
    r += np.einsum("gie,gjeax->gijax", h[..., 0, 0], sh)
    r[..., 0, 0] /= 2
    r[..., 1:, 1:] += np.einsum("giea,gjex->gijax", h[..., 0, 1 : 1 + n], sh[..., 0, 1:])
    r[..., 1:, 1:] += np.einsum("giex,gjea->gijax", h[..., 0, 1:], sh[..., 0, 1 : 1 + n])
    r[:, range(size), range(size)] = jets[:, :, 1]
    return r
