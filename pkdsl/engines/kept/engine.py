"""Kept values that depend on parameters or amounts, as further inputs of an ordinary engine.

The inner engine takes each such value for an eta, and gives what each row leaves as one more
output. Solving again and again carries the values forward, and the chain rule then replaces the
derivatives by these *inputs* with those by the real etas and parameters.

A value that the solver reads has an eta for each time that it is set, as if drawn per occasion. One
that only `$ERROR` reads has a single eta at zero, and comes in row by row as a residual error does.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pkdsl.data.study import row_positions
from pkdsl.engines.contract import NO_DIRECTIONS, Engine, Floats, Integers, Job, Solution
from pkdsl.engines.kept.rows import Flags, KeptRows, with_threshold_rows
from pkdsl.errors import ModelError
from pkdsl.model.functions import symbol
from pkdsl.model.ir import Assignment, Block, Column, Kept
from pkdsl.model.parameters import parameter_symbols

MOST_INPUTS = 200
"""As many as a model may have etas. The cost of a fit grows with their square."""

MOST_DOUBLES = 10_000_000
"""Tasks whose inner jets would be larger are solved in parts."""


class _Input(NamedTuple):
    output: int
    """The inner output that gives it."""
    origins: Integers
    """For each row of the study, the row that leaves it, or -1."""
    in_solver: bool
    feeds: Flags
    """The rows where what is left for later may depend on it."""


class KeptEngine(Engine):
    def __init__(self, job: Job, open_job: Callable[[Job], Engine]) -> None:
        super().__init__(job)
        study, wanted = with_threshold_rows(job.model, job.study, job.wanted)
        rows = KeptRows(job.model, study, job.outputs, wanted)
        self._model, self._study = rows.model, rows.study
        self._subjects = np.arange(len(study.ids)).repeat(np.diff(study.starts))
        inputs = [
            _Input(number, column, in_solver, rows.by_updates[kept] | rows.feeds_back(kept))
            for number, (kept, sources) in enumerate(rows.origins.items(), len(job.outputs))
            for in_solver in [bool(rows.by_solver[kept].any())]
            for column in (self._as_occasions if in_solver else self._as_error)(kept, sources).T
        ]
        origins = np.array([each.origins for each in inputs], np.int64).reshape(-1, len(wanted)).T
        if origins.shape[1] > MOST_INPUTS:
            raise ModelError(
                f"{job.model.source}: the equations read values of KEPT that change"
                f" {origins.shape[1]} times in a subject, and {MOST_INPUTS} is the most\n"
                "help: read the amount itself in $DES, or keep the value on fewer records"
            )
        needed = wanted.copy()
        needed[origins[origins >= 0]] = True
        outputs = [*job.outputs, *(kept.update for kept in rows.origins)]
        inner = replace(job, model=self._model, study=self._study, outputs=outputs, wanted=needed)
        self.inner = self._opening = open_job(inner)
        self.tolerance = self.inner.tolerance
        self._is_asked = wanted[needed]
        self._outputs = np.array([each.output for each in inputs], np.int64)
        self._in_solver = np.array([each.in_solver for each in inputs], bool)
        places = np.cumsum(needed) - 1
        self._offsets = (places[origins] - places[:, None])[needed]
        """By row and input, how far away in the solution its origin is."""
        self._has_origin = origins[needed] >= 0
        is_read = np.array([each.feeds for each in inputs], bool).reshape(-1, len(wanted)).T[needed]
        self._levels = self._leveled(is_read & self._has_origin & (self._offsets < 0))
        if self._in_solver.any():
            firsts = np.isin(np.arange(len(wanted)), study.starts)
            self._opening = open_job(replace(inner, wanted=firsts))
        inner_symbols = parameter_symbols(self._model)
        self._places = np.array([inner_symbols.index(s) for s in parameter_symbols(job.model)])
        self._added = len(inner_symbols) - len(self._places)

    def _as_occasions(self, kept: Kept, origins: Integers) -> Integers:
        """Adds the etas. Returns the origin of each, on all of the subject's rows."""
        reading = origins >= 0
        distinct, which = np.unique(origins[reading], return_inverse=True)
        owners = self._subjects[distinct]
        numbers = np.arange(len(distinct)) - np.searchsorted(owners, owners)
        occasions = np.zeros(len(origins), np.int64)
        occasions[reading] = numbers[which]
        model, study, per = self._model, self._study, f"{kept.symbol.name}#occasion"
        eta = _eta_of(kept)
        self._model = replace(
            model,
            columns=(*model.columns, Column(per, "", "NOCB")),
            omegas=(*model.omegas, Block((eta,), ((1.0,),), per=per)),
            code=(Assignment(kept.symbol, symbol(eta), "PK"), *model.code),
        )
        self._study = replace(
            study,
            values=np.column_stack([study.values, occasions]),
            occasions=np.column_stack([study.occasions, occasions]),
        )
        table = np.full((len(study.ids), occasions.max() + 1), -1)
        table[owners, numbers] = distinct
        return table[self._subjects]

    def _as_error(self, kept: Kept, origins: Integers) -> Integers:
        model, value, shift = self._model, f"{kept.symbol.name}#value", _eta_of(kept)
        self._model = replace(
            model,
            omegas=(*model.omegas, Block((shift,), ((1.0,),))),
            sigmas=(*model.sigmas, Block((value,), ((1.0,),))),
            code=(Assignment(kept.symbol, symbol(value) + symbol(shift), "PK"), *model.code),
        )
        return origins[:, None]

    def _leveled(self, depends: np.ndarray) -> Integers:
        """For each row that is an origin, the length of the chain of origins behind it; else -1."""
        levels = np.full(len(depends), -1)
        rows, _ = np.nonzero(self._has_origin)
        for row in np.unique(rows + self._offsets[self._has_origin]):
            levels[row] = 1 + levels[row + self._offsets[row, depends[row]]].max(initial=-1)
        return levels

    def coarse(self) -> Engine:
        twin = copy(self)
        twin.inner = self.inner.coarse()
        twin.tolerance = twin.inner.tolerance
        return self if twin.inner is self.inner else twin

    def solve(
        self,
        subjects: Integers,
        parameters: Floats,
        etas: Floats,
        order: int = 0,
        directions: Integers = NO_DIRECTIONS,
        errors: Floats | None = None,
    ) -> Solution:
        if not len(self._outputs):
            return self.inner.solve(subjects, parameters, etas, order, directions, errors)
        starts = np.append(0, np.cumsum(np.diff(self.job.starts)[subjects]))
        rows = row_positions(self.inner.job.starts, subjects)
        width = 1 + self.inner.job.etas.size + len(directions)
        if len(subjects) > 1 and len(rows) * (len(self._outputs) + 2) * width**order > MOST_DOUBLES:
            half = len(subjects) // 2
            noises = [None, None] if errors is None else np.split(errors, [starts[half]])
            parts = [
                self.solve(subjects[tasks], parameters, etas[tasks], order, directions, noise)
                for tasks, noise in zip((slice(half), slice(half, None)), noises, strict=True)
            ]
            jets, _, status = map(np.concatenate, zip(*parts, strict=True))
            return Solution(jets, starts, status)

        named = len(self._places)
        places = np.append(self._places, np.arange(named, len(parameters)) + self._added)
        vector = np.zeros(len(parameters) + self._added)
        vector[places] = parameters
        origins = np.where(
            self._has_origin[rows], np.arange(len(rows))[:, None] + self._offsets[rows], -1
        )
        all_etas, all_errors = self._carried(subjects, vector, etas, rows, origins)
        if errors is not None:
            all_errors[self._is_asked[rows], : errors.shape[1]] = errors
        jets, _, status = self.inner.solve(
            subjects, vector, all_etas, order, places[directions], all_errors
        )
        asked, count = self._is_asked[rows], len(self.job.outputs)
        if not order:
            return Solution(jets[asked, :count], starts, status)
        jets, size, levels = jets[..., :width], etas.shape[1], self._levels[rows]
        shape = (1 + size if order > 1 else 1, width - len(self._outputs))
        left = np.zeros((len(rows) + 1, jets.shape[1] - count, *shape))
        """The jets of what each row leaves. The last row stands for no origin."""
        with np.errstate(all="ignore"):
            for level in range(levels.max(initial=-1) + 1):
                own = np.flatnonzero(levels == level)
                inputs = left[origins[own], self._outputs - count]
                left[own] = np.nan_to_num(_composed(jets[own, count:], inputs, size), posinf=0)
            inputs = left[origins[asked], self._outputs - count]
            return Solution(_composed(jets[asked, :count], inputs, size), starts, status)

    def _carried(
        self, subjects: Integers, vector: Floats, etas: Floats, rows: Integers, origins: Integers
    ) -> tuple[Floats, Floats]:
        """The etas and errors of the inner engine, with every input at its value."""
        in_solver, own = self._in_solver, len(self.job.model.errors)
        all_etas = np.hstack([etas, np.zeros((len(subjects), len(in_solver)))])
        all_errors = np.zeros((len(rows), len(self._model.errors)))
        slots = etas.shape[1] + np.flatnonzero(in_solver)
        if len(slots):  # The first record's values are a start that the solver can work with.
            opening = self._opening.solve(subjects, vector, all_etas).jets[:, :, 0, 0]
            all_etas[:, slots] = np.nan_to_num(opening[:, self._outputs[in_solver]])
        for _ in range(self._levels[rows].max(initial=-1) + 1):
            jets, starts, status = self.inner.solve(subjects, vector, all_etas, errors=all_errors)
            values = np.where(origins >= 0, jets[origins, self._outputs, 0, 0], 0.0)
            solved = (status == 0) & (np.diff(starts) > 0)
            by_task, by_row = values[starts[:-1][solved]][:, in_solver], values[:, ~in_solver]
            if np.array_equal(all_etas[solved][:, slots], by_task, equal_nan=True) and (
                np.array_equal(all_errors[:, own:], by_row, equal_nan=True)
            ):
                break
            all_etas[np.ix_(solved, slots)], all_errors[:, own:] = by_task, by_row
        return all_etas, all_errors


def _eta_of(kept: Kept) -> str:
    """No name of the user's has brackets. Engines take no derivatives by one that has a `#`."""
    return f"KEPT({kept.name})"


def _composed(jets: Floats, inputs: Floats, etas: int) -> Floats:
    """The chain rule. `jets` are by the etas, the inputs and the directions; `inputs`, by row and
    input, and the result are by the etas and the directions."""
    rows, count, height, width = inputs.shape
    real = np.r_[: 1 + etas, 1 + etas + count : width + count]
    through = slice(1 + etas, 1 + etas + count)
    slopes = inputs[:, None, :, 0].copy()
    slopes[..., 0] = 0
    # Along the last axis first, for the values and the first derivatives by each eta and input.
    result = jets[..., real] + jets[..., through] @ slopes
    if height == 1:
        return result
    second = result[:, :, : 1 + etas]
    second[:, :, 1:, 1:] += slopes[..., 1 : 1 + etas].mT @ result[:, :, through, 1:]
    bends = inputs[:, :, 1:, 1:].reshape(rows, count, etas * (width - 1))
    second[:, :, 1:, 1:] += (jets[:, :, 0, through] @ bends).reshape(second[:, :, 1:, 1:].shape)
    return np.ascontiguousarray(second)
