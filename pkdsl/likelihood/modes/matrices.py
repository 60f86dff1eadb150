"""Small dense matrices and vectors, for compiled code that may not allocate."""

import math

from pkdsl.compiled import routine
from pkdsl.engines.contract import Floats


@routine
def cholesky(matrix: Floats) -> bool:
    """In place, in the lower triangle. Returns whether the matrix is positive definite."""
    for i in range(len(matrix)):
        for j in range(i + 1):
            rest = matrix[i, j]
            for k in range(j):
                rest -= matrix[i, k] * matrix[j, k]
            if i == j and not 0 < rest < math.inf:
                return False
            matrix[i, j] = math.sqrt(rest) if i == j else rest / matrix[j, j]
    return True


@routine
def forward(factor: Floats, vector: Floats) -> None:
    for i in range(len(factor)):
        for k in range(i):
            vector[i] -= factor[i, k] * vector[k]
        vector[i] /= factor[i, i]


@routine
def solve(factor: Floats, vector: Floats) -> None:
    forward(factor, vector)
    for i in range(len(factor) - 1, -1, -1):
        for k in range(i + 1, len(factor)):
            vector[i] -= factor[k, i] * vector[k]
        vector[i] /= factor[i, i]


@routine
def whitened(out: Floats, factor: Floats, matrix: Floats, scale: float, spare: Floats) -> bool:
    """The Cholesky factor of `I + scale L' matrix L`, where the matrix may have more columns."""
    n = len(factor)
    for j in range(n):
        for a in range(n):
            spare[a] = 0.0
            for b in range(j, n):
                spare[a] += matrix[a, b] * factor[b, j]
        for i in range(j, n):
            total = 0.0
            for a in range(i, n):
                total += factor[a, i] * spare[a]
            out[i, j] = (i == j) + scale * total
    return cholesky(out)


@routine
def transposed_product(out: Floats, factor: Floats, vector: Floats) -> None:
    """`L' vector`. The output may be the vector."""
    for i in range(len(factor)):
        total = 0.0
        for a in range(i, len(factor)):
            total += factor[a, i] * vector[a]
        out[i] = total


@routine
def product(out: Floats, factor: Floats, vector: Floats) -> None:
    """`L vector`. The output may be the vector."""
    for a in range(len(factor) - 1, -1, -1):
        total = 0.0
        for i in range(a + 1):
            total += factor[a, i] * vector[i]
        out[a] = total


@routine
def length(vector: Floats) -> float:
    total = 0.0
    for k in range(len(vector)):
        total += vector[k] ** 2
    return math.sqrt(total)


@routine
def distance(a: Floats, b: Floats) -> float:
    total = 0.0
    for k in range(len(a)):
        total += (a[k] - b[k]) ** 2
    return math.sqrt(total)
