"""The objective function of each method, with its exact gradient and expected Hessian."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from enum import Enum
from functools import cache
from time import perf_counter
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from pkdsl.engines.contract import NO_DIRECTIONS, Engine, Floats, Integers
from pkdsl.likelihood.families.normal import MEASURED
from pkdsl.likelihood.marginal.contributions import explain, predict_modes, take_shares
from pkdsl.likelihood.marginal.laplace import use_full_hessian
from pkdsl.likelihood.modes.search import (
    ConditionalModes,
    ModeSearch,
    Solver,
    population_solver,
    scratch_for,
)
from pkdsl.likelihood.transform import Position, Transform

TIGHT = 1e-9
"""The decrease that a converged search for a mode may still promise."""

ROUGH = 1e-4
"""With modes no better than this, as far from the minimum, a coarse solver is enough too."""

BATCH_DOUBLES = 250_000
"""About the size of a batch's jets, so that they stay in the processor's cache."""

WORTH_THREADS = 1e-3
"""Seconds. For less work than this, waking another thread costs more than it saves."""

Result = TypeVar("Result")


class Method(Enum):
    FO = "FO"
    FOCE = "FOCE"
    FOCEI = "FOCEI"
    LAPLACE = "LAPLACE"
    POOLED = "POOLED"


class Contributions(NamedTuple):
    """By subject."""

    ofvs: Floats
    by_directions: Floats
    by_factor: Floats
    spreads: Floats
    """`spreads @ spreads.T` is the conditional covariance of the etas."""
    remainders: Floats
    """`G' C^-1 G` of the linearised model."""


@dataclass(frozen=True, eq=False)
class Point:
    position: Position
    ofv: float
    """Infinite if a subject could not be solved; nothing else is then meaningful."""
    scores: Floats
    """Each subject's gradient, by coordinate."""
    gradient: Floats
    modes: ConditionalModes
    contributions: Contributions
    softenings: Floats
    """For each subject, how far its share is above Laplace's own (see `laplace.SOFTEST`)."""
    is_rough: bool
    """Whether a coarse solver gave it."""

    def unsoftened(self) -> "Point":
        shares = self.contributions._replace(ofvs=self.contributions.ofvs - self.softenings)
        return replace(self, ofv=self.ofv - float(self.softenings.sum()), contributions=shares)

    @property
    def x(self) -> Floats:
        return self.position.x


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """A forked process needs its own: it has none of the threads of its parent."""
    return ThreadPoolExecutor(threads, thread_name_prefix="pkdsl")


