"""The OFV of a model with `$MIXTURE`: an ordinary objective for each class, combined by subject.

With the share s and the contribution OFV_c of each class, a subject contributes
`-2 log sum(s_c exp(-OFV_c / 2))`. The terms of that sum, scaled to a total of 1, are the classes'
probabilities given the subject's data, and they weight the gradients and the expected Hessians.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from pkdsl.data.shares import Shares
from pkdsl.engines.classes import in_classes
from pkdsl.engines.contract import NO_DIRECTIONS, Engine, Floats
from pkdsl.likelihood.integration.chains import Chains
from pkdsl.likelihood.marginal.exact import ImportanceSampling, IntegratedPoint
from pkdsl.likelihood.marginal.laplace import TRUSTED
from pkdsl.likelihood.marginal.objective import TIGHT, Objective, Point
from pkdsl.likelihood.penalty import Penalty
from pkdsl.likelihood.transform import Position

IMPROBABLE = 0.01
"""A class with less than this probability is no cause for a warning about a subject."""


@dataclass(frozen=True, eq=False)
class MixedPoint(Point):
    """In `modes`, the classes' `z` stand side by side, and their `design` below one another."""

    parts: tuple[Point, ...]
    """Each class's own point, as if every subject were in it."""
    probabilities: Floats
    """By subject and class. A class under which a subject has no likelihood has 0."""


