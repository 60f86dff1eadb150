"""Missing covariates and occasions. Subject i has the rows `starts[i]:starts[i + 1]`.

Exported modules include this file's source, so it needs NumPy alone.
"""

import numpy as np


def fill_missing(column: np.ndarray, starts: np.ndarray, carry: str | None) -> np.ndarray:
    """Fill NaN with the subject's only value, or else by `carry`: "LOCF", "NOCB" or None.

    What neither rule fills stays NaN.
    """
    missing = np.isnan(column)
    if not missing.any():
        return column
    sizes, rows = np.diff(starts), np.arange(len(column))
    if carry == "LOCF":
        missing[starts[:-1]] = False
        column = column[np.maximum.accumulate(np.where(missing, 0, rows))]
    elif carry == "NOCB":
        missing[starts[1:] - 1] = False
        column = column[np.minimum.accumulate(np.where(missing, rows[-1], rows)[::-1])[::-1]]
    lowest, highest = np.fmin.reduceat(column, starts[:-1]), np.fmax.reduceat(column, starts[:-1])
    only = np.where(lowest == highest, lowest, np.nan)
    return np.where(np.isnan(column), np.repeat(only, sizes), column)


def number_occasions(column: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """0, 1, ... for the values in the order that each subject meets them.

    A value that returns is the same occasion again. A missing one opens none, and reads as 0.
    """
    occasions = np.zeros(len(column), np.int64)
    rows = np.flatnonzero(~np.isnan(column))
    subjects = np.searchsorted(starts, rows, side="right") - 1
    distinct, codes = np.unique(column[rows], return_inverse=True)
    pairs = subjects * len(distinct) + codes
    _, first, pair = np.unique(pairs, return_index=True, return_inverse=True)
    met = np.argsort(np.argsort(first))
    occasions[rows] = met[pair] - np.searchsorted(subjects[first], subjects)
    return occasions
