"""When a network is being used outside the inputs that it was trained on.

A design's own rows can miss a peak, so a network's inputs are read at *probes*: the records and
further rows after each dose. Exported modules include this file's source, so it needs NumPy alone.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pkdsl.data.between import added_rows, dose_times
from pkdsl.engines.durations import untrained_durations
from pkdsl.engines.spans import spans

PROBE_FRACTIONS = np.hstack([0.0, np.geomspace(3e-4, 0.25, 22), np.arange(3, 11) / 10 - 1e-7])
"""Of the time from one dose to the next. They crowd at its start, where a peak is narrowest."""


class Limit(NamedTuple):
    """What one input of a network is held to."""

    network: str
    input: str
    trained: tuple[float, float]
    allowed: tuple[float, float]
    lasting: bool
    """Whether the network moves the amounts, and so matters between rows and to later ones."""
    dosed: tuple[int, ...] = ()
    """The compartments whose doses it takes, if it counts an infusion's whole amount at once."""
    durations: tuple[float, ...] | None = None
    """Those of the doses that it was then trained on, if they are known."""


class Probes(NamedTuple):
    """Records with rows between them. All but `starts` have an entry a probe."""

    records: np.ndarray
    starts: np.ndarray
    rows: np.ndarray
    """The first original row that the probe bears on. Its covariates hold at the probe."""
    earlier: np.ndarray
    """The row whose covariates hold instead, if they are carried forward (`LOCF`)."""
    original: np.ndarray
    ages: np.ndarray
    """By compartment, the time since the oldest dose that still counts: NaN before the first, and
    infinite at steady state."""


class Excursion(NamedTuple):
    row: int
    """The first original row that is affected."""
    message: str


def probe(
    records: np.ndarray,
    starts: np.ndarray,
    compartments: int,
    fractions: np.ndarray = PROBE_FRACTIONS,
    with_ages: bool = True,
) -> Probes:
    """The probes of all subjects. They change no subject's solution at its own records.

    The interval that leads to a steady state is repeated after the subject's last record.
    """
    parts, sizes = [], []
    for first, end in pairwise(starts.tolist()):
        own = records[first:end]
        cuts = [0, *(np.flatnonzero(own["evid"][1:] >= 3) + 1), len(own)]
        runs = [(own[a:b], first + np.arange(a, b), True) for a, b in pairwise(cuts)]
        for row in np.flatnonzero((own["steady"] > 0) & (own["interval"] > 0)):
            runs.append((_one_interval(own[row]), np.full(2, first + row), False))
        parts += [_probed_run(*run, compartments, fractions, with_ages) for run in runs]
        sizes.append(sum(len(part[0]) for part in parts[-len(runs) :]))
    probes, rows, earlier, original, ages = map(np.concatenate, zip(*parts, strict=True))
    return Probes(probes, np.cumsum([0, *sizes]), rows, earlier, original, ages)


def _one_interval(dose: np.void) -> np.ndarray:
    pair = np.zeros(2, dose.dtype)
    pair[0] = dose
    pair["evid"], pair["steady"], pair["addl"] = (4, 2), (1, 0), 0
    pair["time"][1] = dose["time"] + dose["interval"]
    return pair


def _probed_run(
    records: np.ndarray,
    rows: np.ndarray,
    is_own: bool,
    compartments: int,
    fractions: np.ndarray,
    with_ages: bool,
) -> tuple[np.ndarray, ...]:
    """For records without a reset among them, the fields of `Probes` other than `starts`."""
    times = _probe_times(records, fractions) if compartments else np.zeros(0)
    following = np.searchsorted(records["time"], times)
    added = added_rows(times, records.dtype)
    order = np.argsort(np.concatenate([following, np.arange(len(records))]), kind="stable")
    probes = np.concatenate([added, records])[order]
    return (
        probes,
        np.concatenate([rows[following], rows])[order],
        np.concatenate([rows[following - 1], rows])[order],
        (order >= len(times)) & is_own,
        _ages(probes, compartments) if with_ages else np.zeros((len(probes), 0)),
    )


def _is_dose(records: np.ndarray) -> np.ndarray:
    return (records["evid"] == 1) | (records["evid"] == 4)


