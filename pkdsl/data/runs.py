"""Runs of equal IDs.

Exported modules include this file's source, so it needs NumPy alone.
"""

from typing import Any

import numpy as np


def subject_starts(ids: Any) -> np.ndarray:
    """A subject is a run of rows with one ID, so an ID that returns is a new subject."""
    ids = np.asarray(ids)
    return np.concatenate(([0], np.flatnonzero(ids[1:] != ids[:-1]) + 1, [len(ids)]))
