"""The model's population parameters as one vector, in the order that every engine uses.

The order is thetas, omega entries, sigma entries, every network's scaling, a mixture's class, and
every network's weights. Blocks list their lower triangle by rows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from math import isqrt
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from sympy import Symbol

from pkdsl.errors import ModelError
from pkdsl.model.functions import symbol
from pkdsl.model.ir import Block, Model, Network, Weights, entry_name, variance_symbol


@dataclass(frozen=True, slots=True)
class Parameter:
    group: Literal["theta", "omega", "sigma"]
    name: str
    """`TVCL`, `ETA_CL`, or `ETA_V,ETA_CL` for a covariance."""
    symbol: Symbol
    value: float
    fixed: bool
    label: str


def named_parameters(model: Model) -> tuple[Parameter, ...]:
    """The thetas, omega entries and sigma entries: the start of the vector."""
    thetas = (
        Parameter("theta", t.name, symbol(t.name), t.value, t.fixed, t.label) for t in model.thetas
    )
    return (*thetas, *_entries("omega", model.omegas), *_entries("sigma", model.sigmas))


def _entries(group: Literal["omega", "sigma"], blocks: tuple[Block, ...]) -> Iterator[Parameter]:
    for block in blocks:
        for i, j in block.entries():
            pair = block.names[i], block.names[j]
            label = block.labels[i] if i == j and block.labels else ""
            fixed = block.fixed or (i, j) in block.zeros
            yield Parameter(
                group, entry_name(*pair), variance_symbol(*pair), block.rows[i][j], fixed, label
            )


def scaling_symbols(network: Network) -> tuple[list[Symbol], list[Symbol], Symbol]:
    """The symbols of a network's anchors, input scales and output scale."""
    numbers = range(1, len(network.inputs) + 1)
    return (
        [symbol(f"#{network.name}_anchor#{i}") for i in numbers],
        [symbol(f"#{network.name}_scale#{i}") for i in numbers],
        symbol(f"#{network.name}_output_scale#1"),
    )


def parameter_symbols(model: Model) -> tuple[Symbol, ...]:
    """A symbol for each entry of the vector up to the weights, which have none."""
    symbols = [parameter.symbol for parameter in named_parameters(model)]
    for network in model.networks:
        anchors, scales, output_scale = scaling_symbols(network)
        symbols += [*anchors, *scales, output_scale]
    return (*symbols, model.mixture.symbol) if model.mixture else tuple(symbols)


def parameter_vector(model: Model) -> NDArray[np.float64]:
    """The model's values. Every network must have its weights."""
    values = [theta.value for theta in model.thetas]
    values += [value for b in (*model.omegas, *model.sigmas) for row in b.rows for value in row]
    trained = [_weights(network) for network in model.networks]
    for weights in trained:
        values += [*weights.anchor, *weights.scale, weights.output_scale]
    values += [0.0] if model.mixture else []  # the engine puts in each task's class
    for weights in trained:
        values += weights.values
    return np.array(values, dtype=float)


def _weights(network: Network) -> Weights:
    if network.weights is None:
        raise ModelError(f"the network {network.name} has no weights yet: fit the model first")
    return network.weights


def with_parameters(model: Model, vector: NDArray[np.float64]) -> Model:
    """The model with the vector's estimates. Its `text` is not rewritten."""
    values = iter(vector.tolist())

    def filled(block: Block) -> Block:
        return replace(block, rows=tuple(tuple(islice(values, len(row))) for row in block.rows))

    thetas = tuple(replace(theta, value=next(values)) for theta in model.thetas)
    omegas = tuple(map(filled, model.omegas))
    sigmas = tuple(map(filled, model.sigmas))
    values = iter(vector[len(vector) - sum(n.size for n in model.networks) :].tolist())
    networks = tuple(
        replace(n, weights=replace(_weights(n), values=tuple(islice(values, n.size))))
        for n in model.networks
    )
    return replace(model, thetas=thetas, omegas=omegas, sigmas=sigmas, networks=networks)


def covariance_matrix(block: Block) -> NDArray[np.float64]:
    return symmetric([value for row in block.rows for value in row])


def symmetric(triangle: Sequence[float]) -> NDArray[np.float64]:
    """The matrix that has this lower triangle, by rows."""
    size = isqrt(2 * len(triangle))
    matrix, values = np.zeros((size, size)), iter(triangle)
    for i in range(size):
        for j in range(i + 1):
            matrix[i, j] = matrix[j, i] = next(values)
    return matrix


def cholesky(matrix: NDArray[np.float64]) -> NDArray[np.float64]:
    """The lower factor of a covariance matrix, which may be singular."""
    factor = np.zeros_like(matrix)
    for j in range(len(matrix)):
        rest = matrix[j:, j] - factor[j:, :j] @ factor[j, :j]
        if rest[0] > 1e-14 * matrix[j, j]:
            factor[j:, j] = rest / np.sqrt(rest[0])
    return factor
