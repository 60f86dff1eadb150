"""A program's dosing terms and a study's covariates, as the tables that `events` reads."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sympy import Expr

from pkdsl.data.study import Study
from pkdsl.engines.contexts import Contexts, find_contexts
from pkdsl.engines.events.plan import ROUTE, TIMER
from pkdsl.model.ir import Block, Model
from pkdsl.model.parameters import cholesky, covariance_matrix
from pkdsl.model.stages.program import Program


class Dosing(NamedTuple):
    routes: NDArray[np.void]
    timers: NDArray[np.void]
    initial: NDArray[np.int64]
    """For each compartment, the static of its initial amount, or -1 for zero."""
    regrowing_if: NDArray[np.int64]
    """For each compartment, the static of `Program.regrowing_if`, or -1."""


def dosing_tables(program: Program) -> Dosing:
    def static(term: Expr | None, default: int | None = None) -> int:
        return -1 if term is None or term == default else program.statics.index(term)

    routes = [
        (
            r.source,
            r.target,
            r.bolus,
            (r.target in program.per_dose) + (r.target in program.averaged),
        )
        + (static(r.fraction, 1), static(r.lag, 0), static(r.rate), static(r.duration))
        for r in program.routes
    ]
    timers = [(timer.clock, static(timer.threshold)) for timer in program.timers]
    initial = [static(amount, 0) for amount in program.initial]
    regrowing_if = [static(condition, 0) for condition in program.regrowing_if]
    return Dosing(
        np.array(routes, ROUTE),
        np.array(timers, TIMER),
        np.array(initial, np.int64),
        np.array(regrowing_if, np.int64),
    )


def study_contexts(model: Model, study: Study, columns: tuple[int, ...]) -> Contexts:
    """The contexts of the given columns, followed by the number of each kind of occasion."""
    carry = {column.name: column.carry for column in model.columns}
    names = [*(model.columns[k].name for k in columns), *model.occasion_columns]
    locf = np.array([carry[name] == "LOCF" for name in names], bool)
    return find_contexts(np.hstack([study.values[:, columns], study.occasions]), locf, study.starts)


class EtaLayout:
    """The entries of a subject's eta vector.

    A `PER` block is repeated for as many occasions as any subject has. A block that is fixed at
    zero has no entries.
    """

    def __init__(self, model: Model, study: Study) -> None:
        counts = study.occasions.max(axis=0, initial=0) + 1
        self.names: list[str] = []
        """`ETA_CL`, or `ETA_CL[2]` on a subject's second occasion. These are labels only."""
        self.declared: list[int] = []
        """For each entry, the index of its eta in `model.etas`."""
        self.occasions: list[int | None] = []
        """For each entry, its occasion counted from 0, or None if its block has no `PER`."""
        self.copies: list[tuple[int, int]] = []
        """For each copy of a block, the block's index and its first entry."""
        slots: list[tuple[int, int, int]] = []
        for index, block in enumerate(model.omegas):
            column = model.occasion_columns.index(block.per) if block.per else -1
            size, absent = len(block.names), _switched_off(block)
            slots += [(-1 if absent else len(self.names) + k, size, column) for k in range(size)]
            for occasion in range(0 if absent else counts[column] if block.per else 1):
                self.copies.append((index, len(self.names)))
                self.declared += map(model.etas.index, block.names)
                self.occasions += [occasion if block.per else None] * size
                suffix = f"[{occasion + 1}]" if block.per else ""
                self.names += [name + suffix for name in block.names]
        self.size = len(self.names)
        self.slots = np.array(slots, np.int64).reshape(-1, 3)
        """For each of the model's etas: its first entry (-1 for none), the distance to its entry
        for the next occasion, and its column of `Study.occasions` (-1 for none)."""

    def factor(self, model: Model) -> NDArray[np.float64]:
        """The lower Cholesky factor of the eta vector's covariance."""
        factor = np.zeros((self.size, self.size))
        for index, first in self.copies:
            block = cholesky(covariance_matrix(model.omegas[index]))
            factor[first : first + len(block), first : first + len(block)] = block
        return factor


def _switched_off(block: Block) -> bool:
    return block.fixed and not any(map(any, block.rows))
