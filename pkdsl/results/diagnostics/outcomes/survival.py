"""Estimates from times to events: Kaplan-Meier, Turnbull, and the mean cumulative count."""

from typing import NamedTuple

import numpy as np

from pkdsl.engines.contract import Floats, Integers

MOST_ROUNDS = 2000
SETTLED = 1e-7


class Histories(NamedTuple):
    """Some subjects' time at risk, and their events."""

    entries: Floats
    exits: Floats
    owners: Integers
    times: Floats
    since: Floats
    """Each event lies between this and its time. The two are equal where it is known exactly."""

    def of(self, subjects: Integers) -> "Histories":
        """`subjects` are in rising order."""
        own = np.isin(self.owners, subjects)
        owners = np.searchsorted(subjects, self.owners[own])
        return Histories(
            self.entries[subjects], self.exits[subjects], owners, self.times[own], self.since[own]
        )

    def at_risk(self, times: Floats) -> Integers:
        entered = np.searchsorted(np.sort(self.entries), times, "right")
        return entered - np.searchsorted(np.sort(self.exits), times)


def curve(histories: Histories, is_repeated: bool) -> tuple[Floats, Floats]:
    """From time 0 and each event on, the mean count so far, or else the share without an event."""
    times, counts = np.unique(histories.times, return_counts=True)
    if is_repeated:
        values = np.append(0.0, np.cumsum(counts / histories.at_risk(times)))
    elif (histories.since < histories.times).any():
        values = _turnbull(histories, times)
    else:
        values = _product_limit(counts / histories.at_risk(times))
    return np.append(0.0, times), values


def _product_limit(hazards: Floats) -> Floats:
    return np.append(1.0, np.cumprod(1 - hazards))


def _turnbull(histories: Histories, times: Floats) -> Floats:
    """Turnbull (1976): each event is shared out over its interval as the last estimate says."""
    starts, ends = histories.since[:, None], histories.times[:, None]
    is_possible = ((starts < times) & (times <= ends)) | (times == ends)
    # Those with an event leave as it is shared out, so only the others' exits are fixed.
    exits = histories.exits.copy()
    exits[histories.owners] = np.inf
    present, masses = histories._replace(exits=exits).at_risk(times), np.ones(len(times))
    for _ in range(MOST_ROUNDS):
        counts = masses * ((1 / (is_possible @ masses)) @ is_possible)
        at_risk = np.maximum(present - np.cumsum(counts) + counts, counts)
        values, before = _product_limit(counts / np.maximum(at_risk, SETTLED)), masses
        masses = np.maximum(-np.diff(values), SETTLED**2)
        if np.abs(masses - before).max() < SETTLED:
            break
    return values
