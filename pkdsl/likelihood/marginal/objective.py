"""The OFV of FO, FOCE, FOCEI and pooled fits, with its exact gradient and expected Hessian.

Every marginal likelihood starts from the subjects' conditional modes, so the others are subclasses
that replace `integrate`. docs/methods.md has the formulas.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from pkdsl.engines.contract import NO_DIRECTIONS, Engine, Floats, Integers
from pkdsl.engines.occasions import PieceEngine, is_worth_cutting
from pkdsl.engines.samples import Samples, unconditioned
from pkdsl.engines.threads import on_threads
from pkdsl.likelihood.families.normal import GIVEN, MEASURED
from pkdsl.likelihood.marginal.contributions import (
    absorbed_by_etas,
    fill_contributions,
    predict_modes,
)
from pkdsl.likelihood.modes.newton import scratch_for
from pkdsl.likelihood.modes.search import ConditionalModes, ModeSearch, Solver, without_interaction
from pkdsl.likelihood.penalty import Penalty
from pkdsl.likelihood.transform import Position, Transform
from pkdsl.model.methods import FOCE, Method

TIGHT = 1e-9
"""The predicted decrease at which the search for a mode ends."""

ROUGH = 1e-4
"""The same, far from the optimum. With modes no better than this, a coarse solver is enough too."""

BATCH_DOUBLES = 250_000
"""About the size of a batch's derivatives, so that they stay in the processor's cache."""

WORTH_THREADS = 1e-3
"""Seconds. For less work than this, waking another thread costs more than it saves."""

Result = TypeVar("Result")


class Contributions(NamedTuple):
    """What each subject adds to the OFV, its gradient and its expected Hessian."""

    ofvs: Floats
    by_directions: Floats
    """The gradient by the parameters that the predictions or their variances depend on."""
    by_factor: Floats
    """The gradient by the entries of L, where `Omega = L L'`."""
    covariance_factors: Floats
    """Times its own transpose, this is the conditional covariance of the etas."""
    marginal_informations: Floats
    """`G' C^-1 G` of the linearised model: what the data say of a shift in the etas' mean."""
    curvatures: Floats
    """Under Laplace's method, the eigenvalues of half the joint objective's Hessian by z."""


@dataclass(frozen=True, eq=False)
class Point:
    """The objective function at one value of the parameters."""

    position: Position
    ofv: float
    """With the penalty of `$PRIOR`, as the gradient is. It is infinite if a subject could not be
    solved, and nothing else is then meaningful."""
    scores: Floats
    """Each subject's gradient, by coordinate."""
    gradient: Floats
    modes: ConditionalModes
    contributions: Contributions
    is_rough: bool
    """Whether a coarse solver gave it."""

    @property
    def x(self) -> Floats:
        return self.position.x


