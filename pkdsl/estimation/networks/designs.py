"""From parametric starts to networks: their units, first weights and priors."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pkdsl.data.study import Study
from pkdsl.engines.contract import Floats
from pkdsl.engines.networks.learned import Learned
from pkdsl.estimation.networks.basis import (
    Basis,
    basis_of,
    new_basis,
)
from pkdsl.estimation.networks.evidence import sensitivities
from pkdsl.estimation.networks.parametric_start import Form, parametric_starts
from pkdsl.estimation.networks.prior import NetworkPrior, prior_of
from pkdsl.estimation.networks.roles import Role
from pkdsl.estimation.networks.trajectories import anchor_of, input_samples
from pkdsl.estimation.networks.units import Function
from pkdsl.likelihood.initial_values import first_point
from pkdsl.likelihood.marginal.objective import ROUGH
from pkdsl.likelihood.options import Options
from pkdsl.likelihood.problem import open_objective
from pkdsl.likelihood.transform import trained_weights
from pkdsl.model.ir import Model, Network

STILL = 0.01
"""An input that covers less than this fraction of its usual range shows no place for knees."""


class Design(NamedTuple):
    """By network."""

    forms: Sequence[Form]
    bases: Sequence[Basis]
    priors: Sequence[NetworkPrior]


class Designer:
    def __init__(self, model: Model, study: Study, options: Options, roles: list[Role]) -> None:
        self.given, self.study, self.options, self.roles = model, study, options, roles
        self._seed = (model.settings.seed if options.seed is None else options.seed) or 0
        pairs = zip(model.networks, roles, strict=True)
        self._anchors = [anchor_of(model, study, *pair) for pair in pairs]
        self._starts = parametric_starts(model, study, options, roles, self._anchors)
        self._first_samples: list[Floats] = []
        self._output_scales = [1.0] * len(model.networks)
        self._output_scales = self._natural_scales(*self.started(0))

    @property
    def is_flip_flop(self) -> bool:
        """Whether the first start's absorption is the slower step. Start 2 is then the reverse."""
        return len(self._starts) > 2

    def started(self, number: int) -> tuple[Model, Design]:
        """The model with networks that match a start's forms, unless they have weights."""
        start = self._starts[number]
        given, values, etas = self.given, start.model, start.etas
        samples = input_samples(values, self.study, self.options, self.roles, etas)
        if number:
            pairs = zip(samples, self._first_samples, strict=True)
            samples = [first if _stands_still(own, first) else own for own, first in pairs]
        else:
            self._first_samples = samples
        if all(network.weights for network in given.networks):
            samples = input_samples(given, self.study, self.options, self.roles, etas)
        bases = [
            basis_of(given, network, self.roles[k], samples[k])
            if network.weights
            else self.new_basis(k, samples[k], start.forms[k])
            for k, network in enumerate(given.networks)
        ]
        learned = [Learned.of(given, n) if n.weights else None for n in given.networks]
        priors = [*map(prior_of, bases, start.forms, learned)]
        networks = tuple(
            network if network.weights else with_values(basis.network, prior.mean)
            for network, basis, prior in zip(given.networks, bases, priors, strict=True)
        )
        model = replace(given, networks=networks)
        if not any(network.weights for network in given.networks):
            model = replace(model, thetas=values.thetas[: len(given.thetas)], omegas=values.omegas)
        if given.settings.loss or not any(network.weights for network in given.networks):
            model = replace(model, sigmas=values.sigmas)
        return model, Design(start.forms, bases, priors)

    def new_basis(self, k: int, samples: Floats, function: Function) -> Basis:
        network, random = self.given.networks[k], np.random.default_rng([self._seed, k])
        scaling = self._anchors[k], function, self._output_scales[k]
        return new_basis(self.given, network, self.roles[k], samples, *scaling, random)

    def _natural_scales(self, model: Model, design: Design) -> list[float]:
        """For each network, the output that changes the predictions by about their own size."""
        objective = open_objective(model, self.study, self.options)
        slopes, size = sensitivities(objective, first_point(objective, None, ROUGH))
        scales, first = [], 0
        for network, prior in zip(model.networks, design.priors, strict=True):
            root = prior.components[0].root[trained_weights(network)]
            effect = np.sum((slopes[:, first : (first := first + len(root))] @ root) ** 2)
            scales.append(float(np.sqrt(size / effect)) if effect > 0 else 1.0)
        return scales


def _stands_still(samples: Floats, usual: Floats) -> bool:
    """As a state at its baseline does while its network is 0, but for the solver's error."""
    return bool((np.ptp(samples, axis=0) <= STILL * np.ptp(usual, axis=0)).any())


def with_values(network: Network, values: Floats) -> Network:
    assert network.weights
    return replace(network, weights=replace(network.weights, values=tuple(values.tolist())))
