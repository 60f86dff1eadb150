"""A linear system `dx/dt = K x + u`, and for a small one a closed form from the eigenvectors of K.

K is block triangular: compartments that exchange drug in both directions form a block. Blocks of up
to three have eigenvalues in closed form, and the eigenvectors follow block by block, so a
compartment that no drug can reach stays exactly zero.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce

from sympy import Add, Expr, Function, Mul, S, Symbol, exp

from pkdsl.model.functions import And, Less, Power, number, symbol
from pkdsl.model.stages.steps import Graph, Stage

LARGEST_BLOCK = 3
MOST_PATHS = 64
"""Pairs of compartments of which one reaches the other, or is it. The code grows with their number,
and beyond this the matrix exponential is the better buy."""

SMALLEST_GAP = 1e-3
"""Second derivatives lose the cube of the relative gap between eigenvalues: here 1e-7 is left."""

SLOWEST_FRACTION, SLOWEST_RATE = 1e-5, 1e-7
"""No eigenvalue counts as smaller than this fraction of the trace, or than this rate, when its gaps
are judged: one that should be zero may be rounding error, and must not pass as apart from zero."""

SMALLEST_PIVOT = 1e-8
"""A block whose exchange is weaker than this has eigenvectors that are mostly rounding error."""

LENGTH = symbol("#length")

Matrix = Sequence[Sequence[Expr]]


class CubicRoot(Function):
    """`CubicRoot(k, a, b, c)`: root `k` of `x**3 + a x**2 + b x + c`, or NaN if two are complex."""

    def fdiff(self, argindex: int = 1) -> Expr:
        _, a, b, _ = self.args
        return -(self ** (4 - argindex)) / (3 * self**2 + 2 * a * self + b)


class Moment(Function):
    """`Moment(k, z)`: the integral of `s**k exp(s z)` over the unit interval."""

    def fdiff(self, argindex: int = 2) -> Expr:
        order, z = self.args
        return Moment(order + 1, z)


@dataclass(frozen=True, slots=True)
class ClosedForm:
    decomposition: Stage
    """From the statics: whether the decomposition can be trusted, then what the others read."""
    free: Stage
    """The amounts after `LENGTH`, without inflow."""
    forced: Stage
    """What constant `inflows` and the model's own production add over `LENGTH`."""
    inflows: tuple[Symbol, ...]


@dataclass(frozen=True, slots=True)
class LinearSystem:
    coefficients: Stage
    """From the statics: each entry of K that is not zero, then if `produces` each of `u`."""
    places: tuple[tuple[int, int], ...]
    """The row and column of each of those entries of K."""
    produces: bool
    closed_form: ClosedForm | None


def linear_system(
    graph: Graph, rates: Sequence[Expr], amounts: Sequence[Symbol], given: frozenset[Symbol]
) -> LinearSystem | None:
    """Rates that depend on the amounts and on `given` alone as a linear system, if they are one."""
    if not amounts or graph.has_network(rates, amounts):
        return None
    columns = []
    for amount in amounts:
        columns.append(graph.derivative(rates, amount))
        if not graph.roots(*columns[-1]).isdisjoint(amounts):
            return None
    matrix = list(zip(*columns, strict=True))
    entries = {(i, j): k for i, row in enumerate(matrix) for j, k in enumerate(row) if k != 0}
    production = graph.substitute(rates, dict.fromkeys(amounts, S.Zero))
    produces = any(made != 0 for made in production)
    coefficients = graph.stage([*entries.values(), *production * produces], given.__contains__)
    blocks, paths = _blocks(sources_of(len(amounts), entries))
    form = None
    if max(map(len, blocks)) <= LARGEST_BLOCK and paths <= MOST_PATHS:
        form = _closed_form(graph, _Eigensystem(graph, matrix, blocks), production, amounts, given)
    return LinearSystem(coefficients, tuple(entries), produces, form)


def sources_of(size: int, places: Iterable[tuple[int, int]]) -> list[set[int]]:
    """For each compartment, itself and those from which drug can reach it (Warshall's method)."""
    sources = [{i} for i in range(size)]
    for i, j in places:
        sources[i].add(j)
    for k in range(size):
        for found in sources:
            if k in found:
                found |= sources[k]
    return sources


def _closed_form(
    graph: Graph,
    system: "_Eigensystem",
    production: Sequence[Expr],
    amounts: Sequence[Symbol],
    given: frozenset[Symbol],
) -> ClosedForm | None:
    if system.defective:
        return None
    inflows = tuple(graph.fresh("#inflow") for _ in amounts)
    free = system.apply([exp(root * LENGTH) for root in system.roots], amounts)
    forced = system.apply(
        [LENGTH * Moment(0, root * LENGTH) for root in system.roots],
        [made + inflow for made, inflow in zip(production, inflows, strict=True)],
    )
    varying = {LENGTH, *amounts, *inflows}
    stages = [graph.stage(x, lambda s: graph.roots(s).isdisjoint(varying)) for x in (free, forced)]
    shared = sorted((stages[0].inputs | stages[1].inputs) - varying - given, key=lambda s: s.name)
    trusted = graph.define(reduce(And, system.checks, S.One))
    decomposition = graph.stage([trusted, *shared], given.__contains__)
    return ClosedForm(decomposition, stages[0], stages[1], inflows)


