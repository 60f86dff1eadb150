"""The variances of the prior's components, from the model linearised in the weights.

With the other parameters integrated out, the data then say `y = X (w - mean) + e` with standard
normal `e`. The marginal likelihood, or evidence (MacKay 1992), has a closed form in each variance
given the others. Its maximum serves the fit, and its average the bands.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve_triangular
from scipy.linalg.blas import dtrsm

from pkdsl.engines.contract import Floats
from pkdsl.estimation.networks.prior import Component
from pkdsl.likelihood.marginal.objective import Objective, Point

LARGEST = 100.0
"""Of a variance. At 1, a draw changes the predictions by about their own size."""

LARGEST_FOR_KNEES = 2.0
"""At 1, a draw moves a knee by about its width. The linearised model reaches little further."""

NEGLIGIBLE = 0.01
"""The least variance is that at which a draw changes the OFV by this much."""

EXTRA_GAIN = 2.0
"""A component is taken up only if it raises the evidence by this much, on the scale of the OFV."""

FEW_SUBJECTS = 10
"""With so many, the scatter of their gradients counts as much as its expected value."""

SWEEPS = 40
"""Of the Gibbs sampler that averages over the variances."""

STEP = 0.01
"""Of the finite differences, relative to an omega's or a sigma's coordinate."""

MOST_SHARE = 0.9
"""Of the data's freedom that the weights are taken to have used, so that a band stays finite."""

GRID = np.linspace(0, 1, 161)


@dataclass(frozen=True, eq=False)
class WeightPrior:
    """Over the weights that are estimated, of all networks."""

    mean: Floats
    fixed: Floats
    """A root of the part of the covariance that has no variance to estimate."""
    roots: list[Floats]
    """Of the other components."""
    least: Floats
    """Each one's least variance."""
    moves_knees: NDArray[np.bool_]
    vague: tuple[Floats, ...] = ()
    """The directions that the prior means to leave free: a start's slopes, and a bias."""

    def factor(self, variances: Floats) -> Floats:
        """The lower Cholesky factor of the covariance."""
        scaled = (np.sqrt(v) * root for v, root in zip(variances, self.roots, strict=True))
        return _triangular(np.hstack([self.fixed, *scaled]))


def weight_prior(
    objective: Objective, point: Point, mean: Floats, components: list[Component]
) -> WeightPrior:
    """Sizes the components by what they do to the predictions at the point."""
    design, size = sensitivities(objective, point)
    fixed, roots, least, whole = [], [], [], np.zeros(len(mean))
    for component in components:
        effect = float(np.sum((design @ component.root) ** 2))
        factor = 1.0 if component.has_size or not effect > 0 else size / effect
        root = np.sqrt(factor) * component.root
        whole += (root**2).sum(axis=1)
        if component.is_estimated:
            roots.append(root)
            least.append(NEGLIGIBLE / max(size, effect * factor))
        else:
            fixed.append(root)
    # A trace of independent noise makes the covariance positive definite.
    noise = 1 / ((design**2).sum(axis=0) / (NEGLIGIBLE / len(mean)) + 1e8 / (whole + 1e-12))
    fixed.append(np.diag(np.sqrt(noise)))
    moves_knees = np.array([c.moves_knees for c in components if c.is_estimated])
    vague = tuple(c.root for c in components if not (c.is_estimated or c.has_size))
    return WeightPrior(mean, np.hstack(fixed), roots, np.array(least), moves_knees, vague)


def sensitivities(objective: Objective, point: Point) -> tuple[Floats, float]:
    """The predictions' derivatives by the estimated weights, and the sum of the predictions'
    squares, both in residual SDs. A logarithm counts as a prediction of 1."""
    job, place = objective.engine.job, objective.transform.of_weights
    design = point.modes.design[:, :, objective.etas :].reshape(2 * len(objective.rows), -1)
    design = design @ point.position.slopes[objective.directions, place]
    solved = objective.engine.solve(objective.subjects, point.position.parameters, point.modes.eta)
    mean, variance = solved.jets[:, :, 0, 0].T
    y, dv = objective.rows["y"], job.study.dv[job.wanted]
    squares = np.where(y == dv, np.maximum(mean**2, y**2), 1.0)
    return design, float(np.sum(np.where(variance > 0, squares / variance, 1.0)))


