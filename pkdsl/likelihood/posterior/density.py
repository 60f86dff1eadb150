"""The log posterior density and its gradient, as a sampler calls for them.

Under a mixture, each subject is solved in each class: these are the *tasks*, class after class.
A subject's classes share its `w`, each with a whitening of its own, and their densities add up.
"""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pkdsl.compiled import entry_point, inlined
from pkdsl.data.shares import Shares
from pkdsl.engines.classes import with_classes
from pkdsl.engines.contract import Engine, Floats, Integers
from pkdsl.likelihood import joint, penalty
from pkdsl.likelihood.families import normal
from pkdsl.likelihood.families.normal import Rows
from pkdsl.likelihood.joint import add_terms
from pkdsl.likelihood.modes.matrices import dot, fill
from pkdsl.likelihood.penalty import add_priors, prior_tables
from pkdsl.likelihood.posterior.coordinates import lay_out, pull_back, set_parameters
from pkdsl.likelihood.posterior.whitening import (
    FIRST,
    MATRICES,
    SHIFT,
    VECTORS,
    pull_back_etas,
    set_etas,
)
from pkdsl.likelihood.priors import Prior
from pkdsl.likelihood.transform import Transform
from pkdsl.model.parameters import parameter_vector

SOURCES = Path(__file__).parent, Path(joint.__file__), Path(normal.__file__), *penalty.SOURCES

Arrays = tuple[np.ndarray, ...]


@dataclass(frozen=True, eq=False)
class Geometry:
    """What makes the posterior nearly standard normal in the sampler's variables, which are `u`
    and then each subject's `w` (see `whitening`)."""

    centre: Floats
    root: Floats
    """The population's coordinates are `centre + root @ u`."""
    informations: Floats
    """By task, `A`."""
    shifts: Floats
    """By task, `b` at the centre."""
    shift_slopes: Floats
    """By task, the derivatives of `b` by the population's coordinates."""
    classes: int = 1

    @property
    def size(self) -> int:
        return len(self.centre) + self.shifts.size // self.classes


