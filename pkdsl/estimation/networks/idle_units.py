"""Wide networks, which are trained on as few units as the data need.

Every unit costs the solver its own sensitivity equations, while the prior and the data leave only
a few directions open. So a wide network is first fitted with a part of its units. If that suffices,
the others are idle: their output weights are zero, and they never leave the flat side of the knee.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from pkdsl.engines.contract import Floats
from pkdsl.estimation.contract import Estimate, Problem
from pkdsl.estimation.networks.designs import with_values
from pkdsl.model.ir import HIDDEN, Network

IDLE_OFFSET = -100.0


def on_needed_units(
    run: Callable[[Problem], Estimate], problem: Problem, units: int = HIDDEN
) -> Estimate:
    """With so many `units` for each input at first, and twice as many while they are too few."""
    given, model = (
        replace(m, networks=tuple(_narrowed(n, units) for n in m.networks))
        for m in (problem.given, problem.model)
    )
    narrow, networks = model.networks, problem.model.networks
    if narrow == networks:
        return run(problem)
    on_trial = [a.name for a, b in zip(narrow, networks, strict=True) if a != b and not b.weights]
    found = run(replace(problem, given=given, model=model, on_trial=on_trial))
    if found.too_narrow:
        return on_needed_units(run, problem, 2 * units)
    others = len(found.parameters) - sum(network.size for network in narrow)
    filler = np.concatenate([np.zeros(others), *map(_idle, networks)])
    is_kept = np.concatenate([np.ones(others, bool), *map(_is_kept, narrow, networks)])

    def padded(values: Floats) -> Floats:
        whole = np.tile(filler, (*values.shape[:-1], 1))
        whole[..., is_kept] = values
        return whole

    covariance = None
    if found.covariance is not None:
        covariance = np.zeros((len(filler), len(filler)))
        covariance[np.ix_(is_kept, is_kept)] = found.covariance
    return replace(
        found,
        problem=problem,
        model=replace(found.model, networks=tuple(map(_widened, found.model.networks, networks))),
        parameters=padded(found.parameters),
        trace=[(ofv, padded(values)) for ofv, values in found.trace],
        covariance=covariance,
        draws=found.draws and replace(found.draws, chains=[*map(padded, found.draws.chains)]),
    )


def _narrowed(network: Network, units: int) -> Network:
    """Without the units that are idle, or that may stay so."""
    if network.second:
        return network
    if not network.weights:
        units *= len(network.inputs)
        return replace(network, hidden=units) if network.hidden >= 2 * units else network
    values = np.array(network.weights.values)
    *_, offsets, outer = values[: network.size - network.bias].reshape(-1, network.hidden)
    is_idle = (offsets == IDLE_OFFSET) & (outer == 0)
    narrow = replace(network, hidden=int(np.flatnonzero(~is_idle).max(initial=0)) + 1)
    return with_values(narrow, values[_is_kept(narrow, network)])


def _widened(narrow: Network, wide: Network) -> Network:
    assert narrow.weights
    values = _idle(wide)
    values[_is_kept(narrow, wide)] = narrow.weights.values
    return with_values(replace(narrow, hidden=wide.hidden), values)


def _idle(network: Network) -> Floats:
    values = np.zeros(network.size)
    values[network.knees - network.hidden : network.knees] = IDLE_OFFSET
    return values


def _is_kept(narrow: Network, wide: Network) -> NDArray[np.bool_]:
    """For each of the wide network's weights, whether the narrow one has it."""
    return np.arange(wide.size) % wide.hidden < narrow.hidden
