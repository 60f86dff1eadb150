"""A control stream with a table other than its own: a design, covariates, or new patients."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from pkdsl.data.reading.sources import FileColumns, cell_text, read_table
from pkdsl.data.reading.table import Table, Wanted, header_key
from pkdsl.errors import DataError
from pkdsl.nonmem.stream.datafile import Cells, Label, data_path, input_labels, read_cells
from pkdsl.nonmem.stream.records import Stream


def table_by_name(stream: Stream, data: Any) -> Table | None:
    """The table, if its header shows that it is not laid out as `$INPUT` says.

    Such a table lacks some of the items, or has one in another's place. A header that is the same
    as that of the stream's own data shows nothing, since `$INPUT` may rename on purpose.
    """
    labels = input_labels(stream)
    names = {name for label in labels if not label.dropped for name in _names(label)}
    table, own = _with_header(data, names), _with_header(data_path(stream), names)
    header = [header_key(name) for name in table.columns] if table else []
    if not header or (own and header == [header_key(name) for name in own.columns]):
        return None
    misplaced = (
        place >= len(header) or header[place] in names - _names(label)
        for place, label in enumerate(labels)
        if not label.dropped
    )
    return table if any(misplaced) else None


def _names(label: Label) -> set[str]:
    return {spelling.upper() for spelling in label.spellings}


def _with_header(data: Any, names: set[str]) -> Table | None:
    try:
        return read_table(data, Wanted(frozenset(names), texts=frozenset(names)))
    except DataError:
        return None


def filtered(stream: Stream, table: Table) -> FileColumns:
    """The rows of a table by name that the filters of `$DATA` keep, under the model's names."""
    own = read_cells(stream, None)
    headers = [next(filter(None, map(table.find, label.spellings)), None) for label in own.labels]
    conditions = [item.text for key in ("IGNORE", "ACCEPT") for item in own.options.get(key, [])]
    words = set(re.findall(r"\w+", " ".join(conditions).upper()))
    tested = {
        place: table.columns[header]
        for place, (label, header) in enumerate(zip(own.labels, headers, strict=True))
        if header and _names(label) & words
    }
    if tested:
        cells = pd.DataFrame(None, range(len(table.lines)), range(len(headers)), object)
        for place, column in tested.items():
            cells[place] = [cell_text(cell) for cell in column.tolist()]
        table = table.take(np.array(read_cells(stream, cells).lines) - 1)
    synonyms = {
        header: label.key
        for label, header in zip(own.labels, headers, strict=True)
        if len(label.spellings) > 1
    }
    columns = {synonyms.get(header, header): column for header, column in table.columns.items()}
    return FileColumns(columns, table.source, table.lines)


def as_frame(data: Any) -> Any:
    """A dict of columns as a DataFrame, which `$INPUT` can read by position."""
    if not isinstance(data, Mapping):
        return data
    return pd.DataFrame(read_table(data, Wanted(frozenset(), frozenset())).columns)


def without_null_values(columns: FileColumns, cells: Cells) -> FileColumns:
    """NONMEM reads an empty DV as a measured 0. On a row to be forecast it is no measurement."""
    place = next(
        k for k, label in enumerate(cells.labels) if label.key == "DV" and not label.dropped
    )
    null = [
        line for line, row in zip(cells.lines, cells.rows, strict=True) if row[place] in ("", ".")
    ]
    dv = np.where(np.isin(columns.lines, null), np.nan, columns["DV"])
    return FileColumns(columns | {"DV": dv}, columns.source, columns.lines)
