"""Numbers by which a table is known again, however it was saved."""

import zlib
from functools import cache

import numpy as np

from pkdsl.data.reading.cells import read_number
from pkdsl.data.reading.table import Table, header_key


def of_header(table: Table) -> int:
    return zlib.crc32(",".join(map(header_key, table.columns)).encode())


def of_cells(table: Table) -> int:
    """Of the numbers in single precision, with 0 for text and for a missing cell."""
    columns = [
        np.array(list(map(cache(read_number), c.tolist())), float) if c.dtype == object else c
        for c in table.columns.values()
    ]
    with np.errstate(over="ignore"):
        return zlib.crc32(np.nan_to_num(np.array(columns)).astype("<f4").tobytes())
