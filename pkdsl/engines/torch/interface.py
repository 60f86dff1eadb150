"""The parts of the torch module's `Model`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch

from pkdsl.engines.portable.interface.moments import Moment
from pkdsl.engines.portable.interface.population import Population, Trained, by_name
from pkdsl.engines.portable.interface.predictor import Named, Predictor
from pkdsl.engines.portable.networks import Perceptron
from pkdsl.engines.torch.backend import TorchBackend

_OPERATIONS = TorchBackend(0.0)
"""For a perceptron, which computes wherever its weights are."""


class Network(torch.nn.Module):
    """From points by scaled inputs to a column of outputs, which the model's equations scale."""

    def __init__(self, trained: Trained) -> None:
        super().__init__()
        self.form = trained.form
        parts = trained.form.split(np.array(trained.weights))
        held = (_parameter(part) if part.size else None for part in parts)
        self.inner, self.offsets, self.outer, self.bias, self.middle = held

    def forward(self, points: torch.Tensor) -> torch.Tensor:
        weights = self.inner, self.offsets, self.outer, self.bias, self.middle
        return Perceptron(_OPERATIONS, self.form, weights).at(points)[..., None]


class Block(NamedTuple):
    """Etas or residual errors whose covariances are estimated together."""

    names: Sequence[str]
    factor: Sequence[Sequence[float]]
    """The lower Cholesky factor of their covariance matrix."""
    zeros: Sequence[tuple[int, int]] = ()
    """The covariances that are held at 0, in order."""


class Variances(torch.nn.Module):
    """Its parameters are relative changes to Cholesky factors, so any values are valid ones."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        super().__init__()
        self.blocks = blocks
        self.changes = torch.nn.ParameterList(_parameter(np.zeros_like(b.factor)) for b in blocks)

    def forward(self) -> dict[str, torch.Tensor]:
        """The variances and covariances, under their names in `PARAMETERS`."""
        found = {}
        for (names, first, zeros), change in zip(self.blocks, self.changes, strict=True):
            start = change.new_tensor(first)
            sizes = start.norm(dim=1, keepdim=True)
            factor = start * change.diag().diag().exp() + sizes * change.tril(-1)
            for i, j in zeros:
                entry = -factor[i, :j] @ factor[j, :j] / factor[j, j]
                factor = _OPERATIONS.replaced(factor, (i, j), entry)
            for i, j in np.transpose(np.tril_indices(len(names))).tolist():
                found[names[i] if i == j else f"{names[i]},{names[j]}"] = factor[i] @ factor[j]
        return found


def _parameter(values: Any, trainable: bool = True) -> torch.nn.Parameter:
    return torch.nn.Parameter(torch.tensor(values, dtype=torch.float64), trainable)


@cache
def container_key(name: str) -> str:
    """Torch keeps a container's entries as its attributes, so one called `keys` gets a `_`."""
    container = torch.nn.ParameterDict()
    return f"{name}_" if hasattr(container, name.rstrip("_")) or hasattr(container, name) else name


def containers(population: Population) -> tuple[torch.nn.ParameterDict, torch.nn.ModuleDict]:
    """Of the thetas and of the networks."""
    values, fixed = population.parameters, population.fixed
    thetas = [(container_key(n), _parameter(values[n], n not in fixed)) for n in population.thetas]
    networks = {container_key(n.form.name): Network(n) for n in population.networks}
    return torch.nn.ParameterDict(thetas), torch.nn.ModuleDict(networks)


def held_by(model: Any, population: Population, given: Named) -> dict[str, Any]:
    """A `Model`'s thetas, variances and networks, as the `parameters` of `predict`."""
    held = {name: model.thetas[container_key(name)] for name in population.thetas}
    held |= {n.form.name: model.networks[container_key(n.form.name)] for n in population.networks}
    held |= model.variances() if model.variances is not None else {}
    return held | by_name(given, [*population.parameters, *held]) if given else held


def device_of(*groups: Named) -> torch.device | None:
    """The device of the first tensor among the values."""
    values = (value for group in groups if group is not None for _, value in group.items())
    return next((value.device for value in values if isinstance(value, torch.Tensor)), None)


@contextmanager
def solving(tolerance: float, device: torch.device | None) -> Iterator[TorchBackend]:
    """The solver takes Jacobians by autograd, which inference mode would forbid."""
    is_recording = torch.is_grad_enabled()
    with torch.inference_mode(False), torch.set_grad_enabled(is_recording):
        yield TorchBackend(tolerance, device)


def rates_of(predictor: Predictor, t: Any, y: torch.Tensor, *subject: Any) -> torch.Tensor:
    backend, names = TorchBackend(0.0, y.device), predictor.rules.compartments
    if y.shape[-1:] != (len(names),):
        raise ValueError(f"the last axis of y needs one amount for each of {list(names)}")
    amounts = y.reshape(-1, len(names))
    moment = Moment(predictor, backend, t, amounts.unbind(1), *subject)
    return moment.rates(len(amounts)).reshape(y.shape).to(y.dtype)