def _probe_times(records: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    """Rising times after the first record, each dose and each infusion, that no record has."""
    first, last = records["time"][[0, -1]]
    events = [np.array([first, last])]
    for dose in records[_is_dose(records)]:
        given = dose_times(dose, last)
        length = dose["amount"] / dose["rate"] if dose["rate"] > 0 else dose["duration"]
        events += [given, given + length]
    knots = np.unique(np.minimum(np.concatenate(events), last))
    times = knots[:-1, None] + np.diff(knots)[:, None] * fractions
    return np.setdiff1d(times, records["time"])


def _ages(probes: np.ndarray, compartments: int) -> np.ndarray:
    oldest, since = np.full((len(probes), compartments), np.nan), np.full(compartments, np.nan)
    for place, end in pairwise([*np.flatnonzero(_is_dose(probes)), len(probes)]):
        dose = probes[place]
        if dose["steady"] == 1:
            since[:] = np.nan
        given = -np.inf if dose["steady"] else dose["time"]
        since[dose["compartment"]] = np.fmin(since[dose["compartment"]], given)
        oldest[place:end] = since
    return probes["time"][:, None] - oldest


class RangeCheck:
    """Holds the networks' inputs to their limits. The caller solves subjects at `probes`."""

    def __init__(
        self,
        limits: Sequence[Limit],
        records: np.ndarray,
        starts: np.ndarray,
        compartments: int,
        with_ages: bool = True,
    ) -> None:
        self.limits, self.records, self.starts = limits, records, starts
        self.probes = probe(records, starts, compartments, with_ages=with_ages)
        self.doubts: list[Excursion] = []
        """Infusions that a network may not fit, since its own durations are unknown."""
        self._causes = np.full(len(records), "", object)
        """By record, why a network does not fit its duration."""
        self._dosed = [limit for limit in limits if limit.dosed]
        for limit in self._dosed:
            rows, causes = untrained_durations(records, limit.network, limit.dosed, limit.durations)
            if limit.durations is not None:
                self._causes[rows] = causes
            elif len(rows):
                self.doubts.append(Excursion(int(rows[0]), causes[0]))

    def judge(
        self, subjects: np.ndarray, inputs: np.ndarray
    ) -> tuple[np.ndarray, Excursion | None]:
        """Whether each row of the subjects in turn rests on an extrapolation, and the first cause.

        `inputs` has a row for each probe of the subjects in turn, and a column for each limit.
        """
        beyond, excursion = self.excursion(subjects, inputs)
        sizes = np.diff(self.starts)[subjects]
        if excursion is None:
            return np.zeros(sizes.sum(), bool), None
        tasks, places = spans(self.probes.starts, subjects)
        firsts = np.cumsum(sizes) - sizes
        opens = self.records["evid"][spans(self.starts, subjects)[1]] >= 3
        opens[firsts] = True
        rows = self.probes.rows[places] + (firsts - self.starts[subjects])[tasks]
        return _affected(self.limits, beyond, rows, opens), excursion

    def excursion(
        self, subjects: np.ndarray, inputs: np.ndarray
    ) -> tuple[np.ndarray, Excursion | None]:
        """Which of the `inputs` are not allowed, and the first cause."""
        tasks, places = spans(self.probes.starts, subjects)
        beyond = _outside(self.limits, inputs, self.probes.original[places])
        rows = self.probes.rows[places]
        is_untrained = (self._causes != "")[rows] & self.probes.original[places]
        if is_untrained.any():
            row = int(rows[is_untrained][0])
            beyond[is_untrained] = [bool(limit.dosed) for limit in self.limits]
            return beyond, Excursion(row, self._causes[row])
        if not beyond.any():
            return beyond, None
        own = tasks == tasks[beyond.any(axis=1).argmax()]
        return beyond, _first_excursion(self.limits, inputs[own], beyond[own], rows[own])


def _outside(limits: Sequence[Limit], values: np.ndarray, original: np.ndarray) -> np.ndarray:
    """Which of `values`, probes by limits, are not allowed. NaN is a network that is not in use."""
    low, high = np.array([limit.allowed for limit in limits]).T
    counted = original[:, None] | np.array([limit.lasting for limit in limits])
    return counted & ((values < low) | (values > high))


def _affected(
    limits: Sequence[Limit], beyond: np.ndarray, rows: np.ndarray, opens: np.ndarray
) -> np.ndarray:
    """The original rows that rest on an extrapolation.

    `beyond` is what `_outside` gave for probes that bear on `rows`. `opens` says of each original
    row whether it starts afresh: a subject's first, or a reset.
    """
    lasting = np.array([limit.lasting for limit in limits])
    places = np.arange(len(opens))
    latest = np.full(len(opens), -1)
    reached = rows[beyond[:, lasting].any(axis=1)]
    latest[reached] = reached
    marks = np.maximum.accumulate(latest) >= np.maximum.accumulate(np.where(opens, places, 0))
    marks[rows[beyond.any(axis=1)]] = True
    return marks


def _first_excursion(
    limits: Sequence[Limit], values: np.ndarray, beyond: np.ndarray, rows: np.ndarray
) -> Excursion:
    """Among one subject's probes, the first input to leave its range, and how far it goes."""
    places, columns = np.nonzero(beyond)
    first = rows[places].argmin()
    limit, reached = limits[columns[first]], values[beyond[:, columns[first]], columns[first]]
    low, high = limit.trained
    farthest = reached[np.maximum(low - reached, reached - high).argmax()]
    reaches = f"reaches {farthest:.4g}" if np.isfinite(farthest) else "grows without end"
    return Excursion(
        int(rows[places[first]]),
        f"the network {limit.network} was trained on {limit.input} from {low:.4g} to {high:.4g},"
        f" and here {limit.input} {reaches}",
    )
