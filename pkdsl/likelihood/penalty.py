"""The priors of `$PRIOR` as a penalty: -2 log density, with its gradient by the parameters.

Each density is taken on its distribution's own scale: the logarithm for `LOGNORMAL`, the logit for
`BETA`, and the invariant measure `|Omega|^(-(k+1)/2) dOmega` for `INVWISHART`. The penalty is then
least at the centre that the user wrote, and constants are chosen to make it zero there. A sampler
needs the density of the parameters themselves, and asks for the Jacobians too.
"""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pkdsl.compiled import entry_point, routine
from pkdsl.engines.contract import Floats
from pkdsl.engines.native.runtime.memory import vectors
from pkdsl.likelihood.modes import matrices
from pkdsl.likelihood.modes.matrices import cholesky, solve
from pkdsl.likelihood.transform import Position, Transform
from pkdsl.model.ir import Model, entry_name
from pkdsl.model.parameters import named_parameters, symmetric
from pkdsl.model.priors import DISTRIBUTIONS, Prior

SOURCES = Path(__file__), Path(matrices.__file__), Path(vectors.__file__)

NORMAL, LOGNORMAL, HALFNORMAL, STUDENT, BETA, UNIFORM, MVNORMAL, INVWISHART, LKJ = range(
    len(DISTRIBUTIONS)
)
PLAIN, LOG, SD, FIXED_AT_ZERO = range(4)

CURVATURE_STEP = 1e-6
"""Of a coordinate. The gradient is exact to rounding, so its differences can be this fine."""


class Tables(NamedTuple):
    """The priors as compiled code reads them."""

    lines: NDArray[np.int64]
    """For each prior: its distribution, its size, and its first row of the next two tables."""
    quantities: NDArray[np.int64]
    """The position of a parameter, and its scale. A block lists its lower triangle by rows."""
    numbers: Floats
    """The arguments. `MVNORMAL` has its means and then its whole precision matrix, and
    `INVWISHART` has the log determinant of its centre after the degrees of freedom."""
    scratch: Floats


def prior_tables(model: Model) -> Tables:
    """A prior on fixed parameters alone is a constant, and is left out."""
    named = named_parameters(model)
    places = {parameter.name: k for k, parameter in enumerate(named)}
    scales = {None: PLAIN, "VARIANCE": PLAIN, "LOG": LOG, "SD": SD}
    lines, quantities, numbers = list[tuple[int, ...]](), list[tuple[int, int]](), list[float]()
    for prior in model.priors:
        if all(named[places[name]].fixed for name in prior.names):
            continue
        kind, size = DISTRIBUTIONS.index(prior.distribution), len(prior.names)
        lines.append((kind, size, len(quantities), len(numbers)))
        numbers += _numbers(prior)
        if kind in (INVWISHART, LKJ):
            pairs = [(a, b) for i, a in enumerate(prior.names) for b in prior.names[: i + 1]]
            entries = [places[entry_name(*pair)] for pair in pairs]
            quantities += [(k, FIXED_AT_ZERO if named[k].fixed else PLAIN) for k in entries]
        else:
            quantities += [(places[q.name], scales[q.scale]) for q in prior.quantities]
    largest = max((line[1] for line in lines), default=1)
    return Tables(
        np.array(lines, np.int64).reshape(-1, 4),
        np.array(quantities, np.int64).reshape(-1, 2),
        np.array([*numbers, 0.0, 0.0]),  # every scalar prior reads three numbers
        np.zeros((2, largest, largest)),
    )


def _numbers(prior: Prior) -> list[float]:
    size, arguments = len(prior.names), prior.arguments
    if prior.distribution == "MVNORMAL":
        return [*arguments[:size], *np.linalg.inv(symmetric(arguments[size:])).flat]
    if prior.distribution == "INVWISHART":
        centre = symmetric(arguments[1:])
        return [arguments[0], np.linalg.slogdet(centre)[1], *centre.flat]
    return list(arguments)


