"""The table that `simulate` and `predict` give: the data's columns, and then the new ones."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from sympy import Expr

from pkdsl.data import Study
from pkdsl.data.reading.table import header_key
from pkdsl.data.runs import subject_starts
from pkdsl.engines.contract import Integers
from pkdsl.model.functions import symbol
from pkdsl.model.ir import Model

log = logging.getLogger("pkdsl")


class Layout:
    """The data's columns, less those that the `added` ones and `$TABLE` replace.

    A column that the model reads is never replaced: the new one is then called `NAME_NEW`. A
    `$TABLE` variable with the name of an added column is called `NAME_TABLE`.
    """

    def __init__(self, model: Model, study: Study, added: Sequence[str]) -> None:
        read = {header_key(header) for header in study.headers.values()}
        self.added = {name: f"{name}_NEW" if name.upper() in read else name for name in added}
        self.variables: dict[str, Expr] = {}
        taken = read | {name.upper() for name in added}
        for name, value in model.table:
            if symbol("DV") in model.reads([value]):
                log.info(f"{name} of $TABLE is left out, since it reads DV.")
            elif name not in study.headers or value != symbol(name):
                self.variables[f"{name}_TABLE" if name.upper() in taken else name] = value
        new = {name.upper() for name in (*self.added.values(), *self.variables)}
        replaced = [header for header in study.columns if header_key(header) in new]
        if replaced:
            log.info(f"{study.source}: new values replace its {', '.join(replaced)}.")
        id_header = study.headers.get("ID")
        self.given = {
            header: column
            for header, column in study.columns.items()
            if header not in replaced and header != study.date_header
        }
        self._texts = {
            header: _Texts(c, study.starts if header == id_header else subject_starts(c))
            for header, c in self.given.items()
            if c.dtype == object
        }

    def frame(
        self,
        rows: Integers | slice,
        added: Mapping[str, np.ndarray],
        variables: np.ndarray,
        overrides: Mapping[str, np.ndarray] | None = None,
    ) -> pd.DataFrame:
        """The study's `rows`. `overrides` replace some of the data's columns, or are added."""
        overrides = overrides or {}
        columns = {
            header: overrides[header]
            if header in overrides
            else self._texts.get(header, column)[rows]
            for header, column in self.given.items()
        }
        columns |= {self.added[name]: column for name, column in added.items()}
        columns |= overrides
        columns |= zip(self.variables, variables.T, strict=True)
        return pd.DataFrame(columns, copy=False)


class Joined(dict[str, np.ndarray]):
    """Columns of `size` rows, filled part by part. Holding all parts would take fresh memory."""

    def __init__(self, size: int) -> None:
        self._size, self._end = size, 0

    def append(self, part: Mapping[str, np.ndarray]) -> None:
        start = self._end
        for name, values in part.items():
            if name not in self:
                self[name] = np.empty((self._size, *values.shape[1:]), values.dtype)
            self._end = start + len(values)
            self[name][start : self._end] = values


class _Texts:
    """A column of text for pandas. Each run of equal cells, from `starts`, is converted once."""

    def __init__(self, column: np.ndarray, starts: Integers) -> None:
        self._texts = pd.array(column[starts[:-1]], "str")
        self._runs = np.arange(len(starts) - 1).repeat(np.diff(starts))

    def __getitem__(self, rows: Integers | slice) -> "pd.api.extensions.ExtensionArray":
        return self._texts[self._runs[rows]]
