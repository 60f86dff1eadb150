"""What each network does in its model, and the inputs that it meets in a study."""

from dataclasses import dataclass

import numpy as np
from sympy import Expr, S

from pkdsl.data.grid import refined
from pkdsl.data.study import Study
from pkdsl.engines.contract import Floats
from pkdsl.errors import ModelError
from pkdsl.likelihood.jobs import open_job
from pkdsl.likelihood.options import Options
from pkdsl.model.evaluate import evaluate, evaluate_code
from pkdsl.model.functions import NetworkCall, symbol
from pkdsl.model.ir import CLOCK, SINCE_DOSE, Model, Network, dose_symbol
from pkdsl.model.parameters import named_parameters, parameter_vector

BETWEEN_RECORDS = 4
"""Points at which the inputs are looked at between two records or doses."""


@dataclass(frozen=True, slots=True)
class Role:
    inputs: tuple[Expr, ...]
    """With `TAD` for the clock of a per-dose term."""
    on_amounts: tuple[bool, ...]
    random: tuple[bool, ...]
    """Which inputs depend on a compartment, and which others on an eta."""
    guard: Expr
    per_dose: bool
    source: float = 0.0
    """If it is the only way in for `NOBOLUS` doses, the factor of `DOSE * NN` there."""
    drain: float = 0.0
    """If it is the only way out of a compartment, the slope that makes that a rate of 1."""
    passes_on: bool = False
    """Whether what it drains goes to another compartment."""


def find_roles(model: Model, study: Study) -> list[Role]:
    """By trying each network's output in the rates, at typical values and with the others at 0."""
    probe, roles = _Probe(model, study), []
    unfed = {route.target for route in model.routes if not route.bolus}
    guards = {assignment.target: assignment.guard for assignment in model.code}
    for network in model.networks:
        read = [model.reads([value]) for value in network.inputs]
        on_amounts = tuple(not r.isdisjoint(probe.amounts) for r in read)
        is_random = (not r.isdisjoint(map(symbol, model.etas)) for r in read)
        by_dose = [
            probe.effect(network, dosed=k) - probe.effect(network)
            for k in range(len(probe.amounts))
        ]
        per_dose = any(np.nan_to_num(effect).any() for effect in by_dose)
        inputs = network.inputs
        if per_dose and network.negative:
            inputs = tuple(value.xreplace({CLOCK: SINCE_DOSE}) for value in inputs)
        source = drain = 0.0
        if network.negative and inputs[0] == SINCE_DOSE:
            for k in sorted(unfed):
                if by_dose[k].any():
                    source = by_dose[k][k] or by_dose[k][abs(by_dose[k]).argmax()]
                    unfed.remove(k)
                    break
        passes_on = False
        if any(on_amounts) and not per_dose:
            drain, passes_on = probe.drain(network, network.inputs[on_amounts.index(True)])
        random = tuple(r and not a for r, a in zip(is_random, on_amounts, strict=True))
        guard = guards.get(network.output, S.One)
        roles.append(
            Role(inputs, on_amounts, random, guard, per_dose, float(source), drain, passes_on)
        )
    return roles


class _Probe:
    def __init__(self, model: Model, study: Study) -> None:
        self.model, self.amounts = model, [symbol(name) for name in model.compartments]
        self.code = [a for a in model.code if not isinstance(a.value, NetworkCall)]
        self.size = float(study.records["amount"].max()) or 1.0
        quiet = [*model.etas, *model.errors, *model.compartments]
        zero = [*map(symbol, quiet), *map(dose_symbol, model.compartments)]
        self.typical = dict.fromkeys([*zero, *(n.output for n in model.networks)], 0.0)
        self.typical |= {p.symbol: p.value for p in named_parameters(model)}
        self.typical |= dict.fromkeys([CLOCK, SINCE_DOSE], float(np.median(study.records["time"])))
        row = study.values[np.argmax(study.observed)]
        self.typical |= {symbol(c.name): v for c, v in zip(model.columns, row, strict=True)}

    def values(self, expressions: tuple[Expr, ...], changes: dict) -> Floats:
        known = evaluate_code(self.code, expressions, self.typical | changes)
        return np.array([evaluate(expression, known) for expression in expressions], float)

    def effect(
        self, network: Network, dosed: int | None = None, changes: dict | None = None
    ) -> Floats:
        """What an output of 1 adds to each rate."""
        changes = dict(changes or dict.fromkeys(self.amounts, self.size))
        if dosed is not None:
            changes[dose_symbol(self.model.compartments[dosed])] = 1.0
        rates = self.model.rates
        with_it, without = (
            self.values(rates, changes | {network.output: 1.0}),
            self.values(rates, changes),
        )
        return np.round(with_it - without, 12)

    def drain(self, network: Network, driver: Expr) -> tuple[float, bool]:
        for k, amount in enumerate(self.amounts):
            alone = {amount: self.size}
            effect, (level,) = self.effect(network, changes=alone), self.values((driver,), alone)
            if effect[k] * level != 0 and self.values(self.model.rates, alone)[k] >= 0:
                return float(-self.size / (effect[k] * level)), int(np.count_nonzero(effect)) > 1
        return 0.0, False


def input_samples(
    model: Model, study: Study, options: Options, roles: list[Role], etas: Floats
) -> list[Floats]:
    """For each network, its inputs along the subjects' trajectories up to their last observations.

    `model` has the estimates, with the networks or with formulas in their place.
    """
    finer, _ = refined(model, study, BETWEEN_RECORDS)
    later = np.cumsum(finer.observed[::-1])[::-1]
    after = np.append(later, 0)[finer.starts[1:]]
    wanted = later > np.repeat(after, np.diff(finer.starts))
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


def first_values(model: Model, study: Study, expression: Expr) -> Floats:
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
