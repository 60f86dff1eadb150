"""The study simulated again from its fit, for the NPDE and the visual predictive check."""

from functools import lru_cache

import numpy as np

from pkdsl.engines.contract import Floats
from pkdsl.errors import UsageError
from pkdsl.estimation import Options
from pkdsl.likelihood.options import checked_seed
from pkdsl.likelihood.problem import as_estimated
from pkdsl.results.diagnostics.measurements import measurements_of
from pkdsl.results.fit import Fit
from pkdsl.simulation.simulator import simulate_observations

INTERVAL = {"lower": 0.025, "median": 0.5, "upper": 0.975}
REPLICATES = 1000
LOWEST_DEFAULT = 200
"""The default falls as far as this, to keep a large study within `USUAL_VALUES`."""
USUAL_VALUES = 10_000_000
MOST_VALUES = 200_000_000
FEWEST_REPLICATES = 40
"""Fewer replicates cannot give a 95% interval."""


def replicated(
    fit: Fit, count: int | None = None, seed: int | None = None, with_dropout: bool = False
) -> Floats:
    """New observations on the data's scale, uncensored, as replicates by samples. Read-only."""
    if fit.model.settings.loss:
        raise UsageError(
            f"a fit by LOSS = {fit.model.settings.loss} has no error model to simulate from"
        )
    return _simulated(fit, replicate_count(fit, count), chosen_seed(fit, seed), with_dropout)


def replicate_count(fit: Fit, count: int | None) -> int:
    size = fit.result["observations"]
    if count is None:
        count = max(LOWEST_DEFAULT, min(REPLICATES, USUAL_VALUES // size // 100 * 100))
    if not (isinstance(count, int | np.integer) and count >= FEWEST_REPLICATES):
        raise UsageError(
            f"replicates must be a whole number of at least {FEWEST_REPLICATES}, not {count!r}"
        )
    if count * size > MOST_VALUES:
        raise UsageError(
            f"{count:,} replicates of {size:,} observations are more than {MOST_VALUES:,} values:"
            " ask for fewer replicates"
        )
    return count


def chosen_seed(fit: Fit, seed: int | None) -> int:
    """The caller's seed, or else the fit's, or else 0, so that a fit's plots never change."""
    seed = checked_seed(seed)
    return (fit.result["seed"] or 0) if seed is None else seed


@lru_cache(maxsize=1)
def _simulated(fit: Fit, count: int, seed: int, with_dropout: bool) -> Floats:
    samples = measurements_of(fit)
    model, study = as_estimated(fit.model, samples.study, Options(fit.method))
    values = simulate_observations(model, study, count, seed, with_dropout=with_dropout)
    values = values if samples.has_y.all() else values[:, samples.has_y]
    values.flags.writeable = False
    return values
