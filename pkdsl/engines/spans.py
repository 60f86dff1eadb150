"""Indexing arrays that hold the rows of many subjects, one after the other."""

import numpy as np


def spans(starts: np.ndarray, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The entries of the chosen spans in turn: each one's place in `chosen`, and its number."""
    sizes = starts[chosen + 1] - starts[chosen]
    owners = np.repeat(np.arange(len(chosen)), sizes)
    return owners, np.arange(len(owners)) + (starts[chosen] - np.cumsum(sizes) + sizes)[owners]
