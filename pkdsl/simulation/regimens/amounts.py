"""The amounts of `--dose`: numbers, or expressions of a subject's covariates such as `5*WT`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sympy import Expr

from pkdsl.data.reading.cells import number_cell, read_number
from pkdsl.data.reading.table import bare_key
from pkdsl.engines.contract import Floats
from pkdsl.errors import PlacedError, UsageError
from pkdsl.language.diagnostics import Fault, Report, nearest
from pkdsl.language.lowering.code.expressions import Translator
from pkdsl.language.lowering.scope import Scope
from pkdsl.language.syntax.parser import parse_expression
from pkdsl.language.syntax.tree import Call
from pkdsl.model.evaluate import evaluate
from pkdsl.model.functions import number, symbol
from pkdsl.model.ir import Column
from pkdsl.simulation.regimens.design import finite_number
from pkdsl.simulation.regimens.lists import listed_arms


class Amount(NamedTuple):
    """One arm's dose."""

    name: str
    """As it was typed."""
    value: Expr
    number: float | None = None
    """If it was typed as a plain number."""
    reads: tuple[Column, ...] = ()

    def of(self, people: Mapping[str, np.ndarray]) -> Floats:
        """Each subject's amount. `people` has their covariates, and `ID`."""
        if self.number is not None:
            return np.full(len(people["ID"]), self.number)
        values = {symbol(column.name): self._column(column, people) for column in self.reads}
        amounts = np.broadcast_to(evaluate(self.value, values), len(people["ID"]))
        for k in np.flatnonzero(~(np.isfinite(amounts) & (amounts >= 0)))[:1]:
            cells = (f"{c.name} is {_shown(self._cells(c, people)[k])}" for c in self.reads)
            where = f" where {' and '.join(cells)}" * bool(self.reads)
            raise UsageError(f"--dose {self.name} is {amounts[k]:g}{where}, which is no amount")
        return amounts

    def _cells(self, column: Column, people: Mapping[str, np.ndarray]) -> np.ndarray:
        known = {bare_key(name): name for name in people} | {name.upper(): name for name in people}
        if column.name.upper() not in known or column.name.upper() == "ID":
            match = nearest(column.name, people.keys() - {"ID"})
            hint = f"give --set {column.name}=VALUE, or --covariates with that column"
            raise UsageError(
                f"--dose {self.name}: the subjects have no covariate {column.name}\n"
                f"help: {f'did you mean {match}?' if match else hint}"
            )
        return people[known[column.name.upper()]]

    def _column(self, column: Column, people: Mapping[str, np.ndarray]) -> Floats:
        cells = self._cells(column, people)
        if not column.levels:
            return np.array([read_number(str(cell)) for cell in cells], float)
        codes = pd.Index(column.levels).get_indexer(pd.Index(map(_shown, cells)))
        return np.where(pd.isna(cells), np.nan, codes)


class _OfCovariates(Translator):
    def model_call(self, node: Call) -> Expr:
        raise Fault(node, "a dose reads only covariates")


def read_amounts(given: Any) -> list[Amount]:
    return [_amount(part) for part in listed_arms(given, "--dose")]


def _amount(part: Any) -> Amount:
    if isinstance(part, Amount):
        return part
    if not isinstance(part, str) or not part or read_number(part.strip()) is not None:
        plain = finite_number(part, "--dose")
        return Amount(number_cell(plain), number(plain), plain)
    text = " ".join(part.split())
    problem = f"--dose needs a number or an expression such as 5*WT, not {text!r}"
    if ";" in text:  # it would start a comment
        raise UsageError(f"{problem}: commas part the arms")
    scope = Scope(Report(text, "--dose"))
    try:
        value = _OfCovariates(scope).value(parse_expression(text))
        scope.report.raise_if_any()
    except PlacedError as error:
        raise UsageError(f"{problem}: {error.cause}") from None
    return Amount(text, value, None, scope.all_columns())


def _shown(cell: Any) -> str:
    return "missing" if pd.isna(cell) else cell if isinstance(cell, str) else number_cell(cell)