class Density:
    """It works in arrays of its own, so each chain needs one. No call depends on an earlier one."""

    def __init__(
        self, engine: Engine, rows: Rows, geometry: Geometry, weight_prior: Prior | None
    ) -> None:
        model, etas = engine.job.model, engine.job.etas
        transform = Transform(model, etas)
        layout, tables = lay_out(model, transform), prior_tables(model)
        count, size, directions = len(geometry.shifts), etas.size, transform.directions
        self.size, self._parameters = geometry.size, parameter_vector(model)
        classes, subjects = np.divmod(np.arange(count), count // geometry.classes)
        self._shares = Shares(model, engine.job.study) if model.mixture else None
        self._etas = with_classes(np.zeros((count, size)), classes if model.mixture else None)
        self._solve = engine.bound(subjects, self._parameters, self._etas, 1, directions)
        moving = np.array(self._shares.moving if self._shares else [], np.int64)
        self._share_jets = np.ones((geometry.classes, count // geometry.classes, 1 + len(moving)))
        """By class and subject, the share and then its slopes by the parameters that it reads."""
        weights = transform.of_weights if weight_prior else slice(0)
        mean, precision = weight_prior or (np.zeros(0), np.zeros((0, 0)))
        firsts = np.zeros(size, np.int64)
        for block, first in etas.copies:
            firsts[first : first + len(model.omegas[block].names)] = first
        constants = (
            geometry.centre,
            geometry.root,
            geometry.informations,
            geometry.shifts,
            geometry.shift_slopes,
            np.array([etas.declared, firsts], np.int64),
        )
        state = (
            np.zeros((2, len(geometry.centre))),
            self._parameters,
            np.zeros((3, size, size)),
            np.zeros((count, VECTORS, size)),
            np.zeros((count, MATRICES, size, size)),
            np.zeros((2, count)),
        )
        self._shared = tuple(layout), tuple(map(np.ascontiguousarray, constants)), state
        self._for_gradient = (
            tuple(tables),
            (mean[weights].copy(), precision[weights, weights].copy()),
            (engine.job.starts[subjects], rows, directions, self._share_jets, moving),
            (
                np.zeros((count, size + len(directions))),
                np.zeros_like(self._parameters),
                np.zeros_like(layout.factor),
            ),
        )

    def __call__(self, variables: Floats) -> tuple[float, Floats]:
        """Less a constant. Where a subject cannot be solved, the density is zero."""
        gradient = np.zeros(self.size)
        value = _set(variables, *self._shared, self._etas)
        if self._shares and not self._set_shares(self._shares):
            value = math.inf
        if math.isfinite(value):
            value += _finish(*self._solve(), *self._shared, *self._for_gradient, gradient)
        return (-value / 2, gradient) if math.isfinite(value) else (-math.inf, np.zeros(self.size))

    def _set_shares(self, shares: Shares) -> bool:
        """Returns whether they are valid."""
        values, slopes = shares.at(self._parameters)
        self._share_jets[:, :, 0], self._share_jets[:, :, 1:] = values.T, slopes.swapaxes(0, 1)
        return bool(shares.are_valid(values).all())

    def values_at(self, variables: Floats) -> tuple[Floats, Floats]:
        """The parameter vector, and each task's etas."""
        _set(variables, *self._shared, self._etas)
        return self._parameters.copy(), self._etas.copy()


@entry_point(*SOURCES)
def _set(
    variables: Floats, layout: Arrays, constants: Arrays, state: Arrays, etas: Floats
) -> float:
    """Fill the parameters and the etas. Returns the population's -2 log Jacobian."""
    centre, root, informations, shifts, shift_slopes, slots = constants
    coordinates, parameters, factors, vectors, matrices, terms = state
    x, factor, size = coordinates[0], factors[0], factors.shape[1]
    for k in range(len(x)):
        x[k] = centre[k] + dot(root[k], variables)
    jacobian = set_parameters(layout, x, parameters)
    for a in range(size):
        for b in range(slots[1, a], a + 1):
            factor[a, b] = layout[3][slots[0, a], slots[0, b]]
    for i in range(len(etas)):
        for a in range(size):
            shift = shifts[i, a]
            for k in range(len(x)):
                shift += shift_slopes[i, a, k] * (x[k] - centre[k])
            vectors[i, SHIFT, a] = shift
        w, own = variables[len(x) + i * size % max(len(variables) - len(x), 1) :], etas[i, :size]
        terms[0, i] = set_etas(factor, informations[i], w, vectors[i], matrices[i], own)
        if not math.isfinite(terms[0, i]):
            return math.inf
    return jacobian


@entry_point(*SOURCES)
def _finish(
    jets: Floats,
    starts: Integers,
    status: Integers,
    layout: Arrays,
    constants: Arrays,
    state: Arrays,
    priors: Arrays,
    weight_prior: Arrays,
    data: Arrays,
    scratch: Arrays,
    gradient: Floats,
) -> float:
    """Returns the rest of -2 log density, and fills the gradient of the log density."""
    centre, root, _, _, shift_slopes, slots = constants
    coordinates, parameters, factors, vectors, matrices, terms = state
    first_rows, rows, directions, shares, moving = data
    by_variables, by_parameters, by_blocks = scratch
    x, by_x, by_factor, size = coordinates[0], coordinates[1], factors[1], factors.shape[1]
    for matrix in (by_variables, by_blocks, by_factor, coordinates[1:]):
        for i in range(len(matrix)):
            fill(matrix[i], 0.0)
    fill(by_parameters, 0.0)

    add_terms(jets, starts, status, first_rows, rows, terms[1], by_variables)
    total = add_priors(priors, parameters, by_parameters, 1.0)
    total += _add_weight_prior(weight_prior[0], weight_prior[1], x, by_x)
    total += _add_classes(shares, terms)
    for i in range(len(vectors)):
        weight, (own_class, subject) = terms[1, i], divmod(i, shares.shape[1])
        if not weight > 0:
            continue
        share = shares[own_class, subject]
        for k in range(len(moving)):
            by_parameters[moving[k]] -= 2 * weight * share[1 + k] / share[0]
        by_w = gradient[len(x) + subject * size : len(x) + (subject + 1) * size]
        pull_back_etas(
            factors[0],
            by_variables[i],
            weight,
            vectors[i],
            matrices[i],
            factors[2],
            by_w,
            by_factor,
        )
        for a in range(size):
            for k in range(len(x)):
                by_x[k] += vectors[i, FIRST, a] * shift_slopes[i, a, k]
        for k in range(len(directions)):
            by_parameters[directions[k]] += weight * by_variables[i, size + k]
    for a in range(size):
        for b in range(slots[1, a], a + 1):
            by_blocks[slots[0, a], slots[0, b]] += by_factor[a, b]
    pull_back(layout, x, by_parameters, by_blocks, by_x)

    for k in range(len(x)):
        for j in range(len(x)):
            gradient[j] += by_x[k] * root[k, j]
    for k in range(len(gradient)):
        gradient[k] /= -2
        total += 0 * gradient[k]  # not finite if the gradient is not
    return total


@inlined
def _add_classes(shares: Floats, terms: Floats) -> float:
    """The sum over the subjects of -2 log of their classes' densities, weighted by the shares.
    Each task's probability, given its subject's `w`, is left in `terms[1]`."""
    total, count = 0.0, shares.shape[1]
    for subject in range(count):
        least, mass = math.inf, 0.0
        for i in range(subject, terms.shape[1], count):
            terms[1, i] += terms[0, i] - 2 * math.log(shares[i // count, subject, 0])
            least = min(least, terms[1, i])
        for i in range(subject, terms.shape[1], count):
            terms[1, i] = math.exp((least - terms[1, i]) / 2)
            mass += terms[1, i]
        for i in range(subject, terms.shape[1], count):
            terms[1, i] /= mass
        total += least - 2 * math.log(mass)
    return total


@inlined
def _add_weight_prior(mean: Floats, precision: Floats, x: Floats, by_x: Floats) -> float:
    total, first = 0.0, len(x) - len(mean)
    for k in range(len(mean)):
        half = 0.0
        for j in range(len(mean)):
            half += precision[k, j] * (x[first + j] - mean[j])
        total += half * (x[first + k] - mean[k])
        by_x[first + k] += 2 * half
    return total
