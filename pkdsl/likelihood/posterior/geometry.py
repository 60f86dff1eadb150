"""Finds the posterior's centre and curvature, from an optimum and its conditional modes."""

from dataclasses import replace
from itertools import product

import numpy as np
from scipy.optimize import minimize

from pkdsl.engines.contract import Engine, Floats
from pkdsl.likelihood.marginal.mixture import MixedPoint
from pkdsl.likelihood.marginal.objective import Objective, Point
from pkdsl.likelihood.posterior.coordinates import coordinates_of, lay_out, parameters_at
from pkdsl.likelihood.posterior.density import Density, Geometry
from pkdsl.likelihood.priors import Prior
from pkdsl.model.ir import Model

SHORT_STEP, LONG_STEP = 0.01, 0.5
"""For differences of the gradient, in SDs. The long one smooths over kinks and solver noise."""

WIDEST = 3.0
"""Where the curvature is about zero, a direction is stretched by at most this in each pass."""


def find_geometry(
    engine: Engine, objective: Objective, point: Point, initial: Model, weight_prior: Prior | None
) -> Geometry:
    """`point` is the optimum of `objective`, and `initial` has the user's initial values.

    A variance may be zero there, but its logarithm's posterior lies well above minus infinity. So
    the centre is sought again in the sampler's own coordinates, with each `w` held at zero.
    """
    layout = lay_out(engine.job.model, objective.transform)
    centre, root = coordinates_of(layout, initial, point.position.parameters), np.zeros((0, 0))
    for is_last in (False, False, True):
        parameters = parameters_at(layout, point.position.parameters, centre)
        nearby = objective.evaluate(objective.transform.coordinates(parameters), point)
        point = nearby if np.isfinite(nearby.ofv) else point
        geometry = _linearised(objective, point, centre, weight_prior)
        if root.size:
            geometry = replace(geometry, root=root)
        section = _Section(Density(engine, objective.rows, geometry, weight_prior), len(centre))
        u = np.zeros(len(centre)) if is_last else section.peak()
        values, vectors = np.linalg.eigh(section.hessian(u, LONG_STEP if is_last else SHORT_STEP))
        widest = WIDEST if root.size else np.inf
        stretches = np.minimum(1 / np.sqrt(abs(values) + 1e-6), widest)
        centre, root = centre + geometry.root @ u, geometry.root @ vectors * stretches @ vectors.T
    return replace(geometry, root=root)


def _linearised(
    objective: Objective, point: Point, centre: Floats, weight_prior: Prior | None
) -> Geometry:
    """Each subject's data term by Gauss-Newton at its mode, and a first, diagonal `root`."""
    layout, size = lay_out(objective.engine.job.model, objective.transform), objective.etas
    parameters, step = point.position.parameters, 1e-6
    slopes = np.array(
        [
            parameters_at(layout, parameters, centre + shift)
            - parameters_at(layout, parameters, centre - shift)
            for shift in step * np.eye(len(centre))
        ]
    ).T / (2 * step)
    parts = point.parts if isinstance(point, MixedPoint) else (point,)
    starts, tasks = objective.engine.job.starts, len(parts) * len(objective.subjects)
    informations, shifts = np.zeros((tasks, size, size)), np.zeros((tasks, size))
    shift_slopes, precisions = np.zeros((tasks, size, len(centre))), 1 / np.maximum(centre**2, 1)
    for task, (part, i) in enumerate(product(parts, objective.subjects)):
        if not np.isfinite(part.contributions.ofvs[i]):  # the subject cannot be in this class
            continue
        design = part.modes.design[starts[i] : starts[i + 1]]
        design = design.reshape(2 * len(design), design.shape[2])
        by_etas, by_coordinates = design[:, :size], design[:, size:] @ slopes[objective.directions]
        informations[task], shift_slopes[task] = by_etas.T @ by_etas, -by_etas.T @ by_coordinates
        shifts[task] = informations[task] @ part.modes.eta[i] - part.modes.gradients[i, :size] / 2
        precisions += (by_coordinates**2).sum(axis=0)
    if weight_prior:
        precisions += weight_prior.precision.diagonal()
    root = np.diag(precisions**-0.5)
    return Geometry(centre, root, informations, shifts, shift_slopes, len(parts))


class _Section:
    """Minus the log density as a function of `u` alone, which is about Laplace's marginal."""

    def __init__(self, density: Density, size: int) -> None:
        self._density, self._size = density, size

    def __call__(self, u: Floats) -> tuple[float, Floats]:
        value, gradient = self._density(np.append(u, np.zeros(self._density.size - self._size)))
        return -value, -gradient[: self._size]

    def hessian(self, u: Floats, step: float = SHORT_STEP) -> Floats:
        shifts = step * np.eye(self._size)
        rows = np.array([self(u + shift)[1] - self(u - shift)[1] for shift in shifts])
        return (rows + rows.T) / (4 * step)

    def peak(self) -> Floats:
        start, options = np.zeros(self._size), {"maxiter": 25, "gtol": 0.01}
        if not np.isfinite(self(start)[0]):
            return start
        return minimize(
            self, start, method="trust-exact", jac=True, hess=self.hessian, options=options
        ).x
