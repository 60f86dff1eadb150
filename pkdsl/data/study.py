"""Validated data, as the arrays that engines and estimators read. No parameter touches them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pkdsl.data.reading.table import find_column
from pkdsl.errors import DataError

if TYPE_CHECKING:
    import pandas as pd

Columns = dict[str, np.ndarray]
"""A table without pandas: arrays of one length, by header."""


@dataclass(frozen=True, eq=False)
class Study:
    """The rows that were kept, in the file's order. Arrays have an entry a row, unless noted."""

    source: str
    """The file's name, for messages."""
    ids: NDArray[np.object_]
    """For each subject, its ID as written."""
    starts: NDArray[np.int64]
    """Subject i has the rows `starts[i]:starts[i + 1]`."""
    lines: NDArray[np.int64]
    """The row's line in the file."""
    records: NDArray[np.void]
    """Of dtype `records.RECORD`."""
    values: NDArray[np.float64]
    """Rows by `Model.columns`, filled by the rules for missing covariates."""
    occasions: NDArray[np.int64]
    """Rows by `Model.occasion_columns`: 0, 1, ... in the order that the subject meets them."""
    dv: NDArray[np.float64]
    """NaN where missing."""
    observed: NDArray[np.bool_]
    """The rows that are fitted: EVID 0 and MDV 0, with a value."""
    censored: NDArray[np.int64]
    """`CENS`: 1 if the value is below `dv`, -1 if above, otherwise 0."""
    limit: NDArray[np.float64]
    """`LIMIT`, the other end of a censored value's interval, or NaN."""
    table: Callable[[], "pd.DataFrame"]
    """Builds the kept rows with all their columns, numbers as numbers and IDs as text."""
    ignored: int = 0
    """How many rows `$IGNORE` dropped."""
    notes: tuple[str, ...] = ()
    """What the user should know: observations without a value, an ID that returns, and so on."""
    columns: Columns = field(default_factory=dict)
    """What `table` shows, by header: floats, or `str` objects with None for a missing cell."""
    headers: dict[str, str] = field(default_factory=dict)
    """The header of each standard or declared column that the data have, by the model's name."""
    date_header: str | None = None
    """The date column, if it has become part of `TIME`."""

    @cached_property
    def event_rows(self) -> NDArray[np.int64]:
        """Each subject's first row, and all but plain observations, which are most of a study."""
        is_kept = np.logical_or(self.records["evid"], self.records["switch"])
        is_kept[self.starts[:-1]] = True
        return np.flatnonzero(is_kept)

    @cached_property
    def events(self) -> tuple[NDArray[np.void], NDArray[np.int64]]:
        """The records of `event_rows`, and the subjects' starts among them."""
        return self.records[self.event_rows], np.searchsorted(self.event_rows, self.starts)

    def subject_of(self, row: int) -> int:
        return int(np.searchsorted(self.starts, row, side="right")) - 1

    def place(self, row: int) -> str:
        """Where a row stands, for the start of a message."""
        subject, time = self.ids[self.subject_of(row)], self.records["time"][row]
        return f"{self.source}:{self.lines[row]}: ID {subject}, time {time:g}"

    def column(self, name: str) -> np.ndarray:
        """One of `columns`, by its header or the model's name for it, in any letter case."""
        renamed = {known.upper(): header for known, header in self.headers.items()}
        header = renamed.get(name.upper()) or find_column(name, self.columns, self.source)
        if header is None:
            known = ", ".join(self.columns)
            raise DataError(f"{self.source}: error: there is no column {name}; it has {known}")
        return self.columns[header]

    def select(self, subjects: ArrayLike) -> "Study":
        """The subjects with these indices, in this order. One that is repeated counts anew."""
        chosen = np.asarray(subjects, np.int64)
        sizes = np.diff(self.starts)[chosen]
        starts = np.concatenate(([0], np.cumsum(sizes)))
        rows = row_positions(self.starts, chosen)
        return replace(self.with_rows(rows), ids=self.ids[chosen], starts=starts)

    def with_rows(self, rows: NDArray[np.int64]) -> "Study":
        """The same subjects with these rows, which may repeat, and go subject by subject."""
        columns = {header: column[rows] for header, column in self.columns.items()}
        return replace(
            self,
            starts=np.searchsorted(rows, self.starts),
            columns=columns,
            table=partial(as_frame, columns),
            notes=(),
            **{name: getattr(self, name).take(rows, axis=0) for name in _BY_ROW},
        )


_BY_ROW = ("lines", "records", "values", "occasions", "dv", "observed", "censored", "limit")


def joined(studies: Sequence[Study]) -> Study:
    """The subjects of several studies of one model in turn, without their tables."""
    sizes = np.concatenate([np.diff(study.starts) for study in studies])
    arrays: dict[str, Any] = {
        name: np.concatenate([getattr(s, name) for s in studies]) for name in ("ids", *_BY_ROW)
    }
    starts, table = np.append(0, np.cumsum(sizes)), partial(as_frame, {})
    return replace(studies[0], starts=starts, columns={}, table=table, **arrays)


def row_positions(starts: NDArray[np.int64], subjects: NDArray[np.int64]) -> NDArray[np.int64]:
    """The rows of the given subjects in turn, where subject i has `starts[i]:starts[i + 1]`."""
    firsts = starts[:-1][subjects]
    sizes = starts[1:][subjects] - firsts
    positions = (firsts - sizes.cumsum() + sizes).repeat(sizes)
    positions += np.arange(len(positions))
    return positions


def as_frame(columns: Columns) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(columns)
