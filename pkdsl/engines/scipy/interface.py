"""What only the SciPy module offers."""

from typing import Any

import numpy as np

from pkdsl.engines.portable.interface.moments import Moment
from pkdsl.engines.portable.interface.population import draw_normal
from pkdsl.engines.portable.interface.predictor import (
    KIND,
    OWN_LIKELIHOOD,
    PREDICTION,
    RESIDUAL,
    Named,
    Predictor,
)
from pkdsl.engines.portable.jets import Jets
from pkdsl.engines.scipy.backend import NumpyBackend


@np.errstate(all="ignore")
def rates_at(predictor: Predictor, t: float, y: Any, *subject: Any) -> np.ndarray:
    return _moment(predictor, t, y, *subject).rates(1)[0]


@np.errstate(all="ignore")
def jacobian_at(predictor: Predictor, t: float, y: Any, *subject: Any) -> np.ndarray:
    moment, names = _moment(predictor, t, y, *subject), predictor.system.amounts
    matrix = np.zeros((len(names), len(names)))
    for stage, known in moment.parts:
        slopes = moment.call(stage, known, stage.partials).slopes
        matrix += [[slopes.get((k, name), 0.0) for name in names] for k in range(len(names))]
    return matrix


def _moment(predictor: Predictor, t: float, y: Any, *subject: Any) -> Moment:
    if np.shape(y) != (len(predictor.rules.compartments),):
        raise ValueError(f"y needs one amount for each of {list(predictor.rules.compartments)}")
    return Moment(predictor, NumpyBackend(0.0), t, y, *subject)


def prediction_slopes(
    predictor: Predictor,
    backend: NumpyBackend,
    records: Any,
    parameters: Named,
    etas: Named,
    extrapolate: bool,
) -> dict[str, np.ndarray]:
    population = predictor.population
    values, named = population.values(parameters), len(population.parameters)
    weights = [network.form.size for network in population.networks]
    sizes = [np.abs(values[name]).max() or 1.0 for name in population.parameters]
    sizes += [1.0] * sum(weights)
    jets = Jets(backend, 1, np.array(sizes), first_weight=named)
    rows = predictor.rules.read(backend, records)
    slopes = predictor.outputs(jets, rows, parameters, etas, extrapolate)[:, PREDICTION, 1:]
    by_weights = np.split(slopes[:, named:], np.cumsum(weights), axis=1)[:-1]
    found = dict(zip(values, [*slopes.T[:named], *by_weights], strict=True))
    # Zeros under an eta's name, which is also its variance's, would pass for slopes by the eta.
    unread = set(population.parameters) - set(population.thetas)
    unread -= {name for name in unread if np.nan_to_num(found[name]).any()}
    return {name: slope for name, slope in found.items() if name not in unread}


def drawn_observations(
    predictor: Predictor,
    backend: NumpyBackend,
    records: Any,
    seed: int | None,
    parameters: Named,
    extrapolate: bool,
    has_families: bool = False,
) -> np.ndarray:
    population, rows = predictor.population, predictor.rules.read(backend, records)
    random, values = np.random.default_rng(seed), population.values(parameters)
    names, subjects = list(population.etas), len(rows.starts) - 1
    draws = draw_normal(random, names, values, subjects, rows.occasions.max(initial=0) + 1)
    errors = draw_normal(random, population.errors, values, len(rows.records)).T
    etas = dict(zip(names, draws, strict=True))
    outputs = predictor.outputs(Jets(backend), rows, parameters, etas, extrapolate, errors)
    undrawn = rows.sampled & (outputs[rows.kept, KIND, 0] == OWN_LIKELIHOOD)
    for row in np.flatnonzero(undrawn & has_families)[:1]:
        remedy = "use `pkdsl simulate`, or give such rows MDV = 1"
        raise rows.error(row, f"this module cannot draw from the family of a `Y ~`; {remedy}")
    return outputs[:, RESIDUAL, 0]
