"""The prior on the weights, with a strength for each network that the data set."""

import numpy as np

from pkdsl.engines.contract import Floats
from pkdsl.estimation.networks.basis import Start
from pkdsl.likelihood.marginal.objective import Objective, Point
from pkdsl.likelihood.priors import Prior
from pkdsl.likelihood.transform import Transform, trained_weights
from pkdsl.model.ir import Model

WEAKEST, FIRST, STRONGEST = 0.03, 10.0, 1e6
"""At strength 1, a draw from the prior changes the predictions by about their own size."""

EXTRA_GAIN = 2.0
"""A network leaves its start only if the OFV falls by this much more than it would for noise."""

UPDATES = 20


class WeightPrior:
    """Over all coordinates of a transform."""

    def __init__(self, model: Model, starts: list[Start], transform: Transform) -> None:
        self.mean, self.fixed = np.zeros(transform.size), np.zeros((transform.size, transform.size))
        self.roughness = np.zeros((len(starts), transform.size, transform.size))
        self.ranks = np.array([start.rank for start in starts])
        self.strengths = np.full(len(starts), FIRST)
        self.places: dict[str, slice] = {}
        first = transform.of_weights.start
        for network, start, roughness in zip(model.networks, starts, self.roughness, strict=True):
            assert network.weights
            trained = np.flatnonzero(trained_weights(network))
            place = self.places[network.name] = slice(first, first + len(trained))
            # Stored weights may be on another output scale than the start's.
            ratio = start.weights.output_scale / network.weights.output_scale
            units = np.where(start.prior_sds > 0, ratio, 1.0)
            self.mean[place] = (units * start.weights.values)[trained]
            for whole, own in ((self.fixed, start.fixed), (roughness, start.roughness)):
                whole[place, place] = (own / np.outer(units, units))[np.ix_(trained, trained)]
            first = place.stop

    def current(self) -> Prior:
        return Prior(self.mean, self.fixed + np.tensordot(self.strengths, self.roughness, 1))

    def estimate_strengths(self, objective: Objective, point: Point) -> float:
        """MacKay's evidence updates, on the model linearised at the point. Returns the effective
        number of parameters by which the networks depart from their starts.

        In a pooled fit the residuals may scatter more than their variance says, as under MSE when
        errors grow with the prediction. What that noise would add to the roughness is discounted.
        """
        information, away = _information(objective, point), point.x - self.mean
        target = information @ away - point.gradient / 2
        scatter = point.scores - point.gradient / len(point.scores)
        noise = scatter.T @ scatter / 4 - information
        for _ in range(UPDATES):
            covariance = np.linalg.inv(information + self.current().precision)
            away, products = covariance @ target, covariance @ self.roughness
            determined = np.maximum(self.ranks - self.strengths * products.trace(0, 1, 2), 1e-9)
            allowed = determined + EXTRA_GAIN * np.minimum(determined, 1)
            if not objective.etas:
                excess = np.sum(products * (noise @ covariance), axis=(1, 2))
                allowed += self.strengths * np.maximum(excess, 0)
            rough = np.maximum(self.roughness @ away @ away, 1e-300)
            self.strengths = np.clip(allowed / rough, WEAKEST, STRONGEST)
        return float(determined.sum())

    def effective_parameters(self, objective: Objective, point: Point) -> dict[str, float]:
        information = objective.information(point) / 2
        total = _information(objective, point) + self.current().precision
        leverages = np.linalg.solve(total, information).diagonal()
        return {name: float(leverages[place].sum()) for name, place in self.places.items()}


def _information(objective: Objective, point: Point) -> Floats:
    """With a ridge, for parameters that neither the data nor the prior hold."""
    information = objective.information(point) / 2
    return information + np.diag(1e-10 * information.diagonal() + 1e-30)
