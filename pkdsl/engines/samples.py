"""Rows that share residual errors, as rows that are independent.

A sample's joint normal density is the product of each row's density given the rows before it. So
an engine that gives those conditional means and variances serves every likelihood of single rows.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sympy import Add, Expr

from pkdsl.compiled import entry_point, routine
from pkdsl.data.samples import first_sharers
from pkdsl.engines.classes import ClassEngine
from pkdsl.engines.contract import NO_DIRECTIONS, Engine, Floats, Integers, Job, Solution
from pkdsl.model.ir import Model, variance_symbol
from pkdsl.model.stages.program import slope_symbol

SINGULAR = 1e-12
"""A variance that conditioning cuts to this fraction of itself is zero, but for rounding."""


class Samples(NamedTuple):
    """By the job's wanted rows."""

    job_starts: Integers
    order: Integers
    """Each subject's rows, counted from its first: sample by sample, the measured ones first."""
    sizes: Integers
    """Along `order`, the size of the sample that begins there, and otherwise 0."""
    measured: Floats

    @classmethod
    def of(cls, job: Job) -> "Samples":
        assert job.measured is not None
        firsts = first_sharers(job.model, job.study, job.wanted)
        order = np.lexsort((np.isnan(job.measured), firsts))
        _, begins, counts = np.unique(firsts[order], return_index=True, return_counts=True)
        sizes = np.zeros(len(order), np.int64)
        sizes[begins] = counts
        offsets = job.starts[:-1].repeat(np.diff(job.starts))
        return cls(job.starts, order - offsets, sizes, job.measured)

    def conditioned(self, solution: Solution, subjects: Integers) -> Solution:
        """From the outputs of `SampleEngine.plain`, each row's mean and variance given others."""
        jets, starts, status = solution
        moments, size = jets[:, :2].copy(), self.sizes.max(initial=1)
        scratch = np.empty((size + 1, max(size, 3), *jets.shape[2:]))
        rows = self.job_starts[subjects], self.order, self.sizes, self.measured
        _condition(np.ascontiguousarray(jets), starts, rows, moments, scratch)
        return Solution(moments, starts, status)

    def conditioning(
        self, solve: Callable[[Integers, Floats], Solution]
    ) -> Callable[[Integers, Floats], Solution]:
        return lambda subjects, etas: self.conditioned(solve(subjects, etas), subjects)


class SampleEngine(Engine):
    """For a job whose outputs are `MEAN` and `VARIANCE`.

    `plain` gives those of each row by itself, then Y's slopes `h` by the shared errors, and then
    `Sigma h`. The covariance of two rows is the product of the one's `h` and the other's `Sigma h`.
    """

    def __init__(self, job: Job, plain: Engine, samples: Samples) -> None:
        super().__init__(job)
        self.plain, self.samples, self.tolerance = plain, samples, plain.tolerance

    def coarse(self) -> Engine:
        coarse = self.plain.coarse()
        return self if coarse is self.plain else SampleEngine(self.job, coarse, self.samples)

    def solve(
        self,
        subjects: Integers,
        parameters: Floats,
        etas: Floats,
        order: int = 0,
        directions: Integers = NO_DIRECTIONS,
        errors: Floats | None = None,
    ) -> Solution:
        solution = self.plain.solve(subjects, parameters, etas, order, directions, errors)
        return self.samples.conditioned(solution, subjects)


def sample_engine(job: Job, open_plain: Callable[[Job], Engine]) -> Engine:
    plain = replace(job, outputs=[*job.outputs, *covariance_outputs(job.model)], measured=None)
    return SampleEngine(job, open_plain(plain), Samples.of(job))


def covariance_outputs(model: Model) -> list[Expr]:
    """`h` and then `Sigma h`, over the shared errors. They go with the output `VARIANCE`."""
    slopes, products = [], []
    for names in (block.names for block in model.sigmas if block.per):
        for i, name in enumerate(names):
            entries = (
                variance_symbol(names[max(i, j)], names[min(i, j)]) for j in range(len(names))
            )
            slopes.append(slope_symbol(name))
            products.append(
                Add(*(e * slope_symbol(n) for e, n in zip(entries, names, strict=True)))
            )
    return [*slopes, *products]


def unconditioned(engine: Engine) -> Engine:
    """The engine whose means are the model's predictions."""
    if not engine.job.model.sample_column:
        return engine
    if isinstance(engine, ClassEngine):
        return ClassEngine(unconditioned(engine.plain), engine.classes)
    return engine.plain if isinstance(engine, SampleEngine) else engine


@entry_point()
def _condition(
    jets: Floats,
    starts: Integers,
    samples: tuple[Integers, Integers, Integers, Floats],
    moments: Floats,
    scratch: Floats,
) -> None:
    """Gaussian elimination on each sample's covariances, which `scratch[i, j]` holds for j < i."""
    firsts, order, sizes, measured = samples
    shared = (jets.shape[1] - 2) // 2
    inverse, slope, residual = scratch[-1, 0], scratch[-1, 1], scratch[-1, 2]
    for task in range(len(firsts)):
        first, start = firsts[task], starts[task]
        for place in range(first, first + starts[task + 1] - start):
            size = sizes[place]
            rows = order[place : place + size]
            for i in range(size):
                for j in range(i):
                    _set(scratch[i, j], scratch[i, j], 0.0)
                    for e in range(2, 2 + shared):
                        own, other = jets[start + rows[i], e], jets[start + rows[j], e + shared]
                        _add_product(scratch[i, j], 1.0, own, other)
            for k in range(size - 1):
                y, known = measured[first + rows[k]], moments[start + rows[k]]
                if not abs(y - known[0, 0, 0]) * known[1, 0, 0] < np.inf or known[1, 0, 0] <= 0:
                    continue
                _invert(inverse, known[1])
                _set(residual, known[0], -1.0)
                residual[0, 0] += y
                for i in range(k + 1, size):
                    later = moments[start + rows[i]]
                    _set(slope, slope, 0.0)
                    _add_product(slope, 1.0, scratch[i, k], inverse)
                    _add_product(later[0], 1.0, slope, residual)
                    _add_product(later[1], -1.0, slope, scratch[i, k])
                    for j in range(k + 1, i):
                        _add_product(scratch[i, j], -1.0, slope, scratch[j, k])
                    if later[1, 0, 0] < SINGULAR * jets[start + rows[i], 1, 0, 0]:
                        later[1, 0, 0] = 0.0


@routine
def _set(out: Floats, jet: Floats, factor: float) -> None:
    """A factor of 0 clears even a NaN."""
    for a in range(out.shape[0]):
        for b in range(out.shape[1]):
            out[a, b] = factor * jet[a, b] if factor else 0.0


@routine
def _add_product(out: Floats, factor: float, x: Floats, y: Floats) -> None:
    out[0, 0] += factor * x[0, 0] * y[0, 0]
    for b in range(1, out.shape[1]):
        out[0, b] += factor * (x[0, b] * y[0, 0] + x[0, 0] * y[0, b])
    for a in range(1, out.shape[0]):
        for b in range(1, out.shape[1]):
            cross = x[0, a] * y[0, b] + x[0, b] * y[0, a]
            out[a, b] += factor * (x[a, b] * y[0, 0] + x[0, 0] * y[a, b] + cross)


@routine
def _invert(out: Floats, x: Floats) -> None:
    w = 1 / x[0, 0]
    _set(out, x, -w * w)
    out[0, 0] = w
    for a in range(1, out.shape[0]):
        for b in range(1, out.shape[1]):
            out[a, b] += 2 * w * w * w * x[0, a] * x[0, b]
