"""Dense matrices and vectors, for compiled code that may not allocate.

Work that grows with the cube of the size goes through `add_scaled`. Its vectors are spelled out,
since the compiler's own would be several times the code, and no quicker at these lengths.
"""

import math

from pkdsl.compiled import routine
from pkdsl.engines.contract import Floats
from pkdsl.engines.native.runtime.memory.vectors import LANES, get, load, put, store


@routine
def add_scaled(out: Floats, scale: float, vector: Floats) -> None:
    """Both must be contiguous. The vector may be longer than the output."""
    to, source, left = int(out.ctypes.data >> 3), int(vector.ctypes.data >> 3), len(out)
    while left >= LANES:
        store(to, load(to) + scale * load(source))
        to, source, left = to + LANES, source + LANES, left - LANES
    for k in range(left):
        put(to + k, get(to + k) + scale * get(source + k))


@routine
def fill(out: Floats, value: float) -> None:
    for k in range(len(out)):
        out[k] = value


@routine
def copy(out: Floats, vector: Floats) -> None:
    fill(out, 0.0)
    add_scaled(out, 1.0, vector)


@routine
def dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for k in range(len(a)):
        total += a[k] * b[k]
    return total


@routine
def cholesky(matrix: Floats) -> bool:
    """In place, from and into the lower triangle; the upper one gets its transpose. Returns whether
    the matrix is positive definite."""
    for j in range(len(matrix)):
        if not 0 < matrix[j, j] < math.inf:
            return False
        matrix[j, j] = pivot = math.sqrt(matrix[j, j])
        for i in range(j + 1, len(matrix)):
            matrix[i, j] = matrix[j, i] = entry = matrix[i, j] / pivot
            add_scaled(matrix[i, j + 1 : i + 1], -entry, matrix[j, j + 1 :])
    return True


@routine
def solve(factor: Floats, vector: Floats) -> None:
    """By the matrix whose `cholesky` this is, in place."""
    for i in range(len(factor)):
        vector[i] /= factor[i, i]
        add_scaled(vector[i + 1 : len(factor)], -vector[i], factor[i, i + 1 :])
    for i in range(len(factor) - 1, -1, -1):
        vector[i] /= factor[i, i]
        add_scaled(vector[:i], -vector[i], factor[i])


@routine
def substitute(factor: Floats, matrix: Floats, transposed: bool) -> None:
    """Multiply the matrix from the left by the inverse of a `cholesky`, or of its transpose."""
    n = len(factor)
    for step in range(n):
        i = n - 1 - step if transposed else step
        for k in range(i + 1 if transposed else 0, n if transposed else i):
            add_scaled(matrix[i], -factor[i, k], matrix[k])
        reciprocal = 1 / factor[i, i]
        for b in range(n):
            matrix[i, b] *= reciprocal


@routine
def inner_products(out: Floats, left: Floats, right: Floats) -> None:
    """`left' right`."""
    for i in range(len(out)):
        fill(out[i], 0.0)
        for k in range(len(left)):
            if left[k, i] != 0:
                add_scaled(out[i], left[k, i], right[k])


@routine
def covariance_root(out: Floats, factor: Floats, precision: Floats) -> None:
    """`E^-1 L'`, for the `cholesky` E of a precision in z. Its `inner_products` with itself are
    the covariance of the etas."""
    for i in range(len(factor)):
        for a in range(len(factor)):
            out[i, a] = factor[a, i]
    substitute(precision, out, False)


@routine
def bandwidth(factor: Floats) -> int:
    """How many diagonals of L hold all of its entries: the size of omega's largest block."""
    band = 1
    for i in range(len(factor)):
        for j in range(i - band, -1, -1):
            band = i - j + 1 if factor[i, j] != 0 else band
    return band


@routine
def whiten(
    out: Floats, factor: Floats, band: int, matrix: Floats, scale: float, spare: Floats
) -> None:
    """`I + scale L' matrix L`, where the symmetric matrix may have further columns."""
    n = len(factor)
    for j in range(n):
        fill(spare, 0.0)
        for b in range(j, min(j + band, n)):
            add_scaled(spare, scale * factor[b, j], matrix[b])
        for i in range(j, n):
            total = 1.0 if i == j else 0.0
            for a in range(i, min(i + band, n)):
                total += factor[a, i] * spare[a]
            out[i, j] = out[j, i] = total


@routine
def whitened(
    out: Floats, factor: Floats, band: int, matrix: Floats, scale: float, spare: Floats
) -> bool:
    """The `cholesky` of what `whiten` gives."""
    whiten(out, factor, band, matrix, scale, spare)
    return cholesky(out)


@routine
def transposed_product(out: Floats, factor: Floats, band: int, vector: Floats) -> None:
    """`L' vector`. The output may be the vector."""
    for i in range(len(factor)):
        total = 0.0
        for a in range(i, min(i + band, len(factor))):
            total += factor[a, i] * vector[a]
        out[i] = total


@routine
def product(out: Floats, factor: Floats, band: int, vector: Floats) -> None:
    """`L vector`. The output may be the vector."""
    for a in range(len(factor) - 1, -1, -1):
        total = 0.0
        for i in range(max(a + 1 - band, 0), a + 1):
            total += factor[a, i] * vector[i]
        out[a] = total


@routine
def length(vector: Floats) -> float:
    return math.sqrt(dot(vector, vector))


@routine
def distance(a: Floats, b: Floats) -> float:
    total = 0.0
    for k in range(len(a)):
        total += (a[k] - b[k]) ** 2
    return math.sqrt(total)
