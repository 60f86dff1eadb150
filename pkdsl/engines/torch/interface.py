"""The parts of the torch module's `Model`."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from pkdsl.engines.portable.interface.moments import moment
from pkdsl.engines.portable.interface.population import Population, Trained
from pkdsl.engines.portable.interface.predictor import Predictor
from pkdsl.engines.portable.networks import Perceptron
from pkdsl.engines.torch.backend import TorchBackend


class Network(torch.nn.Module):
    """One hidden layer. It takes scaled inputs, and the model's equations scale its output."""

    def __init__(self, trained: Trained) -> None:
        super().__init__()
        self.form = trained.form
        inner, offsets, outer, bias = trained.form.split(np.array(trained.weights))
        self.inner, self.offsets, self.outer = map(_parameter, (inner, offsets, outer))
        self.bias = _parameter(bias) if trained.form.bias else None

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self._perceptron()(*inputs)

    def slope(self, by: tuple[int, ...], *inputs: torch.Tensor) -> torch.Tensor:
        return self._perceptron().slope(by, *inputs)

    def _perceptron(self) -> Perceptron:
        backend = TorchBackend(0.0, self.outer.device)
        weights = self.inner, self.offsets, self.outer, self.bias
        return Perceptron(backend, self.form, [w if w is None else w.double() for w in weights])


def _parameter(values: Any, trainable: bool = True) -> torch.nn.Parameter:
    return torch.nn.Parameter(torch.tensor(values, dtype=torch.float64), trainable)


def _key(name: str) -> str:
    """Torch keeps a container's entries as its attributes, so one called `keys` gets a `_`."""
    stem = name.rstrip("_")
    return f"{name}_" if hasattr(_CONTAINER, stem) or hasattr(_CONTAINER, name) else name


_CONTAINER = torch.nn.ParameterDict()


def theta_parameters(population: Population) -> torch.nn.ParameterDict:
    return torch.nn.ParameterDict(
        (_key(name), _parameter(population.parameters[name], name not in population.fixed))
        for name in population.thetas
    )


def network_modules(population: Population) -> torch.nn.ModuleDict:
    return torch.nn.ModuleDict({_key(n.form.name): Network(n) for n in population.networks})


def held_by(model: Any, population: Population) -> dict[str, Any]:
    """A `Model`'s thetas and networks, as the `parameters` of `predict`."""
    held = {name: model.thetas[_key(name)] for name in population.thetas}
    return held | {n.form.name: model.networks[_key(n.form.name)] for n in population.networks}


def device_of(*groups: Mapping[str, Any] | None) -> torch.device | None:
    """The device of the first tensor or network among the values."""
    for _, value in itertools.chain(*(group.items() for group in groups if group is not None)):
        if isinstance(value, torch.Tensor | Network):
            return (value.outer if isinstance(value, Network) else value).device
    return None


def rates_of(predictor: Predictor, t: Any, y: torch.Tensor, *subject: Any) -> torch.Tensor:
    backend, names = TorchBackend(0.0, y.device), list(predictor.rules.compartments)
    if y.shape[-1:] != (len(names),):
        raise ValueError(f"the last axis of y needs one amount for each of {names}")
    amounts = backend.array(y).reshape(-1, len(names))
    segment = moment(
        predictor, backend, torch.as_tensor(t, dtype=torch.float64).item(), amounts, *subject
    )
    elapsed = backend.array(t) - backend.array(t).detach()
    return segment.rates(elapsed, amounts[..., None]).reshape(y.shape).to(y.dtype)
