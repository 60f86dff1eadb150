"""The inputs that networks meet in a study."""

import numpy as np
from numpy.typing import NDArray
from sympy import Expr

from pkdsl.data.grid import refined
from pkdsl.data.study import Study
from pkdsl.engines.contract import Floats
from pkdsl.errors import ModelError
from pkdsl.estimation.networks.roles import Role
from pkdsl.likelihood.jobs import open_job
from pkdsl.likelihood.options import Options
from pkdsl.model.evaluate import evaluate, evaluate_code
from pkdsl.model.functions import NetworkCall, symbol
from pkdsl.model.ir import CLOCK, SINCE_DOSE, Model, Network
from pkdsl.model.parameters import named_parameters, parameter_vector

BETWEEN_RECORDS = 8
"""Points at which the inputs are looked at between two records or doses."""


def between_records(
    model: Model, study: Study, count: int = BETWEEN_RECORDS
) -> tuple[Study, NDArray[np.bool_]]:
    """The study with rows between its records, and the rows up to each subject's last sample."""
    finer, _ = refined(model, study, count)
    later = np.cumsum(finer.observed[::-1])[::-1]
    after = np.append(later, 0)[finer.starts[1:]]
    return finer, later > np.repeat(after, np.diff(finer.starts))


def input_samples(
    model: Model, study: Study, options: Options, roles: list[Role], etas: Floats
) -> list[Floats]:
    """For each network, its inputs along the subjects' trajectories up to their last observations.

    `model` has the estimates, with the networks or with formulas in their place.
    """
    finer, wanted = between_records(model, study)
    outputs = list(dict.fromkeys(e for role in roles for e in (*role.inputs, role.guard)))
    engine = open_job(model, finer, options, outputs, wanted)
    subjects = np.arange(len(etas))
    solution = engine.require(engine.solve(subjects, parameter_vector(model), etas), subjects)
    values, samples = solution.jets[:, :, 0, 0], []
    for role in roles:
        inputs = values[:, [outputs.index(value) for value in role.inputs]]
        samples.append(
            inputs[(values[:, outputs.index(role.guard)] != 0) & np.isfinite(inputs).all(axis=1)]
        )
        if not len(samples[-1]):
            raise ModelError(
                f"{model.source}: no row of {study.source} reaches one of its networks"
            )
    return samples


def anchor_of(model: Model, study: Study, network: Network, role: Role) -> Floats:
    if network.weights:
        return np.array(network.weights.anchor)
    if network.negative:
        return np.zeros(len(role.inputs))
    firsts = (_first_values(model, study, value) for value in role.inputs)
    known = (values[np.isfinite(values)] for values in firsts)
    return np.where(role.on_amounts, 0.0, [np.median(v) if len(v) else 0.0 for v in known])


def _first_values(model: Model, study: Study, expression: Expr) -> Floats:
    """Each subject's value at its first record, with time, amounts and etas at zero."""
    values: dict = {
        symbol(c.name): study.values[study.starts[:-1], k] for k, c in enumerate(model.columns)
    }
    values |= dict.fromkeys(
        [CLOCK, SINCE_DOSE, symbol("TIME"), *map(symbol, (*model.etas, *model.compartments))], 0.0
    )
    values |= {p.symbol: p.value for p in named_parameters(model)}
    values |= {network.output: 0.0 for network in model.networks}
    code = [a for a in model.code if not isinstance(a.value, NetworkCall)]
    return np.atleast_1d(evaluate(expression, evaluate_code(code, [expression], values)))
