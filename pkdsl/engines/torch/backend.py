"""Torch tensors in double precision, solved by torchdiffeq with all tasks in one batch."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from torchdiffeq import odeint

from pkdsl.engines.failures import NOT_FINITE, TOO_MANY_STEPS
from pkdsl.engines.portable.backend import STIFF, Array, SolverError
from pkdsl.engines.portable.networks import Architecture, Perceptron
from pkdsl.engines.portable.solving.segments import Segment
from pkdsl.engines.portable.solving.stops import clock_stops
from pkdsl.engines.torch.layers import UnusedStaysOut

CAUTION = 10
"""The error over a segment is up to about this many times the tolerance for one step."""
MOST_TIME_CONSTANTS = 5000
"""A segment that is longer than so many of the fastest time constant is stiff."""
MOST_EXPLICIT_STEPS = 3000
LONGEST_TRACKED_STEP = 1.5
"""In time constants. The solver controls the amounts alone, and at rest they would allow steps over
which autograd's derivatives are wrong."""
YOUNGEST, AGEING = 5e-4, np.exp(0.7 * np.arange(1, 12))
"""For `_stops`: the least age as a fraction of the segment, and its multiples. They are not round,
since torchdiffeq passes over all later stops once a step has ended on one by chance."""


class TorchBackend:
    xp: Any = torch
    batched = True

    def __init__(self, tolerance: float, device: torch.device | str | None = None) -> None:
        self.tolerance, self.device = tolerance, torch.device(device or "cpu")

    def array(self, values: Any) -> Array:
        if isinstance(values, float | int):
            return torch.full((), values, dtype=torch.float64, device=self.device)
        if not isinstance(values, torch.Tensor):
            values = torch.from_numpy(np.array(values, float))
        return values.to(self.device, torch.float64)

    def numpy(self, values: Array) -> np.ndarray:
        return values.numpy(force=True) if isinstance(values, torch.Tensor) else np.asarray(values)

    def zeros(self, *shape: int) -> Array:
        return torch.zeros(shape, dtype=torch.float64, device=self.device)

    def columns(self, table: Array) -> Sequence[Array]:
        return table.unbind(1)

    def table(self, columns: Sequence[Array | float], tasks: int) -> Array:
        full = [c if c.shape == (tasks,) else c.expand(tasks) for c in map(self.array, columns)]
        return torch.stack(full, 1) if full else self.zeros(tasks, 0)

    def replaced(self, values: Array, index: Any, new: Array | float) -> Array:
        values = values.clone()
        values[index] = new
        return values

    def tracks(self, *values: Array) -> bool:
        return torch.is_grad_enabled() and any(getattr(v, "requires_grad", False) for v in values)

    def untracked(self) -> AbstractContextManager:
        return torch.no_grad()

    def guarded(self, function: Callable, arguments: Sequence[Any]) -> Any:
        if not torch.is_grad_enabled():
            return function(*arguments)
        with UnusedStaysOut():
            return function(*arguments)

    def network(self, network: Any, form: Architecture) -> "_Called":
        if not callable(network):
            network = Perceptron(self, form, form.split(self.array(network))).at
        elif isinstance(network, torch.nn.Module):
            # Rounding errors of single precision would look like stiffness to the solver.
            held = chain(network.named_parameters(), network.named_buffers())
            cast = {n: v.double() for n, v in held if v.is_floating_point() and v.itemsize < 8}
            network = partial(torch.func.functional_call, network, cast) if cast else network
        return _Called(self, network, form)

    def linearised(self, function: Callable, inputs: Array) -> tuple[Array, Array]:
        """The tasks are independent, so the gradient of their sum holds each one's own."""
        with torch.enable_grad():
            inputs = inputs.detach().requires_grad_()
            results = [self.array(result) for result in function(self.columns(inputs))]
            slopes = self.zeros(len(inputs), len(results), inputs.shape[1])
            for k in (k for k, result in enumerate(results) if result.requires_grad):
                slopes[:, k] = torch.autograd.grad(
                    results[k].sum(), inputs, retain_graph=True, materialize_grads=True
                )[0]
        return self.table(results, len(inputs)).detach(), slopes.nan_to_num(0.0, 0.0, 0.0)

    def softplus(self, z: Array, sharpness: float) -> Array:
        return torch.nn.functional.softplus(z, sharpness, threshold=40)

    def integrate(self, segment: Segment, amounts: Array, times: np.ndarray) -> Array:
        slope, jets = segment.slope(0.0, amounts), segment.equations.jets
        if not (slope.isfinite().all() and amounts.isfinite().all()):
            raise SolverError(NOT_FINITE)
        jacobian = np.nan_to_num(segment.jacobian(0.0, jets.values(amounts)), posinf=0, neginf=0)
        speed = (abs(np.linalg.eigvals(jacobian)).max(1) * jets.values(segment.length)).max()
        # A fast kill of what can grow back passes, so there only the count of steps can tell.
        if speed > MOST_TIME_CONSTANTS and not any(segment.equations.system.regrowing):
            raise SolverError(STIFF)
        longest = 1 / 4 if segment.detects_crossings and segment.equations.system.tests else 1.0
        if self.tracks(slope):
            longest = min(longest, LONGEST_TRACKED_STEP / max(speed, 1))
        stops = clock_stops(segment, amounts) if segment.equations.system.is_timed else np.ones(1)
        if segment.equations.system.clocks:
            stops = np.union1d(_stops(segment), stops)
        options = {
            "norm": _worst,
            "first_step": min(longest, 1 / max(speed, 1)),
            "max_step": longest,
            "step_t": self.array(stops),
        }
        return odeint(
            _Slope(segment, MOST_EXPLICIT_STEPS + 5 * len(stops)),
            amounts,
            self.array([0.0, *times]),
            rtol=max(self.tolerance / CAUTION, 1e-13),
            atol=self.array(segment.floors(amounts) / CAUTION),
            # Between its steps, the eighth-order method is far less accurate than at them.
            method="dopri8" if len(times) == 1 else "dopri5",
            options=options,
        )[1:]


