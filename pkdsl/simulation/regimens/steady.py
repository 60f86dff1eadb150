"""Whether a regimen has a steady state: only if the model is the same in each dosing interval."""

from dataclasses import replace

import numpy as np
from sympy import Add, Expr, S

from pkdsl.data import Study
from pkdsl.data.probe import probe, typical_inputs
from pkdsl.engines.networks.learned import network_uses
from pkdsl.errors import UsageError
from pkdsl.model.functions import NetworkCall, symbol
from pkdsl.model.ir import CLOCK, Model

MOST_SUBJECTS = 50
PHASES = 97
"""How many times within an interval are compared."""
INTERVALS = np.array([0, *range(-8, 0), *range(1, 32), *(3 ** np.arange(4, 11))])
"""Which intervals are compared with the first. A steady-state dose looks back to negative times."""


def _without_networks(model: Model) -> Model:
    """A network repeats if its inputs do. In a per-dose term, a `neg` one reads the dose's age."""
    aging = {k for k, dosed in network_uses(model, list(model.rates)) if dosed is not None}

    def stand_in(value: Expr) -> Expr:
        if not isinstance(value, NetworkCall):
            return value
        index, inputs = int(value.args[0]), value.args[1:]
        return S.One if index in aging and model.networks[index].negative else Add(S.One, *inputs)

    return replace(model, code=tuple(replace(a, value=stand_in(a.value)) for a in model.code))


def check_steady_state(model: Model, study: Study, interval: float) -> None:
    """Refuse equations that read the time, unless they repeat with every dose."""
    if (mixture := model.mixture) and mixture.known is None:
        for k in range(len(mixture.classes)):
            check_steady_state(replace(model, mixture=mixture.only(k)), study, interval)
        return
    model, outputs = _without_networks(model), [*model.rates, *model.dose_terms]
    clocks = model.reads(outputs) & {CLOCK, symbol("TIME")}
    if not clocks:
        return
    times = interval * (INTERVALS[:, None] + (np.arange(PHASES) + 0.5) / PHASES)
    rows = np.random.default_rng(0).permutation(study.starts[:-1])[:MOST_SUBJECTS]
    inputs = typical_inputs(model, study, rows.repeat(times.size))
    inputs |= dict.fromkeys(clocks, np.tile(times.ravel(), len(rows)))
    timed = [output for output in outputs if model.reads([output]) & clocks]
    with np.errstate(all="ignore"):
        values = probe(model, timed, inputs).reshape(len(timed), len(rows), *times.shape)
        first = values[:, :, :1]
        repeats = np.abs(values - first) <= 1e-6 * np.abs(first).max(axis=-1, keepdims=True)
    if not repeats.all():
        names = " and ".join(sorted(clock.name for clock in clocks))
        raise UsageError(
            f"--ss: the model reads {names} and changes from one dosing interval to the next, so"
            " its steady state depends on how long the treatment has lasted\n"
            "help: give that many doses with --doses N, and sample the last interval"
        )
