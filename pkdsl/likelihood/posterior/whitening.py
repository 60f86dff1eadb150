"""A subject's etas as a function of nearly standard normal variables `w`, and back for gradients.

Near its conditional mode, the subject's -2 log likelihood is about `eta' A eta - 2 b' eta`, where
`b` is linear in the population's coordinates. With `eta = L z` and `C C' = I + L' A L`, that makes

    z = C'^-1 (C^-1 L' b + w)

This is the non-centred form for a subject without data, the centred form for one with many, and
the right one between them at any omega. It is only a change of variables, with the Jacobian
`1 / |C|`: a poor approximation slows the sampler, and does not change the posterior.
"""

import math

from pkdsl.compiled import inlined
from pkdsl.engines.contract import Floats

SHIFT, MEAN, SUM, Z, FIRST, SECOND, VECTORS = range(7)
"""The rows of a subject's vectors: `b`, `C^-1 L' b`, that plus `w`, `z`, and two to work in."""

ROOT, PRODUCT, MATRICES = range(3)
"""A subject's matrices: `C` with its diagonal inverted, and `A L`."""


@inlined
def set_etas(
    factor: Floats, information: Floats, w: Floats, vectors: Floats, matrices: Floats, etas: Floats
) -> float:
    """Given `b` among the vectors. Returns `z'z + 2 log |C|`."""
    size, root, product = len(etas), matrices[ROOT], matrices[PRODUCT]
    determinant, total = 1.0, 0.0
    for a in range(size):
        for j in range(size):
            entry = 0.0
            for b in range(j, size):
                entry += information[a, b] * factor[b, j]
            product[a, j] = entry
    for i in range(size):
        for j in range(i + 1):
            entry = 1.0 if i == j else 0.0
            for a in range(i, size):
                entry += factor[a, i] * product[a, j]
            for a in range(j):
                entry -= root[i, a] * root[j, a]
            root[i, j] = 1 / math.sqrt(entry) if i == j else entry * root[j, j]
        determinant /= root[i, i]
        if determinant > 1e100:
            determinant, total = 1.0, total + 2 * math.log(determinant)
        entry = 0.0
        for a in range(i, size):
            entry += factor[a, i] * vectors[SHIFT, a]
        vectors[MEAN, i] = entry
    _forward(root, vectors[MEAN])
    for i in range(size):
        vectors[SUM, i] = vectors[Z, i] = vectors[MEAN, i] + w[i]
    _backward(root, vectors[Z])
    for a in range(size):
        entry = 0.0
        for i in range(a + 1):
            entry += factor[a, i] * vectors[Z, i]
        etas[a] = entry
        total += vectors[Z, a] ** 2
    return total + 2 * math.log(determinant)


@inlined
def pull_back_etas(
    factor: Floats,
    by_etas: Floats,
    weight: float,
    vectors: Floats,
    matrices: Floats,
    spare: Floats,
    by_w: Floats,
    by_factor: Floats,
) -> None:
    """Add `weight` times the gradient of the data's term plus what `set_etas` returned. The
    gradient by `b` is left in `vectors[FIRST]`.

    The step through the Cholesky factorisation is that of Murray (2016), arXiv:1602.07527.
    """
    size, root, product = len(by_w), matrices[ROOT], matrices[PRODUCT]
    by_sum, by_projection = vectors[FIRST], vectors[SECOND]
    for i in range(size):
        entry = 2 * vectors[Z, i]
        for a in range(i, size):
            entry += factor[a, i] * by_etas[a]
        by_sum[i] = weight * entry
    _forward(root, by_sum)
    for i in range(size):
        by_w[i] += by_sum[i]
        by_projection[i] = by_sum[i]
        for j in range(i + 1):
            entry = -vectors[SUM, i] * by_sum[j] - by_sum[i] * vectors[MEAN, j]
            spare[i, j] = spare[j, i] = entry + (2 * weight if i == j else 0.0)
    _backward(root, by_projection)
    for i in range(size):
        _backward(root, spare[i])
    for j in range(size):
        _backward(root, spare[:, j])
    for a in range(size):
        by_shift = 0.0
        for i in range(a + 1):
            entry = weight * by_etas[a] * vectors[Z, i] + vectors[SHIFT, a] * by_projection[i]
            for b in range(size):
                entry += product[a, b] * spare[b, i]
            by_factor[a, i] += entry
            by_shift += factor[a, i] * by_projection[i]
        vectors[FIRST, a] = by_shift


@inlined
def _forward(root: Floats, vector: Floats) -> None:
    """`C^-1 vector`, in place."""
    for i in range(len(root)):
        entry = vector[i]
        for k in range(i):
            entry -= root[i, k] * vector[k]
        vector[i] = entry * root[i, i]


@inlined
def _backward(root: Floats, vector: Floats) -> None:
    """`C'^-1 vector`, in place."""
    for i in range(len(root) - 1, -1, -1):
        entry = vector[i]
        for k in range(i + 1, len(root)):
            entry -= root[k, i] * vector[k]
        vector[i] = entry * root[i, i]