def _stops(segment: Segment) -> np.ndarray:
    """Where steps must end. A pulse's width grows with its delay, so where the DADTs follow a
    dose's age, that is whenever the youngest dose has become about twice as old."""
    if not segment.equations.system.clocks - {"T"}:
        return np.ones(1)
    values = segment.equations.jets.values
    ages, counts = values(segment.clocks)[:, 1:], segment.running[:, 1:] > 0
    if segment.equations.system.per_dose:
        ages = np.hstack([ages, values(segment.terms.doses)[..., 0]])
        counts = np.hstack([counts, segment.terms.sources >= 0])
    length = values(segment.length)[:, None]
    counts = counts & (ages < length)
    youngest = np.divide(ages, length, out=np.ones(ages.shape), where=counts & (length > 0)).min()
    stops = max(youngest, YOUNGEST) * AGEING - youngest
    return np.append(stops[stops < 0.99], 1.0)


def _worst(errors: torch.Tensor) -> torch.Tensor:
    """The maximum norm, so that easy tasks cannot hide a hard one. NaN asks for a shorter step."""
    return errors.detach().abs().nan_to_num(nan=1e30, posinf=1e30).max()


class _Called(NamedTuple):
    """A function from points by inputs to a value for each, as one of each input in turn."""

    backend: TorchBackend
    function: Callable[[torch.Tensor], torch.Tensor]
    form: Architecture

    def __call__(self, *inputs: Array) -> Array:
        columns = [self.backend.array(u) for u in inputs]
        shaped = torch.broadcast_tensors(*columns) if len(columns) > 1 else columns
        points = torch.stack(shaped, -1).reshape(-1, len(columns))
        if math.isfinite(points.detach().sum()):
            outputs = self.function(points)
        else:  # An input may be NaN in a branch that is not taken: keep it from the gradients.
            known = points.isfinite().all(1, keepdim=True)
            outputs = self.function(points.where(known, 0.0)).reshape(len(points), -1)
            outputs = outputs.where(known, math.nan)
        if outputs.numel() != len(points):
            raise ValueError(f"the network {self.form.name} must give one value for each row")
        return outputs.reshape(shaped[0].shape)


class _Slope:
    """The right-hand side, with the hook that torchdiffeq calls before each step."""

    def __init__(self, segment: Segment, most_steps: int) -> None:
        self.segment, self.steps, self.most_steps = segment, 0, most_steps

    def __call__(self, s: torch.Tensor, amounts: torch.Tensor) -> torch.Tensor:
        self.latest = self.segment.slope(s, amounts)
        return self.latest

    def callback_step(self, s: torch.Tensor, amounts: torch.Tensor, step: torch.Tensor) -> None:
        self.steps += 1
        if not (step > 1e-60 and s + step > s and amounts.isfinite().all()):
            raise SolverError(TOO_MANY_STEPS if self.latest.isfinite().all() else NOT_FINITE)
        if self.steps > self.most_steps:
            raise SolverError(STIFF)
