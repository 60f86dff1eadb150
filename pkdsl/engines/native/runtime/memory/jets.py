"""Arithmetic on jets in the solver's layout (see `stages`), and small linear systems."""

from pkdsl.compiled import inlined, routine
from pkdsl.engines.native.runtime.memory.vectors import (
    LANES,
    Address,
    get,
    load,
    put,
    spread,
    store,
    with_first,
)
from pkdsl.engines.native.runtime.memory.work import Work


@inlined
def copy(target: Address, source: Address, count: int) -> None:
    for k in range(0, count, LANES):
        store(target + k, load(source + k))


@inlined
def clear(target: Address, count: int) -> None:
    for k in range(0, count, LANES):
        store(target + k, spread(0.0))


@inlined
def add_scaled(target: Address, left: Address, factor: float, right: Address, count: int) -> None:
    for k in range(0, count, LANES):
        store(target + k, load(left + k) + factor * load(right + k))


@inlined
def set_value(jet: Address, value: float) -> None:
    """As a whole vector: loading one just after a store to a single lane would stall."""
    store(jet, with_first(load(jet), value))


@inlined
def set_constant(jet: Address, value: float, size: int) -> None:
    clear(jet, size)
    set_value(jet, value)


@routine
def has_derivatives(jet: Address, size: int) -> bool:
    k = 1
    while k < size and get(jet + k) == 0:
        k += 1
    return k < size


@routine
def multiply(w: Work, target: Address, left: Address, right: Address) -> None:
    """The target may be one of the factors."""
    x, y = get(left), get(right)
    for a in range(w.rows - 1, -1, -1):
        for b in range(0, w.width, LANES):
            k = a * w.width + b
            product = y * load(left + k) + x * load(right + k)
            if a > 0:
                product = (
                    product + get(left + a) * load(right + b) + get(right + a) * load(left + b)
                )
            store(target + k, product)
        put(target + a * w.width, 0.0)
    put(target, x * y)


@routine
def invert(w: Work, target: Address, jet: Address) -> None:
    r = 1 / get(jet)
    for a in range(w.rows):
        for b in range(0, w.width, LANES):
            k = a * w.width + b
            curvature = 2 * r * get(jet + a) if a > 0 else 0.0
            store(target + k, r * r * (curvature * load(jet + b) - load(jet + k)))
        put(target + a * w.width, 0.0)
    put(target, r)


@routine
def factorise(matrix: Address, n: int) -> bool:
    """LU in place, with inverted pivots. Returns whether they are all positive.

    No rows are exchanged: for stable compartments, `I - h J` is close to an M-matrix.
    """
    for k in range(n):
        pivot = 1 / get(matrix + k * n + k)
        if not pivot > 0:
            return False
        put(matrix + k * n + k, pivot)
        for i in range(k + 1, n):
            factor = get(matrix + i * n + k) * pivot
            put(matrix + i * n + k, factor)
            if factor != 0:
                for j in range(k + 1, n):
                    put(
                        matrix + i * n + j,
                        get(matrix + i * n + j) - factor * get(matrix + k * n + j),
                    )
    return True


@routine
def solve(matrix: Address, n: int, jets: Address, size: int, count: int) -> None:
    """Solve in place for the first `count` doubles of `n` jets, with factors from `factorise`."""
    for first in range(jets, jets + count, LANES):
        for i in range(1, n):
            vector = load(first + i * size)
            for j in range(i):
                vector = vector - get(matrix + i * n + j) * load(first + j * size)
            store(first + i * size, vector)
        for i in range(n - 1, -1, -1):
            vector = load(first + i * size)
            for j in range(i + 1, n):
                vector = vector - get(matrix + i * n + j) * load(first + j * size)
            store(first + i * size, vector * get(matrix + i * n + i))
