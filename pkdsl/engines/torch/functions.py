"""The functions that the model's equations call. A condition is worth 0 or 1."""

import math

import torch

Number = torch.Tensor | float

NEAR_ZERO = 1e-100


def _tensor(x: Number) -> torch.Tensor:
    is_real = isinstance(x, torch.Tensor) and x.is_floating_point()
    return torch.as_tensor(x, dtype=None if is_real else torch.float64)


def exp(x: Number) -> torch.Tensor:
    return _tensor(x).exp()


def log(x: Number) -> torch.Tensor:
    return _tensor(x).log()


def sin(x: Number) -> torch.Tensor:
    return _tensor(x).sin()


def cos(x: Number) -> torch.Tensor:
    return _tensor(x).cos()


def atan(x: Number) -> torch.Tensor:
    return _tensor(x).atan()


def tanh(x: Number) -> torch.Tensor:
    return _tensor(x).tanh()


def floor(x: Number) -> torch.Tensor:
    return _tensor(x).floor()


def phi(x: Number) -> torch.Tensor:
    return torch.special.erfc(-_tensor(x) / math.sqrt(2)) / 2


def expit(x: Number) -> torch.Tensor:
    return _tensor(x).sigmoid()


def log_gamma(x: Number) -> torch.Tensor:
    return _tensor(x).lgamma()


def polygamma(order: int, x: Number) -> torch.Tensor:
    return _tensor(x).polygamma(order)


def where(condition: Number, chosen: Number, otherwise: Number) -> torch.Tensor:
    return torch.where(torch.as_tensor(condition).bool(), _tensor(chosen), _tensor(otherwise))


def holds(condition: Number) -> torch.Tensor:
    return _tensor(condition)


def positive(x: Number) -> torch.Tensor:
    return _tensor(x).relu()


def power(base: Number, exponent: Number) -> torch.Tensor:
    """`base ** exponent`, whose derivatives at zero are 0."""
    base, exponent = _tensor(base), _tensor(exponent)
    at_zero = base.abs() <= NEAR_ZERO
    elsewhere = where(at_zero, 1.0, base) ** exponent
    return where(at_zero, base.detach() ** exponent.detach(), elsewhere)


def reciprocal(x: Number) -> torch.Tensor:
    """`1 / x`, but 0 at zero, where it only ever multiplies a power of `x`."""
    return where(_tensor(x).abs() <= NEAR_ZERO, 0.0, 1 / _tensor(x))


def guarded_log(x: Number) -> torch.Tensor:
    """`log(x)`, but 0 at zero, where it only ever multiplies a power of `x`."""
    return where(_tensor(x).abs() <= NEAR_ZERO, 0.0, log(x))