class Penalty:
    """Of a model's priors, for the estimators that minimise it along with the OFV."""

    def __init__(self, model: Model) -> None:
        self._tables = prior_tables(model)
        names = {n for prior in model.priors if prior.distribution != "LKJ" for n in prior.names}
        named = named_parameters(model)
        self._held = [
            k
            for k in self._tables.quantities[:, 0]
            if named[k].name in names or "," in named[k].name
        ]
        """The parameters that have a prior. LKJ reads the variances, but gives them none."""

    def __bool__(self) -> bool:
        return bool(len(self._tables.lines))

    def of_parameters(self, parameters: Floats) -> tuple[float, Floats]:
        """With its gradient. It is infinite outside a prior's support."""
        gradient = np.zeros(len(parameters))
        value = _penalty(self._private(), parameters, gradient, 0.0) if self else 0.0
        if not value < np.inf:
            return np.inf, np.zeros(len(parameters))
        return value, np.nan_to_num(gradient, posinf=0.0, neginf=0.0)  # as by an SD of zero

    def at(self, position: Position) -> tuple[float, Floats]:
        """With its gradient by the coordinates."""
        value, gradient = self.of_parameters(position.parameters)
        return value, gradient @ position.slopes

    def log_jacobian(self, transform: Transform, position: Position) -> float:
        """What turns `-penalty / 2` into the priors' log density over the coordinates."""
        parameters, unused = position.parameters, np.zeros(len(position.parameters))
        plain, whole = (_penalty(self._private(), parameters, unused, j) for j in (0.0, 1.0))
        slopes = position.slopes[transform.owners, np.arange(transform.size)]
        return (plain - whole) / 2 + np.log(
            abs(slopes[np.isin(transform.owners, self._held)])
        ).sum()

    def _private(self) -> tuple[np.ndarray, ...]:
        """The tables with scratch space of their own, since threads share an objective."""
        return (*self._tables[:3], np.empty_like(self._tables.scratch))

    def information(self, transform: Transform, position: Position) -> Floats:
        """The Hessian by the coordinates, with any negative curvature made positive."""
        hessian, gradient = np.zeros((transform.size, transform.size)), self.at(position)[1]
        held = np.flatnonzero(position.slopes[self._tables.quantities[:, 0]].any(axis=0))
        for k in held:
            moved = position.x + CURVATURE_STEP * (np.arange(transform.size) == k)
            hessian[k] = (self.at(transform.at(moved))[1] - gradient) / CURVATURE_STEP
        place = np.ix_(held, held)
        scale = np.sqrt(abs(hessian[place].diagonal()))
        unit = np.outer(*[np.where(scale > 0, scale, 1.0)] * 2)
        values, axes = np.linalg.eigh((hessian + hessian.T)[place] / (2 * unit))
        hessian[place] = axes * abs(values) @ axes.T * unit
        return hessian


@entry_point(*SOURCES)
def _penalty(
    tables: tuple[np.ndarray, ...], parameters: Floats, gradient: Floats, jacobians: float
) -> float:
    return add_priors(tables, parameters, gradient, jacobians)


@routine
def add_priors(
    tables: tuple[np.ndarray, ...], parameters: Floats, gradient: Floats, jacobians: float
) -> float:
    """Returns the penalty, and adds to the gradient. `jacobians` is 1 to include them, or 0."""
    lines, quantities, numbers, scratch = tables
    total = 0.0
    for line in range(len(lines)):
        kind, size = lines[line, 0], lines[line, 1]
        own, given = quantities[lines[line, 2] :], numbers[lines[line, 3] :]
        if kind >= INVWISHART:
            factor, inverse = scratch[0, :size, :size], scratch[1, :size, :size]
            total += _of_block(kind, own, given, parameters, gradient, jacobians, factor, inverse)
            continue
        for i in range(size):
            value, slope, power = _quantity(parameters[own[i, 0]], own[i, 1])
            if kind == MVNORMAL:
                half = 0.0
                for j in range(size):
                    other = _quantity(parameters[own[j, 0]], own[j, 1])[0]
                    half += given[size * (1 + i) + j] * (other - given[j])
                term, by_value = half * (value - given[i]), 2 * half
            else:
                term, by_value = _of_scalar(kind, value, given[0], given[1], given[2], jacobians)
            total += term
            gradient[own[i, 0]] += by_value * slope
            if jacobians and power:
                total += power * math.log(parameters[own[i, 0]])
                gradient[own[i, 0]] += power / parameters[own[i, 0]]
    return total


