"""Small helpers for tensors and networks."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode


def tensor(value: Any, like: torch.Tensor) -> torch.Tensor:
    return torch.as_tensor(value, dtype=like.dtype, device=like.device)


def stacked(like: torch.Tensor, columns: Sequence[Any]) -> torch.Tensor:
    """The columns along a last axis, with the type of `like` and at least its other axes."""
    tensors = (tensor(column, like) for column in columns)
    return torch.stack(torch.broadcast_tensors(like.new_empty(like.shape[:-1]), *tensors)[1:], -1)


def applied(network: torch.nn.Module, like: torch.Tensor, *inputs: Any) -> torch.Tensor:
    """A module from points by inputs to one output, as a function of each input."""
    points = stacked(like.new_empty(0), inputs)
    return network(points.reshape(-1, len(inputs))).reshape(points.shape[:-1])


def sequential(weights: Sequence[float], *layers: torch.nn.Module) -> torch.nn.Sequential:
    network = torch.nn.Sequential(*layers).double()
    vector = torch.tensor(weights, dtype=torch.float64)
    sizes = [parameter.numel() for parameter in network.parameters()]
    for parameter, values in zip(network.parameters(), vector.split(sizes), strict=True):
        parameter.data.copy_(values.view_as(parameter))
    return network


class UnusedStaysOut(TorchFunctionMode):
    """Within it, a result whose gradient is zero passes on zero, and never `0 * inf` as NaN."""

    def __torch_function__(
        self, func: Callable, types: Any, args: Sequence = (), kwargs: dict | None = None
    ) -> Any:
        result = func(*args, **kwargs or {})
        is_new = isinstance(result, torch.Tensor) and all(result is not given for given in args)
        if is_new and result.grad_fn is not None:
            result.grad_fn.register_hook(_without_unused)
        return result


def _without_unused(outgoing: tuple, incoming: tuple) -> tuple:
    if incoming[0] is None:
        return outgoing
    unused = incoming[0] == 0
    return tuple(
        g if g is None or g.shape != unused.shape else g.masked_fill(unused & g.isnan(), 0.0)
        for g in outgoing
    )
