"""Rows between a subject's records, which change nothing in its solution.

Exported modules include this file's source, so it needs NumPy alone.
"""

from collections.abc import Sequence

import numpy as np


def blank_records(times: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Records that are neither doses nor observations."""
    records = np.zeros(len(times), dtype)
    records["time"], records["evid"] = times, 2
    return records


def added_rows(times: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Blank rows that the data do not have, marked by an interval below zero. `KEPT` skips them."""
    rows = blank_records(times, dtype)
    rows["interval"] = -1
    return rows


def are_records(rows: np.ndarray) -> np.ndarray:
    return rows["interval"] >= 0


def without_doses(rows: np.ndarray) -> np.ndarray:
    blank = blank_records(rows["time"], rows.dtype)
    blank["interval"] = np.minimum(rows["interval"], 0)
    return blank


def dose_times(dose: np.void, until: float) -> np.ndarray:
    """The time of a dose record, and those of its additional doses up to `until`."""
    count = dose["addl"] and min(dose["addl"], int((until - dose["time"]) / dose["interval"]))
    return np.minimum(dose["time"] + dose["interval"] * np.arange(count + 1), until)


def values_between(
    values: np.ndarray, carries: Sequence[str | None], earlier: np.ndarray, later: np.ndarray
) -> np.ndarray:
    """Each column between two rows: the earlier row's value under `LOCF`, else the later one's."""
    is_locf = np.array([carry == "LOCF" for carry in carries], bool)
    return np.where(is_locf, values[earlier], values[later])
