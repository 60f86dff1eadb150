"""Tables that say how to multiply by the matrix K of a linear system, and by its exponential.

A table is a row of integers: its number of results, its number of pairs, and for each result its
own number of pairs and those pairs. A result is the sum over its pairs `(l, r)` of jet `l` of a
left factor times jet `r` of a right one. So the zeros of a sparse matrix cost nothing.

The exponential has an entry wherever drug can go. Entries that are always equal are stored and
computed once: along a chain of equal rates, they depend only on the distance.
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from pkdsl.engines.contract import Integers
from pkdsl.model.stages.linear import sources_of

Pair = tuple[int, int]


class Products(NamedTuple):
    fields: dict[str, int]
    """Of `Work`: dimensions, and the tables' addresses."""
    tables: dict[str, Integers]


@lru_cache(maxsize=128)
def products_of(size: int, matrix: tuple[tuple[int, int, int], ...], shares: bool) -> Products:
    """`matrix` has the row and column of each coefficient, and the first that is equal to it.

    Switching a compartment off clears its row, so then no coefficient `shares` another's place.
    """
    rows: list[dict[int, int]] = [{} for _ in range(size)]
    for own, (i, j, first) in enumerate(matrix):
        rows[i][j] = first if shares else own
    sources = sources_of(size, ((i, j) for i, j, _ in matrix))
    entries = _distinct_entries(rows, sources)
    places = list({entry: place for place, entry in entries.items()}.values())
    within = [(i, j, rows[i][j]) for i, j, _ in matrix if i in sources[j]]
    sums: dict[str, Iterable[list[Pair]]] = {
        "rates_by_amounts": ([(k, j) for j, k in row.items()] for row in rows),
        "rates_by_entries": (_pairs(rows[i], entries, j) for i, j in places),
        "entries_by_amounts": ([(entries[i, j], j) for j in sources[i]] for i in range(size)),
        "entries_by_entries": (
            _pairs({k: entries[i, k] for k in sources[i]}, entries, j) for i, j in places
        ),
        # The coefficients within a block (see `linear`), and whether each is off the diagonal.
        "block_rows": ([(k, i != j) for i, j, k in within if i == n] for n in range(size)),
        "block_columns": ([(k, i != j) for i, j, k in within if j == n] for n in range(size)),
    }
    tables = {name: _table(list(results)) for name, results in sums.items()}
    fields = {name: table.ctypes.data // 8 for name, table in tables.items()}
    fields["coefficient_count"], fields["entries"] = len(matrix), len(places)
    fields["diagonal_entries"] = sum(i == j for i, j in places)
    return Products(fields, tables)


def _pairs(row: dict[int, int], entries: dict[Pair, int], column: int) -> list[Pair]:
    return [(left, entries[k, column]) for k, left in row.items() if (k, column) in entries]


def _distinct_entries(rows: list[dict[int, int]], sources: list[set[int]]) -> dict[Pair, int]:
    """Number the places, the diagonal first, so that those of one number agree in every power of K.

    They do so in the identity. Places are then told apart until multiplying by K parts no more.
    """
    entries = {(i, i): 0 for i in range(len(rows))}
    entries |= {(i, j): 1 for i, found in enumerate(sources) for j in sorted(found) if i != j}
    while True:
        numbers: dict[object, int] = {}
        finer = {
            (i, j): numbers.setdefault((entry, *sorted(_pairs(rows[i], entries, j))), len(numbers))
            for (i, j), entry in entries.items()
        }
        if finer == entries:
            return entries
        entries = finer


def _table(results: list[list[Pair]]) -> Integers:
    flat = [len(results), sum(map(len, results))]
    for pairs in results:
        flat += [len(pairs), *(index for pair in pairs for index in pair)]
    return np.array(flat, np.int64)