def _blocks(sources: list[set[int]]) -> tuple[list[list[int]], int]:
    """The strongly connected compartments, each block before those it feeds, and the paths."""
    blocks: dict[frozenset[int], list[int]] = {}
    for i in sorted(range(len(sources)), key=lambda i: len(sources[i])):
        blocks.setdefault(frozenset(sources[i]), []).append(i)
    return list(blocks.values()), sum(map(len, sources))


def _determinant(matrix: Matrix) -> Expr:
    if not matrix:
        return S.One
    return Add(*(matrix[0][j] * _cofactor(matrix, 0, j) for j in range(len(matrix))))


def _cofactor(matrix: Matrix, i: int, j: int) -> Expr:
    minor = [[*row[:j], *row[j + 1 :]] for k, row in enumerate(matrix) if k != i]
    return (-1) ** (i + j) * _determinant(minor)


class _Eigensystem:
    def __init__(self, graph: Graph, matrix: Matrix, blocks: list[list[int]]) -> None:
        self.define = graph.define
        self.block_roots = [
            self._eigenvalues([[matrix[i][j] for j in b] for i in b]) for b in blocks
        ]
        self.roots = [root for roots in self.block_roots for root in roots]
        self.right: list[list[Expr]] = []
        self.left: list[list[Expr]] = []
        self.checks: list[Expr] = []
        self.defective = False
        trace = Add(*(matrix[i][i] for i in range(len(matrix))))
        least = self.define((number(SLOWEST_FRACTION) * trace) ** 2 + number(SLOWEST_RATE**2))
        transposed = list(zip(*matrix, strict=True))
        numbered = list(zip(blocks, self.block_roots, strict=True))
        for position, (block, roots) in enumerate(numbered):
            for k, root in enumerate(roots):
                coupled = roots[:k] + roots[k + 1 :]
                pivot = _cofactor(self._shifted(matrix, block, root), 0, 0)
                if coupled:
                    scale = Mul(*(root**2 + other**2 for other in coupled))
                    self.checks.append(Less(number(SMALLEST_PIVOT**2) * scale, pivot**2))
                norm = self.define(1 / (pivot * Mul(*(root - other for other in coupled))))
                after, before = numbered[position + 1 :], numbered[:position][::-1]
                self.right.append(self._vector(matrix, root, block, S.One, after, coupled))
                self.left.append(self._vector(transposed, root, block, norm, before, coupled))
                gaps = ((root - other) ** 2 / (root**2 + other**2 + least) for other in coupled)
                self.checks.append(Less(number(SMALLEST_GAP**2), Mul(*gaps)))

    def _eigenvalues(self, block: Matrix) -> list[Expr]:
        if len(block) == 1:
            return [block[0][0]]
        trace = self.define(Add(*(block[i][i] for i in range(len(block)))))
        determinant = self.define(_determinant(block))
        if len(block) == 2:
            (a, b), (c, d) = block
            fast = self.define((trace - Power((a - d) ** 2 + 4 * b * c, S.Half)) / 2)
            return [fast, self.define(determinant / fast)]
        minors = self.define(Add(*(_cofactor(block, i, i) for i in range(3))))
        return [self.define(CubicRoot(k, -trace, minors, -determinant)) for k in range(3)]

    def _shifted(self, matrix: Matrix, block: list[int], root: Expr) -> Matrix:
        return [
            [self.define(root - matrix[i][j]) if i == j else -matrix[i][j] for j in block]
            for i in block
        ]

    def _vector(
        self,
        matrix: Matrix,
        root: Expr,
        home: list[int],
        norm: Expr,
        others: list[tuple[list[int], list[Expr]]],
        coupled: list[Expr],
    ) -> list[Expr]:
        """An eigenvector, by Cramer's rule in each block that it reaches, whose roots are noted."""
        vector: list[Expr] = [S.Zero] * len(matrix)
        shifted = self._shifted(matrix, home, root)
        for k, i in enumerate(home):
            vector[i] = self.define(norm * _cofactor(shifted, 0, k))
        for block, roots in others:
            fed = [self.define(Add(*map(Mul, matrix[i], vector))) for i in block]
            if all(flow == 0 for flow in fed):
                continue
            if root in roots:
                self.defective = True
                break
            coupled += roots
            inverse = self.define(1 / Mul(*(root - other for other in roots)))
            shifted = self._shifted(matrix, block, root)
            for k, i in enumerate(block):
                terms = (_cofactor(shifted, j, k) * flow for j, flow in enumerate(fed))
                vector[i] = self.define(Add(*terms) * inverse)
        return vector

    def apply(self, factors: Sequence[Expr], vector: Sequence[Expr]) -> list[Expr]:
        """`f(K) vector`, given `f` at each eigenvalue."""
        components = [
            self.define(factor * Add(*map(Mul, left, vector)))
            for factor, left in zip(factors, self.left, strict=True)
        ]
        return [
            self.define(Add(*map(Mul, row, components))) for row in zip(*self.right, strict=True)
        ]
