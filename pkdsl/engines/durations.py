"""The durations of doses, for a per-dose term that counts an infusion's whole amount at once.

Such a term has learned the shape of the infusions that it was trained on, and fits no other.
Exported modules include this file's source, so it needs NumPy alone.
"""

from collections.abc import Sequence

import numpy as np

SAME_DURATION = 0.1
"""The relative difference within which a duration counts as a trained one."""


def durations_of(records: np.ndarray) -> np.ndarray:
    """By record: 0 for a bolus, and -1 where there is no dose or the model sets the duration."""
    rate, duration = records["rate"], records["duration"]
    durations = np.where(rate > 0, records["amount"] / np.where(rate > 0, rate, 1.0), duration)
    return np.where((records["amount"] > 0) & ((rate >= 0) | (duration > 0)), durations, -1.0)


def distinct_durations(records: np.ndarray) -> tuple[float, ...]:
    durations = np.unique(durations_of(records))
    return tuple(sorted({float(f"{duration:.2g}") for duration in durations if duration >= 0}))


def untrained_durations(
    records: np.ndarray, name: str, compartments: Sequence[int], trained: Sequence[float] | None
) -> tuple[np.ndarray, list[str]]:
    """The doses to these compartments that the network may not fit, each with the reason.

    Where the trained durations are unknown, these are all the infusions.
    """
    durations, known = durations_of(records), np.array([0.0] if trained is None else trained)
    is_trained = (abs(durations[:, None] - known) <= SAME_DURATION * known).any(axis=1)
    is_dosed = np.isin(records["compartment"], compartments) & (durations >= 0)
    rows = np.flatnonzero(is_dosed & ~is_trained)
    listed = "which are unknown" if trained is None else ", ".join(f"{d:g}" for d in known)
    return rows, [
        f"the network {name} counts an infusion's whole amount from its start, so it fits only the"
        f" durations that it was trained on ({listed}), and this dose lasts {duration:.4g}"
        for duration in durations[rows]
    ]