class Objective:
    """No result depends on the batches or threads: sums over subjects are taken at the end."""

    order = 2

    def __init__(
        self,
        engine: Engine,
        rows: NDArray[np.void],
        method: Method,
        interaction: bool,
        threads: int = 1,
        warm_start: bool = True,
    ) -> None:
        self.engine, self.rows, self.method = engine, rows, method
        self.interaction, self.threads, self.warm_start = interaction, threads, warm_start
        self.transform = Transform(engine.job.model, engine.job.etas)
        self.directions = self.transform.directions
        self.etas, self.subjects = engine.job.etas.size, np.arange(len(engine.job.study.ids))
        self.seeks_best = engine.job.model.settings.modes == "BEST"
        self._coarse = engine.coarse()
        counted = np.cumsum((rows["kind"] == MEASURED) & engine.job.model.settings.lntwopi)
        self._constants = np.log(2 * np.pi) * np.diff(np.append(0, counted)[engine.job.starts])
        """By subject, what `LNTWOPI` adds to the OFV."""
        self.evaluations = 0
        self._seconds = 0.0
        self._informed: tuple[Point | None, Floats] = None, np.zeros((0, 0))

    def evaluate(self, x: Floats, near: Point | None = None, tolerance: float = TIGHT) -> Point:
        """The modes are followed from those of `near`, or sought from zero."""
        position = self.transform.at(x)
        terms = self._empty_terms()
        if near is not None and self.etas:
            if self.warm_start and len(self.directions):
                change = near.position.slopes[self.directions] @ (x - near.x)
                predict_modes(
                    tuple(near.modes), change, position.factor, terms.z, scratch_for(self.etas)
                )
            else:
                terms.z[:] = np.linalg.lstsq(position.factor, near.modes.eta.T)[0].T
        return self._point(position, terms, tolerance)

    def evaluate_from(self, x: Floats, z: Floats) -> Point:
        """With the search for each mode started at `z`."""
        terms = self._empty_terms()
        terms.z[:] = z
        return self._point(self.transform.at(x), terms, TIGHT)

    def with_chosen_modes(self, point: Point) -> Point:
        """For a point whose modes were sought from zero, those that `MODES` asks for."""
        return self.with_best_modes(point) if self.seeks_best else point

    def with_best_modes(self, point: Point) -> Point:
        """The same point if no subject has a better mode."""
        if not self.etas or self.method is Method.FO:
            return point
        position, terms, coarse = point.position, self._empty_terms(), self._coarse
        terms.z[:], terms.values[:] = point.modes.z, point.modes.values

        def search(batch: slice) -> int:
            subjects = self.subjects[batch]
            fine, rough = (
                self._search(e, position, subjects, 1, NO_DIRECTIONS) for e in (self.engine, coarse)
            )
            return fine.better_starts(subjects, terms.part(batch), rough)

        return self.evaluate_from(point.x, terms.z) if sum(self._in_batches(search)) else point

    def _empty_terms(self) -> ConditionalModes:
        lanes = self.etas + len(self.directions)
        return ConditionalModes.empty(len(self.subjects), self.etas, lanes, len(self.rows))

    def _point(self, position: Position, terms: ConditionalModes, tolerance: float) -> Point:
        count, square = len(self.subjects), (self.etas, self.etas)
        by_directions = np.empty((count, len(self.directions)))
        shares = Contributions(np.empty(count), by_directions, *np.empty((3, count, *square)))

        softenings = np.zeros(count)
        engine = self._coarse if tolerance >= ROUGH else self.engine

        def work(batch: slice) -> None:
            subjects, part = self.subjects[batch], terms.part(batch)
            search = self._search(engine, position, subjects, self.order, self.directions)
            search.run(subjects, part, tolerance)
            mine = Contributions(*(array[batch] for array in shares))
            take_shares(tuple(part), tuple(mine), position.factor, scratch_for(self.etas))
            if self.method is Method.LAPLACE and self.etas:
                softenings[batch], by_factor = use_full_hessian(search, subjects, part)
                # The expected Hessian keeps the spreads and remainders of the linearised model.
                unused = np.empty((2, *by_factor.shape))
                take_shares(
                    tuple(part), (*mine[:3], *unused), position.factor, scratch_for(self.etas)
                )
                mine.by_factor[:] += by_factor

        self._in_batches(work)
        self.evaluations += 1
        shares.ofvs[:] += self._constants
        scores = by_directions @ position.slopes[self.directions]
        factor_slopes = position.factor_slopes.reshape(-1 if self.etas else 0, self.etas**2)
        scores[:, self.transform.of_omega] += (
            shares.by_factor.reshape(count, self.etas**2) @ factor_slopes.T
        )
        ofv, gradient = float(shares.ofvs.sum()), scores.sum(axis=0)
        ofv = ofv if np.isfinite(ofv + gradient.sum()) else np.inf
        return Point(
            position, ofv, scores, gradient, terms, shares, softenings, engine is not self.engine
        )

    def solver(
        self, engine: Engine, parameters: Floats, order: int, directions: Integers
    ) -> Solver:
        return lambda subjects, etas: engine.solve(subjects, parameters, etas, order, directions)

    def _search(
        self,
        engine: Engine,
        position: Position,
        subjects: Integers,
        order: int,
        directions: Integers,
    ) -> ModeSearch:
        solver = self.solver(engine, position.parameters, order if self.etas else 1, directions)
        if self.etas and not self.interaction:
            solver = population_solver(engine, solver, subjects, self.method is Method.FO)
        return ModeSearch(engine, self.rows, solver, position.factor)

    def _in_batches(self, work: Callable[[slice], Result]) -> list[Result]:
        count = len(self.subjects)
        doubles = 2 * len(self.rows) * (1 + self.etas) * (8 + self.etas + len(self.directions))
        threads = self.threads if self._seconds > WORTH_THREADS else 1
        pieces = min(count, threads * -(-doubles // (BATCH_DOUBLES * threads)))
        batches = [slice(count * k // pieces, count * (k + 1) // pieces) for k in range(pieces)]
        began, work = perf_counter(), np.errstate(all="ignore")(work)  # each thread has its own
        results = list(
            _pool(threads, os.getpid()).map(work, batches) if threads > 1 else map(work, batches)
        )
        self._seconds = (perf_counter() - began) * threads
        return results

    def information(self, point: Point) -> Floats:
        """The expected Hessian of the OFV by the coordinates, for the linearised model.

        It is positive semi-definite, and singular just where the data cannot tell parameters apart.
        Its terms between omega and the rest are left out.
        """
        if self._informed[0] is not point:
            self._informed = point, self._information(point)
        return self._informed[1].copy()

    def _information(self, point: Point) -> Floats:
        position, size, design = point.position, self.etas, point.modes.design
        slopes = position.slopes[self.directions]
        own = design.reshape(2 * len(design), design.shape[2])[:, size:] @ slopes
        information = own.T @ own
        if size:
            explained = np.zeros((len(self.subjects), size, len(self.directions)))
            explain(
                design,
                self.engine.job.starts,
                point.contributions.spreads,
                explained,
                scratch_for(size),
            )
            explained = explained.reshape(len(explained) * size, len(slopes)) @ slopes
            information -= explained.T @ explained
        hessian = 2 * information
        if len(position.factor_slopes):
            half = position.factor_slopes @ position.factor.T
            moved = point.contributions.remainders.mean(axis=0) @ (half + half.transpose(0, 2, 1))
            block = self.transform.of_omega
            hessian[block, block] += len(self.subjects) * np.einsum("kab,lba->kl", moved, moved)
        return hessian