class Evidence:
    def __init__(
        self,
        objective: Objective,
        point: Point,
        prior: WeightPrior,
        variances: Floats,
        binding: tuple[Floats, Floats] | None = None,
    ) -> None:
        self.prior, place = prior, objective.transform.of_weights
        information = objective.information(point) / 2
        own, following = _on_weights(information, place)
        scores = (point.scores[:, : place.start] @ following - point.scores[:, place]) / 2

        # A weight that does nothing has a score of mere rounding, which must not be scaled up.
        sizes = np.sqrt(np.maximum(information.diagonal()[place], 0))
        sizes += 1e-8 * sizes.max() + 1e-150
        values, vectors = np.linalg.eigh(own / sizes / sizes[:, None])
        is_informed = values > 1e-11
        roots, vectors = np.sqrt(values[is_informed]), vectors[:, is_informed]
        design, scores = (vectors * roots).T * sizes, scores / sizes @ vectors / roots
        total = scores.sum(axis=0)

        # The subjects' gradients may scatter more than the information says, as when a pooled fit
        # ignores that subjects differ. The data then count for less in that direction.
        axes = np.linalg.svd(design @ prior.factor(variances), full_matrices=False)[0]
        scatter = (((scores - total / len(scores)) @ axes) ** 2).sum(axis=0)
        trust = len(scores) / (len(scores) + FEW_SUBJECTS)
        rescale = axes.T / np.sqrt(np.maximum(1 + trust * (scatter - 1), 1))[:, None]
        self.design, self._nominal = rescale @ design, design
        self.data = rescale @ (total + design @ (point.x[place] - prior.mean))
        if binding is not None and len(binding[1]):
            # A constraint that binds pulls at the weights as a precise observation would.
            sds = 0.1 * np.linalg.norm(binding[0] @ self.posterior(variances)[1], axis=1) + 1e-300
            self.design = np.vstack([self.design, binding[0] / sds[:, None]])
            self.data = np.append(self.data, binding[1] / sds)
        effects = [self.design @ root for root in prior.roots]
        self._squares = np.array([(z @ z.T).ravel() for z in effects])
        self._with_data = [np.column_stack([z, self.data]) for z in effects]
        fixed = self.design @ prior.fixed
        self._base = np.eye(len(self.data)) + fixed @ fixed.T

    def _profile(self, k: int, variances: Floats, grid: Floats) -> tuple[Floats, Floats]:
        """Along a grid of one variance: -2 log evidence up to a constant, and the component's
        effective number of parameters."""
        others = variances.copy()
        others[k] = 0.0
        covariance = self._base + (others @ self._squares).reshape(self._base.shape)
        covariance.flat[:: len(covariance) + 1] += 1e-14 * covariance.trace()
        # At these sizes, the checks in `solve_triangular` take longer than the solution.
        both = dtrsm(1.0, np.linalg.cholesky(covariance), self._with_data[k], lower=True)
        axes, sizes, _ = np.linalg.svd(both[:, :-1], full_matrices=False)
        signals = grid[:, None] * sizes**2
        fitted = signals / (1 + signals)
        deviances = np.log1p(signals).sum(axis=1) - fitted @ (both[:, -1] @ axes) ** 2
        return deviances, fitted.sum(axis=1)

    def _grid(self, k: int) -> Floats:
        largest = LARGEST_FOR_KNEES if self.prior.moves_knees[k] else LARGEST
        return self.prior.least[k] * (largest / self.prior.least[k]) ** GRID

    def improved(
        self, variances: Floats, lowest: Floats, highest: Floats, most_change: float
    ) -> tuple[Floats, float]:
        """Each variance in turn moves towards its best value within its limits, by a factor of
        `most_change` at most. Also returns what the whole moves would gain."""
        variances, gain = variances.copy(), 0.0
        for k, old in enumerate(variances if len(self.data) else ()):
            if lowest[k] == highest[k]:
                continue
            grid = np.append(old, self._grid(k).clip(lowest[k], highest[k]))
            deviances, counts = self._profile(k, variances, grid)
            costs = deviances + EXTRA_GAIN * np.minimum(counts, 1)
            variances[k] = np.clip(grid[costs.argmin()], old / most_change, old * most_change)
            gain += costs[0] - costs.min()
        return variances, gain

    def posterior(self, variances: Floats) -> tuple[Floats, Floats]:
        """The weights' mean less the prior's, and a root of their covariance."""
        root = _posterior_root(self.design, self.prior.factor(variances))
        return root @ ((self.design @ root).T @ self.data), root

    def leverages(self, variances: Floats) -> Floats:
        """By weight. A network's sum is its effective number of parameters."""
        root = _posterior_root(self._nominal, self.prior.factor(variances))
        return (root * (self._nominal.T @ (self._nominal @ root))).sum(axis=1)

    def log_determinant(self, variances: Floats) -> float:
        """What the evidence adds to the penalised OFV: the price of the prior's freedom."""
        sizes = np.linalg.svd(self.design @ self.prior.factor(variances), compute_uv=False)
        return float(np.log1p(sizes**2).sum())

    def averaged_root(self, variances: Floats) -> Floats:
        """A root of the weights' mean square around their estimate at these variances, averaged
        over the variances' own posterior. Each SD has a half-Cauchy prior (Gelman 2006).

        So a band allows for what the penalty may have suppressed (Wood, Pya and Säfken 2016).
        """
        estimate, drawn, roots = self.posterior(variances)[0], variances.copy(), []
        quantiles = np.tile((np.arange(SWEEPS) + 0.5) / SWEEPS, (len(drawn), 1))
        for sweep in np.random.default_rng(0).permuted(quantiles, axis=1).T:
            for k, quantile in enumerate(sweep if len(self.data) else ()):
                grid = self._grid(k)
                deviances = self._profile(k, drawn, grid)[0] - np.log(grid) + 2 * np.log1p(grid)
                chances = np.cumsum(np.exp((deviances.min() - deviances) / 2))
                drawn[k] = grid[np.searchsorted(chances, quantile * chances[-1])]
            mean, root = self.posterior(drawn)
            roots.append(np.column_stack([root, mean - estimate]))
        return _triangular(np.hstack(roots)) / np.sqrt(SWEEPS)


