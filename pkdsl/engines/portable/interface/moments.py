"""The right-hand side at one moment, for a solver of the user's own."""

from collections.abc import Sequence

import numpy as np

from pkdsl.engines.events.plan import ON_EACH_DOSE
from pkdsl.engines.portable.backend import Array, Backend
from pkdsl.engines.portable.interface.columns import as_numbers
from pkdsl.engines.portable.interface.population import by_name
from pkdsl.engines.portable.interface.predictor import Named, Predictor
from pkdsl.engines.portable.jets import Jets
from pkdsl.engines.portable.solving.segments import Segment, Terms
from pkdsl.engines.portable.system import Equations

Doses = Sequence[tuple[float, float, str]]
"""For each dose: when it began to enter, its `F * AMT`, and its compartment."""


def moment(
    predictor: Predictor,
    backend: Backend,
    t: float,
    amounts: Array,
    parameters: Named,
    etas: Named,
    covariates: Named,
    doses: Doses,
) -> Segment:
    """A segment that starts at time `t`, for amounts that are tasks by compartments."""
    system, population, jets = predictor.system, predictor.population, Jets(backend)
    values, tasks = population.values(parameters), len(amounts)
    equations = Equations(system, jets, population.perceptrons(backend, values))
    given_etas = by_name(etas, population.etas)
    pool = [*population.vector(backend, values)]
    pool += [backend.array(given_etas.get(name, 0.0)) for name in population.etas]
    pool += _covariates(predictor, backend, covariates)
    statics = equations.evaluate(system.individual, backend.table(pool, tasks)[..., None])

    def each(table: object) -> np.ndarray:
        return np.repeat(np.array(table)[None], tasks, 0)

    given = [(t - time, amount, name) for time, amount, name in doses if time <= t]
    compartments = list(predictor.rules.compartments)
    sources = [compartments.index(min(by_name({name: 0}, compartments))) for _, _, name in given]
    terms = np.array([dose[:2] for dose in given], float).reshape(-1, 2)
    clocks = np.array([t, min(terms[:, 0], default=0.0), -np.inf])
    thresholds, clock = jets.values(statics)[:, system.timers["threshold"]], system.timers["clock"]
    own_flags = (terms[:, :1] >= thresholds[:, None]) & (clock == ON_EACH_DOSE)
    segment = Segment(
        equations=equations,
        clocks=jets.constant(each(clocks[:2])),
        running=np.ones((tasks, 2)),
        length=jets.constant(np.ones(tasks)),
        statics=statics,
        flags=np.pad(clocks[clock] >= thresholds, ((0, 0), (0, len(system.tests)))) * 1.0,
        inflow=backend.zeros(*amounts.shape, 1),
        live=np.ones(amounts.shape),
        terms=Terms(
            each(np.array(sources, np.int64)),
            own_flags,
            jets.constant(each(terms)),
            jets.constant(each(0 * terms + [1.0, 0.0])),
        ),
        peaks=np.zeros(amounts.shape),
        bands=np.zeros((tasks, len(system.tests))),
        largest_dose=np.zeros(tasks),
        depths=np.ones(amounts.shape),
        detects_crossings=False,
    )
    return segment.settled(amounts[..., None])


def _covariates(predictor: Predictor, backend: Backend, covariates: Named) -> list[Array]:
    given, values = by_name(covariates, (column.name for column in predictor.rules.columns)), []
    for column in (predictor.rules.columns[k] for k in predictor.system.covariates):
        if column.in_rates and column.name not in given:
            raise ValueError(f"the rates depend on {column.name}; give it among the covariates")
        value = given.get(column.name, np.nan)
        if column.levels:
            value = as_numbers(column, np.ravel(value)).reshape(np.shape(value))
        values.append(backend.array(value))
    return values