@routine
def _quantity(parameter: float, scale: int) -> tuple[float, float, float]:
    """Its value and slope, and the multiple of the parameter's logarithm that is -2 log slope."""
    if scale == LOG:
        return math.log(parameter), 1 / parameter, 2.0
    if scale == SD:
        return math.sqrt(parameter), 0.5 / math.sqrt(parameter), 1.0
    return parameter, 1.0, 0.0


@routine
def _of_scalar(
    kind: int, x: float, a: float, b: float, c: float, jacobians: float
) -> tuple[float, float]:
    """The term and its derivative. The bounds of a theta keep it within a prior's support."""
    if kind == NORMAL:
        return ((x - a) / b) ** 2, 2 * (x - a) / b**2
    if kind == HALFNORMAL:
        return (x / a) ** 2, 2 * x / a**2
    if kind == LOGNORMAL:
        away = (math.log(x) - a) / b
        return away**2 + 2 * jacobians * math.log(x), 2 * (away / b + jacobians) / x
    if kind == STUDENT:
        square = (x - b) ** 2 / (a * c**2)
        return (a + 1) * math.log1p(square), 2 * (a + 1) * (x - b) / (a * c**2 * (1 + square))
    if kind == BETA:
        first, second = a * b - jacobians, (1 - a) * b - jacobians
        term = -2 * (first * math.log(x / a) + second * math.log((1 - x) / (1 - a)))
        return term, 2 * (second / (1 - x) - first / x)
    return 0.0, 0.0


@routine
def _of_block(
    kind: int,
    entries: np.ndarray,
    given: Floats,
    parameters: Floats,
    gradient: Floats,
    jacobians: float,
    factor: Floats,
    inverse: Floats,
) -> float:
    """With `n` degrees of freedom and the centre `S`, the inverse Wishart's term is
    `n (trace(S Omega^-1) - k + log |Omega| - log |S|)`. LKJ's is `-2 (shape - 1) log |R|`."""
    size = len(factor)
    for i in range(size):
        for j in range(i + 1):
            factor[i, j] = parameters[entries[i * (i + 1) // 2 + j, 0]]
    if not cholesky(factor):
        return math.inf
    log_determinant = 0.0
    for i in range(size):
        log_determinant += 2 * math.log(factor[i, i])
        for j in range(size):
            inverse[i, j] = i == j
        solve(factor, inverse[i])

    if kind == LKJ:
        power, total = -2 * (given[0] - 1), 0.0
    else:
        power, total = given[0] + jacobians * (size + 1), -given[0] * (size + given[1])
    for i in range(size):
        of_variance = -power if kind == LKJ else 0.0
        for j in range(size):
            entry = entries[max(i, j) * (max(i, j) + 1) // 2 + min(i, j)]
            gradient[entry[0]] += power * inverse[i, j]
            if kind == LKJ:  # each correlation is a covariance over two SDs
                of_variance += jacobians * (i != j and entry[1] != FIXED_AT_ZERO)
                continue
            total += given[0] * given[2 + size * i + j] * inverse[i, j]
            for a in range(size):
                for b in range(size):
                    centre = given[2 + size * a + b]
                    gradient[entry[0]] -= given[0] * inverse[i, a] * centre * inverse[b, j]
        variance = entries[i * (i + 3) // 2, 0]
        total += of_variance * math.log(parameters[variance])
        gradient[variance] += of_variance / parameters[variance]
    return total + power * log_determinant
