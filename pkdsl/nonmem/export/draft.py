"""A control stream in the making, which each step of the export adds to."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from sympy import Expr

from pkdsl.data.outcomes import subjects_of
from pkdsl.data.study import Study
from pkdsl.language.syntax import dataflow
from pkdsl.language.syntax.dataflow import Code
from pkdsl.language.syntax.tree import Body, Name, Statement
from pkdsl.model.functions import symbol
from pkdsl.model.ir import Model
from pkdsl.nonmem.export.code.names import Names

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

NETWORK_CLOCK = "#NETWORK_CLOCK"
"""`T` as the input of a `neg` network: the dose's age in a per-dose term, and else the clock."""


def dose_key(compartment: int) -> str:
    return f"#DOSE({compartment})"


def variance_key(row: str, column: str) -> str:
    return f"#VARIANCE({row},{column})".upper()


@dataclass
class Draft:
    """Keys are the model's names in upper case."""

    model: Model
    study: Study
    names: Names
    code: Code
    results: set[str] = field(default_factory=set)
    """The keys that NONMEM reads, beside those that are its own."""
    columns: dict[str, tuple[Floats, str]] = field(default_factory=dict)
    """The data items that the export adds, by key: the values, and what they are."""
    obstacles: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def statements(self) -> Body:
        return dataflow.everything(self.code)

    def append(self, block: str, *statements: Statement) -> None:
        self.code[block] = (*self.code[block], *statements)

    def prepend(self, block: str, *statements: Statement) -> None:
        self.code[block] = (*statements, *self.code[block])

    def add_column(self, stem: str, values: np.ndarray, meaning: str) -> Name:
        """`values` has an entry for each record of the data file."""
        name = self.names.fresh(stem)
        self.columns[name.key] = values.astype(float), meaning
        return name

    def refuse(self, what: str, rows: NDArray[np.bool_] | None = None) -> None:
        """With `rows` of the study, only if there are any."""
        if rows is None:
            self.obstacles.append(what)
        elif rows.any():
            self.obstacles.append(f"{what} ({self.study.place(int(rows.argmax()))})")

    @cached_property
    def changing(self) -> set[str]:
        """The names of the columns that change within a subject, and of the etas of occasions."""
        study, owners = self.study, subjects_of(self.study)
        highest = np.fmax.reduceat(study.values, study.starts[:-1])
        changes = np.count_nonzero(study.values < highest[owners], axis=0)
        names = {c.name for c, does in zip(self.model.columns, changes, strict=True) if does}
        for column, numbers in zip(self.model.occasion_columns, study.occasions.T, strict=True):
            if numbers.any():
                names.update(n for b in self.model.omegas if b.per == column for n in b.names)
        return names

    def changes(self, *expressions: Expr | None) -> bool:
        roots = self.model.reads(e for e in expressions if e is not None)
        return not roots.isdisjoint(map(symbol, self.changing))
