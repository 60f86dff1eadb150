"""The memory that one thread solves subjects in."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from pkdsl.engines.native.runtime.memory.vectors import LANES, Address
from pkdsl.engines.native.runtime.memory.work import WORK, Work
from pkdsl.model.ir import Network

NETWORK_HEAD = 4
"""A bank of networks starts with the addresses of the routines for one and for two layers and of
the weights, and the first weight's direction (0 if they are none). Scratch rows follow."""

MOST_LEVELS = 62
"""Squarings of a matrix exponential: a count of its base steps must fit into an integer."""

ACTIVATIONS = ("softplus", "relu", "tanh")


def padded(count: int) -> int:
    return -(-count // LANES) * LANES


def network_code(network: Network) -> int:
    """A network's shape as one integer: 16 bits each of options, inputs and two layers' units."""
    options = ACTIVATIONS.index(network.activation) | network.negative << 2 | network.bias << 3
    return options | len(network.inputs) << 16 | network.hidden << 32 | network.second << 48


def _lay_out(w: Work, contexts: int, registers: int, take: Callable[[int], Address]) -> None:
    """Give each region its address. `take` reserves so many doubles."""

    def several(count: int, size: int) -> list[Address]:
        return [take(size) for _ in range(count)]

    jet, states, width = w.full_size, w.states, w.full_width
    results = states + w.switches
    w.term, w.term_jacobian, w.initial, w.passive, w.regrowing = several(5, states)
    w.is_read, w.floor_fraction, w.peak, w.floors, w.held, w.unread = several(6, states)
    w.always_regrowing, w.regrowing_if, w.fading, w.logged = several(4, states)
    w.tests = take(w.switches)
    w.given = take(w.parameters + w.etas + w.columns)
    w.weight_values = take(w.all_weights + LANES)
    w.seeds = take(w.parameters + w.etas)
    w.record = take(w.columns + w.errors)
    w.flag_values = take(w.timers + w.switches)
    w.length = take(1)
    w.full_statics = take(contexts * w.statics * jet)
    w.full_amounts = take(states * jet)
    w.full_clocks = take(2 * jet)
    w.results = take(w.outputs * jet)
    w.full_networks, w.networks = several(
        2, padded(NETWORK_HEAD) + w.network_rows * (width + LANES)
    )
    w.source_direction, w.direction_factor, w.kept_direction = several(3, width)
    w.full_allowance, w.allowance = several(2, width)
    w.solver_jets = take(contexts * w.solver_statics * jet)
    w.decomposition = take(w.decomposition_size * jet)
    w.registers = take(registers * jet)
    w.clocks = take(6 * jet)
    w.shift = take(jet)
    w.x, w.y, w.between, w.inflow, w.saved, w.fixed, w.correction = several(7, states * jet)
    w.stages = take(8 * results * jet)
    w.probe = take(results * jet)
    w.spare = take(max(results * jet, w.shapes * jet, results * w.jacobian_width))
    w.jacobian = take(results * w.jacobian_width)
    w.factors, w.cycle_factors = several(2, states * states)
    w.matrix = take((w.coefficient_count + states) * jet)
    w.departures = take(w.diagonal_entries)
    w.terms = take(2 * max(w.entries, states) * jet)
    w.gained = take(states * jet)


class Workspace:
    def __init__(self, w: Work, contexts: int, registers: int) -> None:
        """From a `Work` with its functions and dimensions, to which this adds the regions."""
        self._next = 0
        _lay_out(w, contexts, registers, self._take)  # a first time, to learn the total size
        self.memory = np.zeros(self._next + 2 * LANES)
        self._base = self.memory.ctypes.data // 8
        self._next = padded(self._base)
        _lay_out(w, contexts, registers, self._take)
        # Apart and not cleared, so that the levels which are never reached take no memory.
        self._powers = np.empty(MOST_LEVELS * w.entries * w.full_size + LANES)
        w.powers = padded(self._powers.ctypes.data // 8)
        self.record = np.array([tuple(vars(w).get(name, 0) for name in WORK.names or ())], WORK)

    @property
    def size(self) -> int:
        return len(self.memory) + len(self._powers)

    def _take(self, size: int) -> Address:
        address, self._next = self._next, self._next + padded(size)
        return address

    def fill(self, region: Address, values: Sequence[float] | NDArray[np.number]) -> None:
        start = region - self._base
        self.memory[start : start + len(values)] = values
