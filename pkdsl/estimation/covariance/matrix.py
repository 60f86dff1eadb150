"""The covariance of the estimates, and which of them the data cannot tell apart."""

from dataclasses import dataclass, field

import numpy as np

from pkdsl.engines.contract import Floats, Integers
from pkdsl.estimation.covariance.curvature import contradicted
from pkdsl.likelihood.marginal.objective import Objective, Point

DIFFERENCES = ((1e-3, (1, 0), 0.01), (1e-2, (1, -1), -1e-3))
"""Of the exact gradient: the step in conditional standard errors, its sides, and the smallest
eigenvalue at which the result is used. Forward ones are good to about 1e-4, at half the cost."""

MODE_TOLERANCE = 1e-7
"""A warm start over so short a step is nearly always within this, and needs no second solve."""

SINGULAR_EXPECTED, SINGULAR_OBSERVED = 1e-8, 1e-5
"""Eigenvalues of a Hessian with a unit diagonal that count as zero. The expected one is computed
to rounding error, and the observed one by differences."""

SINGULAR_WITH_PRIOR = 1e-12
"""A strong prior swells the diagonal, and so shrinks the eigenvalues of what the data hold."""

ASYMMETRY = 0.1

INVOLVED = 0.05
"""A coordinate takes part in a flat direction if it has this much of the unit vector."""

UNINFORMED = 1e-3
"""The information about a logarithm below which the data say nothing: a standard error of 45."""


@dataclass
class Covariance:
    matrix: Floats | None = None
    """By coordinates. Zero for those that were held."""
    unknown: set[int] = field(default_factory=set)
    """The coordinates that have no standard error."""
    warnings: list[str] = field(default_factory=list)


def covariance_step(
    objective: Objective, point: Point, kind: str, held: list[int], precision: Floats | None = None
) -> Covariance:
    """`kind` is as in `$ESTIMATION`. With the `precision` of a prior on weights, the expected
    Hessian serves: there may be more weights than subjects."""
    result = Covariance(unknown=set(held))
    expected = objective.information(point) + (0 if precision is None else 2 * precision)
    information = expected.diagonal()
    silent = (information == 0) | ((point.position.curvatures != 0) & (information < UNINFORMED))
    for k in sorted(set(np.flatnonzero(silent).tolist()) - result.unknown):
        result.unknown.add(k)
        name, has_grown = _names(objective, [k]), point.x[k] > objective.transform.start[k] + 3
        result.warnings.append(
            f"{name} grows without limit: the data do not bound it"
            if has_grown
            else f"the data say nothing about {name}"
        )
    free = np.array([k for k in range(len(expected)) if k not in result.unknown], np.int64)
    if not len(free):
        return result
    place, scale = np.ix_(free, free), 1 / np.sqrt(information[free])
    unit = scale[:, None] * scale

    values, vectors = np.linalg.eigh(expected[place] * unit)
    singular = SINGULAR_EXPECTED if precision is None else SINGULAR_WITH_PRIOR
    apart = "the data cannot tell {} apart: fix one of them, or simplify the model"
    basis = _without_flat(objective, result, free, values <= singular, vectors, apart)
    if kind == "NONE":
        return result
    scores = point.scores[:, free] * scale @ basis
    if precision is not None:
        kind, hessian = "R", basis.T @ (expected[place] * unit) @ basis
    elif kind == "S":
        hessian = scores.T @ scores / 2
    else:
        point = objective.for_curvature(point)
        for step, sides, least in DIFFERENCES:
            hessian = (
                basis.T @ (_observed(objective, point, free, step * scale, sides) * unit) @ basis
            )
            if _is_smooth(hessian, least):
                break
        else:
            hessian = basis.T @ (expected[place] * unit) @ basis
            result.warnings.append(
                "the OFV is not smooth or not convex at the estimates, so the standard errors rest"
                " on its expected curvature; a bootstrap would check them"
            )

    values, vectors = np.linalg.eigh((hessian + hessian.T) / 2)
    flat = values <= (SINGULAR_OBSERVED if precision is None else 0)
    if kind == "S":
        apart = "the subjects are too few for the S matrix to give standard errors of {}"
    _without_flat(objective, result, free, flat, basis @ vectors, apart)
    inverse = vectors[:, ~flat] / values[~flat] @ vectors[:, ~flat].T
    if kind == "SANDWICH" and len(scores) <= len(free):
        result.warnings.append(
            f"{len(scores)} subjects are too few for a sandwich estimate of {len(free)} parameters:"
            " the standard errors come from the R matrix alone"
        )
        kind = "R"
    matrix = inverse @ scores.T @ scores @ inverse if kind == "SANDWICH" else 2 * inverse

    def by_coordinates(reduced: Floats) -> Floats:
        whole = np.zeros_like(expected)
        whole[place] = basis @ reduced @ basis.T * unit
        return whole

    result.matrix = by_coordinates(matrix)
    if precision is None:
        by_expected = by_coordinates(2 * np.linalg.inv(basis.T @ (expected[place] * unit) @ basis))
        by_observed = by_expected if kind == "S" else by_coordinates(2 * inverse)
        known = ~np.isin(np.arange(len(expected)), list(result.unknown))
        for k, rise in contradicted(
            objective, point, result.matrix * known, by_observed, by_expected
        ):
            result.unknown.add(k)
            result.warnings.append(
                f"the standard error of {_names(objective, [k])} is withheld: a step of that size"
                f" changes the OFV by {rise:.2g}, and not by about 1; `pkdsl sir` gives an interval"
            )
    return result


def _observed(
    objective: Objective, point: Point, free: Integers, steps: Floats, sides: tuple[int, int]
) -> Floats:
    """The Hessian of the OFV, by differences of its gradient."""
    columns = []
    for k, step in zip(free, steps, strict=True):
        shift = np.zeros(len(point.x))
        shift[k] = min(step, 0.01 * objective.transform.largest_steps[k])
        above, below = (
            objective.evaluate(point.x + side * shift, point, MODE_TOLERANCE) if side else point
            for side in sides
        )
        failed = np.nan if above.ofv + below.ofv == np.inf else 0
        columns.append(
            (above.gradient - below.gradient)[free] / (shift[k] * (1 - sides[1])) + failed
        )
    return np.array(columns)


def _is_smooth(hessian: Floats, least: float) -> bool:
    """A jump between two of the gradients spoils the symmetry, or the sign of a curvature."""
    if not abs(hessian - hessian.T).max(initial=0) < ASYMMETRY:
        return False
    return np.linalg.eigvalsh((hessian + hessian.T) / 2).min(initial=1) > least


def _without_flat(
    objective: Objective,
    result: Covariance,
    free: Integers,
    flat: np.ndarray,
    vectors: Floats,
    message: str,
) -> Floats:
    """Report the coordinates in the flat directions, and return the other directions."""
    involved = free[np.linalg.norm(vectors[:, flat], axis=1) > INVOLVED].tolist()
    if not result.unknown.issuperset(involved):
        result.warnings.append(message.format(_names(objective, involved)))
    result.unknown.update(involved)
    return vectors[:, ~flat]


def _names(objective: Objective, coordinates: list[int]) -> str:
    named, owners = objective.transform.named, objective.transform.owners[coordinates]
    *others, last = dict.fromkeys(
        named[k].name if k < len(named) else "the weights" for k in owners
    )
    return f"{', '.join(others)} and {last}" if others else last