def _on_weights(information: Floats, place: slice) -> tuple[Floats, Floats]:
    """What is left of it once the other parameters follow the weights, and how they do."""
    others = slice(place.start)
    following = informed_inverse(information[others, others]) @ information[others, place]
    return information[place, place] - information[place, others] @ following, following


def restricted_widening(objective: Objective, point: Point, root: Floats) -> float:
    """The factor on the weights' SDs for the noise that they have fitted, given their covariance's
    root. Omegas and sigmas are too small by it, as a mean square over n in place of n - p is.

    The share p/n is what one Newton step towards REML's estimates adds to the logarithm of the
    weights' variances, on average. REML's OFV also holds their precision's log determinant.
    """
    place, pivots = objective.transform.of_weights, objective.transform.pivots

    def effective_parameters(at: Point) -> float:
        return float(np.sum(root * (_on_weights(objective.information(at) / 2, place)[0] @ root)))

    count, directions = effective_parameters(point), np.diag(point.x)[pivots]
    nearby = (objective.evaluate(x, point) for x in point.x + STEP * directions)
    changes = [effective_parameters(at) - count if np.isfinite(at.ofv) else 0.0 for at in nearby]
    slopes = np.array(changes) / STEP
    # The identity keeps a variance that has ended at zero there.
    curvature = directions @ objective.information(point) @ directions.T + np.eye(len(pivots))
    share = slopes @ np.linalg.solve(curvature, slopes) / count if count > 0 else 0.0  # p over n
    return float((1 - min(share, MOST_SHARE)) ** -0.5)


def _posterior_root(design: Floats, factor: Floats) -> Floats:
    """Of the covariance, for a prior covariance with this factor."""
    lower = _triangular(np.hstack([(design @ factor).T, np.eye(len(factor))]))
    return solve_triangular(lower, factor.T, lower=True, check_finite=False).T


def _triangular(root: Floats) -> Floats:
    """The lower triangular root of `root @ root.T`, without the rounding of that product."""
    return np.asarray(np.linalg.qr(root.T, mode="r")).T


def informed_inverse(information: Floats) -> Floats:
    """Directions that the data say nothing about are left out."""
    sizes = np.sqrt(np.maximum(information.diagonal(), 0)) + 1e-100
    unit = np.outer(sizes, sizes)
    return np.linalg.pinv(information / unit, 1e-10, hermitian=True) / unit
