"""What a dose is worth in each compartment, to judge whether an amount is materially negative."""

import numpy as np

from pkdsl.engines.contract import Floats
from pkdsl.engines.networks.learned import Learned
from pkdsl.model.evaluate import evaluate, evaluate_code
from pkdsl.model.functions import NetworkCall, symbol
from pkdsl.model.ir import CLOCK, SINCE_DOSE, Model, Network, dose_symbol

UNOBSERVED = 2.5
"""The factor for a compartment that `Y` does not read, which the data constrain less."""


def overshoot_factors(model: Model) -> Floats:
    """For each compartment, a factor on how far below zero it may go.

    Where doses enter through a network of time, that network also sets the amounts' unit, which may
    be that of the observations. A dose is then measured by the amount that it puts in.
    """
    if not model.networks:
        return np.ones(len(model.compartments))
    unfed = [model.compartments[route.target] for route in model.routes if not route.bolus]
    clocked = [n for n in model.networks if n.negative and n.inputs in ((CLOCK,), (SINCE_DOSE,))]
    gain = max(
        (_amount_per_unit_dose(model, network, name) for network in clocked for name in unfed),
        default=0,
    )
    seen = model.reads([model.observation])
    factors = [1.0 if symbol(name) in seen else UNOBSERVED for name in model.compartments]
    return (gain or 1.0) * np.array(factors)


def _amount_per_unit_dose(model: Model, network: Network, compartment: str) -> float:
    """What a unit dose to the compartment moves through the network, over its trained range."""
    quiet = [*map(symbol, (*model.etas, *model.compartments)), *(n.output for n in model.networks)]
    values = dict.fromkeys([*quiet, *map(dose_symbol, model.compartments)], np.zeros(2))
    values |= {symbol(theta.name): np.full(2, theta.value) for theta in model.thetas}
    values |= {dose_symbol(compartment): np.ones(2), network.output: np.arange(2.0)}
    code = [line for line in model.code if not isinstance(line.value, NetworkCall)]
    reading = [rate for rate in model.rates if dose_symbol(compartment) in model.reads([rate])]
    known = evaluate_code(code, reading, values)
    factors = [np.ptp(evaluate(rate, known)) for rate in reading]

    learned = Learned(model, network.name)
    ages = learned.weights.ranges[0][1] * np.linspace(0, 1, 201) ** 2
    # A factor that reads a covariate is not known here, and counts as 1.
    factor = np.nan_to_num(factors, nan=1.0).max(initial=0)
    return float(factor * np.trapezoid(abs(learned(ages)), ages))