class Mixed(Objective):
    """Its own `engine` deals the subjects among the classes at random. That serves the pooled fits
    which find starting values, since it gives every class's thetas some data."""

    def __init__(self, marginal: type[Objective], engine: Engine, *settings: Any) -> None:
        model, study = engine.job.model, engine.job.study
        self.shares = Shares(model, study)
        self.shares.check_for_fit()
        count = len(self.shares.mixture.classes)
        dealt = np.random.default_rng(0).permutation(len(study.ids)) % count
        super().__init__(in_classes(engine, dealt), *settings)
        self.parts = [marginal(in_classes(engine, k), *settings) for k in range(count)]
        for part in self.parts:
            part.penalty, part.is_one_class = Penalty(replace(model, priors=())), True

    def evaluate(self, x: Floats, near: Point | None = None, tolerance: float = TIGHT) -> Point:
        return self._mixed([part.evaluate(x, own, tolerance) for part, own in self._paired(near)])

    def evaluate_from(self, x: Floats, z: Floats) -> Point:
        starts = zip(self.parts, np.hsplit(z, len(self.parts)), strict=True)
        return self._mixed([part.evaluate_from(x, own) for part, own in starts])

    def with_best_modes(self, point: Point) -> Point:
        """A subject fits poorly in the wrong classes, which is no sign of a wrong mode there."""
        pairs, poor = self._paired(point), self.subjects
        for part, own in pairs if self.etas else ():
            search = part.mode_search(part.engine, own.position, self.subjects, 1, NO_DIRECTIONS)
            poor = poor[search.fits_poorly(poor, own.modes.part(poor))] if len(poor) else poor
        best = [
            part.with_best_modes_of(own, self.subjects, poor) if not part.method.is_exact else own
            for part, own in pairs
        ]
        return point if best == list(_mixed(point).parts) else self._mixed(best)

    def for_curvature(self, point: Point) -> Point:
        return self._mixed([part.for_curvature(own) for part, own in self._paired(point)])

    def class_probabilities(self, point: Point) -> Floats:
        return _mixed(point).probabilities

    def conditional_estimates(self, point: Point) -> tuple[Floats, Floats]:
        """Under each subject's likeliest class."""
        by_class = [part.conditional_estimates(own) for part, own in self._paired(point)]
        likeliest = _mixed(point).probabilities.argmax(axis=1), self.subjects
        etas, covariances = (np.array(arrays)[likeliest] for arrays in zip(*by_class, strict=True))
        return etas, covariances

    def warnings(self, point: Point) -> list[str]:
        parts, probabilities = _mixed(point).parts, _mixed(point).probabilities
        is_flat = np.array([p.contributions.curvatures.min(1, initial=1) < TRUSTED for p in parts])
        sizes = zip(self.shares.mixture.classes, probabilities.sum(axis=0), strict=True)
        found = [
            f"no subject is likely to be in the class {name}: the data may not support it"
            for name, expected in sizes
            if expected < 0.5 and len(self.subjects) > 1
        ]
        if ids := self.ids((is_flat.T & (probabilities > IMPROBABLE)).any(axis=1)):
            found.append(
                f"Laplace's approximation is poor for ID {ids}, whose mode is nearly flat, so the"
                " OFV has the integral there"
            )
        return found

    def combined(
        self, position: Position, ofvs: Floats, scores: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """From the OFVs and the scores by subject and class, each subject's OFV, score and
        probabilities. The OFV is infinite where the shares are not valid."""
        shares, slopes = self._shares(position)
        is_possible = np.isfinite(ofvs + scores.sum(axis=2)) & (shares > 0)
        is_possible &= self.shares.are_valid(shares)[:, None]
        divisors = np.where(is_possible, shares, 1.0)
        terms = np.where(is_possible, np.log(divisors) - ofvs / 2, -np.inf)
        totals = np.logaddexp.reduce(terms, axis=1)
        probabilities = np.exp(terms - np.where(totals > -np.inf, totals, 0)[:, None])
        joint = np.where(is_possible[..., None], scores - 2 * slopes / divisors[..., None], 0)
        return -2 * totals, np.einsum("ic,ick->ik", probabilities, joint), probabilities

    def _shares(self, position: Position) -> tuple[Floats, Floats]:
        """With their slopes by the coordinates."""
        shares, slopes = self.shares.at(position.parameters)
        return shares, slopes @ position.slopes[self.shares.moving]

    def _paired(self, point: Point | None) -> list[tuple[Any, Any]]:
        """Each class's objective with its own point."""
        points = _mixed(point).parts if point else [None] * len(self.parts)
        return list(zip(self.parts, points, strict=True))

    def _mixed(self, parts: Sequence[Point]) -> Point:
        first = parts[0]
        ofvs, scores, probabilities = self.combined(
            first.position,
            np.stack([part.contributions.ofvs for part in parts], axis=1),
            np.stack([part.scores for part in parts], axis=1),
        )
        self.evaluations += 1
        designs = [
            self._weighted_design(part, weights > IMPROBABLE)
            for part, weights in zip(parts, probabilities.T, strict=True)
        ]
        modes = first.modes._replace(
            values=ofvs,
            z=np.hstack([part.modes.z for part in parts]),
            eta=np.array([p.modes.eta for p in parts])[probabilities.argmax(1), self.subjects],
            design=np.concatenate(designs),
        )
        ofv, gradient = self.totals(first.position, ofvs, scores)
        contributions = first.contributions._replace(ofvs=ofvs)
        own = (ofv, scores, gradient, modes, contributions, first.is_rough)
        return MixedPoint(first.position, *own, tuple(parts), probabilities)

    def _weighted_design(self, part: Point, weights: Floats) -> Floats:
        """Such that each subject's information about the parameters is multiplied by its weight."""
        by_row = np.repeat(weights, np.diff(self.engine.job.starts)).astype(float)[:, None, None]
        design = np.where(by_row > 0, part.modes.design, 0.0)
        design[:, :, self.etas :] *= np.sqrt(by_row)
        return design

    def _information(self, point: Point) -> Floats:
        """As if the classes were observed, with each subject shared among them."""
        shares, slopes = self._shares(point.position)
        scaled = slopes / np.sqrt(np.where(shares > 0, shares, np.inf))[..., None]
        hessian = 2 * np.einsum("ick,icl->kl", scaled, scaled)
        for (part, own), weights in zip(
            self._paired(point), _mixed(point).probabilities.T, strict=True
        ):
            if not weights.sum() > 0:
                continue
            counts = (weights > 0)[:, None, None]
            factors = np.where(counts, own.contributions.covariance_factors, 0)
            informations = np.where(counts, own.contributions.marginal_informations, 0)
            # Omega's information is the subjects' number times the square of their mean.
            informations *= weights[:, None, None] / np.sqrt(weights.mean())
            weighted = replace(
                own,
                modes=own.modes._replace(design=self._weighted_design(own, weights)),
                contributions=own.contributions._replace(
                    covariance_factors=factors, marginal_informations=informations
                ),
            )
            hessian += part.information(weighted)
        if self.penalty:
            hessian += self.penalty.information(self.transform, point.position)
        return hessian


class ExactMixed(Mixed, ImportanceSampling):
    def adapted(self, x: Floats, near: Point | None = None, coarseness: float = 1.0) -> Point:
        return self._mixed([part.adapted(x, own, coarseness) for part, own in self._paired(near)])

    def is_integrated(self, point: Point) -> bool:
        return point.ofv < np.inf and any(_integrated(point))

    def is_thinned(self, point: Point) -> bool:
        return any(own.correction for _, own in _integrated(point))

    def has_misled(self, end: Point, adapted: Point) -> bool:
        pairs = zip(self._paired(end), _mixed(adapted).parts, strict=True)
        return any(part.has_misled(own, new) for (part, own), new in pairs)

    def chains(self, point: Point, random: np.random.Generator) -> "MixedChains":
        pairs = self._paired(point)
        chains = {k: Chains(pairs[k][0], own.nodes, random) for k, own in _integrated(point)}
        return MixedChains(self, chains)

    def errors(self, point: Point) -> tuple[Floats, Floats]:
        """The classes' errors add up, since their nodes come from one seed."""
        errors = np.zeros((2, len(self.subjects)))
        for k, own in _integrated(point):
            weights = _mixed(point).probabilities[:, k]
            errors += np.where(weights > 0, weights * np.array(super().errors(own)), 0)
        return errors[0], errors[1]

    def warnings(self, point: Point) -> list[str]:
        return [*Mixed.warnings(self, point), *ImportanceSampling.warnings(self, point)]


class MixedChains:
    """For SAEM, chains in each class. Their proposals also estimate each class's likelihood."""

    def __init__(self, objective: Mixed, chains: dict[int, Chains]) -> None:
        self.objective, self.chains = objective, chains

    def step(self, position: Position) -> Floats:
        ofvs = np.full((len(self.objective.subjects), len(self.objective.parts)), np.inf)
        scores = np.zeros((*ofvs.shape, len(position.x)))
        for k, chains in self.chains.items():
            scores[:, k] = chains.step(position)
            ofvs[:, k] = chains.ofvs
        return self.objective.combined(position, ofvs, scores)[1]


def _mixed(point: Point) -> MixedPoint:
    return cast(MixedPoint, point)


def _integrated(point: Point) -> list[tuple[int, IntegratedPoint]]:
    """All classes' points, unless there are no etas or no subject can be in a class."""
    return [(k, p) for k, p in enumerate(_mixed(point).parts) if isinstance(p, IntegratedPoint)]


def mixed(marginal: type[Objective], engine: Engine, *settings: Any) -> Objective:
    """`settings` are an objective's other arguments."""
    kind = ExactMixed if issubclass(marginal, ImportanceSampling) else Mixed
    return kind(marginal, engine, *settings)
