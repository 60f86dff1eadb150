"""Training: first weights from the parametric start, then weights and prior strengths in turn."""

from dataclasses import replace

import numpy as np

from pkdsl.data.study import Study
from pkdsl.engines.contract import Floats
from pkdsl.estimation.networks.basis import Start, start_of, trained_ranges
from pkdsl.estimation.networks.evidence import WeightPrior
from pkdsl.estimation.networks.parametric_start import fit_parametric_start
from pkdsl.estimation.networks.roles import Role, find_roles, first_values, input_samples
from pkdsl.estimation.optimiser.iterations import Progress, minimise
from pkdsl.likelihood.initial_values import first_point
from pkdsl.likelihood.marginal.objective import Point
from pkdsl.likelihood.options import Options
from pkdsl.likelihood.problem import open_objective
from pkdsl.model.ir import Model, Network, Weights

ROUNDS = 8
"""Of estimating the strengths and then the weights."""

SETTLED = 0.3
"""A round that changes the effective number of parameters by less than this is the last."""

ROUGHLY, TRAINED = 0.1, 1e-3
"""The predicted decrease of the OFV at which a search ends, within a round and at the end."""


class Training:
    """For a model and study as estimated. Weights that a model has are trained further."""

    def __init__(self, model: Model, study: Study, options: Options) -> None:
        self.given, self.study, self.options = model, study, options
        self.roles = find_roles(model, study)
        native = replace(options, engine="native", device=None, gradient="exact")
        started, starts = self._started(native)
        starts = _scaled(started, study, native, starts)
        if any(network.weights for network in model.networks):
            started = replace(model, sigmas=started.sigmas) if model.settings.loss else model
        weights = [n.weights or s.weights for n, s in zip(model.networks, starts, strict=True)]
        self._starts = starts
        self.adopt(_with_weights(started, weights))

    def adopt(self, model: Model) -> None:
        """Go on from this model's values."""
        self.model, self.objective = model, open_objective(model, self.study, self.options)
        self.prior = WeightPrior(model, self._starts, self.objective.transform)

    def _started(self, options: Options) -> tuple[Model, list[Start]]:
        """The model with the parametric start's estimates, and networks that match its forms."""
        model, study, roles = self.given, self.study, self.roles
        anchors = [_anchor(model, study, *pair) for pair in zip(model.networks, roles, strict=True)]
        parametric = fit_parametric_start(model, study, options, roles, anchors)
        samples = input_samples(parametric.model, study, options, roles, parametric.etas)
        values = {theta.name: theta.value for theta in parametric.model.thetas}
        seed = model.settings.seed if options.seed is None else options.seed
        random = np.random.default_rng(seed or 0)
        parts = zip(model.networks, roles, parametric.forms, samples, anchors, strict=True)
        starts = [start_of(model, *part, values, random) for part in parts]
        started = replace(
            model,
            thetas=parametric.model.thetas[: len(model.thetas)],
            omegas=parametric.model.omegas,
            sigmas=parametric.model.sigmas,
        )
        return _with_weights(started, [start.weights for start in starts]), starts

    def find_strengths(self, progress: Progress, maxeval: float) -> None:
        """The caller then finishes the search under the final prior."""
        previous = np.inf
        for _ in range(ROUNDS):
            effective = self.prior.estimate_strengths(self.objective, progress.point)
            if abs(effective - previous) < SETTLED:
                break
            previous = effective
            minimise(self.objective, progress, maxeval, self.prior.current(), ROUGHLY, 12)

    def finished(self, model: Model, point: Point) -> Model:
        """The trained model, with the inputs that its networks meet at the estimates."""
        if model.networks == self.given.networks:
            return model
        samples = input_samples(model, self.study, self.options, self.roles, point.modes.eta)
        weights = [network.weights for network in model.networks if network.weights]
        return _with_weights(
            model,
            [
                replace(own, ranges=trained_ranges(met, np.array(own.anchor)))
                for own, met in zip(weights, samples, strict=True)
            ],
        )


def _with_weights(model: Model, weights: list[Weights]) -> Model:
    networks = (replace(n, weights=w) for n, w in zip(model.networks, weights, strict=True))
    return replace(model, networks=tuple(networks))


def _anchor(model: Model, study: Study, network: Network, role: Role) -> Floats:
    if network.weights:
        return np.array(network.weights.anchor)
    if network.negative:
        return np.zeros(len(role.inputs))
    firsts = (first_values(model, study, value) for value in role.inputs)
    known = (values[np.isfinite(values)] for values in firsts)
    return np.where(role.on_amounts, 0.0, [np.median(v) if len(v) else 0.0 for v in known])


def _scaled(started: Model, study: Study, options: Options, starts: list[Start]) -> list[Start]:
    """Give each network the output scale at which a draw from its prior, at strength 1, changes
    the predictions by about their own size."""
    objective = open_objective(started, study, options)
    point = first_point(objective)
    solved = objective.engine.solve(objective.subjects, point.position.parameters, point.modes.eta)
    mean, variance = solved.jets[:, :, 0, 0].T
    size = np.sum(mean**2 / variance) if variance.all() else len(mean)
    slopes = (point.modes.design**2).sum(axis=(0, 1))
    scaled, first = [], len(slopes) - sum(network.size for network in started.networks)
    for start in starts:
        sensitivity = slopes[first : first + len(start.prior_sds)] @ start.prior_sds**2
        scale = float(np.sqrt(size / sensitivity)) if sensitivity > 0 else 1.0
        units = np.where(start.prior_sds > 0, scale, 1.0)
        values = start.weights.values / units
        weights = replace(start.weights, output_scale=scale, values=tuple(values.tolist()))
        scaled.append(replace(start, weights=weights, fixed=start.fixed * np.outer(units, units)))
        first += len(start.prior_sds)
    return scaled
