"""The memory that one thread solves subjects in, and the record that says where everything is.

Jets come in two layouts. The *full* one has every direction that was asked for. The *solver's* one
drops the directions that the solver's inputs do not follow, or follow as they do another: `TVCL`
moves `CL` just as `ETA_CL` does, and a sigma does not move it at all.
"""

from pathlib import Path
from typing import Any

import numpy as np
from numba import from_dtype, types

from pkdsl.engines import events
from pkdsl.engines.native.runtime.lanes import LANES
from pkdsl.model.ir import Network

Work = Any
"""One entry of an array of dtype `WORK`."""

NETWORK_HEAD = 3
"""A bank of networks starts with the routine's address, the weights' address, and the direction of
the first weight (0 if weights are not directions). Scratch rows follow."""

ACTIVATIONS = ("softplus", "relu", "tanh")

_FUNCTIONS = """
    individual output rates rates_jacobian decay too_long too_long_for_dose decompose free forced
"""
_CALLBACKS = (
    "integrate explicit implicit steady_state settle may_hide_crossing locate pass_crossing"
)
_COUNTS = """
    states switches timers outputs statics solver_statics modes shapes network_rows
    parameters etas slots columns errors directions weights all_weights occasion_columns
    produces own_doses timed aging dated reads_clocks
    full_size full_width rows size width jacobian_width
"""
_STATE = """
    all_registers all_steps all_acting
    latest flags statics_here acting acting_count last_of_run reading crossed
    steps_left is_stiff signs after_jump is_shifted next_rates decomposed
"""
_REALS = "tolerance step_tolerance scale begin span done taken step first_step youngest rise"

# What follows are addresses. The number of doubles behind each is in `_regions`.
_PER_STATE = "term term_jacobian initial passive regrowing is_read floor_share peak floors"
_REGIONS = f"""
    {_PER_STATE} tests given weight_values seeds record flag_values length
    full_statics full_amounts full_clocks full_networks results
    source_lane lane_factor kept_lane full_allowance allowance
    solver_jets modes_jets networks registers clocks shift
    x y between stages probe spare inflow jacobian factors saved fixed correction cycle_factors
"""

WORK = np.dtype(
    [(name, "i8") for name in f"{_FUNCTIONS} {_CALLBACKS} {_COUNTS} {_STATE} {_REGIONS}".split()]
    + [(name, "f8") for name in _REALS.split()],
    align=True,
)


SOLVER_CALL = types.float64(from_dtype(WORK), types.float64, types.float64)
"""The signature of the callbacks."""

SOURCES = Path(__file__).parent, Path(events.__file__)
"""What the compiled runtime is made from."""


def padded(count: int) -> int:
    return -(-count // LANES) * LANES


def network_code(network: Network) -> int:
    """A network's shape as one integer: 16 bits of options, 16 of inputs, then the hidden units."""
    options = ACTIVATIONS.index(network.activation) | network.negative << 2 | network.bias << 3
    return options | len(network.inputs) << 16 | network.hidden << 32


def _regions(w: Work, contexts: int, registers: int) -> dict[str, int]:
    jet, states, width = w["full_size"], w["states"], w["full_width"]
    networks = padded(NETWORK_HEAD) + w["network_rows"] * (width + LANES)
    system = (states + w["switches"]) * jet
    return dict.fromkeys(_PER_STATE.split(), states) | {
        "tests": w["switches"],
        "given": w["parameters"] + w["etas"] + w["columns"],
        "weight_values": w["all_weights"] + LANES,
        "seeds": w["parameters"] + w["etas"],
        "record": w["columns"] + w["errors"],
        "flag_values": w["timers"] + w["switches"],
        "length": 1,
        "full_statics": contexts * w["statics"] * jet,
        "full_amounts": states * jet,
        "full_clocks": 2 * jet,
        "full_networks": networks,
        "results": w["outputs"] * jet,
        **dict.fromkeys(("source_lane", "lane_factor", "kept_lane"), width),
        **dict.fromkeys(("full_allowance", "allowance"), width),
        "solver_jets": contexts * w["solver_statics"] * jet,
        "modes_jets": w["modes"] * jet,
        "networks": networks,
        "registers": registers * jet,
        "clocks": 6 * jet,
        "shift": jet,
        **dict.fromkeys(
            ("x", "y", "between", "inflow", "saved", "fixed", "correction"), states * jet
        ),
        "stages": 8 * system,
        "probe": system,
        "spare": max(system, w["shapes"] * jet, (states + w["switches"]) * w["jacobian_width"]),
        "jacobian": (states + w["switches"]) * w["jacobian_width"],
        **dict.fromkeys(("factors", "cycle_factors"), states * states),
    }


class Workspace:
    def __init__(self, numbers: dict[str, float], contexts: int, registers: int) -> None:
        self.record = np.zeros(1, WORK)
        w = self.record[0]
        for name, number in numbers.items():
            w[name] = number
        sizes = _regions(w, contexts, registers)
        self.memory = np.zeros(sum(map(padded, sizes.values())) + 2 * LANES)
        self._base = self.memory.ctypes.data // 8
        address = padded(self._base)
        for name, size in sizes.items():
            w[name] = address
            address += padded(size)

    def fill(self, region: str, values: Any) -> None:
        start = self.record[0][region] - self._base
        self.memory[start : start + len(values)] = values
