"""Each patient's class of a mixture, and etas within each class, given the patient's samples."""

from dataclasses import replace
from typing import Any

import numpy as np

from pkdsl.data import read_study
from pkdsl.data.shares import Shares
from pkdsl.engines.classes import with_classes
from pkdsl.engines.contract import Floats
from pkdsl.likelihood.initial_values import first_point
from pkdsl.likelihood.options import Options
from pkdsl.likelihood.problem import open_objective
from pkdsl.model.ir import Model
from pkdsl.model.methods import QUADRATURE
from pkdsl.model.parameters import parameter_vector
from pkdsl.simulation.forecasts.patients import Posteriors
from pkdsl.simulation.simulator import Simulator

NEGLIGIBLE = 1e-9
"""A class with less than this probability gets no draw."""


class ClassPosteriors:
    """Like `Posteriors`, with the class as the etas' last column. `etas` has the likeliest."""

    def __init__(self, simulator: Simulator, data: Any, engine: str) -> None:
        model, study = simulator.job.model, simulator.study
        assert model.mixture
        self.mixture, self.study = model.mixture, study
        self._shares = Shares(model, study)
        self.probabilities = self._priors = self._shares.checked(parameter_vector(model))
        if self.mixture.known is None and (study.observed & ~np.isnan(study.dv)).any():
            options = Options(QUADRATURE.name, engine=engine)
            objective = open_objective(model, read_study(data, model), options)
            found = objective.class_probabilities(first_point(objective))
            assert found is not None
            self.probabilities = found
        self.classes = self.probabilities.argmax(axis=1)
        self._within = []
        for k, probabilities in enumerate(self.probabilities.T):
            own = replace(model, mixture=self.mixture.only(k))
            in_class = Simulator(own, study, simulator.job.wanted, engine=engine)
            wanted, judged = probabilities > NEGLIGIBLE, self.classes == k
            self._within.append(Posteriors(in_class, data, engine, wanted, judged, is_quiet=k > 0))
        etas = np.array([posteriors.etas for posteriors in self._within])
        self.etas = with_classes(etas[self.classes, np.arange(len(study.ids))], self.classes)

    def draws(self, subject: int, count: int, seed: int) -> Floats:
        """Each class has its probability's part of them."""
        counts = np.diff(np.round(count * np.cumsum(self.probabilities[subject])), prepend=0)
        return np.concatenate(
            [
                with_classes(self._within[k].draws(subject, own, seed), np.full(own, k))
                for k, own in enumerate(counts.astype(int).tolist())
                if own
            ]
        )

    def under(self, model: Model, subject: int, etas: Floats) -> tuple[Floats, Floats]:
        """Draws as they would be under this model's estimates, with their log weights."""
        moved, weights = etas.copy(), np.empty(len(etas))
        shares = self._shares.at(parameter_vector(model))[0][subject].clip(min=1e-300)
        for k in np.unique(etas[:, -1]).astype(int):
            own = etas[:, -1] == k
            moved[own, :-1], weights[own] = self._within[k].under(model, subject, etas[own, :-1])
            weights[own] += np.log(shares[k] / self._priors[subject, k])
        return moved, weights

    def columns(self) -> dict[str, np.ndarray]:
        """By row, the likeliest class and each one's probability."""
        by_subject = {self.mixture.name: np.array(self.mixture.classes, object)[self.classes]}
        by_subject |= zip(self.mixture.probability_headers, self.probabilities.T, strict=True)
        return {name: own.repeat(np.diff(self.study.starts)) for name, own in by_subject.items()}
