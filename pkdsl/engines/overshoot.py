"""When an amount of drug is too far below zero to be a solver's error.

Exported modules include this file's source, so it needs NumPy alone.
"""

import numpy as np

OVERSHOOT = 1e-4
"""How far below zero an amount may go, as a fraction of the subject's largest dose: a hundred times
the solver's tolerance."""
NETWORK_OVERSHOOT = 0.02
"""The same with a network, whose terms balance only as closely as they were fitted."""


def dosed_compartments(records: np.ndarray) -> set[int]:
    return set(records["compartment"][_dose_sizes(records) > 0].tolist())


def lowest_amounts(records: np.ndarray, starts: np.ndarray, has_networks: bool) -> np.ndarray:
    """For each subject, the least that an amount of drug may be."""
    largest = np.maximum.reduceat(_dose_sizes(records), starts[:-1])
    fraction = NETWORK_OVERSHOOT if has_networks else OVERSHOOT
    return -fraction * np.where(largest > 0, largest, np.inf)


def _dose_sizes(records: np.ndarray) -> np.ndarray:
    return np.where(records["amount"] > 0, records["amount"], records["rate"])