class Objective:
    """No result depends on the batches or threads: sums over subjects are taken at the end."""

    order = 2
    """Of the derivatives that the engine is asked for."""

    is_one_class = False
    """Whether it is one class of a mixture, under which some subjects may have no likelihood."""

    def __init__(
        self,
        engine: Engine,
        rows: NDArray[np.void],
        method: Method,
        interaction: bool,
        threads: int = 1,
        warm_start: bool = True,
        seed: int = 0,
    ) -> None:
        self.engine, self.rows, self.method = engine, rows, method
        self.interaction, self.threads, self.warm_start = interaction, threads, warm_start
        self.seed = seed
        """Of the nodes, where subjects are integrated by sampling."""
        self.transform = Transform(engine.job.model, engine.job.etas)
        self.directions = self.transform.directions
        self.penalty = Penalty(engine.job.model)
        self.etas, self.subjects = engine.job.etas.size, np.arange(len(engine.job.study.ids))
        self.seeks_best = engine.job.model.settings.modes == "BEST"
        self.samples = None if engine.job.measured is None else Samples.of(engine.job)
        """Where rows share residual errors."""
        self.evaluations = 0
        counted = np.cumsum((rows["kind"] == MEASURED) & engine.job.model.settings.lntwopi)
        self.constants = np.log(2 * np.pi) * np.diff(np.append(0, counted)[engine.job.starts])
        """By subject, what `LNTWOPI` adds to the OFV."""
        self._has_variances = bool((rows["kind"] != GIVEN).any())
        self._coarse = engine.coarse()
        self._pieces: dict[Engine, PieceEngine] = {}
        if (
            self.order == 2
            and interaction
            and not method.is_linearised
            and is_worth_cutting(engine.job)
        ):
            pieces = PieceEngine(engine)
            self._pieces = {self._coarse: pieces.coarse(), engine: pieces}
        self._seconds = 1e-6 * len(rows)
        """Of the last work in batches. This is a guess at the first."""
        self._last_information: tuple[Point | None, Floats] = None, np.zeros((0, 0))

    def evaluate(self, x: Floats, near: Point | None = None, tolerance: float = TIGHT) -> Point:
        """The modes are followed from those of `near`, or sought from zero."""
        position, modes = self.transform.at(x), self._empty_modes()
        if near is not None and self.etas:
            if self.warm_start:
                change = near.position.slopes.dot(x - near.x)[self.directions]
                scratch = scratch_for(self.etas)
                predict_modes(tuple(near.modes), change, position.factor, modes.z, scratch)
            else:
                modes.z[:] = np.linalg.lstsq(position.factor, near.modes.eta.T)[0].T
        return self.completed(self._point(position, modes, tolerance), near)

    def evaluate_from(self, x: Floats, z: Floats) -> Point:
        """With the search for each mode started at `z`."""
        modes = self._empty_modes()
        modes.z[:] = z
        return self.completed(self._point(self.transform.at(x), modes, TIGHT), None)

    def completed(self, point: Point, near: Point | None) -> Point:
        """For what a subclass does once all batches are in."""
        return point

    def with_chosen_modes(self, point: Point) -> Point:
        """For a point whose modes were sought from zero, those that `MODES` asks for."""
        return self.with_best_modes(point) if self.seeks_best else point

    def with_best_modes(self, point: Point) -> Point:
        """The same point if no subject has a better mode."""
        return self.with_best_modes_of(point, self.subjects)

    def with_best_modes_of(
        self, point: Point, chosen: Integers, scattered: Integers | None = None
    ) -> Point:
        """As `with_best_modes`, for only these subjects, in rising order. Not for a mixture.
        Only those in `scattered`, by default all, may also try points all over the prior."""
        if not self.etas or self.method.is_linearised:
            return point
        position, z = point.position, point.modes.z.copy()

        def search(batch: slice) -> int:
            own = chosen[slice(*chosen.searchsorted((batch.start, batch.stop)))]
            if not len(own):
                return 0
            fine, coarse = (
                self.mode_search(engine, position, self.subjects[batch], 1, NO_DIRECTIONS)
                for engine in (self.engine, self._coarse)
            )
            modes = ConditionalModes.empty(len(own), self.etas, self.etas)
            modes.z[:], modes.values[:] = z[own], point.modes.values[own]
            found = fine.better_starts(
                own, modes, coarse, scattered is None or np.isin(own, scattered)
            )
            z[own] = modes.z
            return found

        return self.evaluate_from(point.x, z) if sum(self.in_batches(search)) else point

    def integrate(
        self, search: ModeSearch, subjects: Integers, modes: ConditionalModes, out: Contributions
    ) -> None:
        """Fill the contributions of a batch of subjects whose modes have been found."""
        fill_contributions(tuple(modes), out[:5], search.factor, scratch_for(self.etas))

    def for_curvature(self, point: Point) -> Point:
        """The point from which to take differences of the gradient, with its modes exact."""
        return self.evaluate(point.x, point, 1e-14)

    def figures(self, point: Point) -> dict[str, float]:
        """Further entries of `result.json`."""
        return {}

    def warnings(self, point: Point) -> list[str]:
        """Where the method's approximation is known to be poor."""
        return []

    def conditional_estimates(self, point: Point) -> tuple[Floats, Floats]:
        """By subject, the etas and their covariance. FO has none of its own, and takes FOCE's."""
        if self.method.is_linearised:
            posthoc = Objective(self.engine, self.rows, FOCE, False, self.threads)
            point = posthoc.with_chosen_modes(posthoc.evaluate(point.x))
        factors = point.contributions.covariance_factors
        return point.modes.eta, factors @ factors.mT

    def class_probabilities(self, point: Point) -> Floats | None:
        """For a mixture, by subject and class."""
        return None

    def integrable(self, point: Point) -> Integers:
        """The subjects whose integrals are worth taking: none, once the OFV has to be infinite."""
        if point.ofv < np.inf:
            return self.subjects
        is_solved = np.isfinite(point.contributions.ofvs + point.scores.sum(axis=1))
        return self.subjects[is_solved & self.is_one_class]

    def ids(self, is_marked: NDArray[np.bool_]) -> str:
        """The first few of the marked subjects, for a message."""
        ids = self.engine.job.study.ids[is_marked]
        return ", ".join([*ids[:5], "..."] if len(ids) > 5 else ids)

    def _empty_modes(self) -> ConditionalModes:
        variables = self.etas + len(self.directions)
        return ConditionalModes.empty(len(self.subjects), self.etas, variables, len(self.rows))

    def _point(self, position: Position, modes: ConditionalModes, tolerance: float) -> Point:
        count, size = len(self.subjects), self.etas
        contributions = Contributions(
            np.empty(count),
            np.empty((count, len(self.directions))),
            np.empty((count, size, size)),
            np.empty((count, size, size)),
            np.empty((count, size, size)),
            np.empty((count, size)),
        )
        contributions.curvatures.fill(1.0)
        engine = self._coarse if tolerance >= ROUGH else self.engine

        def work(batch: slice) -> None:
            subjects, own, out = self.subjects[batch], modes, contributions
            if len(subjects) < count:
                own, out = modes.part(batch), Contributions._make(a[batch] for a in contributions)
            search = self.mode_search(engine, position, subjects, self.order, self.directions)
            search.run(subjects, own, tolerance)
            self.integrate(search, subjects, own, out)

        self.in_batches(work)
        self.evaluations += 1
        np.add(contributions.ofvs, self.constants, contributions.ofvs)
        scores = self.scores(position, contributions)
        ofv, gradient = self.totals(position, contributions.ofvs, scores)
        is_rough = engine is not self.engine
        return Point(position, ofv, scores, gradient, modes, contributions, is_rough)

    def totals(self, position: Position, ofvs: Floats, scores: Floats) -> tuple[float, Floats]:
        """What is minimised, and its gradient: the sums over the subjects, and the priors."""
        ofv, gradient = float(np.add.reduce(ofvs)), np.add.reduce(scores)
        if self.penalty:
            penalty, slopes = self.penalty.at(position)
            ofv, gradient = ofv + penalty, gradient + slopes
        return ofv if math.isfinite(ofv + sum(gradient.tolist())) else np.inf, gradient

    def scores(self, position: Position, contributions: Contributions) -> Floats:
        """The gradients by the coordinates."""
        count, entries = len(contributions.ofvs), self.etas**2
        scores = contributions.by_directions.dot(position.slopes.take(self.directions, 0))
        factor_slopes = position.factor_slopes.reshape(-1 if entries else 0, entries)
        by_factor = contributions.by_factor.reshape(count, entries)
        scores[:, self.transform.of_omega] += by_factor.dot(factor_slopes.T)
        return scores

    def solver(
        self, engine: Engine, parameters: Floats, order: int, directions: Integers
    ) -> Solver:
        return lambda subjects, etas: engine.solve(subjects, parameters, etas, order, directions)

    def mode_search(
        self,
        engine: Engine,
        position: Position,
        subjects: Integers,
        order: int,
        directions: Integers,
    ) -> ModeSearch:
        plain = unconditioned(engine)
        solver = self.solver(plain, position.parameters, order if self.etas else 1, directions)
        if self.etas and not self.interaction and self._has_variances:
            solver = without_interaction(engine, solver, subjects, self.method.is_linearised)
        if self.samples:
            solver = self.samples.conditioning(solver)
        pieces, in_pieces = self._pieces.get(engine), None
        if pieces:
            in_pieces = partial(pieces.solve, position.parameters, order, directions)
        return ModeSearch(engine, self.rows, solver, position.factor, in_pieces)

    def in_batches(self, work: Callable[[slice], Result]) -> list[Result]:
        """Over runs of consecutive subjects, on several threads if the last work was long."""
        count = len(self.subjects)
        etas = len(self.engine.job.model.etas) if self._pieces else self.etas
        doubles = 2 * len(self.rows) * (1 + etas) * (8 + etas + len(self.directions))
        threads = self.threads if self._seconds > WORTH_THREADS else 1
        pieces = min(count, threads * -(-doubles // (BATCH_DOUBLES * threads)))
        batches = [slice(count * k // pieces, count * (k + 1) // pieces) for k in range(pieces)]
        began = perf_counter()
        results = on_threads(work, batches, threads)
        self._seconds = (perf_counter() - began) * threads
        return results

    def information(self, point: Point) -> Floats:
        """The expected Hessian of the OFV by the coordinates, for the linearised model.

        It is positive semi-definite, and singular just where the data cannot tell parameters apart.
        Its terms between omega and the rest are left out.
        """
        if self._last_information[0] is not point:
            self._last_information = point, self._information(point)
        return self._last_information[1].copy()

    def _information(self, point: Point) -> Floats:
        position, size, design = point.position, self.etas, point.modes.design
        slopes, count = position.slopes.take(self.directions, 0), len(self.subjects)
        hessian = _square(design.reshape(2 * len(design), design.shape[2]), size, slopes)
        if size:
            absorbed, crossed = np.empty((count, size, len(slopes))), np.empty((size, len(slopes)))
            factors, starts = point.contributions.covariance_factors, self.engine.job.starts
            absorbed_by_etas(design, starts, factors, absorbed, crossed)
            hessian -= _square(absorbed.reshape(count * size, len(slopes)), 0, slopes)
        hessian *= 2.0
        if entries := len(position.factor_slopes):
            # For each subject, trace(M dOmega_k M dOmega_l), with M taken as the subjects' mean.
            half = position.factor_slopes @ position.factor.T
            products = np.add.reduce(point.contributions.marginal_informations) @ (half + half.mT)
            traces = products.reshape(entries, -1).dot(products.mT.reshape(entries, -1).T)
            hessian[self.transform.of_omega, self.transform.of_omega] += traces / count
        if self.penalty:
            hessian += self.penalty.information(self.transform, position)
        return hessian


def _square(rows: Floats, first: int, slopes: Floats) -> Floats:
    """`M'M` for `M = rows[:, first:] @ slopes`, in the order that takes less work."""
    if rows.shape[1] > 2 * slopes.shape[1]:
        moved = rows[:, first:] @ slopes
        return moved.T @ moved
    return slopes.T.dot(rows.T.dot(rows)[first:, first:]).dot(slopes)
