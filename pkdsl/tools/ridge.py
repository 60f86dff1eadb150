"""Keeping the draws of a neural ODE's estimates among those that fit the data.

Networks trade off against each other and against thetas, so the estimates that fit lie along a
curved ridge. The covariance describes its tangent, and a draw far along that predicts something
else altogether. Each draw is therefore moved until it predicts, at the fitted rows, what the
linearised model does for it.
"""

from typing import Protocol

import numpy as np

from pkdsl.data import Study
from pkdsl.engines.classes import in_classes
from pkdsl.engines.contract import Floats
from pkdsl.engines.networks.learned import network_uses
from pkdsl.engines.networks.network_inputs import at_probes
from pkdsl.engines.ranges import probe
from pkdsl.likelihood.jobs import open_job
from pkdsl.likelihood.options import Options
from pkdsl.likelihood.transform import Transform
from pkdsl.model.ir import Model
from pkdsl.model.parameters import parameter_vector
from pkdsl.model.stages.program import MEAN
from pkdsl.results.fit import Fit
from pkdsl.results.networks import distinct_subjects
from pkdsl.simulation.guards import NegativeAmounts

MOST_SUBJECTS = 12
"""Whose rows are predicted."""

NEAR = 0.25
"""How far from the linearised predictions a draw may stay, in their standard errors."""

MOST_STEPS = 30

PULL = 1e-3
"""The weight of a draw's own coordinates, beside that of its predictions."""


class Tangent(Protocol):
    """The covariance, as a map from standard normals to steps of the parameters."""

    transform: Transform

    def vector(self, normals: Floats, origin: Floats | None = None) -> Floats: ...

    def slopes(self, origin: Floats) -> Floats: ...


def has_neural_rates(model: Model) -> bool:
    """Whether a network moves the amounts."""
    return bool(network_uses(model, [*model.rates, *model.dose_terms]))


class _Amounts:
    """Of drug, also where there are no samples and so a draw is free to do anything."""

    def __init__(self, model: Model, study: Study, etas: Floats) -> None:
        probes = probe(study.records, study.starts, len(model.compartments), with_ages=False)
        study = at_probes(model, study, probes)
        guard, everywhere = NegativeAmounts(model, study), np.ones(len(study.records), bool)
        job = open_job(model, study, Options(), [*guard.outputs, MEAN], everywhere)
        self._engine, self._etas = in_classes(job, 0), etas
        # Half the overshoot at which a simulation stops, which leaves room for other subjects.
        floors = guard.floors.repeat(np.diff(study.starts), axis=0) / 2
        self._floors = np.fmin(floors, 2 * self._at(parameter_vector(model)))

    def _at(self, vector: Floats) -> Floats:
        return self._engine.solve(np.arange(len(self._etas)), vector, self._etas).jets[:, :-1, 0, 0]

    def are_possible(self, vector: Floats) -> bool:
        return not (self._at(vector) < self._floors).any()


class Ridge:
    def __init__(self, fit: Fit, tangent: Tangent) -> None:
        model, study, etas = fit.model, fit.study, fit.sheets["etas"]
        job = open_job(model, study, Options(), [MEAN], study.observed, True, step_budget=True)
        self._engine, self._tangent = in_classes(job, 0), tangent
        self._subjects = distinct_subjects(study, etas, MOST_SUBJECTS)
        self._etas = np.zeros((len(self._subjects), job.job.etas.size))
        for k, name in enumerate(job.job.etas.names):
            self._etas[:, k] = np.nan_to_num(etas[name][self._subjects]) if name in etas else 0.0

        self._estimates = parameter_vector(model)
        self._fitted, effects = self._predictions(self._estimates), self._slopes(self._estimates)
        errors = np.linalg.norm(effects, axis=1)
        # A row that is known almost exactly, such as one before any dose, must not rule the rest.
        weights = 1 / (errors + (np.median(errors[errors > 0]) if errors.any() else 1.0))
        self._weights = weights / (np.linalg.norm(weights * errors) or 1.0)
        self._effects = self._weights[:, None] * effects
        self._amounts = _Amounts(model, study.select(self._subjects), self._etas)

    def _predictions(self, vector: Floats) -> Floats:
        jets, _, status = self._engine.solve(self._subjects, vector, self._etas)
        return jets[:, 0, 0, 0] + (np.nan if status.any() else 0.0)

    def _slopes(self, vector: Floats) -> Floats:
        """Of the predictions, by the normals."""
        directions, first = self._tangent.transform.directions, 1 + self._etas.shape[1]
        jets, _, status = self._engine.solve(self._subjects, vector, self._etas, 1, directions)
        by_parameters = jets[:, 0, 0, first : first + len(directions)]
        slopes = by_parameters @ self._tangent.slopes(vector)[directions]
        return slopes + (np.nan if status.any() else 0.0)

    @np.errstate(all="ignore")
    def vector(self, normals: Floats) -> Floats | None:
        """By Levenberg-Marquardt steps from the estimates, of which the first is the plain draw.
        None if they do not get near, or the draw makes an amount of drug negative."""
        wanted = self._effects @ normals
        vector, slopes, missed, left = self._estimates, self._effects, wanted, normals
        damping, cost = PULL, wanted @ wanted + PULL * normals @ normals
        for _ in range(MOST_STEPS):
            gram = slopes.T @ slopes + damping * np.eye(len(normals))
            step = np.linalg.solve(gram, slopes.T @ missed + PULL * left)
            if not np.isfinite(step).all():
                break
            tried = self._tangent.vector(step, vector)
            misses = wanted - self._weights * (self._predictions(tried) - self._fitted)
            if misses @ misses < NEAR**2 * max(wanted @ wanted, 1):
                return tried if self._amounts.are_possible(tried) else None
            if (lower := misses @ misses + PULL * np.sum((left - step) ** 2)) < cost:
                vector, missed, left, cost = tried, misses, left - step, lower
                slopes, damping = (
                    self._weights[:, None] * self._slopes(vector),
                    max(damping / 3, PULL),
                )
            else:
                damping *= 4
        return None
