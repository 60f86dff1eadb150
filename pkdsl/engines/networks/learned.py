"""A trained network as a function of its inputs, in NumPy and in the data's units."""

from collections import defaultdict
from dataclasses import replace
from types import SimpleNamespace
from typing import cast

import numpy as np
from numpy.typing import ArrayLike
from sympy import Expr, Mul

from pkdsl.engines.contract import Floats
from pkdsl.engines.portable.backend import Backend
from pkdsl.engines.portable.network_slopes import Differentiable
from pkdsl.engines.portable.networks import Architecture, plain_softplus
from pkdsl.errors import ModelError, UsageError
from pkdsl.model.functions import NetworkCall, symbol
from pkdsl.model.ir import Model, Network, dose_symbol

_ARRAYS = SimpleNamespace(
    xp=np,
    array=lambda values: np.asarray(values, float),
    zeros=lambda *shape: np.zeros(shape),
    softplus=plain_softplus,
)
"""As much of a backend as a perceptron needs. A whole one would import a solver."""


def architecture(network: Network) -> Architecture:
    form = network.hidden, network.activation, network.negative, network.bias, network.second
    return Architecture(network.name, len(network.inputs), *form)


def activities(network: Network, levels: Floats) -> Floats:
    """Of a network's units, for their arguments."""
    form = Architecture(network.name, 1, 1, network.activation, False, False)
    weights = form.split(np.array([1.0, 0.0, 1.0]))
    return Differentiable(cast(Backend, _ARRAYS), form, weights)(levels)


class Learned:
    """Inputs are points by the network's inputs; a network of one input takes a plain list too."""

    def __init__(self, model: Model, name: str) -> None:
        named = {network.name.upper(): network for network in model.networks}
        if name.upper() not in named:
            known = ", ".join(network.name for network in model.networks) or "none"
            raise UsageError(f"{model.source} has no network {name}; it has {known}")
        self.network = network = named[name.upper()]
        if network.weights is None:
            raise ModelError(f"the network {name} has no weights yet: fit the model first")
        self.weights = network.weights
        form = architecture(network)
        split = form.split(np.array(self.weights.values))
        self._bare = Differentiable(cast(Backend, _ARRAYS), form, split)
        on_amounts = follows_amounts(model, network)
        self._kept = ~on_amounts & on_amounts.any()
        """The inputs that keep their values at the anchor."""
        self._is_anchored = not (network.bias or network.negative)

    @classmethod
    def of(cls, model: Model, network: Network, values: Floats | None = None) -> "Learned":
        """A network that has other weights than it has in the model, and is not clipped."""
        assert network.weights
        own = network.weights.values if values is None else tuple(values.tolist())
        network = replace(network, weights=replace(network.weights, values=own, sign=0))
        return cls(replace(model, networks=(network,)), network.name)

    def __call__(self, inputs: ArrayLike) -> Floats:
        scaled = self._scaled(inputs)
        anchor = self._bare(*(scaled * self._kept).T) if self._is_anchored else 0.0
        output = self.weights.output_scale * (self._bare(*scaled.T) - anchor)
        return np.where(self.weights.sign * output < 0, 0.0, output)

    def by_weights(self, inputs: ArrayLike) -> Floats:
        """The output's derivatives, as points by weights, before it is clipped to its sign."""
        scaled = self._scaled(inputs)
        anchor = self._bare.by_weights(scaled * self._kept) if self._is_anchored else 0.0
        return self.weights.output_scale * (self._bare.by_weights(scaled) - anchor)

    def layers(self) -> list[tuple[Floats, Floats]]:
        """Those of the bare network, which takes scaled inputs."""
        return self._bare.layers()

    def _scaled(self, inputs: ArrayLike) -> Floats:
        points, count = np.asarray(inputs, float), len(self.network.inputs)
        if count > 1 and points.shape[-1:] != (count,):
            raise UsageError(f"the network {self.network.name} takes {count} inputs at each point")
        return (points.reshape(-1, count) - self.weights.anchor) / self.weights.scale


def follows_amounts(model: Model, network: Network) -> np.ndarray:
    """For each input, whether it depends on a compartment."""
    amounts = set(map(symbol, model.compartments))
    return np.array([not amounts.isdisjoint(model.reads([x])) for x in network.inputs])


Use = tuple[int, int | None]
"""A network, and the compartment in whose per-dose term it stands, if it does."""


def network_uses(model: Model, expressions: list[Expr]) -> set[Use]:
    """How networks enter the expressions, through any variables."""
    doses = {dose_symbol(name): k for k, name in enumerate(model.compartments)}
    known: dict[Expr, set[Use]] = defaultdict(set)

    def uses(node: Expr) -> set[Use]:
        if not node.args:
            return known[node]
        found: set[Use] = {(int(node.args[0]), None)} if isinstance(node, NetworkCall) else set()
        dosed = model.reads([node]) & doses.keys() if isinstance(node, Mul) else ()
        for argument in node.args:
            if dosed and model.reads([argument]).isdisjoint(doses):
                found |= {(k, doses[dose]) for k, _ in uses(argument) for dose in dosed}
            else:
                found |= uses(argument)
        return found

    for assignment in model.code:
        known[assignment.target] = uses(assignment.value)
    return set().union(*map(uses, expressions))
